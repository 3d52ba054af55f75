"""Finds the integers behind a float output, so that a step can work on those instead.

A quantised model often ends in a Dequantize, with reshapes, transpositions and concatenations
after it. Once nothing reads the float output, `prune` drops those nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Emitter, Graph, Shape, Tensor
from micro_engine.ops.composite import reshape
from micro_engine.ops.ranking import SCORE_TYPES
from micro_engine.ops.traits import dequantizes, traits_of

_MOST_NODES = 128  # that are looked through for one output


@dataclass(frozen=True)
class Tile:
    """A box-shaped part of a tensor, of the same rank and with the same real values."""

    start: Shape
    tensor: Tensor

    @classmethod
    def whole(cls, tensor: Tensor) -> "Tile":
        return cls((0,) * tensor.type.rank, tensor)

    def span(self, axis: int) -> range:
        return range(self.start[axis], self.start[axis] + self.tensor.shape[axis])


def tiles_of(emit: Emitter, graph: Graph, output: Tensor, shape: Sequence[int]) -> list[Tile]:
    """Tiles that cover `output`, reshaped to `shape`. Each is quantised if the model has it so."""
    search = _Search(emit, graph)
    found = search.reshaped(search.tiles(output), output.shape, tuple(shape))
    return found or [Tile.whole(reshape(emit, output, shape))]


def stored(emit: Emitter, graph: Graph, output: Tensor, shape: Sequence[int]) -> Tensor:
    """`output` reshaped to `shape`: as integers if they all have one scale, and else as it is."""
    first, *others = tiles_of(emit, graph, output, shape)
    return reshape(emit, output, shape) if others else first.tensor


class _Search:
    def __init__(self, emit: Emitter, graph: Graph) -> None:
        self._emit, self._nodes_left = emit, _MOST_NODES
        self._producers = {tensor: node for node in graph.nodes for tensor in node.outputs}

    def tiles(self, tensor: Tensor) -> list[Tile]:
        found = self._behind(tensor) if tensor.dtype == "float32" else []
        has_integers = any(tile.tensor.type.quantization for tile in found)
        return found if has_integers else [Tile.whole(tensor)]

    def reshaped(self, tiles: list[Tile], old: Shape, new: Shape) -> list[Tile]:
        """The tiles under another shape, or none if one would then not be a box."""
        if len(tiles) == 1:
            return [Tile.whole(reshape(self._emit, tiles[0].tensor, new))]
        found = []
        for tile in tiles:
            first = np.ravel_multi_index(tile.start, old)
            last = np.ravel_multi_index(np.add(tile.start, tile.tensor.shape) - 1, old)
            start, end = np.unravel_index(first, new), np.add(np.unravel_index(last, new), 1)
            covered = np.zeros(old, bool)
            covered[tuple(map(slice, tile.start, np.add(tile.start, tile.tensor.shape)))] = True
            box = covered.reshape(new)[tuple(map(slice, start, end))]
            if box.size != tile.tensor.type.size or not box.all():
                return []
            found.append(Tile(tuple(map(int, start)), reshape(self._emit, tile.tensor, box.shape)))
        return found

    def _behind(self, tensor: Tensor) -> list[Tile]:
        node = self._producers.get(tensor)
        self._nodes_left -= 1
        if not node or self._nodes_left < 0:
            return []
        traits = traits_of(node)
        if dequantizes(node) and node.inputs[0].data is None:
            return [Tile.whole(node.inputs[0])] if node.inputs[0].dtype in SCORE_TYPES else []
        if traits.keeps_order:
            return self.reshaped(self.tiles(node.inputs[0]), node.inputs[0].shape, tensor.shape)
        if order := traits.permutation:
            return [
                Tile(tuple(tile.start[axis] for axis in order), self._emit(node.op, tile.tensor))
                for tile in self.tiles(node.inputs[0])
            ]
        if not isinstance(node.op, ops.Concatenate) or len(node.inputs) > self._nodes_left:
            return []
        found, corner = [], np.zeros(tensor.type.rank, int)
        for part in (each for each in node.inputs if each.type.size):
            found += [
                replace(t, start=tuple((corner + t.start).tolist())) for t in self.tiles(part)
            ]
            corner[node.op.axis] += part.shape[node.op.axis]
        return found
