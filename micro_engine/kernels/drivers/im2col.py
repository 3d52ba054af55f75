"""The driver of GEMMs that read an im2col buffer. `layers/im2col.py` has a picture of the buffer.

Its cycles and sizes are rough counts for the C in the templates, on a Cortex-M4.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.code_size import refetched_bytes
from micro_engine.kernels.drivers.buffers import buffers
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
from micro_engine.kernels.microkernel import (
    PANEL_LOOP_BYTES,
    BufferedMicrokernel,
    Im2colGemm,
    WinogradMicrokernel,
)
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.prototypes.gemm import (
    COPY,
    COPY_PAIRS,
    COPY_TILES,
    FILL,
    GEMM,
    GEMM_TILES,
    TRANSFORM,
)
from micro_engine.kernels.rows import matching_rows, window_rows

_FILLING_CYCLES, _CALL_CYCLES = 50, 70  # a call multiplies one line of a filling by one panel
_SEGMENT_CYCLES, _PAIRED_SEGMENT_CYCLES = 80, 200
_PADDING_BYTES = 64  # that a paired 1-D driver copies at once
_LOOP_BYTES = {"pointwise": 200, "conv1d": 450, "conv2d": 550}  # that each filling runs


def im2col(layer: Gemm, gemm: Im2colGemm) -> Iterator[Candidate]:
    for buffer in buffers(layer, gemm):
        for microkernel in gemm.microkernels(buffer):
            for each in gemm_stagings(layer, microkernel):
                if buffer.panel < layer.group_filters and not each.staging:
                    continue  # panels exist only to be staged
                if isinstance(each, WinogradMicrokernel):
                    yield _winograd(buffer, gemm, each)
                else:
                    yield (_paired if gemm.is_paired else _plain)(buffer, gemm, each)


def _plain(buffer: Im2col, gemm: Im2colGemm, microkernel: BufferedMicrokernel) -> Candidate:
    layer, cycles = buffer.layer, buffer.input_pitch * gemm.copy_cycles
    functions, parameters = {"copy": (COPY, gemm.copy), "fill": (FILL, gemm.fill)}, {}
    if layer.is_pointwise:
        del functions["fill"]
    else:
        parameters["padding_value"] = layer.input.zero_point
        cycles += _SEGMENT_CYCLES
    functions["remainder"] = GEMM, microkernel.remainder
    scratch = buffer.bytes + microkernel.spare_bytes
    return _bind("", buffer, microkernel, functions, parameters, cycles, scratch)


def _paired(buffer: Im2col, gemm: Im2colGemm, microkernel: BufferedMicrokernel) -> Candidate:
    """For tiles of three pixels, x0, x1 and x2, whose inputs are in words as (x0, x1), (x1, x2).

    There is no code for part of a tile. A pointwise or 1-D layer passes a last, partial one
    through further scratch, and the lines of any other have to be as long as a tile.
    """
    layer, pixel_bytes = buffer.layer, buffer.layer.pixel_bytes
    filters = layer.filters - layer.repeated
    if layer.is_pointwise:
        scratch = buffer.pixels // 3 * 2 * 4 * pixel_bytes
        scratch += 3 * max(pixel_bytes, buffer.shape.output_step)
        functions, cycles = {"copy": (COPY_TILES, gemm.copy)}, buffer.input_pitch * gemm.copy_cycles
        parameters = {"filters": filters}
        return _bind("_paired", buffer, microkernel, functions, parameters, cycles, scratch)
    cycles = _PAIRED_SEGMENT_CYCLES + (buffer.input_pitch - buffer.step) * gemm.copy_cycles
    functions = {"copy_pairs": (COPY_PAIRS, gemm.copy)}
    size, scratch, parameters = buffer.input_pitch, buffer.bytes, {}
    if buffer.is_one_line:
        size, scratch = _PADDING_BYTES, buffer.bytes + 3 * buffer.shape.output_step
        parameters = {"filters": filters, "padding_bytes": size, "spare_at": buffer.bytes}
    padding = np.full(size, layer.input.zero_point, np.int8)
    return _bind(
        "_paired", buffer, microkernel, functions, parameters, cycles, scratch, padding=padding
    )


def _winograd(buffer: Im2col, gemm: Im2colGemm, microkernel: WinogradMicrokernel) -> Candidate:
    """For lines as long as a tile. Scratch has all transformed tiles, and one widened segment."""
    tiles, segment_bytes = buffer.pixels // microkernel.tile, microkernel.transformed_bytes
    widened_at = tiles * buffer.height * segment_bytes
    functions = {
        "copy": (COPY, gemm.copy),
        "fill": (FILL, gemm.fill),
        "transform": (TRANSFORM, microkernel.transform),
    }
    parameters = {
        "padding_value": buffer.layer.input.zero_point,
        "segment_bytes": segment_bytes,
        "tile_bytes": buffer.height * segment_bytes,
        "widened_at": widened_at,
    }
    cycles = 2 * _SEGMENT_CYCLES + buffer.input_pitch * gemm.copy_cycles
    cycles += tiles * microkernel.transform_cycles
    scratch = widened_at + buffer.input_pitch * buffer.widening
    return _bind("_winograd", buffer, microkernel, functions, parameters, cycles, scratch)


def _bind(
    suffix: str,
    buffer: Im2col,
    microkernel: BufferedMicrokernel,
    functions: Functions,
    own_parameters: Record,
    segment_cycles: float,
    scratch_bytes: int,
    **own_operands: Operand,
) -> Candidate:
    """Adds all that does not depend on the buffer's format. `suffix` ends the template's name."""
    layer, source, output = buffer.layer, buffer.layer.node.inputs[0], buffer.layer.node.output
    staged = buffer.fillings if buffer.panels > 1 else 1
    weights = packed_weights(layer, microkernel, layer.pixels, staged)
    group_bytes = layer.pixel_bytes // layer.groups * buffer.widening
    parameters: Mapping[str, object] = {
        "pixel_bytes": layer.pixel_bytes,
        "output_pixel_bytes": buffer.shape.output_step,
        "buffer_pixels": buffer.pixels,
        "window_step": buffer.shape.step,
        "tile": microkernel.tile if microkernel.counts_tiles else 1,
        "panels": buffer.panels,
        "panel_input_bytes": group_bytes if layer.groups > 1 else 0,
        "panel_output_bytes": buffer.panel * layer.output.element_bytes,
    }
    if layer.is_pointwise:
        kind, rows = "pointwise", matching_rows(layer.pixels, [source], output, reads_first=True)
    else:
        parameters = {
            **parameters,
            "y": buffer.y,
            "x": buffer.x,
            "widening": buffer.widening,
            "buffer_lines": buffer.lines,
            "line_segments": buffer.line_segments,
            "segment_taps": buffer.segment_taps,
            "segment_bytes": buffer.input_pitch * buffer.widening,
        }
        if buffer.is_one_line:
            kind, rows = "conv1d", window_rows(source, output, buffer.x)
        else:
            kind, rows = "conv2d", window_rows(source, output, buffer.y, buffer.lines)
    filling = _FILLING_CYCLES + buffer.height * segment_cycles
    filling += _CALL_CYCLES * buffer.panels * buffer.lines
    functions = {**stage_function(microkernel), **functions, "gemm": (GEMM_TILES, microkernel.code)}
    called = {role: code for role, (_, code) in functions.items()}
    if buffer.line_pixels % microkernel.tile == 0:
        called["remainder"] = None
    inner = called["gemm"], called.get("remainder"), called["stage"]
    refetched = refetched_bytes(buffer.fillings * (buffer.panels - 1), PANEL_LOOP_BYTES, *inner)
    called["stage"] = called["stage"] if buffer.panels > 1 else None
    refetched += refetched_bytes(buffer.fillings, _LOOP_BYTES[kind], *called.values())
    return bind(
        kind + suffix,
        layer,
        microkernel,
        functions,
        {"input": source, "weights": weights, **own_operands},
        {**parameters, **own_parameters},
        rows,
        buffer.fillings * filling,
        scratch_bytes,
        refetched_bytes=refetched,
    )


DRIVERS: Drivers = {(Gemm, Im2colGemm): im2col, (FourBitGemm, Im2colGemm): im2col}
