"""What a candidate takes of a chip. How to weigh one part against another is up to lowering."""

import re
from functools import cache
from typing import NamedTuple

from micro_engine.program import Code


class Cost(NamedTuple):
    """Estimates for one run of one layer."""

    cycles: float  # on a core whose flash has no wait states
    flash_read_bytes: float  # of constants, counted each time that they are read
    flash_bytes: float  # code and constants; what several layers use is divided among them
    scratch_bytes: int


@cache
def code_bytes(piece: Code) -> int:
    """A rough size: three bytes for an instruction, and four for an operator in C."""
    if piece.assembly:
        return 3 * piece.assembly.count("\n")
    statements = re.sub(r"/\*.*?\*/", "", piece.text, flags=re.DOTALL)
    return 4 * len(re.findall(r"[-+*/%<>=&|^?\[]+", statements))
