"""Operators by name, and their attributes checked against their annotations."""

import dataclasses
import reprlib
import typing
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, about, require
from micro_engine.graph import Graph, Operator
from micro_engine.importers.plugins import CustomOperators
from micro_engine.ops.custom import CustomOperator, users_code
from micro_engine.spelling import nearest

_Record = TypeVar("_Record")


def operator_types(custom: CustomOperators) -> dict[str, type[Operator]]:
    return {name: getattr(ops, name) for name in ops.__all__} | dict(custom)


def construct(
    kind: type[_Record],
    values: Mapping[str, Any],
    also_known: Sequence[str] = (),
    noun: str = "attribute",
) -> _Record:
    """An instance of a dataclass. Lists become tuples, and mappings inner dataclasses."""
    guarded = users_code if issubclass(kind, CustomOperator) else nullcontext
    with guarded("reading its annotations"):
        fields, hints = _fields(typing.cast(Any, kind))
    for name in values:
        if name not in fields:
            raise Error(f"it has no {noun} {name!r}{nearest(str(name), [*fields, *also_known])}")
    conformed = {}
    for name, field in fields.items():
        if name in values:
            with about(name):
                conformed[name] = _conform(values[name], hints[name])
        else:
            optional = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
            require(optional, f"it needs the {noun} {name!r}")
    with guarded("making it"):
        return kind(**conformed)


@cache
def _fields(kind: Any) -> tuple[dict[str, dataclasses.Field[Any]], dict[str, Any]]:
    return {field.name: field for field in dataclasses.fields(kind)}, typing.get_type_hints(kind)


def _conform(value: Any, hint: Any) -> Any:
    if hint is Any:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if type(value) is (origin if origin is dict else hint):
        return value
    if origin is Literal and value in arguments:
        return arguments[arguments.index(value)]
    if hint is float and type(value) is int and value.bit_length() <= 64:
        return float(value) if float(value) == value else value  # an int64 keeps its every bit
    if origin is tuple and isinstance(value, list | tuple):
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(hints) == len(value):
            return tuple(map(_conform, value, hints))
    if origin in (typing.Union, UnionType):
        if type(value) in arguments:
            return value
        for choice in arguments:
            try:
                return _conform(value, choice)
            except Error:
                if _is_record(choice) and isinstance(value, dict):
                    raise
    if _is_record(hint) and isinstance(value, dict):
        return construct(hint, value)
    raise Error(f"{reprlib.repr(value)} is not {_describe(hint)}")


def _is_record(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint) and hint is not Graph


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (typing.Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is tuple:
        return f"({', '.join(map(_describe, arguments))})"
    return "..." if hint is ... else getattr(hint, "__name__", str(hint)).removesuffix("Type")
