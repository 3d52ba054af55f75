"""The rule for Loop. It becomes a While, or is unrolled if its shapes change from turn to turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.importers import unrolling
from micro_engine.importers.lists import TensorList, as_list, rows
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.control import plain
from micro_engine.importers.onnx.records import FileGraph, FileNode
from micro_engine.importers.onnx.sequences import is_tensor
from micro_engine.ops import composite
from micro_engine.ops.control import MAX_NESTING
from micro_engine.ops.counting import MAX_COUNT, Counter, by_turn, find_counters, first_false
from micro_engine.ops.loop_draft import LoopDraft

_NO_LIMIT = (1 << 31) - 1  # exporters write this trip count, or a greater one, for `while`
_IGNORED_CONDITION = (
    "it has no condition, and its body gives one that can be false; the standard ignores that and "
    "ONNX Runtime does not, so give the loop a condition that is true"
)


@dataclass(frozen=True)
class _Loop:
    """The body takes the turn's number, the condition and the carried values. It gives the next
    condition, the next values, and a row of each scan output."""

    context: NodeContext
    body: FileGraph
    limit: Tensor | None  # the trip count, a scalar
    flag: Tensor | None  # the condition for the first turn
    firsts: Sequence[Tensor]

    @property
    def constant_limit(self) -> int | None:
        """None if only a run knows it."""
        if not self.limit:
            return _NO_LIMIT
        return None if self.limit.data is None else min(self.limit.value.item(), _NO_LIMIT)

    def turn(
        self, emit: Emitter, number: Tensor, values: Outputs
    ) -> tuple[Tensor, Outputs, Outputs]:
        """Translates the body. Gives the condition, the carried values and the rows."""
        scalars = emit(ops.Cast("int64"), number), emit.constant(True, "bool")
        leading = [
            composite.reshape(emit, each, (1,) * len(declared.shape or ()))
            for each, declared in zip(scalars, self.body.inputs, strict=False)
        ]
        verdict, *results = self.context.scope.call(self.body, emit, [*leading, *values])
        return _scalar(emit, verdict, "bool"), results[: len(values)], results[len(values) :]

    def is_read(self, port: int) -> bool:
        return any(map(self.context.scope.is_read, self.context.node.outputs[port : port + 1]))

    def rolled(self) -> Outputs:
        """A sequence may only be appended to, which makes it another scan output."""
        outer, loop = self.context.emit, LoopDraft(self.context.emit)
        number, values = loop.counter(), list(self.firsts)
        for port, first in enumerate(self.firsts):
            if _passes_on(self.body, port):
                continue
            if isinstance(first, TensorList):
                # The copy tells apart two carried sequences that start as one.
                values[port] = replace(TensorList.of(outer, ()), follows=replace(first))
            else:
                values[port] = loop.carry(plain(outer, first))
        verdict, following, scanned = self.turn(loop.emit, number, values)

        gathered = {len(values) + i: plain(loop.emit, row) for i, row in enumerate(scanned)}
        for port, (before, after) in enumerate(zip(values, following, strict=True)):
            if before in loop.firsts:
                loop.results[before] = plain(loop.emit, after)
            elif before is not self.firsts[port]:
                given, grown = (as_list(each, to_append=True) for each in (before, after))
                require(grown.follows is given.follows, "its body replaces a sequence")
                if grown.items:
                    gathered[port] = grown.stack(loop.emit)
                values[port] = self.firsts[port]
        gathered = {port: row for port, row in gathered.items() if self.is_read(port)}

        carried = ((loop.firsts[each], each, result) for each, result in loop.results.items())
        counters = find_counters(loop.emit.draft.nodes, carried) | {number: Counter(0, 1)}
        count = self._count(loop, verdict, counters)
        if count is None:
            require(
                not gathered,
                "the length of a scan output or a sequence depends on input data, and shapes must "
                "be known when compiling; give the loop a fixed count",
            )
            last, stacks = self._finish_open(loop, number, verdict), {}
        else:
            stacks = {port: loop.collect(row, number, count) for port, row in gathered.items()}
            last = loop.finish_at(number, count)
            for each, counter in counters.items():
                final = outer.constant(counter.at(count), each.dtype)
                last[each] = composite.reshape(outer, final, each.shape)

        outputs = [*(last.get(each, each) for each in values), *[self._unread()] * len(scanned)]
        for port, argument in stacks.items():
            stack = outputs[port] = last[argument]
            if port < len(values):
                first = as_list(values[port], to_append=True)
                added = rows(outer(ops.Reshape((-1, *stack.shape[2:])), stack))
                outputs[port] = first.with_items(outer, [*first.items, *added])
        return outputs

    def _count(
        self, loop: LoopDraft, verdict: Tensor, counters: dict[Tensor, Counter]
    ) -> int | None:
        """How many turns the loop runs, if that is known when compiling."""
        limit, is_endless = self.constant_limit, verdict.data is not None and verdict.value.all()
        flags = by_turn(loop.emit.draft.nodes, verdict, counters)
        final = first_false(flags)  # the last turn that runs
        count = None
        if limit is not None and final is not None:
            count = min(limit, final + 1)
        elif limit is not None and (is_endless or (flags is not None and limit <= MAX_COUNT)):
            count = limit
        require(self.flag or is_endless or count == limit is not None, _IGNORED_CONDITION)
        if self.flag and self.flag.data is None:
            return None
        require(count != _NO_LIMIT, "it never ends")
        if count is not None and count > MAX_COUNT:
            counters.clear()  # they have been checked only so far
        return count

    def _finish_open(
        self, loop: LoopDraft, number: Tensor, verdict: Tensor
    ) -> dict[Tensor, Tensor]:
        """Adds a loop whose count depends on data."""
        flag = loop.carry(self.flag or loop.outer.constant(True, "bool"))
        loop.results[flag] = verdict

        def condition(emit: Emitter) -> Tensor:
            if not self.limit or self.constant_limit == _NO_LIMIT:
                return flag
            is_early = emit(ops.Binary("less"), emit(ops.Cast("int64"), number), self.limit)
            return emit(ops.Binary("and"), flag, is_early)

        return loop.finish(condition)

    def unrolled(self) -> Outputs:
        emit, values, scanned = self.context.emit, self.firsts, []
        verdict = self.flag or emit.constant(True, "bool")

        def goes_on(turn: int) -> Tensor | bool:
            if self.constant_limit is not None and turn >= self.constant_limit:
                return False
            holds = verdict.data is not None and verdict.value.all()
            require(self.flag or holds, _IGNORED_CONDITION)
            return self.limit if holds and self.limit and self.limit.data is None else verdict

        for turn in unrolling.turns(emit, goes_on):
            verdict, values, made = self.turn(emit, emit.constant(turn), values)
            scanned.append([plain(emit, row) for row in made])
        outputs = list(values)
        for index in range(len(self.body.outputs) - 1 - len(values)):
            if self.is_read(len(outputs)):
                require(scanned, "it runs no turn, so its scan outputs are empty")
                outputs.append(TensorList.of(emit, (each[index] for each in scanned)).stack(emit))
            else:
                outputs.append(self._unread())
        return outputs

    def _unread(self) -> Tensor:
        return self.context.emit.constant((), "float32")


def _scalar(emit: Emitter, tensor: Tensor, dtype: str) -> Tensor:
    require(
        is_tensor(tensor) and (tensor.dtype, tensor.type.size) == (dtype, 1),
        f"{tensor.name!r} must be one {dtype}",
    )
    return composite.reshape(emit, tensor, ())


def _passes_on(body: FileGraph, port: int) -> bool:
    """Whether the body gives that carried value back as it is. tf2onnx carries its weights so."""

    def earlier(name: str, node: FileNode) -> str:
        if name not in node.outputs or not node.inputs:
            return name
        inner, index = node.attributes.get("body"), node.outputs.index(name)
        if node.kind == "Loop" and isinstance(inner, FileGraph) and index + 2 < len(node.inputs):
            return node.inputs[index + 2] if _passes_on(inner, index) else name
        return node.inputs[0] if node.kind == "Identity" else name

    if port + 2 >= len(body.inputs) or port + 1 >= len(body.outputs):
        return False
    source = reduce(earlier, reversed(body.nodes), body.outputs[port + 1].name)
    return source == body.inputs[port + 2].name


def _depth(graph: FileGraph) -> int:
    """Of the loops within each other, in a body."""
    inner = ((node.kind == "Loop") + _depth(each) for node in graph.nodes for each in node.branches)
    return max(inner, default=0)


def loop(context: NodeContext) -> Outputs:
    emit, body = context.emit, context.required("body", FileGraph)
    firsts = [context.input(index) for index in range(2, len(context.inputs))]
    require(
        len(body.inputs) == len(firsts) + 2 and len(body.outputs) > len(firsts),
        f"its body does not fit its {len(firsts)} carried values",
    )
    require(_depth(body) < MAX_NESTING, f"loops nest deeper than the limit of {MAX_NESTING}")
    limit, flag = (
        (given := context.optional(index)) and _scalar(emit, given, dtype)
        for index, dtype in enumerate(("int64", "bool"))
    )
    whole = _Loop(context, body, limit, flag, firsts)
    if any(each and each.data is not None and each.value.item() <= 0 for each in (limit, flag)):
        return whole.unrolled()  # it runs no turn
    return unrolling.rolled_or_unrolled(emit, whole.rolled, whole.unrolled)


RULES: dict[str, Rule] = {"Loop": loop}
