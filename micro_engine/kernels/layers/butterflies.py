"""The butterflies of a float FFT as straight-line programs, from which C and assembly are written.

A butterfly loads one complex number from each of its legs, multiplies all but the first by a
twiddle factor, and stores their discrete Fourier transform.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

RADICES = (2, 3, 4, 5, 7, 8)


class Step(NamedTuple):
    """One operation, on complex numbers or on real ones. Each value is assigned once.

    | action                 | result                                   |
    |------------------------|------------------------------------------|
    | load, twiddle          | the input, or the twiddle factor, of leg |
    | store                  | none: the operand is the output of leg   |
    | add, sub, multiply     | a + b, a - b, a b                        |
    | add_turned, sub_turned | a + i b, a - i b                         |
    | scale, scale_add       | factor a, factor a + b                   |
    """

    action: str
    result: str
    operands: tuple[str, ...] = ()
    leg: int = 0
    part: int = 0  # of a real step that has a leg: 0 for the real part, 1 for the imaginary one
    factor: float = 0


class _Writer:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def __call__(self, action: str, *operands: str, factor: float = 0) -> str:
        result = f"t{len(self.steps)}"
        self.steps.append(Step(action, result, operands, factor=factor))
        return result


@cache
def butterfly(radix: int, has_twiddles: bool, batch: int = 1) -> tuple[Step, ...]:
    """On complex numbers. The loads of `batch` legs stand together, so that they can pipeline."""
    write, values = _Writer(), [f"x{leg}" for leg in range(radix)]
    for first in range(0, radix, batch):
        legs = range(first, min(first + batch, radix))
        twiddled = [leg for leg in legs if leg and has_twiddles]
        write.steps += [Step("load", values[leg], leg=leg) for leg in legs]
        write.steps += [Step("twiddle", f"w{leg}", leg=leg) for leg in twiddled]
        for leg in twiddled:
            values[leg] = write("multiply", values[leg], f"w{leg}")
    for leg, output in (_odd if radix % 2 else _power_of_two)(write, values):
        write.steps.append(Step("store", "", (output,), leg))
    return tuple(write.steps)


def _power_of_two(write: _Writer, values: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Up to eight values, by decimation in time. Yields each output as soon as it is known."""
    if len(values) == 1:
        yield 0, values[0]
        return
    half = len(values) // 2
    evens, odds = (dict(_power_of_two(write, values[start::2])) for start in (0, 1))
    for leg in range(half):
        eighths, odd = 4 * leg // half, odds[leg]  # `odd` is turned back by eighths of a circle
        if eighths % 2:
            odd = write("scale", write("sub_turned", odd, odd), factor=math.sqrt(0.5))
        lower, upper = ("sub_turned", "add_turned") if eighths >= 2 else ("add", "sub")
        yield leg, write(lower, evens[leg], odd)
        yield leg + half, write(upper, evens[leg], odd)


def _odd(write: _Writer, values: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The legs j and radix - j meet the same cosines and opposite sines, so they go in pairs."""
    radix, legs = len(values), range(1, len(values) // 2 + 1)
    pairs = [[write(action, values[j], values[-j]) for action in ("add", "sub")] for j in legs]
    sums, differences = zip(*pairs, strict=True)

    def weighted(terms: Sequence[str], factors: Sequence[float]) -> str:
        total = write("scale", terms[0], factor=factors[0])
        for term, factor in zip(terms[1:], factors[1:], strict=True):
            total = write("scale_add", term, total, factor=factor)
        return total

    total = values[0]
    for each in sums:
        total = write("add", total, each)
    yield 0, total
    for leg in legs:
        angles = [2 * math.pi * (leg * j % radix) / radix for j in legs]
        even = write("add", values[0], weighted(sums, [math.cos(each) for each in angles]))
        odd = weighted(differences, [math.sin(each) for each in angles])
        yield leg, write("sub_turned", even, odd)
        yield radix - leg, write("add_turned", even, odd)


def in_registers(steps: Sequence[Step], registers: Sequence[str]) -> Iterator[Step]:
    """The steps with registers for their values. Helium's complex instructions may not overwrite an
    operand, so only a scale_add does. A register rests as long as it can, which leaves a scheduler
    free to reorder."""
    last_use = {value: at for at, step in enumerate(steps) for value in step.operands}
    free, held = deque(registers), {"": ""}
    for at, step in enumerate(steps):
        operands = tuple(held[value] for value in step.operands)
        if step.action == "scale_add":
            held[step.result] = held.pop(step.operands[1])
        elif step.result:
            held[step.result] = free.popleft()
        yield step._replace(result=held[step.result], operands=operands)
        ended = (value for value in dict.fromkeys(step.operands) if last_use[value] == at)
        free.extend([held.pop(value) for value in ended if value in held])


def on_real_numbers(steps: Sequence[Step]) -> list[Step]:
    """The same program with only load, twiddle, store, add, sub, multiply and scale."""
    return [each for step in steps for each in _real_steps(step)]


def _real_steps(step: Step) -> Iterator[Step]:
    def parts(value: str) -> tuple[str, str]:
        return (f"{value}_re", f"{value}_im") if value else ("", "")

    re, im = parts(step.result)
    (a_re, a_im), (b_re, b_im) = map(parts, (*step.operands, "", "")[:2])
    match step.action:
        case "multiply":
            factors = {"rr": (a_re, b_re), "ii": (a_im, b_im), "ri": (a_re, b_im)}
            factors["ir"] = a_im, b_re
            yield from (Step("multiply", f"{step.result}_{n}", ab) for n, ab in factors.items())
            yield Step("sub", re, (f"{step.result}_rr", f"{step.result}_ii"))
            yield Step("add", im, (f"{step.result}_ri", f"{step.result}_ir"))
        case "add_turned":
            yield from (Step("add", im, (a_im, b_re)), Step("sub", re, (a_re, b_im)))
        case "sub_turned":
            yield from (Step("sub", im, (a_im, b_re)), Step("add", re, (a_re, b_im)))
        case "scale_add":
            term = f"{step.result}_term"
            yield from _real_steps(Step("scale", term, step.operands[:1], factor=step.factor))
            yield from _real_steps(Step("add", step.result, (term, step.operands[1])))
        case _:
            for part, result in enumerate((re, im)):
                operands = tuple(parts(each)[part] for each in step.operands)
                yield step._replace(result=result, operands=operands, part=part)
