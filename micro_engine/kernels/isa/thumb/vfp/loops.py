"""A loop whose count is known, in the fastest form that a unit's core has."""

from collections.abc import Iterable

from micro_engine.kernels.isa.thumb.assembly import set_constant
from micro_engine.kernels.isa.thumb.vfp.unit import Unit
from micro_engine.kernels.source import Lines


def repeat(unit: Unit, turns: int, body: Iterable[str]) -> Lines:
    """It counts in lr, and takes the label 3."""
    if turns <= 1:
        yield from body if turns else ()
    elif unit.lanes > 1:
        yield from (*set_constant("lr", turns), "dls lr, lr", "3:", *body, "le lr, 3b")
    else:
        yield from (*set_constant("lr", turns), "3:", *body, "subs lr, #1", "bne 3b")
