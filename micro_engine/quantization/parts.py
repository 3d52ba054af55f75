"""The parts of a model's outputs, such as a detector's boxes and scores.

One figure for a whole tensor is that of its largest values, and hides what became of the others.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Node, Tensor, evaluate_node
from micro_engine.ops.traits import data_inputs, traits_of
from micro_engine.quantization.element_types import Range

_DISPARITY = 4  # a part that spans so much less than another loses two bits by sharing a scale
_MARK = 1 << 20  # the first number by which a source is traced; no padding is likely to have it


class Part(NamedTuple):
    output: int
    mask: Array  # the elements of that output that it has
    source: Tensor  # from which they are only copied, or the output itself

    @property
    def is_whole(self) -> bool:
        return bool(self.mask.all())

    def __str__(self) -> str:
        """The least slice that holds it, as NumPy would index the output."""
        spans = zip(self.mask.nonzero(), self.mask.shape, strict=True)
        return str([_slice(at.min(), at.max() + 1, size) for at, size in spans]).replace("'", "")


def find_parts(graph: Graph, ranges: Mapping[Tensor, Range]) -> list[Part]:
    """Each output as a whole, followed by its parts if their ranges are very different."""
    found = []
    for index, (_, tensor) in enumerate(graph.outputs):
        found.append(Part(index, np.ones(tensor.shape, bool), tensor))
        joined = [part for part in sources(graph, index) if part.source in ranges]
        spans = [ranges[part.source].span for part in joined if ranges[part.source].span]
        if spans and max(spans) > _DISPARITY * min(spans):
            found += [part for part in joined if part.source.data is None]
    return found


def sources(graph: Graph, index: int) -> list[Part]:
    """Where the elements of a float output were computed."""
    output = graph.outputs[index].tensor
    if output.dtype != "float32":
        return []
    moves, copied = [], {output: None}
    for node in reversed(graph.nodes):
        if node.outputs[0] in copied and is_fixed_move(node):
            moves.append(node)
            del copied[node.output]
            copied |= dict.fromkeys(data_inputs(node))
    marks = {tensor: _MARK + number for number, tensor in enumerate(copied)}
    marked = {tensor: np.full(tensor.shape, mark, np.float32) for tensor, mark in marks.items()}
    for node in reversed(moves):
        given = [marked[t] if t in data_inputs(node) else t.value for t in node.inputs]
        (marked[node.output],) = evaluate_node(node, given)
    traced = marked[output]
    parts = (Part(index, np.asarray(traced == mark), source) for source, mark in marks.items())
    return sorted((part for part in parts if part.mask.any()), key=lambda part: part.mask.argmax())


def is_fixed_move(node: Node) -> bool:
    """Whether the node copies floats, from and to the same places on every run."""
    data = data_inputs(node)
    is_fixed = all(t.dtype == "float32" if t in data else t.data is not None for t in node.inputs)
    return traits_of(node).moves_data and is_fixed


def _slice(first: int, end: int, size: int) -> str:
    return ":" if end - first == size else str(first) if end - first == 1 else f"{first}:{end}"
