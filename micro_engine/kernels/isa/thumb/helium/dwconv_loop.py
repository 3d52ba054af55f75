"""A depthwise loop nest for up to nine taps, whose pointers all stay in registers.

Each load advances its own pointer. So the innermost loop has almost only vector instructions, and
LE closes it without a branch.

Where the channels do not fill whole vectors, a few neighbouring pixels are taken as one run of
bytes. The last vector of a run steps back. It always has the last 16 channels of a pixel, so the
same weights serve a run of fewer pixels.
"""

from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.helium.dwconv_block import Block
from micro_engine.kernels.isa.thumb.helium.moves import MAX_OFFSET, VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import Epilogue
from micro_engine.kernels.isa.thumb.window_loop import OUTPUT, WEIGHTS, WindowShape
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_TAPS = tuple(f"r{number}" for number in range(4, 13))
_MOST_RUN_BLOCKS = 9  # each has weights of its own in flash
_RUN_BLOCKS_LOST = 0.45  # the time that a run takes beside its blocks


def accepts(shape: WindowShape, lanes: int) -> bool:
    """A load that widens 8 channels can take its address only from r0-r7, which are too few."""
    fills_vectors = shape.pixel_bytes >= VECTOR or is_flat(shape)
    return lanes == VECTOR and fills_vectors and shape.taps <= len(_TAPS)


def is_flat(shape: WindowShape) -> bool:
    """Whether a vector can hold several neighbouring pixels. Each then keeps to whole 32-bit lanes
    of its own at every stage, so that tail predication can leave out those beyond the last."""
    return shape.pixel_bytes in (4, 8) and shape.stride_bytes == shape.pixel_bytes


def run_pixels(shape: WindowShape) -> int:
    """How many pixels make a run."""
    if shape.pixel_bytes % VECTOR == 0 or shape.stride_bytes != shape.pixel_bytes:
        return 1
    counts = range(1, max(_MOST_RUN_BLOCKS * VECTOR // shape.pixel_bytes, 1) + 1)
    return min(counts, key=lambda count: _blocks(shape, count))


def pixel_blocks(shape: WindowShape) -> float:
    """The time of a pixel, in that of a block."""
    if is_flat(shape) or shape.pixel_bytes % VECTOR == 0:
        return shape.pixel_bytes / VECTOR
    return _blocks(shape, run_pixels(shape))


def _blocks(shape: WindowShape, pixels: int) -> float:
    return (-(-pixels * shape.pixel_bytes // VECTOR) + _RUN_BLOCKS_LOST) / pixels


def function(
    title: str, shape: WindowShape, epilogue: Epilogue, paired: bool, weight_bytes: int
) -> Code:
    stack, taps = (
        Stack("weights", "count", "last_block", "step_back", "zero_point"),
        _TAPS[: shape.taps],
    )
    block = Block(
        VECTOR, VECTOR, epilogue, paired, zero_point="r3", half="r0", weight_bytes=weight_bytes
    )
    blocks = shape.pixel_bytes // VECTOR
    is_ragged = shape.pixel_bytes % VECTOR != 0
    is_single = shape.pixel_bytes == VECTOR and shape.stride_bytes <= MAX_OFFSET
    advance = shape.stride_bytes if is_single else VECTOR
    one_block = [*block.accumulate(taps, advance), *block.finish()]

    def body() -> Lines:
        yield f"ldm r0, {{{', '.join(taps)}}}" if len(taps) > 1 else f"ldr {taps[0]}, [r0]"
        yield "mov lr, r3"
        yield from block.prepare()
        yield f"str {WEIGHTS}, {stack['weights']}"
        yield from several_pixels() if is_flat(shape) else each_run() if is_ragged else each_pixel()

    def several_pixels() -> Lines:
        yield f"lsl lr, lr, #{shape.pixel_bytes.bit_length() - 1}"
        yield "dlstp.8 lr, lr"
        yield note(f"For each {VECTOR // shape.pixel_bytes} pixels:")
        yield from ["1:", *one_block]
        yield f"ldr {WEIGHTS}, {stack['weights']}"
        yield "letp lr, 1b"

    def each_run() -> Lines:
        run_bytes, (spare,) = run_pixels(shape) * shape.pixel_bytes, named("spare", "r3")
        block_bytes = VECTOR * (shape.taps * weight_bytes + 9 + epilogue.shifts_left)  # packed
        last_at = (run_bytes - 1) // VECTOR * block_bytes
        yield f"str {block.zero_point}, {stack['zero_point']}"
        yield from add_constant(spare, WEIGHTS, last_at - 4 * VECTOR)  # `prepare` took the biases
        yield f"str {spare}, {stack['last_block']}"
        yield from set_constant(spare, shape.pixel_bytes)
        yield f"mul {spare}, lr, {spare}"
        yield note("For each run, with the bytes that are left in `count`:")
        yield "1:"
        yield from set_constant("lr", run_bytes)
        yield f"subs {spare}, {spare}, lr"
        yield "it lt"
        yield f"addlt lr, {spare}"
        yield f"str {spare}, {stack['count']}"
        yield "sub lr, #1"
        yield f"mvn {spare}, lr"
        yield f"and {spare}, #{VECTOR - 1}"
        yield f"str {spare}, {stack['step_back']}"
        yield "lsr lr, lr, #4"
        yield f"ldr {block.zero_point}, {stack['zero_point']}"
        yield note("All blocks but the last, and then once more for that:")
        yield from ["2:", *one_block, "le lr, 2b"]
        yield f"ldr lr, {stack['step_back']}"
        yield from ("cmp lr, #0", "blt 3f")
        yield from (f"sub {pointer}, {pointer}, lr" for pointer in (*taps, OUTPUT))
        yield f"ldr {WEIGHTS}, {stack['last_block']}"
        yield from block.biases()
        yield from ("mvn lr, #0", f"str lr, {stack['step_back']}", "mov lr, #1", "b 2b")
        yield "3:"
        yield f"ldr {spare}, {stack['count']}"
        yield f"ldr {WEIGHTS}, {stack['weights']}"
        for tap in taps:
            yield from add_constant(tap, tap, shape.stride_bytes - shape.pixel_bytes)
        yield from (f"cmp {spare}, #0", "bgt 1b")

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
