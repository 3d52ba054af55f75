"""Writes a graph's nodes as steps into frames, and gives each tensor a buffer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from micro_engine import kernels, ops
from micro_engine.graph import Graph, Node, Origin, Port, Tensor, TensorType
from micro_engine.kernels.reference.movement import turn_rings
from micro_engine.lowering.control import Body, Reuse, likely_turns
from micro_engine.lowering.fusion import fuse_best_classes, fuse_elementwise
from micro_engine.lowering.selection import Selection, target_for
from micro_engine.lowering.sliding import Slide, find_slides
from micro_engine.options import Options
from micro_engine.passes.nesting import everywhere
from micro_engine.passes.normalization import fuse_normalizations
from micro_engine.program import (
    Branch,
    Buffer,
    Call,
    Frame,
    Item,
    Loop,
    Place,
    Program,
    Step,
    flatten,
)


def build_frames(graph: Graph, options: Options, flash_price: float) -> tuple[Program, Selection]:
    """A program on the fastest kernels, with memory unplanned, and the `Selection` behind it."""
    bodies: dict[Node, list[Body]] = {}
    if options.merges_layers:
        graph = everywhere(fuse_normalizations, graph)
    graph = replace(graph, nodes=_fused(graph.nodes, graph.results, options))
    runs = dict(_computing_nodes(graph.nodes, bodies, options))
    selection = Selection(runs.keys(), options, flash_price, runs)
    writer = _Writer(options, selection, bodies)
    for index, (name, tensor) in enumerate(graph.inputs):
        writer.places[tensor] = Place(Buffer(name, tensor.type.bytes, input=index))
    slides = [] if options.debug else _slides(graph, selection, bodies)
    sliding = {slide.state.current: slide for slide in slides}
    init = []
    for current, _, initial in graph.states:
        if current in sliding:
            writer.place_slide(sliding[current])
        else:
            writer.places[current] = Place(Buffer(current.name, current.type.bytes, "state"))
        init.append(writer.copy(Tensor.constant(f"{current.name}/initial", initial), current))

    main = [item for node in graph.nodes for item in writer.node(node)]
    outputs = tuple(Port(name, writer.in_arena(tensor, main)) for name, tensor in graph.outputs)
    # A next state that is itself in the state buffer goes via the arena, since states may swap.
    updates = [
        (following if current in sliding else writer.in_arena(following, main), current)
        for current, following, _ in graph.states
        if following is not current and not writer.places[current].buffer.turn
    ]
    last = [writer.copy(following, current) for following, current in updates]
    rewinds, turns = writer.turn_rings([writer.places[current].buffer for current in sliding])
    init, last = init + rewinds, last + turns
    program = Program(
        graph.name,
        target_for(options),
        graph.inputs,
        outputs,
        graph.source_outputs,
        Frame("init", tuple(init)),
        Frame("main", tuple(main)),
        Frame("last", tuple(last)),
        writer.places,
        writer.scratch,
    )
    return program, selection


def _slides(graph: Graph, selection: Selection, bodies: dict[Node, list[Body]]) -> list[Slide]:
    """Also keeps each reader of a ring to the kernels that can follow it."""

    def fastest(node: Node) -> kernels.Candidate:
        is_constant = all(tensor.data is not None for tensor in node.inputs)
        return selection.fastest(node, lambda each: bool(each.kernel) or not is_constant)[1]

    if not graph.states:
        return []
    slides = find_slides(graph, {node: fastest(node) for node in graph.nodes if node not in bodies})
    for slide in slides:
        for node in slide.ring_readers or ():
            selection.restrict(node, partial(slide.can_read, node))
    return slides


def _fused(
    nodes: tuple[Node, ...], results: Iterable[Tensor], options: Options
) -> tuple[Node, ...]:
    if not options.merges_layers:
        return nodes
    results = tuple(results)
    return fuse_best_classes(fuse_elementwise(nodes, results, target_for(options)), results)


def _computing_nodes(
    nodes: Iterable[Node], bodies: dict[Node, list[Body]], options: Options, runs: int = 1
) -> Iterator[tuple[Node, int]]:
    """The nodes that need a kernel, and how often each is likely to run. Adds the subgraphs of each
    While and If to `bodies`."""
    for node in nodes:
        if isinstance(node.op, ops.While):  # its outputs are the loop-carried tensors
            arguments = (*node.outputs, *node.inputs[len(node.outputs) :])
            graphs = node.op.condition, node.op.body
        elif isinstance(node.op, ops.If):
            arguments, graphs = node.inputs[1:], (node.op.then, node.op.otherwise)
        else:
            yield node, runs
            continue
        bound = (Body.of(graph, node, arguments) for graph in graphs)
        bodies[node] = [
            Body(_fused(each.nodes, each.results, options), each.results) for each in bound
        ]
        turns = likely_turns(bodies[node][0]) if isinstance(node.op, ops.While) else 1
        for body in bodies[node]:
            yield from _computing_nodes(body.nodes, bodies, options, runs * turns)


@dataclass
class _Writer:
    options: Options
    selection: Selection
    bodies: dict[Node, list[Body]]
    places: dict[Tensor, Place] = field(default_factory=dict)
    scratch: dict[Step, Buffer] = field(default_factory=dict)
    joins: dict[Node, Slide] = field(default_factory=dict)

    def node(self, node: Node, reuse: Reuse | None = None) -> list[Item]:
        if node in self.bodies:
            return self._loop(node) if isinstance(node.op, ops.While) else self._branch(node)
        if node in self.joins:
            return self._join(self.joins[node])
        step, chosen = self.selection.fastest(node, self._is_possible)
        if not step.kernel:
            buffer, offset = self.places[step.inputs[0]]
            self.places[node.output] = Place(buffer, offset + chosen.view_offset)
        elif reuse:
            for port, output in enumerate(step.outputs):
                if place := reuse.place(node, step, port):
                    self.places[output] = place
        return [self._call(step)]

    def copy(self, source: Tensor, destination: Tensor, origins: tuple[Origin, ...] = ()) -> Call:
        return self._call(self.selection.copy(source, destination, origins))

    def place_slide(self, slide: Slide) -> None:
        buffer, start = self.places[slide.state.current] = slide.allocate()
        self.places[slide.join.output] = Place(buffer, start + slide.joined_at)
        if slide.writer:
            self.places[slide.writer] = Place(buffer, start + slide.state.current.type.bytes)
        self.joins[slide.join] = slide

    def _join(self, slide: Slide) -> list[Item]:
        join, (buffer, start) = slide.join, self.places[slide.state.current]
        view = Call.whole(Step(join.name, None, join.inputs, join.outputs, join.origins))
        if slide.writer:
            return [view]
        appended = Tensor(f"{join.name}/new", slide.new.type)
        self.places[appended] = Place(buffer, start + slide.state.current.type.bytes)
        return [self.copy(slide.new, appended, join.origins), view]

    def turn_rings(self, states: Iterable[Buffer]) -> tuple[list[Call], list[Call]]:
        """The calls that set the heads of those states that are rings, and that move them on."""
        rings, rewinds, turns = [buffer for buffer in states if buffer.turn], [], []
        heads = [Tensor(f"{ring.name}/head", TensorType("int32", ())) for ring in rings]
        for ring, head in zip(rings, heads, strict=True):
            self.places[head] = Place(ring, ring.head_at)
            first = Tensor.constant(head.name, np.array(ring.new_rows_at, np.int32))
            rewinds.append(self.copy(first, head))
        if rings:
            candidate = turn_rings([(ring.turn, ring.head_at) for ring in rings])
            turns.append(self._call(self.selection.inserted(candidate, "turn", tuple(heads))))
        return rewinds, turns

    def _loop(self, node: Node) -> list[Item]:
        carried, (condition, body) = node.outputs, self.bodies[node]
        entry = [self.copy(*pair, node.origins) for pair in zip(node.inputs, carried, strict=False)]
        items = [item for each in condition.nodes for item in self.node(each)]
        schedule = flatten(Frame("", tuple(items)))
        if not schedule or schedule[0].action != "call":  # a jump back must land on a call
            mark = Tensor.constant(f"{node.name}/turn", np.zeros(1, np.int8))
            items.insert(0, self.copy(mark, replace(mark, data=None), node.origins))
        test = Step(f"{node.name}/test", None, condition.results, (), node.origins)
        testing = Frame(f"{node.name}/condition", tuple(items))
        return [*entry, Loop(testing, test, self._frame(node, "body", body))]

    def _branch(self, node: Node) -> list[Item]:
        for output in node.outputs:
            self.places[output] = Place(Buffer(output.name, output.type.bytes))
        then, otherwise = (
            self._frame(node, name, body, named=True)
            for name, body in zip(("then", "otherwise"), self.bodies[node], strict=True)
        )
        test = Step(f"{node.name}/test", None, node.inputs[:1], (), node.origins)
        return [Branch(test, then, otherwise)]

    def _frame(self, node: Node, name: str, body: Body, *, named: bool = False) -> Frame:
        """Computes `body` into the node's outputs. With `named`, each gets a producing step."""
        reuse = Reuse(body, node.outputs, self.places)
        items = [item for each in body.nodes for item in self.node(each, reuse)]
        moves = []
        for result, output in zip(body.results, node.outputs, strict=True):
            if self.places.get(result) != self.places[output]:
                moves.append((result, output))
            elif named:
                items.append(
                    Call.whole(Step(output.name, None, (result,), (output,), node.origins))
                )
        # A result in a buffer that these copies overwrite goes via a temporary: they may swap.
        written = {self.places[output].buffer for _, output in moves}
        for index, (result, output) in enumerate(moves):
            if result in self.places and self.places[result].buffer in written:
                moves[index] = Tensor(result.name, result.type), output
                items.append(self.copy(result, moves[index][0], node.origins))
        items += [self.copy(*move, node.origins) for move in moves]
        return Frame(f"{node.name}/{name}", tuple(items))

    def in_arena(self, tensor: Tensor, items: list[Item]) -> Tensor:
        """`tensor` if a run computes it into the arena, or else a copy, whose step is appended."""
        if self._is_computed(tensor):
            return tensor
        copied = Tensor(tensor.name, tensor.type, source=tensor.source)
        items.append(self.copy(tensor, copied))
        return copied

    def _is_computed(self, tensor: Tensor) -> bool:
        place = self.places.get(tensor)
        return place is not None and place.buffer.region == "arena" and place.buffer.input is None

    def _is_possible(self, candidate: kernels.Candidate) -> bool:
        """Whether the candidate can be used. A view needs a buffer to alias. With `--debug` every
        op's output must be readable, which rules out a view of an input or of state."""
        if candidate.kernel:
            return True
        source = candidate.inputs[0]
        assert isinstance(source, Tensor)
        return self._is_computed(source) or (source in self.places and not self.options.debug)

    def _call(self, step: Step) -> Call:
        for output in step.outputs:
            self.places.setdefault(output, Place(Buffer(output.name, output.type.bytes)))
        if step.scratch_bytes:
            self.scratch[step] = Buffer(f"{step.name}/scratch", step.scratch_bytes)
        return Call.whole(step)
