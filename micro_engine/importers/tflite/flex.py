"""Rules for Flex operators that have no attribute but their type, and that equal one of ours.

The converter leaves them to TensorFlow where it has no builtin, or none for that rank or type.
"""

from functools import partial

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Operator
from micro_engine.importers.tflite import movement
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule

# With `allow_custom_ops`, the converter writes these as custom operators of the same names.
_FUNCTIONS = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan")
_OPERATORS: dict[str, Operator] = {
    **{name: ops.Unary(name.lower()) for name in _FUNCTIONS},
    "AddV2": ops.Add(),
    "Mul": ops.Binary("mul"),
    "RealDiv": ops.Binary("div"),
    "Relu": ops.Relu(),
    "Sigmoid": ops.Unary("logistic"),
    "Sub": ops.Binary("sub"),
    "Tanh": ops.Unary("tanh"),
}


def _direct(op: Operator, context: NodeContext) -> Outputs:
    operands = context.present()
    require(
        not any(
            each.type.quantization or each in context.scope.notes.bfloat16 for each in operands
        ),
        "it takes neither quantised tensors nor bfloat16",
    )
    return context.finish(op, *operands)


RULES: dict[str, Rule] = {
    **{f"CUSTOM 'Flex{name}'": partial(_direct, op) for name, op in _OPERATORS.items()},
    **{f"CUSTOM {name!r}": partial(_direct, _OPERATORS[name]) for name in _FUNCTIONS},
    "CUSTOM 'FlexTranspose'": movement.transpose,
}
