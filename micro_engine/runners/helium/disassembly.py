"""Writes decoded Armv8.1-M instructions as assembly text, which the pipeline models take.

The text has the mnemonic and the registers. Immediates, conditions and most data types are left
out or given as 0, since no timing depends on them.
"""

from collections.abc import Iterator

from micro_engine.runners.helium.decoding import (
    NONE,
    Instruction,
    block_length,
    decode,
    is_new,
    split,
)
from micro_engine.runners.helium.encodings import Group


def disassemble(code: bytes) -> Iterator[str | bytes]:
    """The text of each Armv8.1-M instruction, and the bytes of each run of others between them."""
    done = predicated = 0
    for offset, word in split(code):
        if is_new(word) and (instruction := decode(word)):
            if done < offset:
                yield code[done:offset]
            yield _text(instruction, "t" if predicated else "")
            done, predicated = offset + 4, block_length(instruction.mask) or max(predicated - 1, 0)
    if done < len(code):
        yield code[done:]


def _text(each: Instruction, suffix: str) -> str:
    d, n, m = (f"q{number}" * (number != NONE) for number in (each.d, each.n, each.m))
    r, t = (f"r{number}" * (number != NONE) for number in (each.r, each.t))
    r, name = r.replace("r13", "sp"), each.mnemonic
    operands, block = [t, d, n, m, r], "t" * (block_length(each.mask) - 1)
    match each.group:
        case Group.SHIFT | Group.CONSTANT:
            operands.append("#0")
        case Group.FLOATS | Group.COMPLEX:
            suffix += ".f32"
        case Group.WIDEN | Group.NARROW:
            name += "bt"[each.top]
        case Group.COMPARE:
            name = f"vpt{block}" if each.mask else "vcmp"
        case Group.REDUCE:
            name, operands = name + "a" * each.accumulates, [t, r, n, m]
        case Group.MEMORY:
            name += {1: "b", 2: "h", 4: "w"}[each.memory_bytes]
            operands = [d, f"[{r}, {m or '#0'}]{'!' * each.writes_back}"]
        case Group.MOVE:
            lanes, cores = [f"{d or n}[0]"] * (2 if r and t else 1), [r, t]
            name, operands = "vmov", [*lanes, *cores] if d else [*cores, *lanes]
        case Group.PREDICATE if name == "vpst":
            name += block
        case Group.PREDICATE if name == "vmsr":
            operands = ["p0", r]
        case Group.LOOP:
            operands = ["lr", r]
    return f"{name}{suffix} {', '.join(filter(None, operands))}"
