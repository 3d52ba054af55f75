"""Rules for operators that work element by element, and for changes of type."""

from functools import partial, reduce

from micro_engine import ops
from micro_engine.graph import Operator, Tensor
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.layers import activation
from micro_engine.importers.tflite.unsigned import HELD_AS
from micro_engine.ops import composite
from micro_engine.ops.arithmetic import EXTREMES
from micro_engine.ops.conversion import from_bfloat16

# Each is the function of the same name, in lower case.
_UNARY = (
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOG", "LOGISTIC", "NEG"),
    *("ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE", "TANH"),
)
_BINARY = (
    *("DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "MUL", "POW", "PRELU", "SUB"),
    *("SQUARED_DIFFERENCE", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    "ATAN2",
)


def direct(op: Operator, context: NodeContext) -> Outputs:
    return context.finish(op, *context.present())


def binary(function: str, context: NodeContext) -> Outputs:
    operands = context.present()
    if function in EXTREMES:
        operands = [
            composite.requantize(context.emit, each, context.quantization) for each in operands
        ]
    op = ops.Binary(
        function,
        activation(context.options("MulOptions")),
        finite=context.is_float and function in ("div", "mul", "sub"),
        skips_nan=context.is_float and function in EXTREMES,
    )
    return context.finish(op, *operands)


def add(context: NodeContext) -> Outputs:
    return direct(ops.Add(activation(context.options("AddOptions")), context.is_float), context)


def add_n(context: NodeContext) -> Outputs:
    """Quantised terms go through a cumulative sum, so that the total is rounded only once."""
    emit, first, terms = context.emit, context.input(0), context.present()
    if not first.type.quantization:
        return context.result(reduce(partial(emit, ops.Add()), terms))
    stacked = composite.stack(emit, terms, 0)
    sums = emit(ops.CumulativeSum(reverse=True), stacked, quantization=context.quantization)
    return context.finish(ops.Reshape(first.shape), composite.take(emit, sums, {0: range(1)}))


def leaky_relu(context: NodeContext) -> Outputs:
    return direct(ops.Unary("leaky_relu", context.options("LeakyReluOptions")["Alpha"]), context)


def gelu(context: NodeContext) -> Outputs:
    approximate = context.options("GeluOptions")["Approximate"]
    return direct(ops.Unary("gelu_tanh" if approximate else "gelu"), context)


def select(context: NodeContext) -> Outputs:
    """In the older SELECT, a condition of rank 1 chooses along the first axis."""
    condition, emit = context.input(0), context.emit
    values = [composite.requantize(emit, context.input(i), context.quantization) for i in (1, 2)]
    if context.operator.kind == "SELECT" and condition.type.rank == 1:
        shape = condition.shape + (1,) * (values[0].type.rank - 1)
        condition = composite.reshape(emit, condition, shape)
    return context.finish(ops.Select(), condition, *values)


def dequantize(context: NodeContext) -> Outputs:
    stored = context.input(0)
    if stored.dtype == "int16" and stored.data is not None and not stored.type.quantization:
        (result,) = context.alias(context.emit.constant(from_bfloat16(stored.value), "float32"))
    else:
        (result,) = context.finish(ops.Dequantize(), stored)
    if stored.data is not None:
        context.scope.notes.compact[result] = stored
    return (result,)


def quantize(context: NodeContext) -> Outputs:
    return context.finish(ops.Quantize(context.declared[0].dtype), context.input(0))


def cast(context: NodeContext) -> Outputs:
    """A uint32 passes through an int64, wherever its sign bit could matter."""
    emit, source, dtype = context.emit, context.input(0), context.declared[0].dtype
    if context.input_dtypes[0] == "uint32" and dtype not in ("int32", "uint32"):
        span = emit.constant(1 << 32, "int64")
        source = emit(ops.Binary("floor_mod"), emit(ops.Cast("int64"), source), span)
    elif dtype == "uint32" and source.dtype != "int32":
        source = emit(ops.Cast("int64"), _decoded(context))
    else:
        source = _decoded(context)
    return context.finish(ops.Cast(HELD_AS.get(dtype, dtype)), source)


def _decoded(context: NodeContext) -> Tensor:
    source = context.input(0)
    if source in context.scope.notes.bfloat16:
        return context.emit.constant(from_bfloat16(source.value), "float32")
    return source


RULES: dict[str, Rule] = {
    **{kind: partial(direct, ops.Unary(kind.lower())) for kind in _UNARY},
    **{kind: partial(binary, kind.lower()) for kind in _BINARY},
    "ADD": add,
    "ADD_N": add_n,
    "CAST": cast,
    "DEQUANTIZE": dequantize,
    "GELU": gelu,
    "LEAKY_RELU": leaky_relu,
    "LOGICAL_AND": partial(binary, "and"),
    "LOGICAL_NOT": partial(direct, ops.Unary("not")),
    "LOGICAL_OR": partial(binary, "or"),
    "QUANTIZE": quantize,
    "RELU": partial(direct, ops.Relu()),
    "RELU6": partial(direct, ops.Relu("relu6")),
    "RELU_0_TO_1": partial(direct, ops.Relu("relu_0_to_1")),
    "RELU_N1_TO_1": partial(direct, ops.Relu("relu_n1_to_1")),
    "SELECT": select,
    "SELECT_V2": select,
}
