"""Reading a camera's frame. The C is made for one format, and for one count of taps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.rows import window_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.frame import Sampling
from micro_engine.ops.pixels import COLOUR_BITS, LUMA_WEIGHTS, PIXEL_BYTES, YUV_FORMATS, YuvWeights
from micro_engine.program import SampledAxis, unique_name

_COLOURS = {"rgb": ("red", "green", "blue"), "bgr": ("blue", "green", "red"), "gray": ("gray",)}
_DECODING_CYCLES = {"rgb565": 14, "rgb565_swapped": 14, "yuyv": 30, "uyvy": 30}
_CACHED_TABLE_BYTES = 128  # a larger table is copied to scratch, where reading it costs no waiting


def read_frame(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.ReadFrame)
    op, (frame, table), output = node.op, node.inputs, node.output
    lines, columns = op.samplings
    (top, _), (left, right) = op.border
    colours, taps = _COLOURS[op.channels], lines.taps * columns.taps
    stages_table = _CACHED_TABLE_BYTES < table.type.bytes < output.type.bytes // 4
    values: dict[str, Any] = {
        "format": op.format,
        "pixel_bytes": PIXEL_BYTES[op.format],
        "yuv": YuvWeights.of(op.yuv_range) if op.format in YUV_FORMATS else None,
        "luma_weights": LUMA_WEIGHTS,
        "colour_bits": COLOUR_BITS,
        "colours": colours,
        "table_starts": tuple(256 * (each % table.shape[1]) for each in range(len(colours))),
        "element": C_TYPES[output.dtype],
        "line_taps": lines.taps,
        "column_taps": columns.taps,
        "total": lines.total * columns.total,  # a constant, so that C compilers do not divide
        "has_border": any(map(any, op.border)),
        "stages_table": stages_table,
    }
    parameters = {
        "line_bytes": frame.type.bytes // frame.shape[1],
        "height": op.size[0],
        "width": op.size[1],
        "top": top,
        "left": left,
        "right": right,
        "fill": op.fill,
        "table_bytes": table.type.bytes,
    }
    steps = (np.column_stack(each).astype(np.int16) for each in (lines, columns))
    pixel_cycles = 6 + 4 * len(colours) + taps * _DECODING_CYCLES.get(op.format, 4)
    yield Candidate.of(
        "reference/read_frame",
        unique_name(f"frame_{op.format}_{op.resize}_{output.dtype}", values),
        parameters,
        [frame, table.value.T.copy(), *(each if taps > 1 else each[:, 0].copy() for each in steps)],
        cycles=output.type.size // len(colours) * (pixel_cycles + 6 * taps * (taps > 1)),
        rows=window_rows(frame, output, _line_axis(lines, op.border[0], frame.shape[1])),
        scratch_bytes=table.type.bytes * stages_table,
        **values,
    )


def _line_axis(lines: Sampling, border: tuple[int, int], height: int) -> SampledAxis:
    """A line of the border reads nothing, so it is given what its neighbour reads."""
    starts = np.pad(lines.starts, border, "edge")
    return SampledAxis(height, tuple(starts.tolist()), tuple((starts + lines.taps).tolist()))
