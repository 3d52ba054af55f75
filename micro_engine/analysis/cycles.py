"""What a block of straight code costs: after the timing tables in Arm's reference manuals, or on
a model of the pipeline where instructions overlap. RV32 is counted in instructions.

Memory has no wait states here; waits.py adds them. Where a manual gives a range, this takes the
middle. No model has been checked against a board.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import capstone
from capstone import arm_const

from micro_engine.runners.helium.disassembly import disassemble
from micro_engine.targets import TARGETS
from micro_engine.targets.issue import block_cycles
from micro_engine.targets.operations import estimate
from micro_engine.targets.pipelines import Pipeline

Instruction = Any  # capstone's


def _instructions(is_long: Callable[[int], bool], code: bytes) -> int:
    """Count a block's instructions. Each has two bytes or four, as its first halfword tells."""
    count = at = 0
    while at < len(code):
        count += 1
        at += 4 if is_long(int.from_bytes(code[at : at + 2], "little")) else 2
    return count


_thumb_instructions = partial(_instructions, lambda half: half >= 0xE800)
_riscv_instructions = partial(_instructions, lambda half: half & 3 == 3)


@dataclass(frozen=True)
class Timing:
    unit: str
    block: Callable[[bytes], float]  # the cost of a basic block, from its machine code
    taken_branch: int = 0  # extra cycles to refill the pipeline
    split_access: int = 0  # extra cycles for an unaligned access
    instructions: Callable[[bytes], int] = _thumb_instructions  # how many a block has


@cache
def _decoder(thread: int) -> capstone.Cs:
    """It is kept, since Python drops a Ctrl-C that arrives while a decoder's finaliser runs."""
    mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, mode)
    decoder.detail = True
    return decoder


def _thumb(code: bytes) -> list[Instruction]:
    return list(_decoder(threading.get_ident()).disasm(code, 0))


def _listed_words(instruction: Instruction) -> int:
    names = [instruction.reg_name(operand.reg) for operand in instruction.operands]
    has_base = "push" not in instruction.mnemonic and "pop" not in instruction.mnemonic
    return sum(2 if name.startswith("d") else 1 for name in names[has_base:])


def _is(instruction: Instruction, prefixes: str) -> bool:
    return bool(instruction.mnemonic.startswith(tuple(prefixes.split())))


_MULTIPLE = "ldm stm push pop vldm vstm vpush vpop"
_FIXED = (
    ("ldrd strd vmla vmls vnmla vnmls vfma vfms vfnm", 3),
    ("sdiv udiv", 7),
    ("vdiv vsqrt", 14),
    ("tbb tbh", 2),
)
_SLOW_MULTIPLIER = (("mla mls", 2), ("smull umull", 4), ("smlal umlal", 5))  # the Cortex-M3's


def _three_stage(fixed: Sequence[tuple[str, int]], code: bytes) -> int:
    """A block's cycles on the Cortex-M3 or M4. `fixed` has the instructions of constant cost."""
    block = _thumb(code)
    return sum(map(partial(_after, fixed), [None, *block], block))


def _after(
    fixed: Sequence[tuple[str, int]], previous: Instruction | None, instruction: Instruction
) -> int:
    """One instruction's cycles. A single load or store can pipeline with the load before it."""
    fresh = set(previous.regs_access()[1]) if previous else set()
    stall = bool(
        previous
        and _is(previous, "vadd vsub vmul vnmul vcvt")
        and fresh.intersection(instruction.regs_access()[0])
    )
    if _is(instruction, _MULTIPLE):
        return 1 + _listed_words(instruction)
    for prefixes, cycles in fixed:
        if _is(instruction, prefixes):
            return cycles + stall
    memory = [each.mem for each in instruction.operands if each.type == arm_const.ARM_OP_MEM]
    if not memory:
        return 1 + stall
    follows_load = bool(previous and _is(previous, "ldr vldr") and not _is(previous, "ldrd"))
    waits = bool(fresh & {memory[0].base, memory[0].index}) and not _is(previous, "str push pop")
    hidden = follows_load and not waits and not (previous and previous.writeback)
    is_quick_store = _is(instruction, "str vstr") and not memory[0].index
    return (1 if hidden or is_quick_store else 2) + (waits and not follows_load) + stall


def _two_stage(code: bytes) -> int:
    """A block's cycles on a Cortex-M0+ that has the single-cycle multiplier."""
    return sum(
        1 + _listed_words(each)
        if _is(each, _MULTIPLE)
        else 1 + (_is(each, "ldr str") or each.size > 2)
        for each in _thumb(code)
    )


def _pipelined(pipeline: Pipeline, code: bytes) -> float:
    """A block's cycles on a core whose instructions overlap. Capstone does not know Armv8.1-M."""
    lines = []
    for part in disassemble(code):
        if isinstance(part, str):
            lines.append(part)
        else:
            lines += [f"{each.mnemonic} {each.op_str}" for each in _thumb(part)]
    assert len(lines) == _thumb_instructions(code), f"cannot disassemble {code.hex()}"
    return block_cycles(pipeline, [estimate(line) for line in lines])


_CORTEX_M4 = Timing("modelled cycles", partial(_three_stage, _FIXED), 2, 1)

TIMINGS = {
    "cortex-m0plus": Timing("modelled cycles", _two_stage, 1),
    "cortex-m3": Timing("modelled cycles", partial(_three_stage, _FIXED + _SLOW_MULTIPLIER), 2, 1),
    "cortex-m4": _CORTEX_M4,
    # The M33 is timed as an M4, as it is in LLVM.
    "cortex-m33": _CORTEX_M4,
    **{
        name: Timing("modelled cycles", partial(_pipelined, target.core.pipeline))
        for name, target in TARGETS.items()
        if target.core and target.core.pipeline
    },
    "rv32imc": Timing("instructions", _riscv_instructions, instructions=_riscv_instructions),
}
