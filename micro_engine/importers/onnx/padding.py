"""Follows the unused rows of a NonMaxSuppression to the model's outputs, where they become -1.

In ONNX those rows do not exist. A Gather would turn any index in them into a real box and its
score, so each node that reads them must treat rows apart, and any other is refused.
"""

from collections.abc import Sequence

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Node, Tensor
from micro_engine.importers.onnx.context import NodeContext, Padded
from micro_engine.ops.composite import take
from micro_engine.ops.detection import masked
from micro_engine.ops.operands import axis_of
from micro_engine.ops.traits import axis_after, data_inputs, traits_of

FILL = -1
DEPENDS_ON_COUNT = (
    "its result depends on how many boxes a NonMaxSuppression keeps, and so on input data; end the "
    "model before it with --outputs"
)


def check_reader(context: NodeContext) -> None:
    """Refuses the nodes whose rules would take the padded size for the true one."""
    source = context.optional(0)
    padded = context.scope.notes.padded.get(source) if source else None
    if not (source and padded):
        return
    require(context.node.kind not in ("Shape", "Size", "EyeLike"), DEPENDS_ON_COUNT)
    if context.node.kind == "Slice":
        ends = context.integers(2, "ends")
        for axis, end in zip(context.integers(3, "axes") or range(len(ends)), ends, strict=False):
            require(end >= 0 or axis_of(axis, source.type.rank) != padded.axis, DEPENDS_ON_COUNT)


def follow(padded: dict[Tensor, Padded], nodes: Sequence[Node]) -> None:
    """Notes the results of those nodes that read unused rows."""
    for node in nodes:
        if read := {tensor: padded[tensor] for tensor in node.inputs if tensor in padded}:
            axes = {_output_axis(node, tensor, each.axis, read) for tensor, each in read.items()}
            sources = {(each.used, tensor.shape[each.axis]) for tensor, each in read.items()}
            axis = axes.pop()
            require(axis is not None and not axes and len(sources) == 1, DEPENDS_ON_COUNT)
            padded[node.output] = Padded(axis or 0, sources.pop()[0])


def filled(emit: Emitter, tensor: Tensor, padded: Padded) -> Tensor:
    """An output of the model, with `FILL` in its unused rows."""
    require(
        tensor.dtype not in ("bool", "uint8") and not tensor.type.quantization,
        f"the output {tensor.name!r} follows a NonMaxSuppression, and its type cannot mark unused "
        f"rows with {FILL}",
    )
    used = take(emit, padded.used, {0: range(tensor.shape[padded.axis])})
    return masked(emit, tensor, used, FILL, padded.axis)


def _output_axis(node: Node, tensor: Tensor, axis: int, read: dict[Tensor, Padded]) -> int | None:
    """Where the rows along that axis of `tensor` go, if each gives one row of the result."""
    op, traits, shape = node.op, traits_of(node), node.outputs[0].shape
    unpadded = [each for each in data_inputs(node) if each not in read]
    if len(node.outputs) > 1:
        return None
    if traits.elementwise:
        from_end = axis - tensor.type.rank
        sizes = [each.shape[from_end] for each in unpadded if each.type.rank >= -from_end]
        return len(shape) + from_end if set(sizes) <= {1} else None
    if isinstance(op, ops.Gather):
        return _gathered_axis(node, op, tensor, axis) if len(read) == 1 else None
    if isinstance(op, ops.Slice) and op.ranges[axis][::2] == (0, 1):
        return axis  # its first rows
    return None if unpadded else axis_after(node, tensor.shape, axis)


def _gathered_axis(node: Node, op: ops.Gather, tensor: Tensor, axis: int) -> int | None:
    values, indices = node.inputs
    batch, before, indexed, _, picks = op.split(node.inputs)
    if batch or values is indices:
        return None
    if tensor is indices:
        return len(before) + axis if axis < len(picks) else None
    if axis < len(before):
        return axis
    return axis - len(indexed) + len(picks) if axis >= len(before) + len(indexed) else None
