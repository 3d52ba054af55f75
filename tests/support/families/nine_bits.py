"""What uint8 and dynamically quantised models need: weights with a zero point, int32 accumulators
as a result, and the roundings of LiteRT's uint8 kernels."""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from micro_engine.ops.product import narrowest
from tests.support.graphs import Sketch, variable
from tests.support.layers import add_product, source

SAME = {"padding": "same"}
# An input's shape, the filters', a temper and the attributes.
_LAYERS = [
    ((1, 2, 7, 17), (7, 1, 1, 17), "rectified", {}),
    ((1, 1, 5, 8), (9, 1, 1, 8), "signed", {}),
    ((1, 3, 7, 3), (8, 3, 3, 3), "rectified", {**SAME, "strides": (2, 2)}),
    ((1, 2, 3, 22), (6, 2, 2, 11), "wild", SAME),
    ((1, 1, 3, 28), (4, 2, 3, 28), "heavy", SAME),
    ((1, 3, 5, 19), (19, 3, 3, 1), "rectified", SAME),
    ((1, 2, 4, 8), (8, 3, 3, 1), "heavy", SAME),
    ((1, 2, 3, 5), (5, 5, 5, 1), "signed", SAME),
    ((1, 2, 3, 8), (16, 1, 3, 1), "narrow", SAME),
    ((1, 83), (19, 83), "signed", {}),
    ((2, 530), (3, 530), "heavy", {}),
]


def with_zero_points(rng, node):
    """The node with a zero point taken off each filter. The first two get the furthest."""
    x, weights, *bias = node.inputs
    points = np.array([-128, 127, *rng.integers(-60, 60, weights.shape[0] - 2)])
    steps = (weights.value.T - points).T.astype(np.int16)
    offset = x.type.zero_point * points * weights.value[0].size  # keeps the sums centred
    return replace(
        node,
        inputs=(
            x,
            Tensor.constant(weights.name, steps, weights.type.quantization),
            *(Tensor.constant(b.name, (b.value - offset).astype(np.int32)) for b in bias),
        ),
    )


def graphs(rng):
    sketch, sums = Sketch(), Sketch()
    for shape, filters, temper, attributes in _LAYERS:
        kind = ops.Conv2D if len(shape) == 4 else ops.FullyConnected
        add_product(sketch, rng, kind, source(rng, shape), filters, temper, **attributes)
    graph = sketch.graph()
    yield replace(graph, nodes=tuple(with_zero_points(rng, node) for node in graph.nodes))

    for shape, filters, (low, high) in [
        ((1, 1, 3, 17), (7, 1, 1, 17), (-127, 128)),
        ((1, 2, 3, 3), (5, 2, 2, 3), (-60, 196)),
        ((1, 2, 3, 5), (5, 3, 3, 1), (-200, 56)),
        ((1, 41), (18, 41), (-100, 156)),
        ((1, 2, 3, 8), (19, 2, 2, 8), (-8, 8)),
        ((1, 33), (17, 33), (-8, 8)),
    ]:
        op = ops.Conv2D(**SAME) if len(shape) == 4 else ops.FullyConnected()
        weights = narrowest(rng.integers(low, high, filters))
        sums.add(
            replace(op, dtype="int32"),
            source(rng, shape),
            Tensor.constant("weights", weights, Quantization.per_tensor(0.01)),
            Tensor.constant("bias", rng.integers(-99999, 99999, filters[0], np.int32)),
        )
    for dtype, shape in (("int32", (1, 255)), ("float32", (7, 6))):
        spread = 1 << 30 if dtype == "int32" else 1
        thresholds = np.sort(rng.uniform(-spread, spread, shape)).astype(dtype)
        sums.add(ops.Bucketize(), variable((3, 7), dtype), Tensor.constant("steps", thresholds))
    for shape, size, padding in [((1, 3, 5, 9), (2, 3), "same"), ((1, 2, 2, 40), (2, 2), "valid")]:
        sums.add(ops.AveragePool2D(size, (1, 1), padding, halves="up"), source(rng, shape))
    sums.add(ops.L2Normalize(scales_first=True), source(rng, (9, 12)))
    places = (Tensor.constant("places", np.float32(at)) for at in ([-0.3, 0.4, 1, 2.2], [0.7, 1.4]))
    sums.add(ops.Resize("bilinear_in_float32"), variable((2, 3, 2, 5), "uint8", 0.1), *places)
    yield sums.graph()
