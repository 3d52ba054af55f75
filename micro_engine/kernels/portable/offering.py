"""Offers portable kernels, each with the C helpers that its text calls."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cache

from micro_engine.kernels.candidate import Candidate, Operand, c_code, offer
from micro_engine.kernels.parameters import Record, declare
from micro_engine.ops.scaling import Lifting, Rescaling
from micro_engine.program import WHOLE, Code, Rows
from micro_engine.resources import RUNTIME

# `me_NAME` is defined by helpers/NAME.c.jinja.
_HELPERS = frozenset(
    path.name.removesuffix(".c.jinja")
    for path in (RUNTIME.parent / "codegen_templates/portable/helpers").iterdir()
)
_TYPES = {
    "lifting": declare("me_lifting", asdict(Lifting(0, 0, 0, 0))),
    "rescaling": declare("me_rescaling", asdict(Rescaling(0, 0, 0, 0, 0))),
    "channel": c_code("portable/channel", "me_channel"),
}


def portable(
    template: str,
    name: str,
    parameters: Record,
    inputs: Sequence[Operand],
    *,
    cost: float,
    rows: Rows = WHOLE,
    value_dependent: bool = False,
    **values: Hashable,
) -> Candidate:
    template = f"portable/{template}"
    needs = _needs(c_code(template, name, (), **values))
    return offer(
        template,
        name,
        parameters,
        inputs,
        cost=cost,
        rows=rows,
        scratch_bytes=0,
        needs=needs,
        value_dependent=value_dependent,
        **values,
    )


@cache
def helper(name: str) -> Code:
    """The C function or type `me_NAME`, with all that it needs."""
    if name in _TYPES:
        return _TYPES[name]
    bare = c_code(f"portable/helpers/{name}", f"me_{name}")
    return Code(bare.name, bare.text, _needs(bare))


@cache
def _needs(code: Code) -> tuple[Code, ...]:
    named = dict.fromkeys(re.findall(r"\bme_(\w+)", code.text))
    known = [name for name in named if name in _HELPERS or name in _TYPES]
    return tuple(helper(name) for name in known if f"me_{name}" != code.name)
