"""A detector's outputs as tables with a row for each anchor, still in their stored integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from micro_engine import ops
from micro_engine.graph import Emitter, Tensor
from micro_engine.ops.composite import reshape, take
from micro_engine.ops.detection import pick, real
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.tiles import tiles_of


class Block(NamedTuple):
    """Some columns for some anchors, in one tensor of rank 2."""

    anchors: range
    columns: range
    tensor: Tensor
    axis: int  # along which the tensor has its anchors

    def part(self, emit: Emitter, anchors: range, columns: range) -> "Block":
        cuts = {
            axis: range(wanted.start - own.start, wanted.stop - own.start)
            for axis, wanted, own in (
                (self.axis, anchors, self.anchors),
                (1 - self.axis, columns, self.columns),
            )
        }
        return Block(anchors, columns, take(emit, self.tensor, cuts), self.axis)


def blocks_of(
    outlet: Outlet, output: Tensor, anchors: int, axis: int = 0, first_column: int = 0
) -> list[Block]:
    """An output that holds [anchors, columns], or with an `axis` of 1 [columns, anchors]."""
    width = output.type.size // anchors
    shape = (width, anchors) if axis else (anchors, width)
    blocks = []
    for tile in tiles_of(outlet.emit, outlet.graph, output, shape):
        own = tile.span(1 - axis)
        columns = range(first_column + own.start, first_column + own.stop)
        blocks.append(Block(tile.span(axis), columns, tile.tensor, axis))
    return blocks


@dataclass(frozen=True)
class Head:
    """All the columns of a run of anchors. Each column has one scale, so its integers compare."""

    blocks: tuple[Block, ...]  # from left to right

    @property
    def anchors(self) -> range:
        return self.blocks[0].anchors

    def reading(self, tensors: Sequence[Tensor]) -> "Head":
        """The same head in other tensors, such as a loop's arguments."""
        pairs = zip(self.blocks, tensors, strict=True)
        return replace(self, blocks=tuple(block._replace(tensor=each) for block, each in pairs))

    def within(self, columns: range) -> list[Block]:
        return [block for block in self.blocks if _shared(block.columns, columns)]

    def greatest(self, emit: Emitter, columns: range) -> Tensor:
        """For each anchor, its greatest value in those columns: as stored, if in one block."""
        found = []
        for block in self.within(columns):
            part = block.part(emit, self.anchors, _shared(block.columns, columns))
            best = part.tensor
            if len(part.columns) > 1:
                best = emit(ops.Reduce("max", (1 - part.axis,), skips_nan=True), best)
            found.append(reshape(emit, best, (len(self.anchors),)))
        best, *others = found
        for other in others:
            best = emit(ops.Binary("maximum"), real(emit, best), real(emit, other))
        return best

    def rows(self, emit: Emitter, indices: Tensor) -> Tensor:
        """The real values [indices, columns] of some of its anchors, counted from its first."""
        parts = []
        for block in self.blocks:
            part = pick(emit, block.tensor, indices, block.axis)
            parts.append(real(emit, emit(ops.Transpose((1, 0)), part) if block.axis else part))
        return emit(ops.Concatenate(), *parts) if parts[1:] else parts[0]


def heads_of(emit: Emitter, blocks: Sequence[Block]) -> list[Head]:
    """A table's blocks, cut at each anchor where one of them ends."""
    edges = sorted({0, *(block.anchors.stop for block in blocks)})
    blocks = sorted(blocks, key=lambda block: block.columns.start)
    return [
        Head(tuple(b.part(emit, run, b.columns) for b in blocks if run.start in b.anchors))
        for run in (range(*pair) for pair in pairwise(edges))
    ]


def real_range(blocks: Sequence[Block]) -> tuple[float, float] | None:
    """The least and the greatest value that the blocks can hold, if they are all quantised."""
    types = [block.tensor.type for block in blocks]
    if not all(each.quantization for each in types):
        return None
    ends = [(limit - each.zero_point) * each.scale for each in types for limit in each.limits]
    return min(ends), max(ends)


def _shared(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
