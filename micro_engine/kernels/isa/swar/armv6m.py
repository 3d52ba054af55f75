"""Cortex-M0+, M0 and M23. Costs count the Cortex-M0+'s cycles, with its fast multiplier.

The constraints: only r0 to r7 can load and multiply, but any register can be added to;
MULS overwrites an operand; LDM takes a cycle a word and one more, and any other load two; and
LDRSB has no immediate offset.
"""

from collections.abc import Iterable, Sequence

from micro_engine.kernels.isa.swar.machine import Condition, Registers, Shift
from micro_engine.kernels.source import Lines

SHIFTS = {"left": "lsls", "right": "lsrs", "signed_right": "asrs"}
CONDITIONS = {  # and their opposites
    "equal": ("eq", "ne"),
    "unequal": ("ne", "eq"),
    "below": ("lo", "hs"),
    "at_least": ("hs", "lo"),
    "positive": ("gt", "le"),
}
_LOW = tuple(f"r{number}" for number in range(8))


def _list(registers: Iterable[str]) -> str:
    return f"{{{', '.join(registers)}}}"


def _signed_byte(to: str, word: str, byte: int) -> Lines:
    if byte in (1, 2):
        yield f"lsrs {to}, {word}, #{8 * byte}"
    yield f"asrs {to}, {word}, #24" if byte == 3 else f"sxtb {to}, {to if byte else word}"


class Armv6m:
    name = "armv6m"
    registers = Registers._make((*_LOW, "r12", "lr"))
    accumulators: tuple[str, ...] = ("r8", "r9", "r10", "r11")
    load_cycles = 2
    dwconv_pixels = 4
    gemm_unrolled = 8
    gemv_tiles: tuple[int, ...] = (8, 4)

    def frame(self, words: int, body: Iterable[str], after: Iterable[str] = ()) -> Lines:
        yield "push {r4-r7, lr}"
        yield from (f"mov r{number}, r{number + 4}" for number in range(4, 8))
        yield "push {r4-r7}"
        yield f"sub sp, #{4 * (words | 1)}"
        yield from body
        yield f"add sp, #{4 * (words | 1)}"
        yield "pop {r4-r7}"
        yield from (f"mov r{number + 4}, r{number}" for number in range(4, 8))
        yield "pop {r4-r7, pc}"
        yield from after

    def move(self, to: str, source: str) -> Lines:
        if to != source:
            yield f"mov {to}, {source}"

    def constant(self, to: str, value: int) -> Lines:
        """Builds it a byte at a time, since a literal pool could be out of reach."""
        low_bits = max(value.bit_length() - 8, 0)
        yield f"movs {to}, #{value >> low_bits}"
        while low_bits:
            rest = value & (1 << low_bits) - 1
            bits = min(low_bits, 8) if rest else low_bits
            low_bits -= bits
            yield f"lsls {to}, {to}, #{bits}"
            if part := rest >> low_bits:
                yield f"adds {to}, #{part}"

    def add(self, to: str, other: str) -> Lines:
        yield f"add {to}, {other}"

    def add_constant(self, to: str, source: str, value: int) -> Lines:
        mnemonic, spare = "adds" if value > 0 else "subs", self.registers.spare
        yield from self.move(to, source)
        if abs(value) > 255:
            yield from self.constant(spare, abs(value))
            yield f"{mnemonic} {to}, {to}, {spare}"
        elif value:
            yield f"{mnemonic} {to}, #{abs(value)}"

    def subtract(self, to: str, first: str, second: str) -> Lines:
        yield from self.move(to, first)
        yield f"subs {to}, {to}, {second}"

    def multiply(self, to: str, first: str, second: str) -> Lines:
        yield from self.move(to, first)
        yield f"muls {to}, {second}, {to}"

    def invert(self, register: str) -> Lines:
        yield f"mvns {register}, {register}"

    def shift(self, kind: Shift, to: str, source: str, bits: int) -> Lines:
        if source not in _LOW:
            yield from self.move(to, source)
        yield f"{SHIFTS[kind]} {to}, {source if source in _LOW else to}, #{bits}"

    def load(self, to: str, base: str, offset: int) -> Lines:
        yield f"ldr {to}, [{base}, #{offset}]"

    def load_words(self, registers: Sequence[str], base: str) -> Lines:
        low = [register for register in registers if register in _LOW]
        yield f"ldm {base}!, {_list(low)}"
        for register in registers[len(low) :]:
            yield f"ldm {base}!, {{r0}}"
            yield f"mov {register}, r0"

    def store(self, source: str, base: str, offset: int) -> Lines:
        yield f"str {source}, [{base}, #{offset}]"

    def store_byte(self, source: str, base: str) -> Lines:
        yield f"strb {source}, [{base}]"

    def jump(self, label: str) -> Lines:
        yield f"b {label}"

    def branch(self, condition: Condition, first: str, second: str | None, label: str) -> Lines:
        holds, fails = CONDITIONS[condition]
        yield f"cmp {first}, {second or '#0'}"
        if label.endswith("f"):
            yield f"b{holds} {label}"
        else:  # a conditional branch reaches only 256 bytes
            yield from (f"b{fails} 0f", f"b {label}", "0:")

    def call(self, label: str) -> Lines:
        yield from ("mov r2, lr", f"bl {label}", "mov lr, r2")

    def requantize(self) -> Lines:
        value, low, middle, high, shifts, right, lowest = _LOW[:7]
        yield "push {r2-r6}"
        yield f"ldm r1!, {_list([middle, high, shifts])}"
        yield f"adds {value}, {middle}"
        yield f"sxtb {right}, {shifts}"
        yield f"negs {right}, {right}"
        yield "bge 0f"
        yield f"lsls {value}, {shifts}"
        yield f"movs {right}, #0"
        yield "0:"
        # The Q31 product, from the four products of 16-bit halves.
        yield f"uxth {low}, {value}"
        yield f"asrs {value}, {value}, #16"
        yield f"uxth {middle}, {high}"
        yield f"lsrs {high}, {high}, #16"
        yield from self.multiply(lowest, low, middle)
        yield from self.multiply(low, low, high)
        yield from self.multiply(middle, middle, value)
        yield from self.multiply(value, value, high)
        yield f"lsrs {lowest}, {lowest}, #16"
        yield f"adds {low}, {lowest}"
        yield f"uxth {lowest}, {middle}"
        yield f"adds {low}, {lowest}"
        yield f"asrs {middle}, {middle}, #16"
        yield f"adds {value}, {middle}"
        yield f"adds {value}, {value}"
        yield f"lsrs {low}, {low}, #15"
        yield f"adcs {value}, {low}"
        # Subtracting 1 from a negative value makes halves round away from zero; ADCS adds the last
        # bit shifted out. A shift by 0 keeps the carry from ADDS, which cancels the subtraction.
        yield f"lsls {shifts}, {shifts}, #16"
        yield f"asrs {shifts}, {shifts}, #24"
        yield f"asrs {low}, {value}, #31"
        yield f"adds {value}, {low}"
        yield f"asrs {value}, {right}"
        yield f"adcs {value}, {shifts}"
        yield f"sxtb {low}, {value}"
        yield f"cmp {low}, {value}"
        yield "beq 0f"
        yield f"asrs {value}, {value}, #31"
        yield f"movs {low}, #127"
        yield f"eors {value}, {low}"
        yield "0:"
        yield "pop {r2-r6}"
        yield "bx lr"

    def gather(self) -> Lines:
        buffer, middle, index, first, second, *pixels = _LOW
        yield "push {r2, r4-r7, lr}"
        yield "subs r3, #8"
        yield "mov r12, r3"
        yield "2:"
        yield f"ldm r1!, {_list(pixels)}"
        yield "mov lr, r1"
        yield f"ldr {index}, [sp]"
        yield from (f"adds {pixel}, {index}" for pixel in pixels)
        yield f"negs {index}, {index}"
        yield "1:"
        yield f"ldrsb {middle}, [{pixels[1]}, {index}]"
        for word, pixel, bits in ((second, pixels[2], 10), (first, pixels[0], 11)):
            yield f"ldrsb {word}, [{pixel}, {index}]"
            yield f"lsls {middle}, {middle}, #{bits}"
            yield f"adds {word}, {middle}"
        yield f"stm {buffer}!, {_list([first, second])}"
        yield f"add {buffer}, r12"
        yield f"adds {index}, #1"
        yield "bne 1b"
        yield "mov r1, lr"
        yield f"ldr {first}, [r1]"
        yield f"cmp {first}, #0"
        yield "bne 2b"
        yield "pop {r2, r4-r7, pc}"

    def gemm_steps(self, accumulators: Sequence[Sequence[str]], unrolled: int) -> Lines:
        (totals,), (weight, index, buffer, packed) = accumulators, _LOW[4:]
        inputs = _LOW[: len(totals)]
        yield f"adds {packed}, {index}"
        yield f"negs {index}, {index}"
        yield "0:"
        for _ in range(unrolled):
            yield f"ldrsb {weight}, [{packed}, {index}]"
            yield f"ldm {buffer}!, {_list(inputs)}"
            for total, value in zip(totals, inputs, strict=True):
                yield from self._accumulate(total, value, weight)
            yield f"adds {index}, #1"
        yield "bne 0b"

    def gemm_cycles(self, words: int, filters: int) -> float:
        return 4 + 3 * words

    def dwconv_taps(self, accumulators: Sequence[str], count: int, stride: int, size: int) -> Lines:
        value, weight, pointer, at, step, word, table, packed = _LOW
        pointers = [pointer] if len(accumulators) > 1 else [pointer, step]
        if len(accumulators) > 1:
            yield from self.constant(step, stride)
        for tap in range(count):
            if tap % len(pointers) == 0:
                yield f"ldm {table}!, {_list(pointers[: count - tap])}"
            if size * tap % 4 == 0:
                yield f"ldr {word}, [{packed}, #{size * tap}]"
            if size == 1:
                yield from _signed_byte(weight, word, tap % 4)
            else:
                yield f"asrs {weight}, {word}, #16" if tap % 2 else f"sxth {weight}, {word}"
            source = pointers[tap % len(pointers)]
            for pixel, total in enumerate(accumulators):
                if pixel:
                    yield f"adds {source}, {step}"
                yield f"ldrsb {value}, [{source}, {at}]"
                yield from self._accumulate(total, value, weight)

    def dwconv_cycles(self, pixels: int) -> float:
        return 7.5 if pixels == 1 else 3 + 5 * pixels

    def gemv(self, filters: int, straight: int, unrolled: int) -> Lines:
        inputs, packed, spare, index, value, *words, first_total = _LOW
        *totals, all_inputs = [first_total, *Armv6m.accumulators, "r12", "lr"][
            : filters // 4 * 3 + 1
        ]
        words = words[: filters // 4]

        def step() -> Lines:
            yield f"ldrsb {value}, [{inputs}, {index}]"
            yield f"ldm {packed}!, {_list(words)}"
            yield f"add {all_inputs}, {value}"
            for number, word in enumerate(words):
                whole, middle, upper = totals[3 * number :][:3]
                yield from self._middle_half(spare, word)
                yield from self._accumulate(middle, spare, value)
                yield f"lsrs {spare}, {word}, #16"
                yield from self._accumulate(upper, spare, value)
                yield from self._accumulate(whole, word, value)
            yield f"adds {index}, #1"

        def body() -> Lines:
            yield "str r2, [sp]"
            yield f"movs {spare}, #0"
            yield from (f"mov {total}, {spare}" for total in (*totals, all_inputs))
            yield f"adds {inputs}, {index}"
            yield f"negs {index}, {index}"
            yield from [*step()] * straight
            yield "beq 2f"
            yield "1:"
            yield from [*step()] * unrolled
            yield "bne 1b"
            yield "2:"
            yield "ldr r0, [sp]"
            for total in (all_inputs, *totals):
                yield f"mov {value}, {total}"
                yield f"stm r0!, {{{value}}}"

        return self.frame(1, body())

    def gemv_cycles(self, filters: int) -> float:
        return 5.5 + 2.5 * filters

    def _middle_half(self, to: str, word: str) -> Lines:
        yield f"lsrs {to}, {word}, #8"
        yield f"uxth {to}, {to}"

    def _accumulate(self, total: str, overwritten: str, kept: str) -> Lines:
        yield f"muls {overwritten}, {kept}, {overwritten}"
        yield f"add {total}, {overwritten}"
