"""Takes out of a loop of known count what exporters leave in it.

That is a second counter, a condition of several tests, a check of an index that cannot fail, work
that is the same in every turn, a state that each turn transposes there and back, and a stack of all
turns' results of which only the last is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Graph, Node, Operator, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.ops import composite
from micro_engine.ops.counting import Counter, by_turn, find_counters, first_false
from micro_engine.ops.loop_draft import enclose, open_graph
from micro_engine.ops.traits import Primitive, axis_after, traits_of
from micro_engine.passes.uses import count_uses

_INDEX_INPUT: dict[type, int] = {ops.Gather: 1, ops.UpdateSlice: 2}


def simplify_counted_loops(graph: Graph, spares_ram: bool = False) -> Graph:
    """With `spares_ram`, invariant work stays in a loop if its results would take more RAM than
    its inputs, since they then last through every turn."""
    if not any(isinstance(node.op, ops.While) for node in graph.nodes):
        return graph
    uses = count_uses(graph)
    sole_readers = {t: node for node in graph.nodes for t in node.inputs if uses[t] == 1}
    replaced: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if loop := _Loop.of(node):
            loop.merge_counters()
            loop.index_by_counters()
            loop.keep_last_rows(sole_readers)
            loop.carry_transposed()
            loop.drop_copies()
            loop.hoist_invariants(spares_ram)
            new = loop.closed(uses)
            if _size(new) != _size(node):
                replaced[node] = [*loop.before, new, *loop.after.draft.nodes]
                replaced |= {reader: [] for reader in loop.absorbed}
    nodes = tuple(each for node in graph.nodes for each in replaced.get(node, [node]))
    return replace(graph, nodes=nodes) if replaced else graph


def _size(node: Node) -> tuple[int, ...]:
    """Every rewrite here lowers one of these numbers."""
    assert isinstance(node.op, ops.While)
    return len(node.outputs), len(node.op.body.nodes), len(node.op.condition.nodes)


@dataclass(eq=False)
class _Carried:
    first: Tensor
    argument: Tensor
    result: Tensor
    output: Tensor


@dataclass
class _Loop:
    """A loop that runs `count` turns, at least one. Its `nodes` read the outer tensors directly."""

    node: Node
    count: int
    counters: dict[Tensor, Counter]  # by argument
    carried: list[_Carried]
    nodes: list[Node]
    after: Emitter
    before: list[Node] = field(default_factory=list)
    absorbed: list[Node] = field(default_factory=list)  # outer nodes that `after` stands for

    @classmethod
    def of(cls, node: Node) -> "_Loop | None":
        if not isinstance(node.op, ops.While):
            return None
        body, test, split = node.op.body, node.op.condition, len(node.outputs)
        carried = zip(node.inputs, body.arguments, body.results, strict=False)
        counters = find_counters(body.nodes, carried)
        pairs = zip(test.arguments, body.arguments, strict=True)
        tested = {theirs: counters[own] for theirs, own in pairs if own in counters}
        if not (count := first_false(by_turn(test.nodes, test.results[0], tested))):
            return None
        # A body may serve several nodes, and what is hoisted from it must be this node's own.
        own = {t: Tensor(t.name, t.type) for each in body.nodes for t in each.outputs}
        own.update(zip(body.arguments[split:], node.inputs[split:], strict=True))
        body = substitute(body, own)
        return cls(
            node,
            count,
            counters,
            list(map(_Carried, node.inputs, body.arguments, body.results, node.outputs)),
            list(body.nodes),
            Emitter(Draft(), node.name, node.origins),
        )

    def merge_counters(self) -> None:
        """Of equal counters, the body reads only the first. `drop_copies` removes the others."""
        firsts: dict[object, _Carried] = {}
        merged: dict[Tensor, Tensor] = {}
        for each in (each for each in self.carried if each.argument in self.counters):
            first = firsts.setdefault((each.argument.type, self.counters[each.argument]), each)
            if first is not each:
                each.result, merged[each.argument] = first.result, first.argument
                del self.counters[each.argument]
        self._read_instead(merged)

    def index_by_counters(self) -> None:
        """An index that equals a counter in every turn needs no cast and no check."""
        for place, node in enumerate(self.nodes):
            if (port := _INDEX_INPUT.get(type(node.op))) and node.inputs[port].data is None:
                values, inputs = self._by_turn(node.inputs[port]), list(node.inputs)
                if values is None:
                    continue
                for argument, counter in self.counters.items():
                    fits = argument.shape == inputs[port].shape
                    if fits and all(counter.at(turn) == each for turn, each in enumerate(values)):
                        inputs[port] = argument
                        self.nodes[place] = replace(node, inputs=tuple(inputs))
                        break

    def keep_last_rows(self, sole_readers: Mapping[Tensor, Node]) -> None:
        """Carries only the latest row of a stack, if nothing reads more than the last turn's."""
        uses = self._uses()
        for each in self.carried:
            update = next((node for node in self.nodes if each.result in node.outputs), None)
            if not (update and isinstance(update.op, ops.UpdateSlice)):
                continue
            stack, row, index = update.inputs
            axis, *others = update.op.axes(stack.type.rank)
            places = self._by_turn(index)
            is_collected = (
                stack is each.argument
                and uses[stack] == uses[each.result] == 1
                and not others
                and row.shape == (*stack.shape[:axis], 1, *stack.shape[axis + 1 :])
            )
            if not (is_collected and places):
                continue
            if chain := _chain_to_row(each.output, axis, places[-1], sole_readers):
                emit = Emitter(Draft(self.before), self.node.name, self.node.origins)
                each.first, each.result = composite.zeros(emit, row.type), row
                each.argument, each.output = (Tensor(row.name, row.type) for _ in range(2))
                tensor = each.output
                for reader, op in chain:
                    quantization = reader.output.type.quantization
                    tensor = self.after(op, tensor, quantization=quantization)
                    self.absorbed.append(reader)
                last = self.after.draft.nodes.pop()
                self.after.draft.nodes.append(replace(chain[-1][0], op=last.op, inputs=last.inputs))

    def carry_transposed(self) -> None:
        """Carries a state in the layout in which the body works on it, as a convolution's NHWC."""
        for each in self.carried:
            into = next((node for node in self.nodes if node.inputs == (each.argument,)), None)
            back = next((node for node in self.nodes if node.outputs == (each.result,)), None)
            if not (into and back) or into is back:
                continue
            there, home = traits_of(into).permutation, traits_of(back).permutation
            if not (there and home and [there[axis] for axis in home] == sorted(there)):
                continue
            uses, ends = self._uses(), (each.argument, into.output, back.inputs[0])
            is_one_scale = len({tensor.type.quantization for tensor in ends}) == 1
            if uses[each.argument] == 1 and uses[into.output] and is_one_scale:
                self.nodes.remove(into)
                outer = Emitter(Draft(self.before), self.node.name, self.node.origins)
                last, output = Tensor(each.output.name, into.output.type), each.output
                self.after.draft.nodes.append(
                    Node(back.name, back.op, (last,), (output,), self.node.origins)
                )
                each.first, each.argument = outer(into.op, each.first), into.output
                each.result, each.output = back.inputs[0], last

    def drop_copies(self) -> None:
        """A value that no turn reads, and that ends as another one does, need not be carried."""
        uses, views = self._uses(), {n.output: n.inputs[0] for n in self.nodes if _is_view(n)}
        kept: dict[Tensor, _Carried] = {}  # by the tensor whose bytes its result is
        for each in sorted(self.carried, key=lambda each: not uses[each.argument]):
            source = each.result
            while source in views:
                source = views[source]
            twin = kept.setdefault(source, each)
            if twin is not each and not uses[each.argument] and each.argument not in self.counters:
                self.carried.remove(each)
                op, node = ops.Reshape(each.output.shape), self.node
                view = Node(node.name, op, (twin.output,), (each.output,), node.origins)
                self.after.draft.nodes.insert(0, view)

    def hoist_invariants(self, spares_ram: bool) -> None:
        nodes = Draft(self.nodes).needed_for(each.result for each in self.carried)
        varying, staying, hoisted = {each.argument for each in self.carried}, [], []
        for node in nodes:
            if varying.intersection(node.inputs) or not isinstance(node.op, Primitive):
                varying.update(node.outputs)
                staying.append(node)
            else:
                hoisted.append(replace(node, origins=self.node.origins))
        if not spares_ram or self._captured_bytes(staying) <= self._captured_bytes(nodes):
            self.nodes = staying
            self.before += hoisted

    def closed(self, uses: Mapping[Tensor, int]) -> Node:
        """The While, with one test of one counter, and without the values that nothing needs."""
        inside, arguments = self._uses(), [each.argument for each in self.carried]
        testing = self.after.child()
        lead = max(self.counters, key=lambda counter: inside[counter])
        stop = testing.constant(self.counters[lead].at(self.count), lead.dtype)
        verdict = testing(ops.Binary("not_equal"), lead, stop)
        graphs, captured = enclose(
            open_graph(testing, arguments, [verdict]), self._body(self.nodes)
        )
        needed = {each.output for each in self.carried if uses.get(each.output)}
        needed.update(tensor for node in self.after.draft.nodes for tensor in node.inputs)
        outputs = (each.output for each in self.carried)
        loop = ops.While(*graphs)
        node = replace(
            self.node,
            op=loop,
            inputs=(*(each.first for each in self.carried), *captured),
            outputs=tuple(t if t in needed else replace(t, source=None) for t in outputs),
        )
        return loop.trimmed(node, needed)

    def _by_turn(self, tensor: Tensor) -> list[int] | None:
        values = by_turn(self.nodes, tensor, self.counters, self.count)
        return None if values is None else list(values.tolist())

    def _body(self, nodes: Sequence[Node]) -> Graph:
        emit, carried = replace(self.after, draft=Draft(list(nodes))), self.carried
        return open_graph(emit, [c.argument for c in carried], [c.result for c in carried])

    def _uses(self) -> Mapping[Tensor, int]:
        return count_uses(self._body(self.nodes))

    def _captured_bytes(self, nodes: Sequence[Node]) -> int:
        """Of the outer tensors that a body of these nodes reads."""
        return sum(tensor.type.bytes for tensor in enclose(self._body(nodes))[1])

    def _read_instead(self, new: Mapping[Tensor, Tensor]) -> None:
        self.nodes = [replace(n, inputs=tuple(new.get(t, t) for t in n.inputs)) for n in self.nodes]
        for each in self.carried:
            each.result = new.get(each.result, each.result)


def _is_view(node: Node) -> bool:
    """Whether its output is its input under another shape."""
    own = node.outputs[0].type.quantization
    return traits_of(node).keeps_order and own == node.inputs[0].type.quantization


def _chain_to_row(
    stack: Tensor, axis: int, place: int, sole_readers: Mapping[Tensor, Node]
) -> list[tuple[Node, Operator]] | None:
    """The reshapes, transposes and final slice that take only row `place` from a stack, if nothing
    else reads it. Each comes with the operator that does its work on that row alone."""
    chain: list[tuple[Node, Operator]] = []
    while node := sole_readers.get(stack):
        op, traits = node.op, traits_of(node)
        if isinstance(op, ops.Slice):
            ranges = (*op.ranges[:axis], (0, 1, 1), *op.ranges[axis + 1 :])
            is_that_row = range(*op.ranges[axis]) == range(place, place + 1)
            return [*chain, (node, ops.Slice(ranges))] if is_that_row else None
        if not (traits.keeps_order or traits.permutation):
            return None
        if (moved := axis_after(node, stack.shape, axis)) is None:
            return None
        stack, axis = node.output, moved
        if traits.keeps_order:
            op = ops.Reshape((*stack.shape[:axis], 1, *stack.shape[axis + 1 :]))
        chain.append((node, op))
    return None
