"""The driver of GEMMs that read an im2col buffer, and the sizes of buffer that it proposes."""

from collections.abc import Iterable, Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import bind, packed_weights
from micro_engine.kernels.layers import Gemm, Im2col
from micro_engine.kernels.microkernel import (
    COPY,
    COPY_PAIRS,
    FILL,
    GEMM,
    BufferedMicrokernel,
    Im2colGemm,
)
from micro_engine.kernels.rows import matching_rows, window_rows

_BUDGETS = (0, 320, 1280)  # bytes of buffer. Lowering weighs the speed of each against its size.
_MOST_BYTES = 4096
_SEGMENT_BYTES = 40  # starting a segment costs about as much as copying this many


def im2col(layer: Gemm, gemm: Im2colGemm) -> Iterator[Candidate]:
    for buffer in _layouts(layer, gemm.tile, gemm.widening):
        for microkernel in gemm.microkernels(buffer):
            yield _candidate(buffer, gemm, microkernel)


def _layouts(layer: Gemm, tile: int, widening: int) -> Iterable[Im2col]:
    """The widest buffer within each budget, and for a window also the one that copies least."""
    least = Im2col(layer, tile, widening)
    tile_bytes = max(Im2col(layer, 2 * tile, widening).bytes - least.bytes, 1)
    y, line_tiles = least.y, -(-least.line_pixels // tile)

    def dividing(parts: int, lines: int = 1) -> Im2col:
        """The buffer that takes a line in `parts` fillings of even width."""
        return Im2col(layer, -(-line_tiles // parts) * tile, widening, lines)

    most_tiles = [1 + max(budget - least.bytes, 0) // tile_bytes for budget in _BUDGETS]
    layouts = [dividing(-(-line_tiles // most)) for most in most_tiles]
    if not layer.is_pointwise:
        # Where windows overlap vertically, several output lines can share one filling.
        shares_lines = y.dilation == 1 and y.stride < y.taps and least.row_segments == 1
        heights = range(1, min(y.outputs, 8) + 1 if shares_lines else 2)
        shapes = [dividing(n, h) for n in range(min(line_tiles, 32), 0, -1) for h in heights]
        # A large buffer is in proportion only beside large tensors.
        budget = min(max((layer.input.bytes + layer.output.bytes) // 3, _BUDGETS[-1]), _MOST_BYTES)
        layouts += [min([*layouts, *(s for s in shapes if s.bytes <= budget)], key=_copying)]
        if least.bytes > _BUDGETS[-1] // 2:  # then the budgets leave room for a tile or two only
            layouts += [Im2col(layer, min(4, line_tiles) * tile, widening)]
    return {(each.pixels, each.lines): each for each in layouts}.values()


def _copying(buffer: Im2col) -> int:
    return buffer.fillings * buffer.height * (buffer.pitch + _SEGMENT_BYTES)


def _candidate(buffer: Im2col, gemm: Im2colGemm, microkernel: BufferedMicrokernel) -> Candidate:
    layer, shape, y, x = buffer.layer, buffer.shape, buffer.y, buffer.x
    source, output, is_paired = layer.node.inputs[0], layer.node.output, gemm.fill is None
    weights = packed_weights(layer, microkernel, passes=layer.pixels / microkernel.tile)
    operands: dict[str, Operand] = {"input": source, "weights": weights}
    parameters: dict[str, object] = {
        "pixel_bytes": layer.pixel_bytes,
        "output_pixel_bytes": shape.output_step,
        "buffer_pixels": buffer.pixels,
        "widening": buffer.widening,
        "tile": microkernel.tile if microkernel.counts_tiles else 1,
    }
    scratch_bytes = buffer.bytes + microkernel.spare_bytes
    copied = buffer.height * buffer.pitch  # bytes of input, at each filling
    if layer.is_pointwise:
        title, overhead = "pointwise", 60
        rows = matching_rows(layer.pixels, [source], output, reads_first=True)
    else:
        overhead = (50 + 40 * layer.groups) * buffer.lines + 60 * buffer.height
        if buffer.is_one_line and not is_paired:
            title, rows = "conv1d", window_rows(source, output, x)
        else:
            title, rows = "conv2d", window_rows(source, output, y, block=buffer.lines)
        parameters |= {
            "y": y,
            "x": x,
            "buffer_lines": buffer.lines,
            "row_segments": buffer.row_segments,
            "segment_taps": buffer.segment_taps,
            "pitch": buffer.pitch * buffer.widening,
            "group_input_bytes": layer.pixel_bytes // layer.groups,
            "group_output_bytes": shape.outputs,
            "padding": layer.input.zero_point,
        }
    functions = {
        "copy": (COPY, gemm.copy),
        "fill": (FILL, gemm.fill),
        "gemm": (GEMM, microkernel.code),
        "remainder": (GEMM, microkernel.remainder),
    }
    if layer.is_pointwise or is_paired:
        del functions["fill"]
    if is_paired:  # a partial tile is computed whole, in spare scratch
        del functions["remainder"]
        if layer.is_pointwise:  # three pixels make two words for each channel
            scratch_bytes = (buffer.pixels // 3 * 8 + 3) * layer.pixel_bytes
        else:
            functions = {"copy_pairs": (COPY_PAIRS, gemm.copy), "gemm": functions["gemm"]}
            operands["padding"] = np.full(buffer.pitch, layer.input.zero_point, np.int8)
            copied -= buffer.height * buffer.step
            overhead += 140 * buffer.height
        scratch_bytes += 3 * shape.output_step
    return bind(
        title + "_paired" * is_paired,
        title,
        layer,
        microkernel,
        functions,
        operands,
        parameters,
        rows=rows,
        cycles=buffer.fillings * (overhead + copied * gemm.copy_cycles),
        scratch_bytes=scratch_bytes,
    )
