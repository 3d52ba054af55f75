"""Drivers that accumulate their input as it arrives, so that it need never exist whole.

Their rows run over the input, and the last row writes the output. Their inner loops are plain C,
so every target has them.
"""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.reduction import Reduction
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.packing import two_to_a_byte
from micro_engine.kernels.parameters import Record
from micro_engine.program import ReceptiveField, Rows


def accumulate(layer: Layer) -> Iterator[Candidate]:
    if not layer.has_dtype("int8"):
        return
    if isinstance(layer, Reduction):
        yield from _global_pool(layer)
    elif isinstance(layer, Gemm) and isinstance(layer.node.op, ops.FullyConnected):
        yield from _dense(layer)


def _global_pool(layer: Reduction) -> Iterator[Candidate]:
    source, op, kind = layer.input, layer.node.op, layer.function
    epilogue: Record = dict(zip(("low", "high"), layer.bounds, strict=True))
    if isinstance(op, ops.Reduce) and kind in ("mean", "sum") and source.quantization:
        result = op.rescaling(source, layer.output)
        kind, epilogue = "sum", {"zero_point": source.zero_point, "result": result}
    elif kind not in ("average", "max"):
        return
    channels, pixels = source.shape[-1], source.size // source.shape[-1]
    by_words = kind != "max" and channels % 4 == 0
    yield Candidate.of(
        "drivers/global_pool",
        f"global_{kind}_s8{'_4c' * by_words}{'_up' * layer.rounds_up}",
        {"pixels": pixels, "channels": channels, **epilogue},
        layer.node.inputs,
        cycles=channels * (pixels * (3 if by_words else 7.5) + 40),
        rows=Rows(pixels, 0, (ReceptiveField(channels),)),
        scratch_bytes=4 * channels,
        kind=kind,
        by_words=by_words,
        rounds_up=layer.rounds_up,
    )


def _dense(layer: Gemm) -> Iterator[Candidate]:
    """For one row whose accumulators take much less room than its input. It is not fast."""
    has_nibbles = isinstance(layer, FourBitGemm)
    if layer.pixels > 1 or layer.panels > 1 or 8 * layer.filters > layer.depth:
        return
    requant, (low, high) = layer.requantization, layer.bounds
    weights = two_to_a_byte(requant.filters) if has_nibbles else requant.filters
    sizes = {"depth": layer.depth, "filters": layer.filters}
    yield Candidate.of(
        "drivers/accumulating_dense",
        "accumulating_dense_s4" if has_nibbles else "accumulating_dense_s8",
        {**sizes, "zero_point": requant.zero_point, "low": low, "high": high},
        [layer.node.inputs[0], weights, requant.channels.astype(np.int32)],
        cycles=layer.filters * (9 * layer.depth + 100),
        rows=Rows(layer.depth, 0, (ReceptiveField(1),)),
        scratch_bytes=4 * layer.filters,
        has_nibbles=has_nibbles,
    )
