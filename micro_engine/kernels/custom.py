"""Wraps the C of a user's operator as a kernel."""

import hashlib
import re
import textwrap
from collections.abc import Iterator

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Node
from micro_engine.kernels.candidate import C_TYPES, Candidate, c_code
from micro_engine.kernels.parameters import declare, encode
from micro_engine.ops.custom import CustomOperator, operand_types, requested_scratch, users_code
from micro_engine.program import Code

_CYCLES_PER_OUTPUT = 20  # a guess: nothing is known of the user's code


def custom(node: Node) -> Iterator[Candidate]:
    op = node.op
    assert isinstance(op, CustomOperator)
    inputs, outputs = operand_types(node)
    require(all(each.dtype in C_TYPES for each in (*inputs, *outputs)), "C has no float16")
    with users_code("parameters"):
        record = {key: _member(key, value) for key, value in op.parameters(inputs, outputs).items()}
    values = {
        "body": textwrap.indent(textwrap.dedent(op.source).strip("\n"), "    ").rstrip(),
        "inputs": tuple(C_TYPES[each.dtype] for each in inputs),
        "outputs": tuple(C_TYPES[each.dtype] for each in outputs),
        "has_parameters": bool(record),
    }
    scratch_bytes = requested_scratch(node)
    if scratch_bytes is not None:  # absent otherwise: stored images know a kernel by its digest
        values["has_scratch"] = True
    # The name tells apart all that the text depends on, and no parameter's value.
    words = "_".join(re.findall("[a-z0-9]+", type(op).__name__.lower()))
    name = f"custom_{words}_{_digest(values, op.helpers, declare('layout', record).text)}"
    needs = [declare(f"{name}_parameters", record)] if record else []
    if helpers := textwrap.dedent(op.helpers).strip():
        needs.append(Code(f"custom_helpers_{_digest(helpers)}", f"{helpers}\n"))
    yield Candidate(
        c_code("custom/kernel", name, tuple(needs), **values),
        node.inputs,
        encode(record),
        cost=_CYCLES_PER_OUTPUT * sum(each.size for each in outputs),
        scratch_bytes=scratch_bytes or 0,
    )


def _member(key: str, value: object) -> object:
    """An int32_t, a float, or nested tuples of one of the two."""
    array = np.asarray(value)
    require(re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", key), f"parameter {key!r} is not a C name")
    require(array.size and array.dtype.kind in "biuf", f"parameter {key!r} must hold numbers")
    if array.ndim:
        return tuple(_member(key, part) for part in array)
    if array.dtype.kind == "f":
        return float(array.astype(np.float32))
    require(-(1 << 31) <= int(array) < 1 << 31, f"parameter {key!r} does not fit an int32_t")
    return int(array)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
