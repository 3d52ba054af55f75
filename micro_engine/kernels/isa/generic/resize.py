"""Resizing in plain C.

Bilinear resizing takes a few channels along the whole line. It blends each input column vertically
just once, and holds the last two in registers, so that an output takes one multiplication. No
integer is rounded before the end, so the order of the two blends changes no bit.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.resize import Resize
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.resize import RESIZE
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.ops.resize import FRACTION_BITS
from micro_engine.program import Code

_ONE = 1 << FRACTION_BITS
LANE_BITS = 8  # what a byte leaves of a 16-bit lane, for the weights of both axes
_COPIED_AT_ONCE, _FLOATS_AT_ONCE = 6, 8


def microkernels(layer: Resize) -> Iterator[Microkernel]:
    if not layer.blends:
        yield _nearest(layer)
    elif layer.output.dtype == "float32":
        yield _bilinear_float(layer)
    elif has_table(layer):
        yield _bilinear(layer)
        is_in_words = layer.output.dtype == "int8" and layer.channels % 4 == 0
        if is_in_words and layer.y.bits + layer.x.bits <= LANE_BITS:
            yield _bilinear_swar(layer)


def _nearest(layer: Resize) -> Microkernel:
    unit = next(size for size in (4, 2, 1) if layer.pixel_bytes % size == 0)
    units, width = layer.pixel_bytes // unit, layer.x.outputs
    group = max(size for size in range(1, _COPIED_AT_ONCE + 1) if units % size == 0)
    sizes = {"bits": 8 * unit, "units": units, "group": group, "width": width}
    title = f"resize_nearest_{layer.pixel_bytes}b_c"
    function = c_function("generic/resize_nearest", title, RESIZE, **sizes)
    cycles = layer.lines * width * (4 + units * (2.2 + 6 / group))
    return Microkernel(function, cycles, partial(np.multiply, layer.x.indices, units), clamps=True)


def _bilinear(layer: Resize) -> Microkernel:
    table, group = columns(layer, FRACTION_BITS), _group(layer)
    cycles = (7 + group * (12 if layer.output.dtype == "int16" else 8)) * len(table)
    cycles *= layer.lines * -(-layer.channels // group)
    function = code(layer, FRACTION_BITS, "c")
    return Microkernel(function, cycles, table.copy, clamps=True)


def _group(layer: Resize) -> int:
    """The channels whose values and slopes fit the registers."""
    return min(layer.channels, 2 if layer.output.dtype == "int16" else 3)


def code(layer: Resize, across_bits: int, suffix: str) -> Code:
    """For the table of `columns` with that many bits."""
    dtype, group = layer.output.dtype, _group(layer)
    return c_function(
        "generic/resize_bilinear",
        f"resize_bilinear_{dtype}_{group}c_{suffix}",
        RESIZE,
        element=C_TYPES[dtype],
        total="int64_t" if dtype == "int16" else "int32_t",
        channels=layer.channels,
        group=group,
        entries=len(columns(layer, across_bits)),
        across_one=1 << across_bits,
        shift=FRACTION_BITS + across_bits,
    )


def _bilinear_swar(layer: Resize) -> Microkernel:
    across_bits = LANE_BITS - layer.y.bits
    table, channels = columns(layer, across_bits), layer.channels
    function = c_function(
        "generic/resize_bilinear_swar",
        "resize_bilinear_s8_4c_swar",
        RESIZE,
        words=channels // 4,
        entries=len(table),
        down_shift=FRACTION_BITS - layer.y.bits,
        down_one=1 << layer.y.bits,
        across_one=1 << across_bits,
    )
    cycles = layer.lines * channels // 4 * 25 * len(table)
    return Microkernel(function, cycles, table.copy, clamps=True)


def _bilinear_float(layer: Resize) -> Microkernel:
    table = float_columns(layer)
    cycles = layer.lines * len(table) * (8 + 5 * layer.channels)
    return Microkernel(float_code(layer, "c"), cycles, table.copy)


def float_code(layer: Resize, suffix: str) -> Code:
    group = -(-layer.channels // -(-layer.channels // _FLOATS_AT_ONCE))
    sizes = {"channels": layer.channels, "group": group, "entries": len(float_columns(layer))}
    title = f"resize_bilinear_f32_{group}c_{suffix}"
    return c_function("generic/resize_bilinear_f32", title, RESIZE, **sizes)


def float_columns(layer: Resize) -> Array:
    """As `columns`, in words. Each output has the weights of the previous column and of this."""
    weights = np.stack([1 - layer.x.weights, layer.x.weights], 1)
    return _table(layer, weights.view(np.int32), is_float=True)


def has_table(layer: Resize) -> bool:
    """Whether the layer blends, and the entries of its `columns` fit their 16 bits."""
    return layer.blends and max(layer.x.inputs * layer.channels, layer.x.outputs) < 1 << 16


def columns(layer: Resize, bits: int) -> Array:
    """The columns to blend, in order. Each has its first element, the number of outputs that lie
    between the previous column and it, and the previous one's weight in each, of `bits` bits."""
    weights = -layer.x.weights % _ONE >> FRACTION_BITS - bits
    return _table(layer, weights, is_float=False).astype(np.uint16).view(np.int16)


def _table(layer: Resize, weights: Array, is_float: bool) -> Array:
    """A float output that lies on a column has it twice: a weight of 0 would not hide a NaN."""
    x, visits = layer.x, list[tuple[int, list[int]]]()
    for index, is_between, weight in zip(x.indices, x.weights > 0, weights, strict=True):
        wanted = [index, index + 1] if is_between else [index] * (1 + is_float)
        held = [column for column, _ in visits[-len(wanted) :]]
        if held != wanted:
            visits += [(column, []) for column in wanted[held[-1:] == [index] :]]
        visits[-1][1].append(weight)
    records = [(column * layer.channels, len(each), *np.ravel(each)) for column, each in visits]
    return np.concatenate(records).astype(np.int32)
