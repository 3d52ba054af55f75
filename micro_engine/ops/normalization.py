"""Layer and RMS normalisation, as the chain of operators that a converter wrote for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from micro_engine.errors import require
from micro_engine.graph import (
    Array,
    Node,
    Operator,
    Quantization,
    Tensor,
    TensorType,
    evaluate_node,
)
from micro_engine.ops.activation import Activation, is_finite
from micro_engine.ops.arithmetic import Binary
from micro_engine.ops.lookup import Lookup
from micro_engine.ops.operands import expect_choice, expect_constant, expect_dtype
from micro_engine.ops.reduction import Reduce
from micro_engine.ops.traits import Primitive, Traits, data_inputs
from micro_engine.ops.unary import Unary

MAX_DEPTH = 1 << 14  # keeps an int8 row's sum far from overflow
MAX_STAGES = 32

_REDUCTIONS = ("mean", "sum")
_BINARY = ("add", "sub", "mul", "squared_difference")
FUNCTIONS = {
    "int8": (*_REDUCTIONS, *_BINARY, "lookup"),
    "float32": (*_REDUCTIONS, *_BINARY, "div", "square", "neg", "sqrt", "rsqrt"),
}

# A function, its operands, its fields `activation` and `finite`, and its output's scale and zero
# point if that is int8. Operands count the node's inputs, and then the results of the stages.
Stage = tuple[str, tuple[int, ...], Activation, bool, float, int]


class Extent(IntEnum):
    """What a value of the chain varies with."""

    CONSTANT = 0
    ROW = 1  # a statistic, such as the mean
    ELEMENT = 2  # the input, and a constant for each channel


@dataclass(frozen=True)
class FusedNormalization(Primitive):
    """Elementwise functions and reductions over the last axis, each rounded as it is by itself.

    Inputs: the data, then constants, which are scalars, vectors of the last axis, or tables.
    """

    stages: tuple[Stage, ...]

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        require(inputs and 0 < len(self.stages) <= MAX_STAGES, "it needs data and a few stages")
        source, *constants = inputs
        expect_dtype(source, *FUNCTIONS)
        require(source.dtype == "float32" or source.type.quantization, "it needs a scale")
        require(source.shape and 1 < source.shape[-1] <= MAX_DEPTH, "its rows do not fit")
        for constant in constants:
            expect_constant(constant)
        output = self.chain(inputs)[-1].output.type
        require(output.shape == source.shape, f"its last stage gives {output}")
        return (output,)

    def chain(self, inputs: Sequence[Tensor]) -> list[Node]:
        """A node for each stage."""
        source, tensors, nodes = inputs[0], list(inputs), list[Node]()
        for function, places, activation, finite, scale, zero_point in self.stages:
            expect_choice("function", function, FUNCTIONS[source.dtype])
            require(
                places and all(0 <= at < len(tensors) for at in places), "an operand is missing"
            )
            operands = tuple(tensors[at] for at in places)
            op = _operator(function, activation, finite)
            own = Quantization.per_tensor(scale, zero_point) if source.dtype == "int8" else None
            (output,) = op.infer(operands, own)
            nodes.append(Node(function, op, operands, (Tensor(function, output),)))
            require(fits(nodes[-1], function, source), f"it cannot fuse this {function}")
            tensors.append(nodes[-1].output)
        return nodes

    def traits(self, node: Node) -> Traits:
        return Traits(data_count=1)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        known = dict(zip(node.inputs, values, strict=True))
        for stage in self.chain(node.inputs):
            (result,) = evaluate_node(stage, [known[tensor] for tensor in stage.inputs])
            known[stage.output] = result
        return (result,)


def extent(tensor: Tensor) -> Extent:
    """Of a tensor that `fits` has seen."""
    if tensor.shape[-1:] not in ((), (1,)):
        return Extent.ELEMENT
    return Extent.ROW if tensor.data is None else Extent.CONSTANT


def fits(node: Node, function: str, source: Tensor) -> bool:
    """Whether the node can be a stage. Roots, divisors and float clamps are one for each row."""
    data, activation = data_inputs(node), getattr(node.op, "activation", "none")
    computed = source.shape, (*source.shape[:-1], 1)
    for tensor in (*data, node.output):
        shapes = computed if tensor.data is None else ((), source.shape[-1:])
        if tensor.shape not in shapes or tensor.dtype != source.dtype:
            return False
        if source.dtype == "int8" and not tensor.type.quantization:
            return False
    if all(tensor.data is not None for tensor in data):
        return False
    is_for_elements = extent(data[-1]) is Extent.ELEMENT
    if function in _REDUCTIONS:
        return is_for_elements
    is_clamped = source.dtype == "float32" and (activation != "none" or is_finite(node))
    if is_clamped and extent(node.output) is Extent.ELEMENT:
        return False
    return not (is_for_elements and function in ("div", "sqrt", "rsqrt"))


def _operator(function: str, activation: Activation, finite: bool) -> Operator:
    if function in (*_BINARY, "div"):
        return Binary(function, activation, finite)
    require(activation == "none", f"{function} takes no activation")
    if function in _REDUCTIONS:
        return Reduce(function, (-1,), keep_dims=True)
    return Lookup() if function == "lookup" else Unary(function)
