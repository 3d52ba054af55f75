"""The multiplications of one filter on a few neighbouring outputs of a plane, and their order.

A word of a plane holds two neighbouring inputs, and word k of a row of weights taps k and k + 1. An
output whose window begins at an even input takes the even words, and any other the odd ones. A tap
that is left over at either end is multiplied alone. With an even stride only the even words exist.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from micro_engine.kernels.isa.thumb.assembly import REGISTERS
from micro_engine.kernels.source import named

PLANE, FILTER, *FREE = REGISTERS
_Word = tuple[str, int]  # a pointer, and an offset from it


class _Product(NamedTuple):
    mnemonic: str
    output: int
    x: _Word
    w: _Word


class Steps(NamedTuple):
    """Straight-line code, for `rows` rows of `taps` taps."""

    pixels: int
    stride: int
    rows: int
    taps: int
    pitch: int  # bytes from one row of the plane to the next

    @property
    def accumulators(self) -> Sequence[str]:
        return FREE[-self.pixels :]

    @property
    def word_step(self) -> int:
        """The taps from one word of weights to the next."""
        return 2 - self.stride % 2

    @property
    def row_words(self) -> int:
        return -(-self.taps // self.word_step)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.rows * self.row_words


@cache
def multiply(steps: Steps, bias: str = "") -> tuple[int, list[str]]:
    """The cycles and the instructions. With the address of a `bias`, the accumulators start there.

    Either few words of weights stay in registers while the inputs pass, or the other way round.
    """
    products, registers = _products(steps), FREE[: -steps.pixels]

    def order(held: int) -> list[_Product]:
        def key(each: _Product) -> tuple[int, ...]:
            row, word = divmod(each.w[1] // 4, steps.row_words)
            return row, word // held, each.x[1], word

        return sorted(products, key=key)

    found = [_allocate(order(held), registers, steps, bias) for held in range(1, len(registers))]
    return min(found, key=lambda each: each[0])


def _products(steps: Steps) -> list[_Product]:
    found, last = [], steps.taps - 1
    for row, output in product(range(steps.rows), range(steps.pixels)):
        start = output * steps.stride
        for tap in range(-(start % 2), steps.taps, 2):  # that in the low half of a word of input
            mnemonic, word = "smlad", tap
            if tap < 0:
                mnemonic, word = "smlatb", 0
            elif tap == last:  # it is also the top half of the word before, if that exists
                mnemonic, word = (
                    ("smlabt", tap - 1) if tap and steps.stride % 2 else ("smlabb", tap)
                )
            x = PLANE, row * steps.pitch + 2 * (start + tap)
            w = FILTER, 4 * (row * steps.row_words + word // steps.word_step)
            found.append(_Product(mnemonic, output, x, w))
    return found


def _allocate(
    products: list[_Product], registers: Sequence[str], steps: Steps, bias: str
) -> tuple[int, list[str]]:
    """Loads come in runs, since only a run's first takes two cycles. Each run brings the operands
    of as many products as the registers allow."""
    starting = list(dict.fromkeys(each.output for each in products)) if bias else []
    lines = [f"ldr {steps.accumulators[last]}, {bias}" for last in starting[-1:]]
    held, done, runs = dict[_Word, str](), 0, 0
    while done < len(products):
        wanted, end = dict[_Word, None](), done
        for each in products[done:]:
            if len(more := wanted | {each.x: None, each.w: None}) > len(registers):
                break
            wanted, end = more, end + 1
        held = {word: register for word, register in held.items() if word in wanted}
        free = [register for register in registers if register not in held.values()]
        for word in (word for word in wanted if word not in held):
            held[word] = free.pop(0)
            lines.append(f"ldr {_name(word, held)}, [{word[0]}, #{word[1]}]")
        for mnemonic, output, x, w in products[done:end]:
            total = addend = steps.accumulators[output]
            if output in starting:  # the accumulator that starts last holds the bias until then
                addend = steps.accumulators[starting[-1]]
                starting.remove(output)
            lines.append(f"{mnemonic} {total}, {_name(x, held)}, {_name(w, held)}, {addend}")
        done, runs = end, runs + 1
    return len(lines) + runs, lines


def _name(word: _Word, held: dict[_Word, str]) -> str:
    return named("x" if word[0] == PLANE else "w", held[word])[0]
