"""Reads the JSON that `dump` writes."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from micro_engine.errors import Error, about, require
from micro_engine.graph import (
    Array,
    Graph,
    Node,
    Origin,
    Port,
    SourceOutput,
    State,
    Tensor,
    TensorType,
    verify,
)
from micro_engine.importers.catalog import construct, operator_types
from micro_engine.importers.json_records import (
    FORMAT,
    VERSION,
    GraphRecord,
    NodeRecord,
    TensorRecord,
)
from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.translation import Translation
from micro_engine.options import Options
from micro_engine.spelling import nearest


def is_json(data: bytes) -> bool:
    return data[:100].lstrip().startswith(b"{")


def import_json(data: bytes, path: Path, options: Options, custom: CustomOperators) -> Translation:
    """The graph keeps the name that it was stored with."""
    try:
        return Translation(_graph(_document(data).get("graph"), custom), is_cut=False)
    except RecursionError:
        raise Error("it is nested too deeply") from None
    except OverflowError as error:
        raise Error(f"it holds a number that is too large: {error}") from error


def _document(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise Error(f"it is not valid JSON: {error}") from error
    require(
        isinstance(document, dict) and document.get("format") == FORMAT,
        f'it is JSON, but lacks "format": "{FORMAT}"',
    )
    version = document.get("version")
    require(type(version) is int and version > 0, "its format version is not a positive integer")
    require(
        version <= VERSION,
        f"it has format version {version}, and this micro-engine reads up to {VERSION}; "
        "upgrade micro-engine",
    )
    return dict(document)


def _graph(stored: object, custom: CustomOperators) -> Graph:
    if not isinstance(stored, dict):
        raise Error("it holds no graph")
    record = construct(GraphRecord, stored)
    require(record.period is None or 0 < record.period < 1 << 31, "its period is out of range")
    tensors = [_tensor(each) for each in record.tensors]

    def find(index: int) -> Tensor:
        require(0 <= index < len(tensors), f"there is no tensor {index}")
        return tensors[index]

    graph = Graph(
        record.name,
        tuple(Port(name, find(index)) for name, index in record.inputs),
        tuple(Port(name, find(index)) for name, index in record.outputs),
        tuple(_node(each, find, custom) for each in record.nodes),
        tuple(
            State(
                find(each.current), find(each.next), _array(each.initial, find(each.current).type)
            )
            for each in record.states
        ),
        record.source_outputs,
        record.sensors,
        record.answers,
        1 if record.period is None else record.period,
    )
    verify(graph)
    return graph


def _tensor(record: TensorRecord) -> Tensor:
    with about(f"tensor {record.name!r}"):
        type_ = TensorType(record.dtype, record.shape, record.quantization)
        data = None if record.data is None else _array(record.data, type_)
    return Tensor(record.name, type_, data, record.source and SourceOutput(*record.source))


def _array(text: str, type_: TensorType) -> Array:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError as error:
        raise Error("its data is not Base64") from error
    require(len(data) == type_.bytes, f"it is {type_}, and its data has {len(data)} bytes")
    require(type_.dtype != "bool" or max(data, default=0) <= 1, "a bool is neither 0 nor 1")
    return np.frombuffer(data, type_.dtype).reshape(type_.shape).copy()


def _node(record: NodeRecord, find: Callable[[int], Tensor], custom: CustomOperators) -> Node:
    with about(f"node {record.name!r}"):
        known = operator_types(custom)
        if record.op not in known:
            raise Error(
                f"there is no operator {record.op!r}{nearest(record.op, known)}. "
                "A custom operator needs its plugin"
            )
        require(record.inputs and record.outputs, "it lacks inputs or outputs")
        values = {name: _attribute(value, custom) for name, value in record.attributes.items()}
        return Node(
            record.name,
            construct(known[record.op], values),
            tuple(map(find, record.inputs)),
            tuple(map(find, record.outputs)),
            tuple(Origin(*each) for each in record.origins),
        )


def _attribute(stored: object, custom: CustomOperators) -> object:
    match stored:
        case list():
            return tuple(_attribute(each, custom) for each in stored)
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"graph": graph}:
            return _graph(graph, custom)
    return stored
