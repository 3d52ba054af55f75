"""The rule for If."""

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Graph, Tensor
from micro_engine.importers.onnx.records import FileGraph
from micro_engine.importers.onnx.site import Outputs, Rule, Site
from micro_engine.ops.control import subgraph


def choose(site: Site) -> Outputs:
    """A constant condition leaves only its own branch."""
    branches = [site.required(name, FileGraph) for name in ("then_branch", "else_branch")]
    require(all(branch.outputs for branch in branches), "a branch has no outputs")
    if site.input(0).data is not None:
        return site.scope.branch(branches[not site.scalar(0)], site.emit, {})
    captured = {name: site.scope.find(name) for each in branches for name in each.captured()}
    operands = {name: tensor for name, tensor in captured.items() if tensor.data is None}

    def convert(branch: FileGraph) -> Graph:
        def write(emit: Emitter, *inputs: Tensor) -> Outputs:
            return site.scope.branch(branch, emit, dict(zip(operands, inputs, strict=True)))

        return subgraph(site.emit, list(operands.values()), write)

    return site.emit.several(ops.If(*map(convert, branches)), site.input(0), *operands.values())


RULES: dict[str, Rule] = {"If": choose}
