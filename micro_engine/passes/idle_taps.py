"""Crops the idle taps off a convolution's window: those with weights of zero, or only padding.

A transposed convolution is imported as one convolution with a set of filters for each phase of its
stride. Unless the stride divides the window, some phases have fewer taps than others: 3x3 with a
stride of 2 uses 9 of 16. Each set then becomes a convolution of its own, and they are concatenated.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Quantization, Tensor
from micro_engine.ops.window import Axis, Pair

_MOST_PARTS = 16
_WORTHWHILE = 0.85  # the share of the work that may remain
# In multiply-accumulates: gathering an input, a part's call for a pixel, and joining an output.
_GATHERING, _CALLING, _JOINING = 3, 100, 6


def crop_idle_taps(graph: Graph) -> Graph:
    nodes = tuple(each for node in graph.nodes for each in _cropped(node))
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _cropped(node: Node) -> list[Node]:
    if not isinstance(node.op, ops.Conv2D) or not node.output.type.size:
        return [node]
    filters, *size, depth = node.inputs[1].shape
    if depth != node.inputs[0].shape[3] or size == [1, 1]:
        return [node]
    window, is_used = node.op.window(node.inputs), (node.inputs[1].value != 0).any(3)

    def boxes(parts: int) -> list[tuple[range, range]]:
        used = is_used.reshape(parts, -1, *size).any(1)
        return [(_kept(window.y, each.any(1)), _kept(window.x, each.any(0))) for each in used]

    def work(taps: list[int]) -> int:
        each = -(-filters // len(taps) // 4) * 4 + _GATHERING  # GEMMs take four filters at a time
        joining = _JOINING * filters * (len(taps) > 1)
        return sum(taps) * depth * each + _CALLING * len(taps) + joining

    splits = (boxes(parts) for parts in range(1, _MOST_PARTS + 1) if filters % parts == 0)
    weighed = ((work([len(y) * len(x) for y, x in each]), each) for each in splits)
    least, best = min(weighed, key=lambda pair: pair[0])
    if least > _WORTHWHILE * work([size[0] * size[1]]):
        return [node]
    parts = list(_parts(node, best))
    if len(parts) == 1:
        return [replace(parts[0], name=node.name, outputs=node.outputs)]
    joined = tuple(part.output for part in parts)
    return [*parts, replace(node, op=ops.Concatenate(3), inputs=joined)]


def _kept(axis: Axis, is_used: Array) -> range:
    """The taps that have to stay. Cropping takes away padding, and cannot take away inputs."""
    first_inputs = np.arange(axis.taps) * axis.dilation - axis.before
    last_inputs = first_inputs + (axis.outputs - 1) * axis.stride
    needed = np.flatnonzero(is_used & (last_inputs >= 0) & (first_inputs < axis.inputs))
    latest_start = min(axis.before // axis.dilation, axis.taps - 1)
    # With an earlier last tap, one more window would fit the input.
    earliest_end = int(np.searchsorted(last_inputs, axis.inputs - axis.stride))
    start = min([latest_start, *needed[:1].tolist()])
    return range(start, max([start, earliest_end, *needed[-1:].tolist()]) + 1)


def _padding(axis: Axis, taps: range) -> Pair:
    before = axis.before - taps.start * axis.dilation
    return before, replace(axis, taps=len(taps), before=before).after


def _parts(node: Node, boxes: list[tuple[range, range]]) -> Iterator[Node]:
    assert isinstance(node.op, ops.Conv2D)
    (source, weights, *biases), window = node.inputs, node.op.window(node.inputs)
    count = weights.shape[0] // len(boxes)
    for index, (y, x) in enumerate(boxes):
        name, own = f"{node.name}/part_{index}", slice(index * count, (index + 1) * count)
        scales = weights.type.quantization
        if scales and scales.axis is not None:
            scales = Quantization(scales.scales[own], scales.zero_points[own], scales.axis)
        kept = weights.value[own, y.start : y.stop, x.start : x.stop]
        inputs = source, Tensor.constant(f"{name}/weights", kept, scales)
        bias = (Tensor.constant(f"{name}/bias", each.value[own]) for each in biases)
        op = replace(node.op, padding=(_padding(window.y, y), _padding(window.x, x)))
        output = Tensor(name, replace(node.output.type, shape=(*node.output.shape[:3], count)))
        yield Node(name, op, (*inputs, *bias), (output,), node.origins)
