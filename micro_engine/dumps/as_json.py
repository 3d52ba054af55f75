"""A graph as JSON that reads back exactly."""

import base64
import json
import math
from dataclasses import asdict

import numpy as np

from micro_engine.graph import Array, Graph, Tensor
from micro_engine.graph.attributes import all_tensors, attributes
from micro_engine.importers.json_records import (
    FORMAT,
    VERSION,
    GraphRecord,
    NodeRecord,
    StateRecord,
    TensorRecord,
)


def as_json(graph: Graph) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "graph": asdict(_graph(graph), dict_factory=_members),
    }
    return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"


def _members(pairs: list[tuple[str, object]]) -> dict[str, object]:
    optional = "sensors", "answers", "period"
    return {key: value for key, value in pairs if value or key not in optional}


def _graph(graph: Graph) -> GraphRecord:
    index = {tensor: number for number, tensor in enumerate(all_tensors(graph))}
    nodes = tuple(
        NodeRecord(
            node.name,
            type(node.op).__name__,
            {name: _attribute(value) for name, value in attributes(node.op).items()},
            tuple(index[tensor] for tensor in node.inputs),
            tuple(index[tensor] for tensor in node.outputs),
            node.origins,
        )
        for node in graph.nodes
    )
    return GraphRecord(
        graph.name,
        tuple((name, index[tensor]) for name, tensor in graph.inputs),
        tuple((name, index[tensor]) for name, tensor in graph.outputs),
        nodes,
        tuple(map(_tensor, index)),
        tuple(StateRecord(index[s.current], index[s.next], _data(s.initial)) for s in graph.states),
        graph.source_outputs,
        graph.sensors,
        graph.answers,
        graph.period if graph.period > 1 else None,
    )


def _tensor(tensor: Tensor) -> TensorRecord:
    data = None if tensor.data is None else _data(tensor.data)
    quantization = tensor.type.quantization
    return TensorRecord(tensor.name, tensor.dtype, tensor.shape, quantization, data, tensor.source)


def _data(array: Array) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _attribute(value: object) -> object:
    match value:
        case np.generic():
            return _attribute(value.item())
        case tuple():
            return list(map(_attribute, value))
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case Graph():
            return {"graph": _graph(value)}
    return value
