"""The rule for CUSTOM operators that a user has defined."""

from functools import partial

from micro_engine.errors import about, require
from micro_engine.importers.catalog import construct
from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.tensors import quantization_of
from micro_engine.ops.custom import CustomOperator, users_code


def rules(custom: CustomOperators) -> dict[str, Rule]:
    return {name: partial(_convert, kind) for name, kind in custom.items()}


def _convert(kind: type[CustomOperator], context: NodeContext) -> Outputs:
    with about(kind.__name__):
        with users_code("read_options"):
            options = dict(kind.read_options(context.operator.custom_options))
        op, inputs = construct(kind, options), context.present()
        asked = [quantization_of(tensor) for tensor in context.declared]
        types = op.infer(inputs, asked[0])
        require(len(types) == len(asked), f"it has {len(types)} outputs, and the file {len(asked)}")
        for port, (type_, quantization) in enumerate(zip(types, asked, strict=True)):
            require(
                quantization in (None, type_.quantization),
                f"output {port} has {quantization} in the file, and output_types says "
                f"{type_.quantization or 'none'}",
            )
        return context.finish(op, *inputs, ports=range(len(asked)))
