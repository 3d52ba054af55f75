"""Rules for the operators that expand stored weights. They do so when compiling."""

from dataclasses import replace

from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.tflite import compression
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.tensors import variable
from micro_engine.ops.operands import expect_constant


def densify(context: NodeContext) -> Outputs:
    """A sparse constant is expanded as it is read, whichever operator reads it."""
    dense, declared = context.input(0), context.declared[0]
    expect_constant(dense)
    quantization = context.quantization or dense.type.quantization
    values = dense.value.astype(declared.dtype) if declared.dtype == "float32" else dense.value
    return (Tensor.constant(declared.name, values, quantization),)


def decode(context: NodeContext) -> Outputs:
    """Each output has two inputs: its compressed elements, and what is needed to expand them."""
    inputs, results = context.present(), []
    require(len(inputs) == 2 * len(context.declared), "it must have two inputs for each output")
    for packed, ancillary, declared in zip(
        inputs[::2], inputs[1::2], context.declared, strict=True
    ):
        expect_constant(packed)
        expect_constant(ancillary)
        result = variable(declared)
        context.emit.reserve(result.dtype, *result.shape)
        data = compression.decode(packed.value.tobytes(), ancillary.value.tobytes(), result.type)
        results.append(replace(result, data=data))
    return tuple(results)


RULES: dict[str, Rule] = {"CUSTOM 'TFLM_DECODE'": decode, "DENSIFY": densify}
