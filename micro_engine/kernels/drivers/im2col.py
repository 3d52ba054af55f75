"""The driver of GEMMs that read an im2col buffer. `layers/im2col.py` has a picture of the buffer.

Its cycles are rough counts for the C in the templates, on a Cortex-M4.
"""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import bind, packed_weights
from micro_engine.kernels.layers import Gemm, Im2col
from micro_engine.kernels.microkernel import (
    COPY,
    COPY_PAIRS,
    COPY_TILES,
    FILL,
    GEMM,
    GEMM_TILES,
    BufferedMicrokernel,
    Im2colGemm,
)
from micro_engine.kernels.rows import matching_rows, window_rows
from micro_engine.program import Rows

# Sizes of buffer to propose, about four times apart. Lowering weighs each one's speed against its
# size. A buffer holds at least one tile, so the first stands for the smallest possible.
_SMALL_BYTES, _LARGE_BYTES = (0, 320, 1280), 4096
_MOST_LINES, _MOST_PARTS = 8, 32  # these only bound the search for the large buffer
_FILLING_CYCLES, _LINE_CYCLES, _GROUP_CYCLES = 60, 50, 40
_SEGMENT_CYCLES, _PAIRED_SEGMENT_CYCLES = 60, 200


def im2col(layer: Gemm, gemm: Im2colGemm) -> Iterator[Candidate]:
    for buffer in _buffers(layer, gemm.tile, gemm.widening):
        if gemm.is_paired and buffer.is_one_line and not layer.is_pointwise:
            return  # there is no paired 1-D driver, and the 2-D one could not stream the line
        for microkernel in gemm.microkernels(buffer):
            yield (_paired if gemm.is_paired else _plain)(buffer, gemm, microkernel)


def _buffers(layer: Gemm, tile: int, widening: int) -> Iterable[Im2col]:
    """The widest buffer within each small size, and a large one that copies least."""
    smallest = Im2col(layer, tile, widening)
    tile_bytes = max(Im2col(layer, 2 * tile, widening).bytes - smallest.bytes, 1)
    y, line_tiles = smallest.y, ceil(smallest.line_pixels / tile)

    def in_parts(parts: int, lines: int = 1) -> Im2col:
        """The buffer that takes a line in `parts` fillings of about the same width."""
        return Im2col(layer, ceil(line_tiles / parts) * tile, widening, lines)

    def copy_cost(buffer: Im2col) -> int:
        """In bytes, with 40 for the start of each segment."""
        return buffer.fillings * buffer.height * (buffer.input_pitch + 40)

    fitting_tiles = [1 + max(size - smallest.bytes, 0) // tile_bytes for size in _SMALL_BYTES]
    buffers = [in_parts(ceil(line_tiles / tiles)) for tiles in fitting_tiles]
    if not layer.is_pointwise:
        # Where windows overlap vertically, several output lines can share one filling.
        shares_lines = y.dilation == 1 and y.stride < y.taps and smallest.line_segments == 1
        heights = range(1, min(y.outputs, _MOST_LINES) + 1 if shares_lines else 2)
        large = [
            in_parts(n, h) for n in range(min(line_tiles, _MOST_PARTS), 0, -1) for h in heights
        ]
        # A large buffer may take a third as much RAM as the layer's input and output.
        size = min(
            max((layer.input.bytes + layer.output.bytes) // 3, _SMALL_BYTES[-1]), _LARGE_BYTES
        )
        buffers += [min(buffers + [each for each in large if each.bytes <= size], key=copy_cost)]
        if fitting_tiles[-1] < 4:  # wide pixels outgrow all those sizes, so propose four tiles too
            buffers += [Im2col(layer, min(4, line_tiles) * tile, widening)]
    return {(each.pixels, each.lines): each for each in buffers}.values()


def _plain(buffer: Im2col, gemm: Im2colGemm, microkernel: BufferedMicrokernel) -> Candidate:
    layer = buffer.layer
    kind, operands, parameters, rows = _describe(buffer, microkernel)
    parameters["tile"] = microkernel.tile if microkernel.counts_tiles else 1
    functions = {"copy": (COPY, gemm.copy), "fill": (FILL, gemm.fill)}
    functions |= {
        "gemm": (GEMM_TILES, microkernel.code),
        "remainder": (GEMM, microkernel.remainder),
    }
    if layer.is_pointwise:
        del functions["fill"]
        overhead = _FILLING_CYCLES
    else:
        parameters["padding_value"] = layer.input.zero_point
        overhead = (_LINE_CYCLES + _GROUP_CYCLES * layer.groups) * buffer.lines
        overhead += _SEGMENT_CYCLES * buffer.height
    cycles = buffer.fillings * (overhead + buffer.height * buffer.input_pitch * gemm.copy_cycles)
    scratch = buffer.bytes + microkernel.spare_bytes
    return bind(kind, layer, microkernel, functions, operands, parameters, rows, cycles, scratch)


def _paired(buffer: Im2col, gemm: Im2colGemm, microkernel: BufferedMicrokernel) -> Candidate:
    """For tiles of three pixels, x0, x1 and x2, whose inputs are in words as (x0, x1), (x1, x2).

    There is no code for part of a tile, so a last, partial one is staged in further scratch.
    """
    layer, pixel_bytes = buffer.layer, buffer.layer.pixel_bytes
    kind, operands, parameters, rows = _describe(buffer, microkernel)
    scratch = 3 * buffer.shape.output_step
    if layer.is_pointwise:
        functions = {"copy": (COPY_TILES, gemm.copy)}
        scratch += buffer.pixels // 3 * 2 * 4 * pixel_bytes + 3 * pixel_bytes
        cycles = _FILLING_CYCLES + buffer.input_pitch * gemm.copy_cycles
    else:
        functions = {"copy_pairs": (COPY_PAIRS, gemm.copy)}
        operands["padding"] = np.full(buffer.input_pitch, layer.input.zero_point, np.int8)
        scratch += buffer.bytes
        segment = _PAIRED_SEGMENT_CYCLES + (buffer.input_pitch - buffer.step) * gemm.copy_cycles
        cycles = (_LINE_CYCLES + _GROUP_CYCLES) * buffer.lines + segment * buffer.height
    functions["gemm"] = GEMM_TILES, microkernel.code
    kind, cycles = f"{kind}_paired", buffer.fillings * cycles
    return bind(kind, layer, microkernel, functions, operands, parameters, rows, cycles, scratch)


def _describe(
    buffer: Im2col, microkernel: BufferedMicrokernel
) -> tuple[str, dict[str, Operand], dict[str, object], Rows]:
    """The template, operands, parameters and rows that do not depend on the buffer's format."""
    layer, (source, *_), output = buffer.layer, buffer.layer.node.inputs, buffer.layer.node.output
    operands = {"input": source, "weights": packed_weights(layer, microkernel, layer.pixels)}
    parameters: dict[str, object] = {
        "pixel_bytes": layer.pixel_bytes,
        "output_pixel_bytes": buffer.shape.output_step,
        "buffer_pixels": buffer.pixels,
        "widening": buffer.widening,
    }
    if layer.is_pointwise:
        rows = matching_rows(layer.pixels, [source], output, reads_first=True)
        return "pointwise", operands, parameters, rows
    parameters |= {
        "y": buffer.y,
        "x": buffer.x,
        "buffer_lines": buffer.lines,
        "line_segments": buffer.line_segments,
        "segment_taps": buffer.segment_taps,
        "segment_bytes": buffer.input_pitch * buffer.widening,
        "group_input_bytes": layer.pixel_bytes // layer.groups,
        "group_output_bytes": buffer.shape.outputs,
    }
    if buffer.is_one_line:
        return "conv1d", operands, parameters, window_rows(source, output, buffer.x)
    return "conv2d", operands, parameters, window_rows(source, output, buffer.y, buffer.lines)
