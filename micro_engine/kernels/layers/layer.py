"""What every kind of layer has."""

from functools import cached_property

from micro_engine.graph import Node
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.ops.activation import Activation, Bounds, real_bounds, stored_bounds


class Layer:
    def __init__(self, node: Node) -> None:
        self.node, self.input, self.output = node, node.inputs[0].type, node.outputs[0].type
        # Those of the input, of the weights or second input if there is one, and of the output.
        self.dtypes = (*(tensor.dtype for tensor in node.inputs[:2]), self.output.dtype)
        self.activation: Activation = getattr(node.op, "activation", "none")
        self.rounds_up = getattr(node.op, "halves", None) == "up"  # an average pool may

    def has_dtype(self, dtype: str) -> bool:
        return set(self.dtypes) == {dtype}

    @property
    def has_channels_in_fours(self) -> bool:
        """Whether every run of elements that a kernel walks starts and ends on a word."""
        operands = (each.type for each in (*self.node.inputs, *self.node.outputs))
        return all(type_.shape[-1] % 4 == 0 for type_ in operands if type_.size > 1)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value that the activation lets an integer output have."""
        return stored_bounds(self.activation, self.output)

    @cached_property
    def real_bounds(self) -> Bounds:
        """The same for a float output."""
        return real_bounds(self.activation, getattr(self.node.op, "finite", False))

    @cached_property
    def requantization(self) -> Requantization:
        """Of a layer with int8 weights."""
        return Requantization.of(self.node, self.bounds)
