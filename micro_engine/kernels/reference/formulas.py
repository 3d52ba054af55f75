"""Elementwise functions in C. `x` and `y` are the operands, and `p` holds the parameters.

In the formulas for unquantised integers, `{signed}` and `{unsigned}` are types of 32 or 64 bits.
"""

from typing import NamedTuple

from micro_engine.graph import Array, TensorType
from micro_engine.kernels.parameters import Record


class Expression(NamedTuple):
    """A node's function of one element of each operand."""

    kind: str  # for the kernel's name
    text: str
    parameters: Record
    cycles: int  # an estimate
    table: Array | None = None
    invalid: str = ""  # the condition under which an element ends the run


FLOAT_UNARY = {
    "abs": "me_magnitude(x)",
    "acos": "2.0f * me_atan(me_sqrt((1.0f - x) / (1.0f + x)))",
    "acosh": "me_acosh(x)",
    "asin": "me_atan(x / me_sqrt((1.0f - x) * (1.0f + x)))",
    "asinh": "me_asinh(x)",
    "atan": "me_atan(x)",
    "atanh": "me_atanh(x)",
    "ceil": "-me_floor(-x)",
    "cos": "me_sine(x, 1)",
    "cosh": "me_cosh(x)",
    "elu": "x < 0.0f ? p.alpha * me_expm1(x) : x",
    "erf": "me_erf(x)",
    "exp": "me_exp(x)",
    "floor": "me_floor(x)",
    "gelu": "0.5f * x * me_erfc(x * -0.707106781f)",
    "gelu_tanh": "x * me_logistic(1.59576912f * (x + 0.044715f * x * x * x))",
    "hard_swish": "x * me_limit(x + 3.0f, 0.0f, 6.0f) / 6.0f",
    "leaky_relu": "x > 0.0f ? x : p.alpha * x",
    "log": "me_log(x)",
    "logistic": "me_logistic(x)",
    "neg": "-x",
    "round": "me_round_even(x)",
    "rsqrt": "1.0f / me_sqrt(x)",
    "sign": "x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x",
    "sin": "me_sine(x, 0)",
    "sinh": "me_sinh(x)",
    "sqrt": "me_sqrt(x)",
    "square": "x * x",
    "tan": "me_sine(x, 0) / me_sine(x, 1)",
    "tanh": "me_tanh(x)",
}
PLAIN_UNARY = {
    "abs": "x < 0 ? 0u - ({unsigned})x : ({unsigned})x",
    "neg": "0u - ({unsigned})x",
    "not": "!x",
    "sign": "(x > 0) - (x < 0)",
    "square": "({unsigned})x * ({unsigned})x",
}
# Int16 functions that are not listed here interpolate in a lookup table.
INT16_UNARY = {
    "abs": "me_store(x < 0 ? -x : x, &p.result)",
    "leaky_relu": "x >= 0 ? me_store(x, &p.result) : me_store_steps("
    "p.sign * me_rescale(x, p.negative.mantissa, p.negative.shift), &p.negative)",
    "logistic": "me_logistic_q15(table, me_table_steps(x, p.factor, p.shift))",
    "rsqrt": "x > 0 ? me_store(me_inverse_root_q20(x), &p.result) : p.result.high",
    "sqrt": "me_confine(me_sqrt(p.scale * (float)x) / p.output_scale, 0.0f, 32767.0f)",
    "tanh": "me_tanh_q15(table, me_table_steps(x, p.factor, p.shift))",
}

RELATIONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "and": "&&",
    "or": "||",
}
FLOAT_BINARY = {
    "add": "x + y",
    "sub": "x - y",
    "mul": "x * y",
    "div": "x / y",
    "floor_div": "me_floor_divide(x, y)",
    "floor_mod": "me_modulo(x, y)",
    "pow": "me_power(x, y)",
    "atan2": "me_atan2(x, y)",
    "minimum": "x < y || x != x ? x : y",
    "maximum": "x > y || x != x ? x : y",
    "squared_difference": "(x - y) * (x - y)",
    "prelu": "x < 0.0f ? x * y : x",
}
# Dividing the least integer by -1 would overflow.
_NEGATED = "y == -1 ? ({signed})(0u - ({unsigned})x)"
PLAIN_BINARY = {
    "add": "({unsigned})x + ({unsigned})y",
    "sub": "({unsigned})x - ({unsigned})y",
    "mul": "({unsigned})x * ({unsigned})y",
    "div": _NEGATED + " : x / y",
    "floor_div": _NEGATED + " : x / y - (x % y != 0 && (x < 0) != (y < 0))",
    "floor_mod": "y == -1 || x % y == 0 ? 0 : x % y + ((x < 0) != (y < 0) ? y : 0)",
    "pow": "me_integer_power((uint64_t)x, (uint64_t)y)",
    "minimum": "x < y ? x : y",
    "maximum": "x > y ? x : y",
    "squared_difference": "(({unsigned})x - ({unsigned})y) * (({unsigned})x - ({unsigned})y)",
    "prelu": "({unsigned})x * ({unsigned})(x < 0 ? y : 1)",
}
_PRODUCT = "(int32_t)((uint32_t)(x - p.x_zero) * (uint32_t)(y - p.y_zero))"
QUANTIZED_BINARY = {
    "add": "me_store(me_lift(x, &p.x) + me_lift(y, &p.y), &p.result)",
    "sub": "me_store(me_lift(x, &p.x) - me_lift(y, &p.y), &p.result)",
    "mul": f"me_store({_PRODUCT}, &p.result)",
    "div": "me_quotient(x - p.x_zero, y - p.y_zero, &p.result)",
    "squared_difference": "me_store(me_square(me_lift(x, &p.x) - me_lift(y, &p.y)), &p.result)",
    "prelu": f"x < p.x_zero ? me_store({_PRODUCT}, &p.negative) "
    ": me_store(x - p.x_zero, &p.result)",
}


def promoted(type_: TensorType) -> str:
    """The C type that an element has in a formula."""
    return {"float32": "float", "float64": "double", "float16": "uint32_t", "int64": "int64_t"}.get(
        type_.dtype, "int32_t"
    )


def plain(formula: str, type_: TensorType) -> str:
    return formula.format(signed=promoted(type_), unsigned=f"u{promoted(type_)}")
