"""Wraps the C of a user's operator as a kernel."""

import re
import textwrap
from typing import Any

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.parameters import declare
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.custom import CustomOperator, operand_types, requested_scratch, users_code
from micro_engine.program import Code, unique_name

_CYCLES_PER_OUTPUT = 20  # a guess: nothing is known of the user's code


def plugin(node: Node, op: CustomOperator) -> Candidate:
    inputs, outputs = operand_types(node)
    require(all(each.dtype in C_TYPES for each in (*inputs, *outputs)), "C has no float16")
    with users_code("parameters"):
        record = {key: _member(key, value) for key, value in op.parameters(inputs, outputs).items()}
    scratch_bytes, helpers = requested_scratch(node), textwrap.dedent(op.helpers).strip()
    values: dict[str, Any] = {
        "body": textwrap.indent(textwrap.dedent(op.source).strip("\n"), "    ").rstrip(),
        "input_types": tuple(C_TYPES[each.dtype] for each in inputs),
        "output_types": tuple(C_TYPES[each.dtype] for each in outputs),
        "has_parameters": bool(record),
        "has_scratch": scratch_bytes is not None,
    }
    # The name tells apart all that the text depends on, and no parameter's value.
    title = "_".join(["custom", *re.findall("[a-z0-9]+", type(op).__name__.lower())])
    needs = Code(unique_name("custom_helpers", helpers), f"{helpers}\n", is_users=True)
    return Candidate.of(
        "plugin",
        unique_name(title, values, helpers, declare("layout", record).text),
        record,
        node.inputs,
        cycles=_CYCLES_PER_OUTPUT * sum(each.size for each in outputs),
        scratch_bytes=scratch_bytes or 0,
        needs=(needs,) if helpers else (),
        is_users=True,
        **values,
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
