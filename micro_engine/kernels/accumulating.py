"""Kernels that sum their input as it arrives, so that it need never exist whole. Plain C.

Their rows run over the input. The scratch holds the sums, and the last row writes the output.
"""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate, Provider, offer
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.portable.offering import helper
from micro_engine.kernels.strips import Product
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.ops.activation import stored_bounds
from micro_engine.program import ReceptiveField, Rows


def global_pool(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.AveragePool2D | ops.MaxPool2D)
    source, window = node.inputs[0], node.op.window(node.inputs)
    covers = all(axis.taps - axis.before >= axis.inputs for axis in (window.y, window.x))
    if is_int8(node) and covers and node.output.type.size == source.shape[3]:
        low, high = stored_bounds(node.op.activation, node.output.type)
        kind = "average" if isinstance(node.op, ops.AveragePool2D) else "max"
        yield _over_pixels(node, kind, {"low": low, "high": high})


def global_reduce(node: Node) -> Iterator[Candidate]:
    """Keras writes its global pools as reductions over all axes but the channels."""
    assert isinstance(node.op, ops.Reduce)
    source, output, function = node.inputs[0].type, node.output.type, node.op.function
    keeps_channels = source.rank > 1 and source.rank - 1 not in node.op.reduced(source)
    if not (is_int8(node) and keeps_channels and output.size == source.shape[-1] < source.size):
        return
    if function == "max":
        yield _over_pixels(node, "max", {"low": -128, "high": 127})
    elif function in ("mean", "sum") and source.quantization:
        result = node.op.rescaling(source, output)
        yield _over_pixels(node, "sum", {"zero_point": source.zero_point, "result": result})


def _over_pixels(node: Node, kind: str, finish: Record) -> Candidate:
    source = node.inputs[0].type
    channels, pixels = source.shape[-1], source.size // source.shape[-1]
    by_words = kind != "max" and channels % 4 == 0
    return offer(
        "tuned/global_pool",
        f"global_{kind}{'_by_words' * by_words}",
        {"pixels": pixels, "channels": channels, **finish},
        node.inputs,
        cost=channels * (pixels * (3 if by_words else 7.5) + 40),
        rows=Rows(pixels, 0, (ReceptiveField(channels),)),
        scratch_bytes=4 * channels,
        needs=(helper("store"),) if kind == "sum" else (),
        kind=kind,
        by_words=by_words,
    )


def dense(node: Node) -> Iterator[Candidate]:
    """Only for one row, whose sums take less room than its input. It is not fast."""
    if not is_int8(node):
        return
    product = Product.of(node)
    if product.pixels > 1 or 8 * product.filters > product.depth:
        return
    sums = Sums.of(node)
    yield offer(
        "tuned/accumulating_dense",
        "accumulating_dense",
        {
            "depth": product.depth,
            "filters": product.filters,
            "zero_point": sums.zero_point,
            "low": sums.low,
            "high": sums.high,
        },
        [
            node.inputs[0],
            sums.weights.astype(np.int8),
            np.stack([sums.bias, sums.mantissa, sums.shift], 1).astype(np.int32),
        ],
        cost=product.filters * (9 * product.depth + 100),
        rows=Rows(product.depth, 0, (ReceptiveField(1),)),
        scratch_bytes=4 * product.filters,
    )


PROVIDERS: dict[type, Provider] = {
    ops.AveragePool2D: global_pool,
    ops.FullyConnected: dense,
    ops.MaxPool2D: global_pool,
    ops.Reduce: global_reduce,
}
