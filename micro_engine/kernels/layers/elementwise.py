"""Arithmetic on two tensors, element by element."""

from collections.abc import Iterator
from typing import NamedTuple

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.arithmetic import CommonScale
from micro_engine.ops.fixed_point import Multiplier

HEADROOM = 20  # the bits by which an int8 ADD shifts its operands left


class Elementwise(Layer):
    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node)
        self.function = function  # one of `ops.Binary`'s
        self.operands = list(node.inputs)  # a microkernel's `a` and `b`
        if function == "add" and self.input.quantization:  # `a` then has the larger scale
            self.operands.sort(key=lambda tensor: -tensor.type.scale)

    def is_quantized(self, function: str, dtype: str) -> bool:
        """Whether it is `function` on quantised tensors that all have `dtype`."""
        return self.function == function and self.has_dtype(dtype) and bool(self.input.quantization)


class Addition(NamedTuple):
    """An int8 ADD with one rounding fewer than the reference, and the same result:

        result * ((a << 19) + a_offset + b_multiplier * ((b << 20) + b_offset))

    The reference shifts both operands left by 20 and rescales both, but the multiplier of the
    one with the larger scale is exactly a half.
    """

    a_offset: int
    b_offset: int
    b_multiplier: Multiplier
    result: Multiplier

    @classmethod
    def of(cls, layer: Elementwise) -> "Addition":
        scale = CommonScale.of(layer.operands, layer.output)
        assert (scale.headroom, scale.operands[0]) == (HEADROOM, (1 << 30, 0))
        a, b = (-tensor.type.zero_point << HEADROOM for tensor in layer.operands)
        return cls(a // 2, b, scale.operands[1], scale.result)


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.Add | ops.Binary):
        yield Elementwise(node, node.op.function)
