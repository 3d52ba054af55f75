"""The rule for If."""

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Graph, Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.records import FileGraph
from micro_engine.ops.control import subgraph


def choose(context: NodeContext) -> Outputs:
    """A constant condition leaves only its own branch."""
    branches = [context.required(name, FileGraph) for name in ("then_branch", "else_branch")]
    require(all(branch.outputs for branch in branches), "a branch has no outputs")
    if context.input(0).data is not None:
        return context.scope.branch(branches[not context.scalar(0)], context.emit, {})
    captured = {name: context.scope.find(name) for each in branches for name in each.captured()}
    operands = {name: tensor for name, tensor in captured.items() if tensor.data is None}

    def convert(branch: FileGraph) -> Graph:
        def write(emit: Emitter, *inputs: Tensor) -> Outputs:
            return context.scope.branch(branch, emit, dict(zip(operands, inputs, strict=True)))

        return subgraph(context.emit, list(operands.values()), write)

    return context.emit.several(
        ops.If(*map(convert, branches)), context.input(0), *operands.values()
    )


RULES: dict[str, Rule] = {"If": choose}
