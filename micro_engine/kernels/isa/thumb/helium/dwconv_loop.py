"""A depthwise loop nest for up to nine taps, whose pointers all stay in registers.

Each load advances its own pointer. So the innermost loop has almost only vector instructions, and
LE closes it without a branch.
"""

from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.helium.dwconv_block import Block
from micro_engine.kernels.isa.thumb.helium.moves import MAX_OFFSET, VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import Epilogue
from micro_engine.kernels.isa.thumb.window_loop import OUTPUT, WEIGHTS, WindowShape
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.program import Code

_TAPS = tuple(f"r{number}" for number in range(4, 13))


def accepts(shape: WindowShape, lanes: int) -> bool:
    """A load that widens 8 channels can take its address only from r0-r7, which are too few."""
    fills_vectors = shape.pixel_bytes % VECTOR == 0 or is_flat(shape)
    return lanes == VECTOR and fills_vectors and shape.taps <= len(_TAPS)


def is_flat(shape: WindowShape) -> bool:
    """Whether a vector can hold several neighbouring pixels. Each then keeps to whole 32-bit lanes
    of its own at every stage, so that tail predication can leave out those beyond the last."""
    return shape.pixel_bytes in (4, 8) and shape.stride_bytes == shape.pixel_bytes


def function(title: str, shape: WindowShape, epilogue: Epilogue, paired: bool) -> Code:
    stack, taps = Stack("weights", "count"), _TAPS[: shape.taps]
    block = Block(VECTOR, VECTOR, epilogue, paired, zero_point="r3", half="r0")
    blocks = shape.pixel_bytes // VECTOR
    advance = shape.stride_bytes if blocks == 1 and shape.stride_bytes <= MAX_OFFSET else VECTOR
    one_block = [*block.accumulate(taps, advance), *block.finish()]

    def body() -> Lines:
        yield f"ldm r0, {{{', '.join(taps)}}}" if len(taps) > 1 else f"ldr {taps[0]}, [r0]"
        yield "mov lr, r3"
        yield from block.prepare()
        yield f"str {WEIGHTS}, {stack['weights']}"
        yield from several_pixels() if is_flat(shape) else each_pixel()

    def several_pixels() -> Lines:
        yield f"lsl lr, lr, #{shape.pixel_bytes.bit_length() - 1}"
        yield "dlstp.8 lr, lr"
        yield note(f"For each {VECTOR // shape.pixel_bytes} pixels:")
        yield from ["1:", *one_block]
        yield f"ldr {WEIGHTS}, {stack['weights']}"
        yield "letp lr, 1b"

    def each_pixel() -> Lines:
        yield note("For each pixel, and each block of channels:")
        yield "1:"
        if blocks > 1:
            yield f"str lr, {stack['count']}"
            yield from set_constant("lr", blocks)
            yield from ["2:", *one_block, "le lr, 2b"]
            yield f"ldr lr, {stack['count']}"
        else:
            yield from one_block
        yield f"ldr {WEIGHTS}, {stack['weights']}"
        for tap in taps:
            yield from add_constant(tap, tap, shape.stride_bytes - blocks * advance)
        yield from ["subs lr, #1", "bne 1b"] if blocks > 1 else ["le lr, 1b"]

    return asm_function(
        title,
        WINDOW,
        f"`count` pixels of {shape.pixel_bytes} bytes, each from {shape.taps} taps.",
        [
            (WEIGHTS, "weights", "the next packed weights"),
            (OUTPUT, "output", "the next outputs"),
            (taps, "tap", "the next inputs of each tap"),
            ("lr", "", "what is left of the innermost loop"),
            *block.registers(),
        ],
        stack.around(body(), saves_vectors=True),
    )
