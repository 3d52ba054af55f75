"""Source text: C is rendered from templates, and assembly is written by generators of lines."""

import inspect
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import NamedTuple

from micro_engine.kernels.parameters import declare
from micro_engine.ops.scaling import Lifting, Rescaling
from micro_engine.program import Code, Register, unique_name
from micro_engine.resources import TEMPLATES, macro, render

Lines = Iterator[str]
RegisterMap = Iterable[tuple[str | Sequence[str], str, str]]  # registers, their name, their role

C_TYPES = {
    "float32": "float",
    "float16": "uint16_t",  # its bits
    "float64": "double",
    "bool": "uint8_t",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "int32", "int64")},
}

# C that mentions `me_NAME` gets its definition: one of these types, or helpers/NAME.c.jinja.
_TYPES = {
    "lifting": declare("me_lifting", asdict(Lifting(0, 0, 0, 0))),
    "rescaling": declare("me_rescaling", asdict(Rescaling(0, 0, 0, 0, 0))),
}
_HELPERS = {path.name.partition(".")[0] for path in (TEMPLATES / "kernels/helpers").iterdir()}


class Prototype(NamedTuple):
    """The C type `name` of a kind of function that drivers call."""

    name: str
    parameters: str
    contract: str
    result: str = "void"


@cache
def c_code(
    template: str,
    name: str,
    needs: tuple[Code, ...] = (),
    is_users: Hashable = False,
    **values: Hashable,
) -> Code:
    """The template `kernels/TEMPLATE.c`, which defines `name`, with the helpers that it calls."""
    text = render(
        f"kernels/{template}.c", name=name, kernel=macro("kernels/kernel", "kernel"), **values
    )
    helpers = [
        _TYPES.get(word) or c_code(f"helpers/{word}", f"me_{word}")
        for word in dict.fromkeys(re.findall(r"\bme_(\w+)", "" if is_users else text))
        if (word in _TYPES or word in _HELPERS) and f"me_{word}" != name
    ]
    return Code(name, text, (*helpers, *needs), is_users=bool(is_users))


def c_function(
    template: str, title: str, prototype: Prototype, *needs: Code, **values: Hashable
) -> Code:
    """A microkernel in C. Its template gets the `prototype`'s parameters as `parameters`."""
    name = unique_name(title, values, [need.name for need in needs])
    return c_code(template, name, needs, parameters=prototype.parameters, **values)


def asm_function(
    title: str,
    prototype: Prototype,
    comment: str,
    registers: RegisterMap,
    lines: Iterable[str],
    *notes: str,
) -> Code:
    """A microkernel in assembly, with C's calling convention. Layers share those of one text."""
    body = "".join(f"{'' if line.endswith(':') else '    '}{line}\n" for line in lines)
    table = tuple(
        Register((physical,) if isinstance(physical, str) else tuple(physical), name, role)
        for physical, name, role in registers
        if physical
    )
    notes = tuple(inspect.cleandoc(each) for each in notes if each)
    name = unique_name(title, comment, body, table, notes)
    declaration = f"/* {comment} */\n{prototype.result} {name}({prototype.parameters});\n"
    return Code(name, declaration, assembly=body, registers=table, notes=notes)


def named(name: str, *registers: str) -> list[str]:
    """The registers, to be listed as `name` where they have a role that their map does not give."""
    return [f"{register.partition('/')[0]}/*={name}*/" for register in registers]


def note(text: str) -> str:
    return f"/* {text} */"


def unroll(count: int, limit: int) -> tuple[int, int, int]:
    """Splits `count` steps into straight-line steps, and a loop's iterations and length."""
    if count <= limit:
        return count, 0, 0
    # One more iteration is counted as being as bad as one more straight-line step.
    lengths = range(min(limit, count // 2), limit // 2 - 1 if limit > 1 else 0, -1)
    length = min(lengths, key=lambda length: count % length + count // length)
    return count % length, count // length, length
