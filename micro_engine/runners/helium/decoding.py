"""Decodes the Armv8.1-M instructions of `encodings.py`, for the interpreter and for timing."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from micro_engine.runners.helium.encodings import ENCODINGS, NEW_SPACES, Group

NONE = -1  # in place of a register
_SP, _PC = 13, 15


class Instruction(NamedTuple):
    """The interpreter's C struct is made from these fields."""

    mnemonic: str
    group: Group
    lane_bytes: int  # of the narrower lanes, if there are two sizes
    is_unsigned: int
    top: int
    d: int  # these five are registers, as in `encodings.py`
    n: int
    m: int
    r: int
    t: int
    immediate: int = 0  # an operand, a lane, a condition, or an offset in bytes
    mask: int = 0  # of the VPT block that it opens
    accumulates: int = 0  # a sum is added to t
    memory_bytes: int = 0  # of an element
    pre_indexed: int = 0
    writes_back: int = 0


def split(code: bytes) -> Iterator[tuple[int, int]]:
    """The offset and the bits of each Thumb instruction. Those of a 16-bit one are below 2**16."""
    offset = 0
    while offset < len(code):
        word = int.from_bytes(code[offset : offset + 2], "little")
        if is_long := word >= 0xE800:
            word = word << 16 | int.from_bytes(code[offset + 2 : offset + 4], "little")
        yield offset, word
        offset += 4 if is_long else 2


def is_new(word: int) -> bool:
    """Whether an instruction is one that Armv8-M lacks."""
    return word > 0xFFFF and any(space.matches(word) for space in NEW_SPACES)


def block_length(mask: int) -> int:
    """How many instructions an IT or a VPT with this mask governs."""
    return 5 - (mask & -mask).bit_length() if mask else 0


@cache
def decode(word: int) -> Instruction | None:
    """None for an instruction that is not in the table."""
    for group, encoding in ENCODINGS:
        if encoding.matches(word) and _is_valid(group, fields := encoding.fields(word)):
            return _instruction(encoding.name, group, fields)
    return None


def _is_valid(group: Group, fields: dict[str, int]) -> bool:
    """Other instructions take the values of a field that would make no sense in this one."""
    if fields.get("s") == 3 or fields.get("r") == _PC:
        return False
    if group is Group.MEMORY:
        widens = "e" not in fields or fields["e"] <= fields["s"] - ("i" in fields)
        return widens and bool(fields.get("p", 1) or fields["w"])
    if group in (Group.SHIFT, Group.WIDEN, Group.NARROW):
        return fields.get("i", 8) >= 8
    if group is Group.REDUCE and fields.get("j", 0) > 5:
        return False
    if group is Group.PREDICATE and fields.get("k") == 0:
        return False
    return fields.get("r") != _SP and fields.get("t") not in (_SP, _PC)


def _instruction(name: str, group: Group, fields: dict[str, int]) -> Instruction:
    mnemonic, _, bits = name.partition(".")
    lane_bytes, immediate = int(bits or 8) // 8 << fields.get("s", 0), fields.get("i", 0)
    registers = (fields.get(letter, NONE) for letter in "dnmrt")
    plain = Instruction(
        mnemonic, group, lane_bytes, fields.get("u", 0), fields.get("h", 0), *registers
    )
    match group:
        case Group.LANES if mnemonic in ("vshl", "vrshl") and plain.n == NONE:
            return plain._replace(n=plain.d)
        case Group.SHIFT | Group.WIDEN | Group.NARROW if "i" in fields:
            lane_bits = 1 << immediate.bit_length() - 1  # its leading one gives the lanes' size
            left = mnemonic.startswith("vshl")
            amount = immediate - lane_bits if left else 2 * lane_bits - immediate
            return plain._replace(lane_bytes=lane_bits // 8, immediate=amount)
        case Group.CONSTANT:
            return plain._replace(immediate=immediate << 8 * fields.get("j", 0))
        case Group.COMPLEX if mnemonic == "vcadd":  # as for the others, in quarter turns
            return plain._replace(immediate=1 + 2 * immediate)
        case Group.COMPARE:
            condition = fields["c"] | 4 * (mnemonic == "vfcmp")
            return plain._replace(immediate=condition, mask=fields["k"])
        case Group.REDUCE:
            high = 2 * fields["j"] + 1 if "j" in fields else NONE
            return plain._replace(t=2 * plain.t, r=high, accumulates=fields["a"])
        case Group.MEMORY:
            size = 1 << fields.get("e", fields["s"])
            if plain.m != NONE:  # the immediate is then what the offsets are multiplied by
                return plain._replace(memory_bytes=size, immediate=size if fields["j"] else 1)
            return plain._replace(
                memory_bytes=size,
                immediate=immediate * size * (1 if fields["a"] else -1),
                pre_indexed=fields["p"],
                writes_back=fields["w"],
            )
        case Group.MOVE if lane_bytes < 4:  # the two highest bits of the lane's number are swapped
            lanes = 4 // lane_bytes  # in a word
            word = (0, 2, 1, 3)[immediate // lanes]
            return plain._replace(immediate=word * lanes + immediate % lanes)
        case Group.LOOP:
            distance = 4 * immediate + 2 * fields.get("l", 0)  # from the next instruction
            return plain._replace(immediate=-distance if mnemonic.startswith("le") else distance)
    return plain._replace(immediate=immediate, mask=fields.get("k", 0))
