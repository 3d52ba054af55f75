"""A fused normalisation as arithmetic on 32-bit values, which any instruction set can spell."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node, Tensor
from micro_engine.kernels.layers.reduction import Rowwise
from micro_engine.ops.activation import activation_of, is_finite, real_bounds
from micro_engine.ops.arithmetic import Elementwise
from micro_engine.ops.normalization import Extent, FusedNormalization
from micro_engine.ops.scaling import Lifting, Rescaling

Kind = Literal[
    "input",
    "channel",  # `detail` has its value for each channel
    "sum",  # of its operand's elements in the row
    "add",  # for integers, the first operand is shifted left by `detail`
    "mul",
    "neg",
    "rescale",  # by `detail`, a `Rescaling` whose zero point and bounds are not used
    "requantize",  # by `detail`, a `Rescaling`
    "lookup",  # in `detail`, a table
    "sub",  # this and the rest are for floats only
    "div",
    "sqrt",
    "at_least",  # its second operand; NaN passes
    "at_most",
]


@dataclass(frozen=True, eq=False)
class Value:
    """Where a commutative operation has operands of different extents, the wider is the first."""

    kind: Kind
    operands: tuple["Value | float", ...]
    extent: Extent
    detail: Any = None
    is_signed: bool = True  # False promises that it is never negative


Operand = Value | float


class Normalization(Rowwise):
    def __init__(self, node: Node, op: FusedNormalization) -> None:
        self.op, self.depth = op, node.output.shape[-1]
        super().__init__(node, node.output.type.size // self.depth)
        self.is_float = self.input.dtype == "float32"

    @cached_property
    def result(self) -> Value:
        """With the shortcuts that its scales permit."""
        return _Arithmetic(self, takes_shortcuts=True).result()

    @property
    def general_result(self) -> Value:
        """Made of the same operations for any scales and constants."""
        return _Arithmetic(self, takes_shortcuts=False).result()


def layers(node: Node) -> Iterator[Normalization]:
    if isinstance(node.op, FusedNormalization):
        yield Normalization(node, node.op)


def needs_sign(value: Value) -> bool:
    """Whether a rescaling may shift a negative number right, and has to lower it by one first."""
    (operand,) = value.operands
    return value.detail.shift < 0 and isinstance(operand, Value) and operand.is_signed


def _extent(operand: Operand) -> Extent:
    return operand.extent if isinstance(operand, Value) else Extent.CONSTANT


def _apply(kind: Kind, *operands: Operand, detail: Any = None) -> Value:
    return Value(kind, operands, max(Extent.ROW, *map(_extent, operands)), detail)


def _commuted(kind: Kind, x: Operand, y: Operand) -> Value:
    wider, other = sorted((x, y), key=_extent, reverse=True)
    product = _apply(kind, wider, other, detail=0)
    return replace(product, is_signed=not (kind == "mul" and x is y))


def _constant(values: Array) -> Operand:
    return Value("channel", (), Extent.ELEMENT, values) if values.ndim else values.item()


class _Arithmetic:
    """Work on constants is done now, and work on statistics once for each row."""

    def __init__(self, layer: Normalization, takes_shortcuts: bool) -> None:
        self._layer, self._takes_shortcuts = layer, takes_shortcuts
        self._values = {layer.node.inputs[0]: Value("input", (), Extent.ELEMENT)}

    def result(self) -> Value:
        for node in self._layer.op.chain(self._layer.node.inputs):
            value = self._real(node) if self._layer.is_float else self._quantized(node)
            self._values[node.output] = value
        return value

    def _real(self, node: Node) -> Value:
        x, y = (
            self._values.get(t) or _constant(t.value) for t in (node.inputs[0], node.inputs[-1])
        )
        match node.name:
            case "sum" | "mean":
                total = Value("sum", (x,), Extent.ROW)
                value = total if node.name == "sum" else _apply("mul", total, 1 / self._layer.depth)
            case "add" | "mul":
                value = _commuted(node.name, x, y)
            case "square":
                value = _apply("mul", x, x)
            case "squared_difference":
                value = _apply("mul", difference := _apply("sub", x, y), difference)
            case "div" if _extent(x) is Extent.ELEMENT:
                value = _apply("mul", x, _apply("div", 1.0, y))
            case "rsqrt":
                value = _apply("div", 1.0, _apply("sqrt", x))
            case "sub" | "div":
                value = _apply(node.name, x, y)
            case _:
                value = _apply("neg" if node.name == "neg" else "sqrt", x)
        low, high = real_bounds(activation_of(node), is_finite(node))
        value = _apply("at_least", value, low) if math.isfinite(low) else value
        return _apply("at_most", value, high) if math.isfinite(high) else value

    def _quantized(self, node: Node) -> Value:
        op, source, output = node.op, node.inputs[0], node.output.type
        if isinstance(op, ops.Lookup):
            return _apply("lookup", self._values[source], detail=node.inputs[1].value)
        if isinstance(op, ops.Reduce):
            total = Value("sum", (self._values[source],), Extent.ROW)
            exact = self._shifted(total, 0, -source.type.zero_point * self._layer.depth)
            return _apply("requantize", exact, detail=op.rescaling(source.type, output))
        assert isinstance(op, Elementwise)
        scaling = op.scaling(node.inputs, output)
        if op.function == "mul":
            factors = {tensor: self._centered(tensor) for tensor in node.inputs}
            exact = _commuted("mul", *(factors[tensor] for tensor in node.inputs))
        else:
            x, y = scaling["x"], scaling["y"]
            assert isinstance(x, Lifting) and isinstance(y, Lifting)
            exact = self._sum(op.function, node.inputs, (x, y))
        return _apply("requantize", exact, detail=scaling["result"])

    def _centered(self, tensor: Tensor) -> Operand:
        if tensor.data is not None:
            return _constant(tensor.data.astype(np.int64) - tensor.type.zero_point)
        return self._shifted(self._values[tensor], 0, -tensor.type.zero_point)

    def _shifted(self, value: Value, shift: int, addend: Operand) -> Value:
        if self._takes_shortcuts and (shift, addend) == (0, 0):
            return value
        return _apply("add", value, addend, detail=shift)

    def _lifted(self, tensor: Tensor, lifting: Lifting) -> tuple[Value, int, int]:
        """A value, a left shift of it, and an addend. The larger scale's multiplier is a half."""
        value, shift = self._values[tensor], lifting.factor.bit_length() - 1
        if self._takes_shortcuts and (lifting.mantissa, lifting.shift) == (1 << 30, 0):
            return value, shift - 1, -lifting.zero_point << shift - 1
        rescaling = Rescaling(lifting.mantissa, lifting.shift, 0, 0, 0)
        raised = self._shifted(value, shift, -lifting.zero_point << shift)
        return _apply("rescale", raised, detail=rescaling), 0, 0

    def _sum(
        self, function: str, inputs: tuple[Tensor, ...], liftings: tuple[Lifting, ...]
    ) -> Value:
        """The operand that varies most takes one addition, and the other takes its addend too."""
        ranks = [self._values[t].extent if t.data is None else Extent.CONSTANT for t in inputs]
        main, sign = int(ranks[1] > ranks[0]), 1 if function == "add" else -1
        value, shift, addend = self._lifted(inputs[main], liftings[main])
        tensor, lifting = inputs[1 - main], liftings[1 - main]
        if tensor.data is not None:
            other = _constant(np.asarray(sign * lifting(tensor.data) + addend))
        else:
            second, second_shift, second_addend = self._lifted(tensor, lifting)
            second = _apply("neg", second) if sign < 0 else second
            other = self._shifted(second, second_shift, sign * second_addend + addend)
        total = _apply("add", value, other, detail=shift)
        if function == "squared_difference":
            return _commuted("mul", total, total)
        return _apply("neg", total) if main and sign < 0 else total
