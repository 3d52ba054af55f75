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
from micro_engine.kernels.microkernel import BufferedMicrokernel, Gemv, Im2colGemm, Microkernel
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.gemm import GEMM, GEMV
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

    if layer.takes_int8_to("int8", "int32") and layer.is_pointwise:
        yield _variant(Microkernel, layer, machine, layer.depth, layer.depth)
    elif layer.takes_int8_to("int8", "int32") and layer.groups == 1:
        yield Im2colGemm(on_buffer, 1, COPY_BYTES, FILL_BYTES, 4 * machine.load_cycles)
    is_gate = layer.dtypes == ("int8", "int8", "int16") and layer.activation == "none"
    if layer.is_few_vectors and (layer.has_dtype("int8") or is_gate):
        yield _shared(layer, machine)


def _variant(kind: type[_Kind], layer: Gemm, machine: Machine, length: int, pitch: int) -> _Kind:
    """For an input in segments of `length` that are `pitch` apart."""
    depth = layer.taps * layer.depth // length * pitch
    block, cycles = _best_block(layer, machine, depth)
    sizes = block, depth % _UNROLLED, depth > CHUNK
    code = _code(machine, *sizes, layer.output.dtype, has_nine_bits=layer.has_nine_bits)
    return kind(code, cycles, partial(_pack, layer, block, length, pitch))


def _shared(layer: Gemm, machine: Machine) -> Gemv:
    """The same loop, on weights that are packed apart from the biases and the scales."""
    requant, depth, dtype = layer.requantization, layer.depth, layer.output.dtype
    block, cycles = _best_block(layer, machine, depth)
    scales = exact_constants(requant, requant.bias) if dtype == "int8" else requant.channels
    return Gemv(
        _code(machine, block, depth % _UNROLLED, depth > CHUNK, dtype, is_shared=True),
        cycles + 20 * layer.pixels,
        partial(_interleaved, requant, block, depth, depth),
        value_dependent=dtype == "int8",  # the other variant serves `--updatable`
        pack_constants=partial(
            as_bytes, [[layer.filters, depth, requant.zero_point, *scales.flat]]
        ),
        constant_bytes=12 * layer.filters,
    )


def _best_block(layer: Gemm, machine: Machine, depth: int) -> tuple[int, float]:
    """How many filters a block should have, and the layer's cycles with that."""

    def cycles(block: int) -> float:
        each = depth * machine.gemv_cycles(block) + (40 + 35 * block) * machine.load_cycles
        return layer.pixels * -(-layer.filters // block) * each

    block = min(machine.gemv_tiles, key=cycles)
    return block, cycles(block)


def _interleaved(requant: Requantization, block: int, length: int, pitch: int) -> Array:
    """The bytes of each block's weights, input by input. Gaps get weights of zero."""
    filters = len(requant.filters)
    runs = requant.weights.reshape(filters, -1, length)
    runs = requant.stored(np.pad(runs, ((0, 0), (0, 0), (0, pitch - length)))).astype(int)
    runs = np.pad(runs, ((0, -filters % block), (0, 0), (0, 0)))
    return as_bytes(runs.reshape(len(runs) // block, block, -1).swapaxes(1, 2) + 128, "u1")


def _pack(layer: Gemm, block: int, length: int, pitch: int) -> Array:
    """For each block: its weights, and its constants."""
    requant = layer.requantization
    filters, weights = len(requant.filters), _interleaved(requant, block, length, pitch)
    scales = (
        requant.bias if layer.output.dtype == "int32" else exact_constants(requant, requant.bias)
    )
    constants = np.column_stack([scales, *[requant.weight_zero_points] * layer.has_nine_bits])
    constants = np.pad(constants, ((0, -filters % block), (0, 0)))
    header = filters, weights.shape[1] // block
    return pack_blocks(header, weights, as_bytes(constants.reshape(len(weights), -1)))


@cache
def _code(
    machine: Machine,
    block: int,
    straight: int,
    chunked: bool,
    dtype: str,
    is_shared: bool = False,
    has_nine_bits: bool = False,
) -> Code:
    """C around an assembly inner loop. Only the first chunk runs the `straight` leftover steps.

    `dtype` is the output's. If it `is_shared`, it is a `GEMV` function.
    """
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
    needs = [first, later, *([exact_function(machine)] * (dtype == "int8"))]
    calls = {"first": first.name, "later": later.name, "requantize": needs[-1].name}
    title, prototype = f"gemm_s{dtype[3:]}_1x{block}_{machine.name}", GEMM
    if is_shared:
        title, prototype = f"gemv_s{dtype[3:]}_1x{block}_shared_{machine.name}", GEMV
    values = {"block": block, "chunk": CHUNK, "shared": dtype * is_shared}
    values |= {"dtype": dtype, "has_nine_bits": has_nine_bits}
    return c_function("swar/gemv_s8", title, prototype, *needs, **values, **calls)
