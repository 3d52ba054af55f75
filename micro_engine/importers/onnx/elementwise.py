"""Rules for operators that work element by element."""

import math
from functools import partial, reduce

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.dtypes import computed_as
from micro_engine.ops.activation import FLOAT_MAX, Activation, real_bounds
from micro_engine.ops.operands import expect_choice, expect_dtype

_UNARY = {
    **{kind: kind.lower() for kind in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg")},
    **{kind: kind.lower() for kind in ("Not", "Round", "Sign", "Sin", "Sqrt", "Tanh")},
    **{kind: kind.lower() for kind in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    **{kind: kind.lower() for kind in ("Cosh", "Sinh", "Tan")},
    "HardSwish": "hard_swish",
    "Sigmoid": "logistic",
    "com.microsoft.Gelu": "gelu",
}
_BINARY = {
    **{kind: kind.lower() for kind in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul")},
    **{kind: kind.lower() for kind in ("Or", "PRelu", "Sub")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Sum": "add",
    "Xor": "not_equal",
}
_CLAMPS: tuple[Activation, ...] = ("relu", "relu6", "relu_n1_to_1", "relu_0_to_1")


def unary(function: str, context: NodeContext) -> Tensor:
    return context.emit(ops.Unary(function), context.input(0))


def binary(function: str, context: NodeContext) -> Tensor:
    """Folds over all inputs, since Max, Min and Sum take any number."""
    return reduce(partial(context.binary, function), context.all_inputs())


def mean(context: NodeContext) -> Tensor:
    return context.binary("div", binary("add", context), len(context.inputs))


def clamp(context: NodeContext, x: Tensor, low: float, high: float) -> Tensor:
    if x.dtype == "float32":
        low = -math.inf if low <= -FLOAT_MAX else low
        high = math.inf if high >= FLOAT_MAX else high
        for activation in _CLAMPS:
            if real_bounds(activation) == (low, high):
                return context.emit(ops.Relu(activation), x)
    x = x if low == -math.inf else context.binary("maximum", x, low)
    return x if high == math.inf else context.binary("minimum", x, high)


def clip(context: NodeContext) -> Tensor:
    x, limits = context.input(0), (context.optional(1), context.optional(2))
    if context.opset < 11:
        expect_dtype(x, "float32")
        return clamp(
            context, x, context.attribute("min", -math.inf), context.attribute("max", math.inf)
        )
    if x.dtype == "float32" and all(limit.data is not None for limit in limits if limit):
        low = context.scalar(1) if limits[0] else -math.inf
        return clamp(context, x, low, context.scalar(2) if limits[1] else math.inf)
    for function, limit in zip(("maximum", "minimum"), limits, strict=True):
        x = context.binary(function, x, limit) if limit else x
    return x


def _float(context: NodeContext) -> Tensor:
    expect_dtype(context.input(0), "float32")
    return context.input(0)


def hard_sigmoid(context: NodeContext, x: Tensor, alpha: float, beta: float) -> Tensor:
    return clamp(context, context.binary("add", context.binary("mul", x, alpha), beta), 0, 1)


def softplus(context: NodeContext) -> Tensor:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    x, emit = _float(context), context.emit
    small = emit(ops.Unary("exp"), emit(ops.Unary("neg"), emit(ops.Unary("abs"), x)))
    return context.binary(
        "add", emit(ops.Relu(), x), emit(ops.Unary("log"), context.binary("add", small, 1))
    )


def selu(context: NodeContext) -> Tensor:
    elu = context.emit(
        ops.Unary("elu", context.attribute("alpha", 1.6732632423543772)), _float(context)
    )
    return context.binary("mul", elu, context.attribute("gamma", 1.0507009873554805))


def celu(context: NodeContext) -> Tensor:
    alpha = context.attribute("alpha", 1.0)
    require(alpha > 0, f"alpha is {alpha}, and must be positive")
    stretched = context.emit(ops.Unary("leaky_relu", 1 / alpha), _float(context))
    return context.emit(ops.Unary("elu", alpha), stretched)


def swish(context: NodeContext, alpha: float) -> Tensor:
    x = _float(context)
    gate = context.emit(ops.Unary("logistic"), x if alpha == 1 else context.binary("mul", x, alpha))
    return context.binary("mul", x, gate)


def thresholded_relu(context: NodeContext) -> Tensor:
    x = _float(context)
    passes = context.binary("greater", x, context.attribute("alpha", 1.0))
    return context.emit(ops.Select(), passes, x, context.emit.constant(0, "float32"))


def shrink(context: NodeContext) -> Tensor:
    """Zero within `lambd` of it, and otherwise `bias` nearer to it."""
    x, bias, reach = (
        _float(context),
        context.attribute("bias", 0.0),
        context.attribute("lambd", 0.5),
    )
    result = context.emit.constant(0, "float32")
    for relation, sign in (("greater", 1), ("less", -1)):
        is_beyond = context.binary(relation, x, sign * reach)
        result = context.emit(
            ops.Select(), is_beyond, context.binary("sub", x, sign * bias), result
        )
    return result


def gelu(context: NodeContext) -> Tensor:
    approximation = context.attribute("approximate", "none")
    expect_choice("approximate", approximation, ("none", "tanh"))
    return unary("gelu" if approximation == "none" else "gelu_tanh", context)


def biased(function: str, context: NodeContext) -> Tensor:
    return unary(function, context.on(binary("add", context)))


def power(context: NodeContext) -> Tensor:
    x, y = context.input(0), context.input(1)
    if y.data is not None and y.type.size == 1 and y.type.rank <= x.type.rank:
        if y.value.item() == 2:
            return unary("square", context)
        if y.value.item() == 3:
            return context.binary("mul", unary("square", context), x)
    common = "float32" if "float32" in (x.dtype, y.dtype) else x.dtype
    if x.dtype == common:
        return context.binary("pow", x, context.cast(y, common))
    # A float32 power that is a little short of a whole number must not be truncated.
    raised = context.binary("pow", context.cast(x, common), y)
    return context.cast(context.binary("mul", raised, 1 + 2**-21), x.dtype)


def modulo(context: NodeContext) -> Tensor:
    """With `fmod` the result has the dividend's sign, and otherwise the divisor's."""
    x, y = context.input(0), context.input(1)
    if not context.attribute("fmod", 0):
        return context.binary("floor_mod", x, y)
    if x.dtype != "float32":
        return context.binary("sub", x, context.binary("mul", context.binary("div", x, y), y))
    rest = context.binary("floor_mod", unary("abs", context), unary("abs", context.on(y)))
    return context.binary("mul", rest, unary("sign", context))


def is_infinite(context: NodeContext) -> Tensor:
    x, signs = _float(context), {"detect_positive": math.inf, "detect_negative": -math.inf}
    found = [
        context.binary("equal", x, v) for name, v in signs.items() if context.attribute(name, 1)
    ]
    return reduce(partial(context.binary, "or"), found) if found else context.binary("less", x, x)


def cast(context: NodeContext) -> Tensor:
    context.ignore("saturate", "round_mode")  # both are for 8-bit floats
    is_like = context.node.kind == "CastLike"
    dtype = context.input(1).dtype if is_like else computed_as(context.required("to", int))
    return context.cast(context.input(0), dtype)


RULES: dict[str, Rule] = {
    **{kind: partial(unary, function) for kind, function in _UNARY.items()},
    **{kind: partial(binary, function) for kind, function in _BINARY.items()},
    "Cast": cast,
    "CastLike": cast,
    "Celu": celu,
    "Clip": clip,
    "Elu": lambda context: context.emit(
        ops.Unary("elu", context.attribute("alpha", 1.0)), context.input(0)
    ),
    "Gelu": gelu,
    "HardSigmoid": lambda context: hard_sigmoid(
        context, _float(context), context.attribute("alpha", 0.2), context.attribute("beta", 0.5)
    ),
    "IsInf": is_infinite,
    "IsNaN": lambda context: context.binary("not_equal", context.input(0), context.input(0)),
    "LeakyRelu": lambda context: context.emit(
        ops.Unary("leaky_relu", context.attribute("alpha", 0.01)), context.input(0)
    ),
    "Mean": mean,
    "Mish": lambda context: context.binary(
        "mul", _float(context), unary("tanh", context.on(softplus(context)))
    ),
    "Mod": modulo,
    "Pow": power,
    "Reciprocal": lambda context: context.binary(
        "div", context.emit.constant(1, "float32"), _float(context)
    ),
    "Relu": lambda context: clamp(context, context.input(0), 0, math.inf),
    "Selu": selu,
    "Shrink": shrink,
    "Softplus": softplus,
    "Softsign": lambda context: context.binary(
        "div", _float(context), context.binary("add", unary("abs", context), 1)
    ),
    "Swish": lambda context: swish(context, context.attribute("alpha", 1.0)),
    "ThresholdedRelu": thresholded_relu,
    "Where": lambda context: context.emit(ops.Select(), *context.all_inputs()),
    "com.microsoft.BiasGelu": partial(biased, "gelu"),
    "com.microsoft.FastGelu": partial(biased, "gelu_tanh"),
    "com.microsoft.QuickGelu": lambda context: swish(context, context.attribute("alpha", 1.702)),
}
