"""What a kernel offers to do for a node."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from micro_engine.graph import Array, Node, Tensor
from micro_engine.kernels.parameters import Record, declare, encode
from micro_engine.program import WHOLE, Code, Rows
from micro_engine.resources import render

# A function packs its constant only if the candidate is the best so far. That of a value_dependent
# candidate returns None when the values fail its validity condition, and the next is tried.
Operand = Tensor | Array | Callable[[], Array | None]

C_TYPES = {
    "float32": "float",
    "int8": "int8_t",
    "uint8": "uint8_t",
    "int16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "bool": "uint8_t",
}


@dataclass(frozen=True, eq=False)
class Candidate:
    kernel: Code | None  # None: the output is a view of the first input
    inputs: tuple[Operand, ...]
    parameters: bytes = b""
    cost: int = 0  # an estimate, in cycles
    rows: Rows = WHOLE
    scratch_bytes: int = 0
    extra_flash: int = 0  # what it spends to be faster; lowering grants a little, to few layers
    view_offset: int = 0  # in bytes; a multiple of 4, and of the element's size
    # Whether it is offered, or valid, only for some weights, scales or zero points. Every node
    # has a candidate that is not, and `--updatable` takes the best of those.
    value_dependent: bool = False


Provider = Callable[[Node], Iterable[Candidate]]


def offer(
    template: str,
    name: str,
    parameters: Record,
    inputs: Sequence[Operand],
    *,
    cost: float,
    rows: Rows = WHOLE,
    scratch_bytes: int = 0,
    needs: tuple[Code, ...] = (),
    value_dependent: bool = False,
    **values: Hashable,
) -> Candidate:
    """A candidate whose C is `template`, rendered with `name` and `values`.

    The template defines `static me_status NAME(const me_call *call)`, and finds `parameters` in
    a struct `NAME_parameters`. Kernels of one name must have the same text.
    """
    needs = (*needs, declare(f"{name}_parameters", parameters))
    return Candidate(
        c_code(template, name, needs, **values),
        tuple(inputs),
        encode(parameters),
        round(cost),
        rows,
        scratch_bytes,
        value_dependent=value_dependent,
    )


@cache
def c_code(template: str, name: str, needs: tuple[Code, ...] = (), **values: Hashable) -> Code:
    return Code(name, render(f"{template}.c", name=name, **values), needs)


def either(*providers: Provider) -> Provider:
    return lambda node: [candidate for provider in providers for candidate in provider(node)]
