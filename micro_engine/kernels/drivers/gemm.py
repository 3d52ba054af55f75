"""The drivers of GEMMs that need no im2col buffer: in place, and indirect."""

from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand, Packed
from micro_engine.kernels.code_size import refetched_bytes
from micro_engine.kernels.drivers.driver import (
    Drivers,
    Functions,
    bind,
    gemm_stagings,
    packed_weights,
    stage_function,
)
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import FourBitGemv, Gemv, IndirectGemm, Microkernel
from micro_engine.kernels.prototypes.gemm import GATHER, GEMM, GEMV
from micro_engine.kernels.reference.movement import fill_pattern
from micro_engine.kernels.rows import matching_rows, window_rows
from micro_engine.ops.window import Axis

_LONG_RUN = 32  # with this many channels each tap is a run of its own, so that no edge is copied
_BLOCKS = (16, 48, 160)  # the pixels that a staged panel may serve in `in_panels`
_BUFFER_TILES = (1, 2, 4)  # the tiles that it may serve in `indirect`, if the layer is pointwise
_CALL_CYCLES, _WINDOW_LOOP_BYTES = 60, 300  # rough counts for the templates' C


def in_place(layer: Gemm, microkernel: Microkernel) -> Iterator[Candidate]:
    """For a pointwise layer, whose input already is the GEMM's left matrix."""
    source, parameters = layer.node.inputs[0], {"pixel_bytes": layer.pixel_bytes}
    rows = matching_rows(layer.pixels, [source], layer.node.output, block=microkernel.tile)
    for each in gemm_stagings(layer, microkernel):
        functions = {**stage_function(each), "gemm": (GEMM, each.code)}
        operands = {"input": source, "weights": packed_weights(layer, each, layer.pixels)}
        yield bind("dense", layer, each, functions, operands, parameters, rows)


def in_panels(layer: FourBitGemm, microkernel: Microkernel) -> Iterator[Candidate]:
    """`in_place`, for a few pixels at a time. The more those are, the less often each panel is
    unpacked, and the less can the output overlap the input. A depth-first run calls for a line."""
    if layer.panels == 1:
        yield from in_place(layer, microkernel)
        return
    source, line = layer.node.inputs[0], layer.x.outputs
    for each in gemm_stagings(layer, microkernel):
        functions = {**stage_function(each), "gemm": (GEMM, each.code)}
        for block in dict.fromkeys(min(size, layer.pixels) for size in (line, *_BLOCKS)):
            turns = -(-layer.pixels // block)
            operands = {"input": source, "weights": packed_weights(layer, each, 1, turns)}
            parameters = {"pixel_bytes": layer.pixel_bytes, "block": block, **_panels(layer)}
            rows = matching_rows(layer.pixels, [source], layer.node.output, block=block)
            cycles = turns * layer.panels * _CALL_CYCLES
            yield bind("dense_panels", layer, each, functions, operands, parameters, rows, cycles)


def _panels(layer: Gemm) -> dict[str, int]:
    output_bytes = layer.group_filters * layer.output.element_bytes
    return {"panels": layer.panels // layer.groups, "panel_output_bytes": output_bytes}


def by_vectors(layer: Gemm, microkernel: Gemv) -> Iterator[Candidate]:
    """For a pointwise layer of few pixels, each of which reads all the weights from flash."""
    source, operands = layer.node.inputs[0], _vector_operands(layer, microkernel)
    functions, parameters = {"gemv": (GEMV, microkernel.code)}, {"pixel_bytes": layer.pixel_bytes}
    rows = matching_rows(layer.pixels, [source], layer.node.output)
    cycles = 20 * (layer.pixels - 1)
    yield bind(
        "vectors", layer, microkernel, functions, operands, parameters, rows, cycles, 0, "dense"
    )


def by_windows(layer: FourBitGemm, microkernel: FourBitGemv) -> Iterator[Candidate]:
    """`by_vectors`, for any window. It unpacks nothing, so it suits a convolution of few pixels,
    and one that has no scratch to spare."""
    if layer.is_pointwise:
        yield from by_vectors(layer, microkernel)
        return
    y, x = (layer.lengthwise[1], Axis(1, 1)) if layer.is_one_line else (layer.y, layer.x)
    parameters = {
        "y": y,
        "x": x,
        "pixel_bytes": layer.pixel_bytes,
        "output_pixel_bytes": layer.output_pixel_bytes,
        "padding": fill_pattern(np.array(layer.input.zero_point, layer.input.dtype)),
    }
    window_bytes, runs = layer.taps * layer.pixel_bytes, y.taps if x.dilation == 1 else layer.taps
    yield bind(
        "window_vectors",
        layer,
        microkernel,
        {"gemv": (GEMV, microkernel.code)},
        _vector_operands(layer, microkernel),
        parameters,
        window_rows(layer.node.inputs[0], layer.node.output, y),
        layer.pixels * (_CALL_CYCLES * (1 + runs) + window_bytes),
        window_bytes,
        "conv2d",
        refetched_bytes(layer.pixels, _WINDOW_LOOP_BYTES, microkernel.code),
    )


def _vector_operands(layer: Gemm, microkernel: Gemv) -> dict[str, Operand]:
    assert microkernel.pack
    source, weights = layer.node.inputs[:2]
    size = weights.type.bytes // (2 if isinstance(layer, FourBitGemm) else 1)
    return {
        "input": source,
        "weights": Packed(
            microkernel.pack, size, layer.pixels, is_shared=True, layout=microkernel.layout
        ),
        "constants": Packed(microkernel.pack_constants, microkernel.constant_bytes, layer.pixels),
    }


def indirect(layer: Gemm, microkernel: IndirectGemm) -> Iterator[Candidate]:
    """For int8 layers. It points the microkernel's `gather` at the inputs of three pixels."""
    most = -(-layer.pixels // microkernel.tile) if layer.is_pointwise and layer.panels > 1 else 1
    for each in gemm_stagings(layer, microkernel):
        for tiles in dict.fromkeys(min(size, most) for size in _BUFFER_TILES):
            yield _indirect(layer, each, tiles)


def _indirect(layer: Gemm, microkernel: IndirectGemm, tiles: int) -> Candidate:
    """The buffer holds `tiles` of the microkernel's, for which each panel is staged once."""
    source, output, channels = layer.node.inputs[0], layer.node.output, layer.channels
    staged = -(-layer.pixels // (tiles * microkernel.tile)) if layer.panels > 1 else 1
    weights = packed_weights(layer, microkernel, layer.pixels, staged)
    operands = {"input": source, "weights": weights}
    parameters: dict[str, object] = {
        "pixel_bytes": channels,
        "output_pixel_bytes": layer.output_pixel_bytes,
    }
    scratch = 4 * tiles * microkernel.buffer_words
    if layer.is_pointwise:
        kind, loads = "pointwise_indirect", 50
        rows = matching_rows(layer.pixels, [source], output, reads_first=True)
        if microkernel.staging:
            kind, words = f"{kind}_panels", 3 * microkernel.buffer_words // microkernel.tile
            parameters |= {"buffer_pixels": tiles * microkernel.tile, "tile_words": words}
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
    functions: Functions = {
        "gather": (GATHER, microkernel.gather),
        "gemm": (GEMM, microkernel.remainder or microkernel.code),
        "gemm_double": (GEMM, microkernel.remainder and microkernel.code),
    }
    cycles = -(-layer.pixels // 3) * layer.groups * loads * microkernel.load_cycles
    variant = ""
    if microkernel.staging:
        functions = {**stage_function(microkernel), **functions}
        variant = "" if layer.is_pointwise else "_panels"
        parameters |= _panels(layer)
        cycles += staged * tiles * layer.panels * _CALL_CYCLES
    arguments = layer, microkernel, functions, operands, parameters, rows, cycles, scratch
    return bind(kind, *arguments, variant=variant)


DRIVERS: Drivers = {
    (Gemm, Microkernel): in_place,
    (Gemm, Gemv): by_vectors,
    (Gemm, IndirectGemm): indirect,
    (FourBitGemm, Microkernel): in_panels,
    (FourBitGemm, FourBitGemv): by_windows,
    (FourBitGemm, IndirectGemm): indirect,
}
