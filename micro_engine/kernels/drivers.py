"""A tuned kernel is a driver in C, which all layers share, and loops made for one layer's shape."""

import hashlib
from collections.abc import Sequence
from functools import cache

from micro_engine.kernels.candidate import Candidate, Operand, c_code
from micro_engine.kernels.parameters import Record, declare, encode
from micro_engine.program import Code, Rows

_CLAMP = c_code("tuned/clamp", "clamp_outputs")


def offer_with_loops(
    driver: str,
    parameters: Record,
    inputs: Sequence[Operand],
    loops: Sequence[Code | None],
    *,
    cost: float,
    rows: Rows,
    scratch_bytes: int = 0,
    value_dependent: bool = False,
) -> Candidate:
    """The template `tuned/DRIVER` takes the call, and then a pointer to each loop, or NULL.

    With a parameter `low`, it is expected to call `clamp_outputs`.
    """
    name = f"drive_{driver}"
    needs = (*[_CLAMP] * ("low" in parameters), declare(f"{name}_parameters", parameters))
    shared = c_code(f"tuned/{driver}", name, needs)
    return Candidate(
        _binding(driver, shared, tuple(loops)),
        tuple(inputs),
        encode(parameters),
        round(cost),
        rows,
        scratch_bytes,
        value_dependent=value_dependent,
    )


@cache
def _binding(title: str, driver: Code, loops: tuple[Code | None, ...]) -> Code:
    arguments = tuple(loop.name if loop else "NULL" for loop in loops)
    name = f"{title}_{hashlib.sha256(repr(arguments).encode()).hexdigest()[:6]}"
    needs = (driver, *(loop for loop in loops if loop))
    return c_code("tuned/binding", name, needs, driver=driver.name, loops=arguments)
