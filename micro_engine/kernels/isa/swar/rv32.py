"""32-bit RISC-V with multiplication. Costs count instructions.

No result is used by the very next instruction where the loops can help it, because most cores
stall on that after a load or a multiplication.
"""

import re
from collections.abc import Iterable, Sequence

from micro_engine.kernels.isa.swar.machine import Condition, Registers, Shift
from micro_engine.kernels.source import Lines

_SHIFTS = {"left": "slli", "right": "srli", "signed_right": "srai"}
_BRANCHES = {
    "equal": "beq",
    "unequal": "bne",
    "below": "bltu",
    "at_least": "bgeu",
    "positive": "bgt",
}
_MAX_OFFSET = 2047
_SAVED = ("ra", *(f"s{number}" for number in range(12)))


class Rv32:
    name = "rv32"
    registers = Registers("a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t0", "t1")
    accumulators: tuple[str, ...] = ("t3", "t4", "t5", "t6", *_SAVED[1:])
    load_cycles = 1
    dwconv_pixels = 6
    gemm_unrolled = 4
    gemv_tiles: tuple[int, ...] = (16, 8, 4)

    def frame(self, words: int, body: Iterable[str], after: Iterable[str] = ()) -> Lines:
        lines = list(body)
        used = {"ra", *re.findall(r"\w+", " ".join(lines))}
        saved = list(enumerate((register for register in _SAVED if register in used), words))
        size = -(-(words + len(saved)) // 4) * 16
        yield f"addi sp, sp, -{size}"
        yield from (f"sw {register}, {4 * index}(sp)" for index, register in saved)
        yield from lines
        yield from (f"lw {register}, {4 * index}(sp)" for index, register in saved)
        yield f"addi sp, sp, {size}"
        yield "ret"
        yield from after

    def move(self, to: str, source: str) -> Lines:
        if to != source:
            yield f"mv {to}, {source}"

    def constant(self, to: str, value: int) -> Lines:
        yield f"li {to}, {value}"

    def add(self, to: str, other: str) -> Lines:
        yield f"add {to}, {to}, {other}"

    def add_constant(self, to: str, source: str, value: int) -> Lines:
        if abs(value) > _MAX_OFFSET:
            yield from self.constant(self.registers.spare, value)
            yield f"add {to}, {source}, {self.registers.spare}"
        elif value or to != source:
            yield f"addi {to}, {source}, {value}"

    def subtract(self, to: str, first: str, second: str) -> Lines:
        yield f"sub {to}, {first}, {second}"

    def multiply(self, to: str, first: str, second: str) -> Lines:
        yield f"mul {to}, {first}, {second}"

    def invert(self, register: str) -> Lines:
        yield f"not {register}, {register}"

    def shift(self, kind: Shift, to: str, source: str, bits: int) -> Lines:
        yield f"{_SHIFTS[kind]} {to}, {source}, {bits}"

    def load(self, to: str, base: str, offset: int) -> Lines:
        yield f"lw {to}, {offset}({base})"

    def load_words(self, registers: Sequence[str], base: str) -> Lines:
        yield from (f"lw {each}, {4 * index}({base})" for index, each in enumerate(registers))
        yield f"addi {base}, {base}, {4 * len(registers)}"

    def store(self, source: str, base: str, offset: int) -> Lines:
        yield f"sw {source}, {offset}({base})"

    def store_byte(self, source: str, base: str) -> Lines:
        yield f"sb {source}, 0({base})"

    def jump(self, label: str) -> Lines:
        yield f"j {label}"

    def branch(self, condition: Condition, first: str, second: str | None, label: str) -> Lines:
        yield f"{_BRANCHES[condition]} {first}, {second or 'zero'}, {label}"

    def call(self, label: str) -> Lines:
        yield f"jal {label}"

    def requantize(self) -> Lines:
        value, words, other, spare = "a0", "a1", "a2", "t2"
        yield f"lw {other}, 0({words})"
        yield f"lb {spare}, 8({words})"
        yield f"add {value}, {value}, {other}"
        yield f"blez {spare}, 0f"
        yield f"sll {value}, {value}, {spare}"
        yield "0:"
        # Twice the mantissa is an unsigned word, and the low word's top bit is the rounding.
        yield f"lw {other}, 4({words})"
        yield f"slli {other}, {other}, 1"
        yield f"mul {spare}, {value}, {other}"
        yield f"mulhsu {value}, {value}, {other}"
        yield f"srli {spare}, {spare}, 31"
        yield f"add {value}, {value}, {spare}"
        yield f"lb {spare}, 8({words})"
        yield f"bgez {spare}, 0f"
        # Subtracting 1 from a negative value makes halves round away from zero. Shift by all but
        # one bit first; the last bit shifted out is then added to round.
        yield f"srai {other}, {value}, 31"
        yield f"add {value}, {value}, {other}"
        yield f"not {spare}, {spare}"
        yield f"sra {value}, {value}, {spare}"
        yield f"andi {other}, {value}, 1"
        yield f"srai {value}, {value}, 1"
        yield f"add {value}, {value}, {other}"
        yield "0:"
        yield f"lb {other}, 9({words})"
        yield f"add {value}, {value}, {other}"
        yield f"addi {other}, {value}, 128"
        yield f"srli {other}, {other}, 8"
        yield f"beqz {other}, 0f"
        yield f"srai {value}, {value}, 31"
        yield f"xori {value}, {value}, 127"
        yield "0:"
        yield "ret"

    def gather(self) -> Lines:
        buffer, runs, length, pitch, first, middle, second, raised = self.registers[:8]
        end, fours = "t3", "t4"
        pixels = "t0", "t1", "t2"

        def elements(count: int) -> Lines:
            for index in range(count):
                yield f"lb {middle}, {index}({pixels[1]})"
                yield f"lb {first}, {index}({pixels[0]})"
                yield f"lb {second}, {index}({pixels[2]})"
                yield f"slli {raised}, {middle}, 21"
                yield f"slli {middle}, {middle}, 10"
                yield f"add {first}, {first}, {raised}"
                yield f"add {second}, {second}, {middle}"
                yield f"sw {first}, 0({buffer})"
                yield f"sw {second}, 4({buffer})"
                yield f"add {buffer}, {buffer}, {pitch}"
            yield from (f"addi {pixel}, {pixel}, {count}" for pixel in pixels)

        yield f"andi {fours}, {length}, -4"
        yield f"sub {length}, {length}, {fours}"
        yield f"lw {pixels[0]}, 0({runs})"
        yield "3:"
        yield from (f"lw {pixels[index]}, {4 * index}({runs})" for index in (1, 2))
        for count, part in ((4, fours), (1, length)):
            yield f"beqz {part}, 2f"
            yield f"add {end}, {pixels[0]}, {part}"
            yield "1:"
            yield from elements(count)
            yield f"bne {pixels[0]}, {end}, 1b"
            yield "2:"
        yield f"lw {pixels[0]}, 12({runs})"
        yield f"addi {runs}, {runs}, 12"
        yield f"bnez {pixels[0]}, 3b"
        yield "ret"

    def gemm_steps(self, accumulators: Sequence[Sequence[str]], unrolled: int) -> Lines:
        r, filters, words = self.registers, len(accumulators), len(accumulators[0])
        buffer, end, inputs = r.out, r.slope, (r.result, r.spare)
        weights = (r.at, r.start, r.span, r.margin)[:filters]
        yield f"slli {end}, {end}, {(4 * words).bit_length() - 1}"
        yield f"add {end}, {end}, {buffer}"
        yield "0:"
        for step in range(unrolled):
            for number, weight in enumerate(weights):
                yield f"lb {weight}, {step * filters + number}({r.weights})"
            for first in range(0, words, 2):
                for word, value in enumerate(inputs, first):
                    yield f"lw {value}, {4 * (step * words + word)}({buffer})"
                yield from _accumulate(
                    [
                        (totals[word], value, weight)
                        for word, value in enumerate(inputs, first)
                        for totals, weight in zip(accumulators, weights, strict=True)
                    ],
                    (r.value, "t2"),
                )
        yield f"addi {buffer}, {buffer}, {4 * words * unrolled}"
        yield f"addi {r.weights}, {r.weights}, {filters * unrolled}"
        yield f"bne {buffer}, {end}, 0b"

    def gemm_cycles(self, words: int, filters: int) -> float:
        return words + filters + 2 * words * filters

    def dwconv_taps(self, accumulators: Sequence[str], count: int, stride: int, size: int) -> Lines:
        r = self.registers
        pointer, weight, values = r.result, r.value, (r.start, r.slope, r.span)
        for tap in range(count):
            yield f"lw {pointer}, {4 * tap}({r.out})"
            yield f"l{'bh'[size - 1]} {weight}, {size * tap}({r.weights})"
            yield f"add {pointer}, {pointer}, {r.at}"
            reached = 0
            for first in range(0, len(accumulators), len(values)):
                batch = list(zip(accumulators[first:], values, strict=False))
                for pixel, (_, value) in enumerate(batch, first):
                    if pixel * stride - reached > _MAX_OFFSET:
                        yield from self.add_constant(pointer, pointer, pixel * stride - reached)
                        reached = pixel * stride
                    yield f"lb {value}, {pixel * stride - reached}({pointer})"
                yield from (f"mul {value}, {value}, {weight}" for _, value in batch)
                yield from (f"add {total}, {total}, {value}" for total, value in batch)
        yield f"addi {r.out}, {r.out}, {4 * count}"

    def dwconv_cycles(self, pixels: int) -> float:
        return 3 + 3 * pixels

    def gemv(self, filters: int, straight: int, unrolled: int) -> Lines:
        inputs, packed, out, end, value, word, middle, upper = self.registers[:8]
        all_inputs, *totals = ("t0", "t1", "t2", *self.accumulators)[: filters // 4 * 3 + 1]

        def steps(count: int) -> Lines:
            for step in range(count):
                yield f"lb {value}, {step}({inputs})"
                for number in range(filters // 4):
                    offset, forms = step * filters + 4 * number, (word, middle, upper)
                    yield f"lw {word}, {offset}({packed})"
                    yield f"lhu {upper}, {offset + 2}({packed})"
                    yield f"slli {middle}, {word}, 8"
                    yield f"srli {middle}, {middle}, 16"
                    terms = zip(totals[3 * number :], forms, [value] * 3, strict=False)
                    yield from _accumulate(list(terms), forms)
                yield from self.add(all_inputs, value)
            yield from self.add_constant(inputs, inputs, count)
            yield from self.add_constant(packed, packed, count * filters)

        def body() -> Lines:
            yield from (f"li {total}, 0" for total in (all_inputs, *totals))
            yield f"add {end}, {end}, {inputs}"
            yield from steps(straight)
            yield f"beq {inputs}, {end}, 2f"
            yield "1:"
            yield from steps(unrolled)
            yield f"bne {inputs}, {end}, 1b"
            yield "2:"
            for index, total in enumerate((all_inputs, *totals)):
                yield from self.store(total, out, 4 * index)

        return self.frame(0, body())

    def gemv_cycles(self, filters: int) -> float:
        return 3 + 2.5 * filters


def _accumulate(terms: Sequence[tuple[str, str, str]], spare: Sequence[str]) -> Lines:
    """Adds to each total the product of two factors, as many at a time as `spare` has registers."""
    for first in range(0, len(terms), len(spare)):
        batch = list(zip(spare, terms[first:], strict=False))
        yield from (f"mul {product}, {a}, {b}" for product, (_, a, b) in batch)
        yield from (f"add {total}, {total}, {product}" for product, (total, _, _) in batch)
