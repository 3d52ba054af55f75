"""The loop over pixels that the int8 and the int16 depthwise microkernels share."""

from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant
from micro_engine.kernels.source import Lines


def first_pixel(stack: Stack, weights: str, at: str) -> Lines:
    """Saves the arguments and the zero point, and steps `weights` over their header."""
    yield f"str r2, {stack['output']}"
    yield f"str r3, {stack['count']}"
    yield f"ldr r2, [{weights}, #4]"
    yield f"str r2, {stack['zero_point']}"
    yield f"adds {weights}, #8"
    yield f"str {weights}, {stack['weights']}"
    yield f"movs {at}, #0"


def next_pixel(stack: Stack, weights: str, at: str, stride: int, output: str, size: int) -> Lines:
    """Moves `at` on by `stride` and `output` by `size`, and repeats from label 1."""
    yield from add_constant(output, output, size)
    yield f"str {output}, {stack['output']}"
    yield from add_constant(at, at, stride)
    yield f"ldr {weights}, {stack['weights']}"
    yield from stack.count_down("count", output, 1)
