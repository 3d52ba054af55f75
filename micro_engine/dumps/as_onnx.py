"""A graph as an ONNX file for viewers. Its operators are ours, in a domain of their own."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from micro_engine.graph import Graph, Tensor
from micro_engine.graph.attributes import all_tensors, attributes
from micro_engine.version import __version__

_DOMAIN = "micro_engine"


def as_onnx(graph: Graph) -> bytes:
    model = helper.make_model(
        _graph(graph, itertools.count()),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)],
        producer_name="micro-engine",
        producer_version=__version__,
    )
    return bytes(model.SerializeToString())


def _graph(graph: Graph, numbers: Iterator[int]) -> onnx.GraphProto:
    """`numbers` makes each value's name unique across all subgraphs, as ONNX requires."""
    names: dict[Tensor, str] = {}

    def define(tensor: Tensor) -> onnx.ValueInfoProto:
        names[tensor] = f"{_text(tensor.name)}%{next(numbers)}"
        return describe(tensor)

    def describe(tensor: Tensor) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        note = str(tensor.type.quantization or "")
        return helper.make_tensor_value_info(names[tensor], element, tensor.shape, note)

    inputs = list(map(define, graph.arguments))
    constants = [tensor for tensor in all_tensors(graph) if tensor.data is not None]
    values = list(map(define, constants))
    initializers = [numpy_helper.from_array(tensor.value, names[tensor]) for tensor in constants]
    nodes = []
    for node in graph.nodes:
        operands = [names[tensor] for tensor in node.inputs]
        values += map(define, node.outputs)
        results = [names[tensor] for tensor in node.outputs]
        kind, origins = type(node.op).__name__, ", ".join(map(str, node.origins))
        nodes.append(helper.make_node(kind, operands, results, _text(node.name), origins, _DOMAIN))
        for name, value in attributes(node.op).items():
            nodes[-1].attribute.append(helper.make_attribute(name, _attribute(value, numbers)))
    outputs = list(map(describe, graph.results))
    return helper.make_graph(
        nodes, _text(graph.name) or "graph", inputs, outputs, initializers, value_info=values
    )


def _attribute(value: object, numbers: Iterator[int]) -> Any:
    if isinstance(value, Graph):
        return _graph(value, numbers)
    elements = value if isinstance(value, tuple) else (value,)
    is_native = {type(element) for element in elements} in ({int}, {float})
    return value if is_native else _text(str(value))


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()
