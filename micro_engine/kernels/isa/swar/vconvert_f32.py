"""Conversions between floats and bytes for cores without an FPU, by tables and with no float
arithmetic. The reference kernels' estimates assume an FPU, so these are scaled to match."""

from collections.abc import Iterator

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.swar.machine import Machine
from micro_engine.kernels.layers.elementwise import Unary, byte_table
from micro_engine.kernels.microkernel import Microkernel

_INFINITY = 0x7F800000  # its bits, and its key


def microkernels(layer: Unary, _: Machine) -> Iterator[Microkernel]:
    if layer.function == "dequantize" and layer.input.element_bytes == 1:
        comment, table = "Dequantises by a table of 256 floats.", byte_table(layer.node)
        yield Formula(layer, "dequantize", comment, {}, "table[x & 0xFF]", (), table).microkernel(2)
    elif layer.function == "quantize" and layer.dtypes in (
        ("float32", "int8"),
        ("float32", "uint8"),
    ):
        steps = (
            "const int32_t size = (int32_t)(me_to_bits(x) & 0x7FFFFFFFu)",
            "const int32_t number = me_to_bits(x) >> 31 ? -size : size",
            f"const int32_t key = size > {_INFINITY:#x} ? INT32_MIN : number",
            "const int32_t *step = table",
            *(f"if (key >= step[{1 << bit}]) step += {1 << bit}" for bit in reversed(range(8))),
        )
        comment = "Quantises by a binary search among the floats at which the output steps up."
        result = f"step - table + {layer.output.limits[0]}"
        yield Formula(layer, "quantize", comment, {}, result, steps, _steps(layer)).microkernel(10)


def _steps(layer: Unary) -> Array:
    """The key of the least float that gives each output. A key is the bits of the magnitude with
    the float's sign, so keys sort as floats do."""
    outputs = layer.output.limits[0] + np.arange(256)
    below, reaching = np.full(256, -_INFINITY - 1), np.full(256, _INFINITY)
    while (reaching - below > 1).any():
        keys = (below + reaching + 1) >> 1
        floats = np.where(keys < 0, 1 << 31 | -keys, keys).astype(np.uint32).view(np.float32)
        is_reached = layer.results(floats) >= outputs
        below, reaching = np.where(is_reached, below, keys), np.where(is_reached, keys, reaching)
    return reaching.astype(np.int32)
