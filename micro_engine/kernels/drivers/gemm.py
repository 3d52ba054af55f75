"""The drivers of GEMMs that need no im2col buffer: in place, and indirect."""

from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand, Packed
from micro_engine.kernels.drivers.driver import (
    Drivers,
    bind,
    packed_weights,
    stage_function,
    stagings,
)
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Gemv, IndirectGemm, Microkernel
from micro_engine.kernels.prototypes.gemm import GATHER, GEMM, GEMV
from micro_engine.kernels.rows import matching_rows, window_rows

_LONG_RUN = 32  # with this many channels each tap is a run of its own, so that no edge is copied


def in_place(layer: Gemm, microkernel: Microkernel) -> Iterator[Candidate]:
    """For a pointwise layer, whose input already is the GEMM's left matrix."""
    source, parameters = layer.node.inputs[0], {"pixel_bytes": layer.pixel_bytes}
    rows = matching_rows(layer.pixels, [source], layer.node.output, block=microkernel.tile)
    for each in stagings(microkernel, layer.pixels):
        functions = {**stage_function(each), "gemm": (GEMM, each.code)}
        operands = {"input": source, "weights": packed_weights(layer, each, layer.pixels)}
        yield bind("dense", layer, each, functions, operands, parameters, rows)


def by_vectors(layer: Gemm, microkernel: Gemv) -> Iterator[Candidate]:
    """For a pointwise layer of few pixels, each of which reads all the weights from flash."""
    assert microkernel.pack
    source, weights = layer.node.inputs[:2]
    operands: dict[str, Operand] = {
        "input": source,
        "weights": Packed(microkernel.pack, weights.type.bytes, layer.pixels, is_shared=True),
        "constants": Packed(microkernel.pack_constants, microkernel.constant_bytes, layer.pixels),
    }
    functions, parameters = {"gemv": (GEMV, microkernel.code)}, {"pixel_bytes": layer.pixel_bytes}
    rows = matching_rows(layer.pixels, [source], layer.node.output)
    cycles = 20 * (layer.pixels - 1)
    yield bind(
        "vectors", layer, microkernel, functions, operands, parameters, rows, cycles, 0, "dense"
    )


def indirect(layer: Gemm, microkernel: IndirectGemm) -> Iterator[Candidate]:
    """For int8 layers. It points the microkernel's `gather` at the inputs of three pixels."""
    source, output, channels = layer.node.inputs[0], layer.node.output, layer.channels
    operands = {"input": source, "weights": packed_weights(layer, microkernel, layer.pixels)}
    parameters: dict[str, object] = {
        "pixel_bytes": channels,
        "output_pixel_bytes": layer.output_pixel_bytes,
    }
    scratch = 4 * microkernel.buffer_words
    if layer.is_pointwise:
        kind, loads = "pointwise_indirect", 50
        rows = matching_rows(layer.pixels, [source], output, reads_first=True)
    else:
        # Read as one line, an image one pixel wide has a few long runs instead of many short ones.
        seen = Im2col(layer, 1) if layer.depth < _LONG_RUN else layer
        y, x = seen.y, seen.x
        is_one_run = x.dilation == 1 and layer.groups == 1 and layer.depth < _LONG_RUN
        run_bytes, across = (x.taps * layer.depth, 1) if is_one_run else (layer.depth, x.taps)
        edge_bytes = run_bytes * y.taps if is_one_run and (x.before or x.after) else 0
        kind, loads = "conv2d_indirect", 120 + across * (30 + 35 * y.taps)
        # A group writes all the lines that a tile spans before the next group reads for the first.
        further_lines = -(-(microkernel.tile - 1) // x.outputs) * (layer.groups > 1)
        rows = window_rows(source, output, y, block=1 + further_lines)
        scratch += 4 * (3 * across * y.taps + 1 + y.taps) + 3 * edge_bytes
        operands["padding"] = np.full(run_bytes, layer.input.zero_point, np.int8)
        parameters |= {
            "y": y,
            "x": x,
            "line_bytes": x.inputs * channels,
            "tap_bytes": x.dilation * channels,
            "run_bytes": run_bytes,
            "runs_across": across,
            "edge_bytes": edge_bytes,
            "group_input_bytes": layer.depth,
            "group_output_bytes": layer.group_filters,
            "buffer_words": microkernel.buffer_words,
        }
    functions = {
        "gather": (GATHER, microkernel.gather),
        "gemm": (GEMM, microkernel.remainder or microkernel.code),
        "gemm_double": (GEMM, microkernel.remainder and microkernel.code),
    }
    cycles = -(-layer.pixels // 3) * layer.groups * loads * microkernel.load_cycles
    yield bind(kind, layer, microkernel, functions, operands, parameters, rows, cycles, scratch)


DRIVERS: Drivers = {
    (Gemm, Microkernel): in_place,
    (Gemm, Gemv): by_vectors,
    (Gemm, IndirectGemm): indirect,
}
