"""Cortex-M3: what Thumb-2 adds to Armv6-M. Costs count its cycles.

MLA takes two cycles, as MULS and ADD do, but it keeps its operands and works on any register, so
two filters can share each input. A load takes only one cycle straight after another. SMLAL takes
four to seven, which is too slow for the inner loops.
"""

from collections.abc import Iterable, Sequence

from micro_engine.kernels.isa.swar.armv6m import CONDITIONS, SHIFTS, Armv6m
from micro_engine.kernels.isa.swar.machine import Condition, Shift
from micro_engine.kernels.isa.thumb import assembly as thumb
from micro_engine.kernels.source import Lines

# Four more accumulators are in r0-r3 within the GEMM's innermost loop, and on the stack outside it.
_SPILLED = {f"[sp, #{4 * number}]": f"r{number}" for number in range(4)}
_END = "[sp, #16]"  # that loop's end pointer; during a call, the saved lr
_OWN_WORDS = 5


class Armv7m(Armv6m):
    name = "armv7m"
    accumulators = (*Armv6m.accumulators, *_SPILLED)

    def frame(self, words: int, body: Iterable[str], after: Iterable[str] = ()) -> Lines:
        yield from thumb.Stack(*map(str, range(_OWN_WORDS + words))).around(body)
        yield from after

    def load(self, to: str, base: str, offset: int) -> Lines:
        return super().load(to, base, offset + 4 * _OWN_WORDS * (base == "sp"))

    def store(self, source: str, base: str, offset: int) -> Lines:
        return super().store(source, base, offset + 4 * _OWN_WORDS * (base == "sp"))

    def move(self, to: str, source: str) -> Lines:
        if to in _SPILLED:
            yield f"str {source}, {to}"
        elif source in _SPILLED:
            yield f"ldr {to}, {source}"
        else:
            yield from super().move(to, source)

    def constant(self, to: str, value: int) -> Lines:
        return thumb.set_constant(to, value)

    def add_constant(self, to: str, source: str, value: int) -> Lines:
        return thumb.add_constant(to, source, value)

    def subtract(self, to: str, first: str, second: str) -> Lines:
        return self._operate("subs", to, first, second)

    def multiply(self, to: str, first: str, second: str) -> Lines:
        return self._operate("mul", to, first, second)

    def shift(self, kind: Shift, to: str, source: str, bits: int) -> Lines:
        return self._operate(SHIFTS[kind], to, source, f"#{bits}")

    def load_words(self, registers: Sequence[str], base: str) -> Lines:
        for index, register in enumerate(registers):
            yield from self.load(register, base, 4 * index)
        yield f"adds {base}, #{4 * len(registers)}"

    def branch(self, condition: Condition, first: str, second: str | None, label: str) -> Lines:
        yield f"cmp {first}, {second or '#0'}"
        yield f"b{CONDITIONS[condition][0]} {label}"

    def call(self, label: str) -> Lines:
        yield from (f"str lr, {_END}", f"bl {label}", f"ldr lr, {_END}")

    def requantize(self) -> Lines:
        value, words, other = "r0", "r1", "r2"
        yield f"ldr {other}, [{words}]"
        yield f"add {value}, {other}"
        yield f"ldrsb {other}, [{words}, #8]"
        yield f"bic {other}, {other}, {other}, asr #31"
        yield f"lsls {value}, {other}"
        yield f"ldr {other}, [{words}, #4]"
        yield f"smull {other}, {value}, {value}, {other}"
        yield f"adds {value}, {value}"
        yield f"lsrs {other}, {other}, #31"
        yield f"adcs {value}, {other}"
        yield f"ldrsb {other}, [{words}, #8]"
        yield f"ldrsb {words}, [{words}, #9]"
        yield f"and {other}, {other}, {other}, asr #31"
        yield f"negs {other}, {other}"
        # The rounding shift works as in `Armv6m.requantize`.
        yield f"adds {value}, {value}, {value}, asr #31"
        yield f"asrs {value}, {other}"
        yield f"adcs {value}, {words}"
        yield f"ssat {value}, #8, {value}"
        yield "bx lr"

    def gemm_steps(self, accumulators: Sequence[Sequence[str]], unrolled: int) -> Lines:
        r, filters, words = self.registers, len(accumulators), len(accumulators[0])
        buffer, weights, inputs = r.out, (r.start, r.slope)[:filters], (r.span, r.margin)
        spilled = [total for totals in accumulators for total in totals if total in _SPILLED]
        yield f"add {r.slope}, {buffer}, {r.slope}, lsl #{(4 * words).bit_length() - 1}"
        yield f"str {r.slope}, {_END}"
        yield from (f"ldr {_SPILLED[total]}, {total}" for total in spilled)
        yield "0:"
        for step in range(unrolled):
            for number, weight in enumerate(weights):
                yield f"ldrsb {weight}, [{r.weights}, #{step * filters + number}]"
            for first in range(0, words, 2):
                for word, value in enumerate(inputs, first):
                    yield f"ldr {value}, [{buffer}, #{4 * (step * words + word)}]"
                for word, value in enumerate(inputs, first):
                    for totals, weight in zip(accumulators, weights, strict=True):
                        total = _SPILLED.get(totals[word], totals[word])
                        yield from self._accumulate(total, value, weight)
        yield f"ldr {r.slope}, {_END}"
        yield f"adds {buffer}, #{4 * words * unrolled}"
        yield f"adds {r.weights}, #{filters * unrolled}"
        yield from self.branch("unequal", buffer, r.slope, "0b")
        yield from (f"str {_SPILLED[total]}, {total}" for total in spilled)

    def gemm_cycles(self, words: int, filters: int) -> float:
        return 1.5 * words + filters + 2 * words * filters

    def dwconv_taps(self, accumulators: Sequence[str], count: int, stride: int, size: int) -> Lines:
        r = self.registers
        pointer, weight, values = r.result, r.spare, (r.value, r.start, r.slope, r.span)
        for tap in range(count):
            yield f"ldr {pointer}, [{r.out}, #{4 * tap}]"
            yield f"ldrs{'bh'[size - 1]} {weight}, [{r.weights}, #{size * tap}]"
            yield f"ldrsb {values[0]}, [{pointer}, {r.at}]"
            if len(accumulators) > 1:
                yield f"add {pointer}, {r.at}"
            reached = 0
            for pixel in range(1, len(accumulators)):
                if pixel * stride - reached > thumb.MAX_OFFSET:
                    yield from self.add_constant(pointer, pointer, pixel * stride - reached)
                    reached = pixel * stride
                yield f"ldrsb {values[pixel]}, [{pointer}, #{pixel * stride - reached}]"
            for total, value in zip(accumulators, values, strict=False):
                yield from self._accumulate(total, value, weight)
        yield f"adds {r.out}, #{4 * count}"

    def dwconv_cycles(self, pixels: int) -> float:
        return 6 if pixels == 1 else 6 + 3 * pixels

    def gemv_cycles(self, filters: int) -> float:
        return 5.5 + 2.25 * filters

    def _middle_half(self, to: str, word: str) -> Lines:
        yield f"ubfx {to}, {word}, #8, #16"

    def _accumulate(self, total: str, overwritten: str, kept: str) -> Lines:
        yield f"mla {total}, {overwritten}, {kept}, {total}"

    def _operate(self, mnemonic: str, to: str, first: str, second: str) -> Lines:
        if first in _SPILLED:
            yield from self.move(to, first)
        yield f"{mnemonic} {to}, {to if first in _SPILLED else first}, {second}"
