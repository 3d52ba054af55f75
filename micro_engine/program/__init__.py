"""A model as one target runs it: kernels chosen, steps ordered and memory planned. Data only."""

from micro_engine.program.code import Code, Register, Symbols, title_of, unique_name, with_needs
from micro_engine.program.frames import (
    Branch,
    Call,
    Frame,
    Instruction,
    Item,
    Loop,
    flatten,
)
from micro_engine.program.program import CALL_CYCLES, HEAD_BYTES, Buffer, Lifetime, Place, Program
from micro_engine.program.signature import signature
from micro_engine.program.step import WHOLE, ReceptiveField, Rows, SampledAxis, Step

__all__ = [
    "CALL_CYCLES",
    "HEAD_BYTES",
    "WHOLE",
    "Branch",
    "Buffer",
    "Call",
    "Code",
    "Frame",
    "Instruction",
    "Item",
    "Lifetime",
    "Loop",
    "Place",
    "Program",
    "ReceptiveField",
    "Register",
    "Rows",
    "SampledAxis",
    "Step",
    "Symbols",
    "flatten",
    "signature",
    "title_of",
    "unique_name",
    "with_needs",
]
