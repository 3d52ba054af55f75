"""Rules for the operators that expand stored weights. They do so when compiling."""

from dataclasses import replace

from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.tflite import compression
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.file import File, Subgraph
from micro_engine.importers.tflite.tensors import variable
from micro_engine.ops.operands import expect_constant

_DECODE = "TFLM_DECODE"


def without_stale_scales(file: File) -> File:
    """The compression tool leaves a tensor's scales on the bytes that stand for it."""

    def cleaned(subgraph: Subgraph) -> Subgraph:
        packed = {i for op in subgraph.operators if op.custom_name == _DECODE for i in op.inputs}
        tensors = (
            replace(t, scales=()) if i in packed else t for i, t in enumerate(subgraph.tensors)
        )
        return replace(subgraph, tensors=tuple(tensors))

    return replace(file, subgraphs=tuple(map(cleaned, file.subgraphs)))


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
        stored = packed.value.tobytes(), ancillary.value.tobytes()
        data = compression.decode(*stored, result.type, context.scope.notes.huffman_steps)
        results.append(replace(result, data=data))
    return tuple(results)


RULES: dict[str, Rule] = {f"CUSTOM {_DECODE!r}": decode, "DENSIFY": densify}
