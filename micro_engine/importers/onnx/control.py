"""Rules for If and Scan."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.importers.lists import TensorList, as_list
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.records import FileGraph
from micro_engine.importers.onnx.sequences import Nothing, is_tensor
from micro_engine.ops.loop_draft import LoopDraft, enclose, open_graph
from micro_engine.ops.operands import axis_of


def choose(context: NodeContext) -> Outputs:
    """A constant condition leaves only its own branch. A sequence leaves a branch as a stack."""
    branches = [context.required(name, FileGraph) for name in ("then_branch", "else_branch")]
    require(all(branch.outputs for branch in branches), "a branch has no outputs")
    if context.input(0).data is not None:
        return context.scope.call(branches[not context.scalar(0)], context.emit, ())
    graphs, kinds = [], []
    for branch in branches:
        emit = context.emit.child()
        results = context.scope.call(branch, emit, ())
        require(
            not any(isinstance(each, Nothing) for each in results),
            "whether an optional value is empty depends on input data",
        )
        kinds.append([is_tensor(each) for each in results])
        results = [each if is_tensor(each) else as_list(each).stack(emit) for each in results]
        graphs.append(open_graph(emit, (), results))
    require(kinds[0] == kinds[1], "its branches give different kinds of values")
    graphs, captured = enclose(*graphs)
    outputs = context.emit.several(ops.If(*graphs), context.input(0), *captured)
    return [
        each if is_plain else TensorList.unstack(context.emit, each)
        for each, is_plain in zip(outputs, kinds[0], strict=True)
    ]


def plain(emit: Emitter, value: Tensor) -> Tensor:
    """A body's result without a quantisation, which a loop's first values lack too."""
    require(is_tensor(value), f"{value.name!r} must be a tensor")
    return emit(ops.Cast(value.dtype), value) if value.type.quantization else value


def scan(context: NodeContext) -> Outputs:
    body, count = context.required("body", FileGraph), context.required("num_scan_inputs", int)
    inputs = [context.input(i) for i in range(context.opset < 9, len(context.inputs))]
    carried = len(inputs) - count
    require(
        count > 0 and 0 <= carried <= len(body.outputs),
        f"it and its body cannot have {count} scan inputs",
    )
    call, gathered = partial(context.scope.call, body), len(body.outputs) - carried

    def listed(name: str, length: int) -> Sequence[int]:
        return context.listed(name, int, (0,) * length)[:length]

    if context.opset >= 9:
        reads, writes = (
            list(zip(listed(f"{side}_axes", n), listed(f"{side}_directions", n), strict=True))
            for side, n in (("scan_input", count), ("scan_output", gathered))
        )
        return _scan(context.emit, inputs, step=call, reads=reads, writes=writes)

    # In opset 8 every tensor has a batch first, so one scan runs inside another.
    require(
        not context.optional(0) or {(n,) for n in context.integers(0)} == {inputs[-1].shape[1:2]},
        "its sequences differ in length; export it with opset 9 or later",
    )
    forward, reads = (0, 0), [(0, way) for way in listed("directions", count)]
    sequence = partial(_scan, step=call, reads=reads, writes=[forward] * gathered)
    batch, results = [forward] * len(inputs), [forward] * len(body.outputs)
    return _scan(context.emit, inputs, step=sequence, reads=batch, writes=results)


def _scan(
    emit: Emitter,
    inputs: Outputs,
    step: Callable[[Emitter, Outputs], Outputs],
    reads: Sequence[tuple[int, int]],
    writes: Sequence[tuple[int, int]],
) -> Outputs:
    """`inputs` are the states and then the sequences. `reads` and `writes` have an axis for each
    sequence and each scan output, and whether it goes backwards."""
    states, sequences = inputs[: -len(reads)], inputs[-len(reads) :]
    axes = [axis_of(axis, each.type.rank) for each, (axis, _) in zip(sequences, reads, strict=True)]
    length, *others = {each.shape[axis] for each, axis in zip(sequences, axes, strict=True)}
    require(length and not others, "its scan inputs must have one length, of at least 1")
    loop = LoopDraft(emit)

    @cache
    def index(backwards: bool) -> Tensor:
        return loop.counter(length - 1, -1) if backwards else loop.counter()

    turn, carried = index(False), [loop.carry(each) for each in states]
    elements = [
        loop.emit(ops.Gather(axis), each, index(bool(backwards)))
        for each, axis, (_, backwards) in zip(sequences, axes, reads, strict=True)
    ]
    results = [plain(loop.emit, each) for each in step(loop.emit, [*carried, *elements])]
    loop.results.update(zip(carried, results, strict=False))
    stacks = [
        loop.collect(row, index(bool(backwards)), length, axis_of(axis, row.type.rank + 1))
        for row, (axis, backwards) in zip(results[len(carried) :], writes, strict=True)
    ]
    last = loop.finish_at(turn, length)
    return [last[each] for each in (*carried, *stacks)]


RULES: dict[str, Rule] = {"If": choose, "Scan": scan}
