"""Moves the elementwise nodes with which a model opens, such as its QUANTIZE, into a step.

There they work on a table of 256 pixel values, or on the new rows of a window alone.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from micro_engine.graph import Array, Emitter, Graph, Node, Shape, Tensor
from micro_engine.ops.traits import data_inputs, traits_of
from micro_engine.passes.uses import count_uses


@dataclass(frozen=True)
class Hoisted:
    nodes: tuple[Node, ...]  # they leave the model
    # The elementwise ones among them. A constant operand has one value, or one for each channel.
    functions: tuple[Node, ...]
    end: Tensor  # at which the model now begins
    order: tuple[int, ...]  # the transposition that `end` still needs, if any

    @classmethod
    def nothing(cls, input_: Tensor) -> "Hoisted":
        return cls((), (), input_, ())

    def __call__(self, emit: Emitter, tensor: Tensor) -> Tensor:
        """The functions, applied to a tensor whose last axis has the channels."""
        for node in self.functions:
            inputs = (tensor if each.data is None else each for each in node.inputs)
            named = replace(emit, name=node.name, origins=node.origins)
            tensor = named(node.op, *inputs, quantization=node.output.type.quantization)
        return tensor


def hoist(graph: Graph, input_: Tensor, shape: Shape, order: tuple[int, ...]) -> Hoisted:
    """`input_` holds a tensor of `shape` with channels last, transposed to `order` if there is one.

    Reshapes and transpositions are passed, as far as they put the elements in one of those orders.
    """
    uses, readers = count_uses(graph), {t: node for node in graph.nodes for t in node.inputs}
    delivered = np.arange(math.prod(shape), dtype=np.int32)
    # For each element of `tensor`, its place in the tensor that the step makes.
    places = first = delivered.reshape(shape).transpose(order) if order else delivered
    tensor, nodes, functions = input_, list[Node](), list[Node]()
    while True:
        places = places.reshape(tensor.shape)
        if np.array_equal(places.ravel(), delivered):
            found = Hoisted(tuple(nodes), tuple(functions), tensor, ())
        elif np.array_equal(places.ravel(), first.ravel()):
            found = Hoisted(tuple(nodes), tuple(functions), tensor, order)
        if uses[tensor] != 1 or not (node := readers.get(tensor)):
            return found
        traits = traits_of(node)
        if function := _by_channel(node, tensor, places % shape[-1]):
            functions.append(function)
        elif node.outputs[0].type.quantization != tensor.type.quantization:
            return found
        elif traits.permutation:
            places = places.transpose(traits.permutation)
        elif not traits.keeps_order:
            return found
        nodes.append(node)
        tensor = node.output


def _by_channel(node: Node, tensor: Tensor, channels: Array) -> Node | None:
    """`node` with its constant operands as vectors. None unless it is a function of `tensor` alone
    that is the same for all the elements of a channel."""
    if not traits_of(node).elementwise or node.output.shape != tensor.shape:
        return None
    if tensor is not node.inputs[0] and tensor.dtype != "float32":
        return None  # as an integer divisor it may end the run, which a table cannot do
    inputs = list(node.inputs)
    for index, operand in enumerate(data_inputs(node)):
        if operand is tensor:
            continue
        if operand.data is None:
            return None
        spread = np.broadcast_to(operand.data, tensor.shape)
        vector = np.empty(channels.max() + 1, operand.dtype)
        vector[channels] = spread
        if vector[channels].tobytes() != spread.tobytes():
            return None
        vector = vector[:1] if operand.type.size == 1 else vector
        inputs[index] = Tensor.constant(operand.name, vector, operand.type.quantization)
    return replace(node, inputs=tuple(inputs))
