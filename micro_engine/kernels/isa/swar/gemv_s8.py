"""Int8 GEMM for one pixel at a time: dense layers, and convolution with the least scratch.

Each weight is used once, so the SWAR lanes hold weights, already packed that way in flash.
A word has a weight of four filters, each plus 128. The input is multiplied by the word, by its
middle half and by its upper half. The three totals give all four accumulators if those fit 24 bits.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import TypeVar

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic import COPY_BYTES, FILL_BYTES
from micro_engine.kernels.isa.swar.machine import Machine, leaf_map
from micro_engine.kernels.isa.swar.requantize import exact_constants, exact_function
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm, Microkernel
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.gemm import GEMM
from micro_engine.kernels.source import Prototype, asm_function, c_function
from micro_engine.program import Code

CHUNK = 508  # products whose sum always fits 24 bits; a multiple of _UNROLLED
_UNROLLED = 4
_TOTALS = "const int8_t *input, const uint32_t *weights, uint32_t *totals, int32_t depth"
_Kind = TypeVar("_Kind", bound=Microkernel)


def microkernels(layer: Gemm, machine: Machine) -> Iterator[Microkernel | Im2colGemm]:
    def on_buffer(buffer: Im2col) -> Iterator[BufferedMicrokernel]:
        if buffer.pixels == buffer.lines == 1:  # then the buffer is one run, with gaps
            shape = buffer.shape
            yield _variant(BufferedMicrokernel, layer, machine, shape.length, buffer.input_pitch)

    if layer.has_dtype("int8") and layer.is_pointwise:
        yield _variant(Microkernel, layer, machine, layer.depth, layer.depth)
    elif layer.has_dtype("int8") and layer.groups == 1:
        yield Im2colGemm(on_buffer, 1, COPY_BYTES, FILL_BYTES, 4 * machine.load_cycles)


def _variant(kind: type[_Kind], layer: Gemm, machine: Machine, length: int, pitch: int) -> _Kind:
    """For an input in segments of `length` that are `pitch` apart."""
    depth = layer.taps * layer.depth // length * pitch

    def cycles(block: int) -> float:
        each = depth * machine.gemv_cycles(block) + (40 + 35 * block) * machine.load_cycles
        return layer.pixels * -(-layer.filters // block) * each

    block = min(machine.gemv_tiles, key=cycles)
    pack = partial(_pack, layer.requantization, block, length, pitch)
    return kind(_code(machine, block, depth % _UNROLLED, depth > CHUNK), cycles(block), pack)


def _pack(requant: Requantization, block: int, length: int, pitch: int) -> Array:
    """For each block: its weights, input by input, and its constants. Gaps get weights of zero."""
    filters = len(requant.filters)
    lacking = (0, -filters % block)
    runs = requant.weights.reshape(filters, -1, length)
    runs = np.pad(runs, (lacking, (0, 0), (0, pitch - length)))
    weights = runs.reshape(len(runs) // block, block, -1).swapaxes(1, 2) + 128
    constants = np.pad(exact_constants(requant, requant.bias), (lacking, (0, 0)))
    columns = as_bytes(weights, "u1"), as_bytes(constants.reshape(len(weights), -1))
    return pack_blocks((filters, weights.shape[1]), *columns)


@cache
def _code(machine: Machine, block: int, straight: int, chunked: bool) -> Code:
    """C around an assembly inner loop. Only the first chunk runs the `straight` leftover steps."""
    first, later = (
        asm_function(
            f"totals_s8_1x{block}_{machine.name}",
            Prototype("totals_fn", _TOTALS, ""),
            "Stores the sum of the inputs, and then three SWAR totals for each word of weights.",
            leaf_map(machine, "input", "weights", "totals", "depth"),
            machine.gemv(block, odd_steps, _UNROLLED),
        )
        for odd_steps in (straight, 0 if chunked else straight)
    )
    exact, title = exact_function(machine), f"gemm_s8_1x{block}_{machine.name}"
    calls = {"first": first.name, "later": later.name, "requantize": exact.name}
    return c_function(
        "swar/gemv_s8", title, GEMM, first, later, exact, block=block, chunk=CHUNK, **calls
    )
