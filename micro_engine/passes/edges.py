"""Gives a quantised model's inputs and outputs an integer type, without their float conversions."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import about, require
from micro_engine.graph import Graph, Node, Port, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.graph.rewiring import substitute
from micro_engine.ops.traits import dequantizes, quantizes, traits_of
from micro_engine.passes.prune import prune

_NOT_QUANTIZED = "the model computes it in float; `micro-engine quantize` makes an integer model"


def type_inputs(dtype: str, graph: Graph) -> Graph:
    """Inputs of plain integers, such as indices, stay as they are."""
    for index, (name, tensor) in enumerate(graph.inputs):
        if _needs_change(tensor, dtype):
            with about(f"--input-type {dtype}: input {name!r}"):
                graph = _type_input(graph, index, dtype)
    return graph


def type_outputs(dtype: str, graph: Graph) -> Graph:
    nodes, outputs = list(graph.nodes), []
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    for name, tensor in graph.outputs:
        if _needs_change(tensor, dtype):
            with about(f"--output-type {dtype}: output {name!r}"):
                tensor = _stored_result(tensor, producers, nodes)
                if tensor.dtype != dtype:
                    shifted = Tensor(
                        name, _shifted(ElementType.of(tensor.type), dtype).type(tensor.shape)
                    )
                    nodes.append(Node(name, ops.Quantize(dtype), (tensor,), (shifted,)))
                    tensor = shifted
        outputs.append(Port(name, tensor))
    if tuple(outputs) == graph.outputs:
        return graph
    return prune(replace(graph, nodes=tuple(nodes), outputs=tuple(outputs)))


def _needs_change(tensor: Tensor, dtype: str) -> bool:
    return tensor.dtype == "float32" or bool(tensor.type.quantization and tensor.dtype != dtype)


def _only_moves(node: Node) -> bool:
    traits = traits_of(node)
    return traits.copies_once or traits.keeps_order or bool(traits.permutation)


def _shifted(element: ElementType, dtype: str) -> ElementType:
    """The same real values in int8 as in uint8, or the other way round."""
    if element.dtype == dtype:
        return element
    require({element.dtype, dtype} == {"int8", "uint8"}, f"the model holds it as {element.dtype}")
    type_, shift = element.type(), np.iinfo(dtype).min - np.iinfo(element.dtype).min
    return ElementType(dtype, Quantization.per_tensor(type_.scale, type_.zero_point + shift))


def _keeps_steps(node: Node) -> bool:
    """Whether it converts between int8 and uint8, and loses nothing."""
    source, output = (ElementType.of(each.type) for each in (node.inputs[0], node.outputs[0]))
    is_pair = quantizes(node) and {source.dtype, output.dtype} == {"int8", "uint8"}
    return is_pair and _shifted(source, output.dtype) == output


def _type_input(graph: Graph, index: int, dtype: str) -> Graph:
    name, old = graph.inputs[index]
    readers = defaultdict(list)
    for node in graph.nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    moved, conversions = [old], list[Node]()
    if old.dtype == "float32":
        for tensor in moved:
            require(readers[tensor] and tensor not in graph.results, _NOT_QUANTIZED)
            for node in readers[tensor]:
                require(quantizes(node) or _only_moves(node), _NOT_QUANTIZED)
                if quantizes(node):
                    conversions.append(node)
                else:
                    moved.append(node.output)
    elif old not in graph.results and all(map(_keeps_steps, readers[old])):
        conversions = readers[old]
    elements = {ElementType.of(node.output.type) for node in conversions}
    require(len(elements) <= 1, "the model quantises it in several ways")
    (element,) = elements or {ElementType.of(old.type)}

    new = {tensor: Tensor(tensor.name, element.type(tensor.shape)) for tensor in moved}
    new |= {node.output: new[node.inputs[0]] for node in conversions}
    given, nodes = new[old], list[Node]()
    if element.dtype != dtype:
        given = Tensor(name, _shifted(element, dtype).type(old.shape))
        nodes.append(Node(name, ops.Quantize(element.dtype), (given,), (new[old],)))

    kept = tuple(node for node in graph.nodes if node not in conversions)
    graph = substitute(replace(graph, nodes=kept), new)
    inputs = (*graph.inputs[:index], Port(name, given), *graph.inputs[index + 1 :])
    return replace(graph, inputs=inputs, nodes=(*nodes, *graph.nodes))


def _stored_result(tensor: Tensor, producers: dict[Tensor, Node], nodes: list[Node]) -> Tensor:
    """The integers that `tensor` was made from. The nodes that move those are added to `nodes`."""
    moves, node = [], producers.get(tensor)
    if tensor.dtype != "float32":
        return node.inputs[0] if node and _keeps_steps(node) else tensor
    while node and _only_moves(node):
        moves.append(node)
        node = producers.get(node.inputs[0])
    require(node and dequantizes(node), _NOT_QUANTIZED)
    assert node
    stored = node.inputs[0]
    for move in reversed(moves):
        output = Tensor(move.output.name, replace(stored.type, shape=move.output.shape))
        nodes.append(replace(move, inputs=(stored,), outputs=(output,)))
        stored = output
    return stored
