"""Stack frames, constants and loops, as all Thumb-2 microkernels write them."""

from collections.abc import Iterable

from micro_engine.kernels.source import Lines

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
MAX_OFFSET = 4095  # of a load or a store


class Stack:
    """A function's frame, with a named word for each value that has no register.

    It may also have an array, at the stack pointer, whose size is a multiple of 8.
    """

    def __init__(self, *names: str, array_bytes: int = 0) -> None:
        self._offsets = {name: array_bytes + 4 * index for index, name in enumerate(names)}
        self._bytes = array_bytes + 4 * (len(names) | 1)  # with nine saved registers, 8 divides it

    def __getitem__(self, name: str) -> str:
        return f"[sp, #{self._offsets[name]}] /* {name} */"

    def argument(self, index: int, saves_vectors: bool = False) -> str:
        """The address of an argument after the fourth, counting from 0."""
        return f"[sp, #{self._bytes + 36 + 64 * saves_vectors + 4 * (index - 4)}]"

    def around(self, body: Iterable[str], saves_vectors: bool = False) -> Lines:
        """A whole function. It needs `saves_vectors` to use s16-s31, which are also q4-q7."""
        yield "push {r4-r11, lr}"
        yield from ["vpush {d8-d15}"] * saves_vectors
        yield f"sub sp, #{self._bytes}"
        yield from body
        yield f"add sp, #{self._bytes}"
        yield from ["vpop {d8-d15}"] * saves_vectors
        yield "pop {r4-r11, pc}"

    def count_down(self, name: str, spare: str, label: int) -> Lines:
        """Goes back to `label` until the counter reaches zero."""
        yield f"ldr {spare}, {self[name]}"
        yield f"subs {spare}, #1"
        yield f"str {spare}, {self[name]}"
        yield f"bne {label}b"


def add_constant(to: str, source: str, value: int) -> Lines:
    """Needs no spare register and leaves the flags alone."""
    mnemonic, rest = "add" if value >= 0 else "sub", abs(value)
    while rest:
        low_bits = 0 if rest <= MAX_OFFSET else rest.bit_length() - 8
        part = rest >> low_bits << low_bits
        yield f"{mnemonic} {to}, {source}, #{part}"
        source, rest = to, rest - part
    if source != to:
        yield f"mov {to}, {source}"


def count_off(count: str, size: int, body: Iterable[str]) -> Lines:
    """Repeats `body`, taking `size` off the register `count`, until less than `size` is left."""
    yield "b 2f"
    yield "1:"
    yield from body
    yield "2:"
    yield f"subs {count}, #{size}"
    yield "bge 1b"
    yield f"adds {count}, #{size}"


def copy_words(*setup: str) -> Lines:
    """A whole function that copies r2 bytes from r1 to r0, in words. `setup` may set those."""
    yield "push {r4-r9}"
    yield from setup
    yield from count_off("r2", 32, ["ldm r1!, {r3-r9, r12}", "stm r0!, {r3-r9, r12}"])
    yield from count_off("r2", 4, ["ldr r3, [r1], #4", "str r3, [r0], #4"])
    yield "pop {r4-r9}"
    yield "bx lr"


def loop_length(steps: int, limit: int) -> int:
    """How many of `steps` a loop's body should take, so that few are left over."""
    return min(range(limit, limit // 2, -1), key=lambda length: steps % length)


def set_constant(to: str, value: int) -> Lines:
    yield f"movw {to}, #{value & 0xFFFF}"
    if high := value >> 16 & 0xFFFF:
        yield f"movt {to}, #{high}"
