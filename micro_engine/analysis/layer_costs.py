"""Divides the measured kernel calls of a run among the layers of the source model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from micro_engine.analysis.inspection import node_macs
from micro_engine.analysis.labels import Exported, inner_label, labels
from micro_engine.analysis.meters import Spent, Trace
from micro_engine.analysis.pairing import control_flow_nodes, leaves, pair_steps
from micro_engine.analysis.reports import ModelReport
from micro_engine.compiler import Model
from micro_engine.graph import BuiltIn, Graph, Node, Shape
from micro_engine.lowering.liveness import live_bytes
from micro_engine.program import Instruction, Program, Step, flatten


class _Title(NamedTuple):
    label: str
    operator: str
    input_shape: Shape | None = None
    output_shape: Shape | None = None


class _Call(NamedTuple):
    step: Step
    position: int  # in the schedule
    kernel: str
    spent: Spent
    live_ram: int


@dataclass(frozen=True)
class LayerProfile:
    index: int | None  # in the source model; None for a copy that the compiler inserted
    name: str  # as the file has it
    label: str  # the name that the model's author gave it
    operator: str
    input_shape: Shape | None
    output_shape: Shape | None
    fused: tuple[str, ...]  # the other source layers that it includes
    kernels: tuple[str, ...]  # the costliest first
    calls: int
    cost: int  # with the waits
    waits: int | None
    instructions: int | None
    macs: int  # of the source model, over all the turns that its loops took
    live_ram: int  # the most bytes of the arena in use while it runs
    parts: tuple["LayerProfile", ...] = ()  # the layers inside a loop or branch; they add up to it

    @property
    def shapes(self) -> str:
        """Such as "1x8x8x3 -> 1x4x4x16", or one shape where the two are the same."""
        known = (shape for shape in (self.input_shape, self.output_shape) if shape is not None)
        return " -> ".join("x".join(map(str, each)) or "scalar" for each in dict.fromkeys(known))


def layer_profiles(model: Model, trace: Trace, source: ModelReport) -> tuple[LayerProfile, ...]:
    """`source` describes the model's file, and titles the layers."""
    program, live = model._program, live_bytes(model._program)
    answers = _answer_titles(model._graph)
    groups: dict[object, list[_Call]] = defaultdict(list)
    positions = _called(program.schedule, len(flatten(program.init)), trace)
    for position, reading in zip(positions, trace.readings, strict=True):
        step = program.schedule[position].step
        call = _Call(step, position, program.kernel_name(step), reading.spent, live[position])
        answer = answers.get(step.name.partition("/")[0])
        groups[step.origins[:1] or answer or step].append(call)

    titles = _titles(source)
    inner_nodes = control_flow_nodes(model._graph)
    unnumbered = pair_steps(
        (step for step in program.steps if not step.origins),
        leaves(node for node in model._graph.nodes if not node.origins),
    )
    macs: Counter[int] = Counter()
    for node in model._graph.nodes:
        macs.update({origin.node: node_macs(node) for origin in node.origins[:1]})

    layers, leading = [], {step.origins[0].node for step in program.steps if step.origins}
    for key, calls in groups.items():
        step = calls[0].step
        if isinstance(key, _Title):
            layers.append(replace(_layer(key, calls, 0), name=key.label))
            continue
        if step in unnumbered:
            layers.append(replace(_parts("", calls, unnumbered)[0], label=step.name))
            continue
        origins = {origin.node for call in calls for origin in call.step.origins}
        index = step.origins[0].node if step.origins else None
        origins -= leading - {index}  # a layer that has steps of its own counts its MACs there
        title = titles.get(index) or _copy_title(step, program)
        layer = _layer(title, calls, sum(macs[each] for each in origins))
        if index in inner_nodes:
            paired = pair_steps(
                (s for s in program.steps if s.origins[:1] == step.origins[:1]), inner_nodes[index]
            )
            parts = _parts(layer.name, calls, paired)
            layer = replace(layer, macs=sum(part.macs for part in parts), parts=parts)
        layers.append(layer)
    return tuple(layers)


def _titles(source: ModelReport) -> dict[int | None, _Title]:
    """By index. Of the nodes of a graph that share one, the first with the most MACs speaks."""
    titles: dict[int | None, _Title] = {}
    for layer in sorted(source.layers, key=lambda layer: -layer.macs):
        inputs = _main_shape(each.shape for each in layer.inputs if not each.weight_bytes)
        outputs = _main_shape(each.shape for each in layer.outputs)
        if layer.index is not None:
            titles.setdefault(layer.index, _Title(layer.label, layer.operator, inputs, outputs))
    return titles


def _answer_titles(graph: Graph) -> dict[str, _Title]:
    """A pipeline's step after the model is one row. Its name opens those of all its nodes."""
    titles = dict[str, _Title]()
    ports = {answer.port for answer in graph.answers if answer.is_from_step}
    for tensor in (tensor for port, tensor in graph.outputs if port in ports):
        name = tensor.name.partition("/")[0]
        titles.setdefault(name, _Title(name, name.title().replace("_", ""), None, tensor.shape))
    return titles


def _copy_title(step: Step, program: Program) -> _Title:
    """For a step of no source layer: the compiler copies into the state, and into outputs."""
    written = step.outputs[0]
    outputs = (name for name, tensor in program.outputs if tensor is written)
    is_state = program.places[written].buffer.region == "state"
    (label,) = ["state"] if is_state else labels([Exported(next(outputs, written.name), "")])
    return _Title(label, "Copy", None, written.shape)


def _main_shape(shapes: Iterable[Shape]) -> Shape | None:
    """The first that is not a scalar's, such as a loop's counter, if there is one."""
    return min(shapes, key=lambda shape: not shape, default=None)


def _parts(outer: str, calls: Sequence[_Call], nodes: dict[Step, Node]) -> tuple[LayerProfile, ...]:
    """What ran inside a loop or a branch. Nodes of the same title, such as gates, share a row."""
    groups: dict[_Title, list[_Call]] = defaultdict(list)
    for call in calls:
        node = nodes.get(call.step)
        groups[_inner_title(node, outer) if node else _Title("", "Copy")].append(call)
    starts: dict[Step, int] = {}  # a step that is called a few rows at a time starts once a turn
    for call in calls:
        starts.setdefault(call.step, call.position)

    def macs(call: _Call) -> int:
        node = nodes.get(call.step)
        return node_macs(node) if node and call.position == starts[call.step] else 0

    return tuple(
        replace(_layer(title, own, sum(map(macs, own))), name=own[0].step.name, fused=())
        for title, own in groups.items()
    )


def _inner_title(node: Node, outer: str) -> _Title:
    function = getattr(node.op, "function", "") if isinstance(node.op, BuiltIn) else ""
    return _Title(
        inner_label(node.name, outer),
        function.title().replace("_", "") or type(node.op).__name__,
        _main_shape(each.shape for each in node.inputs if each.data is None),
        _main_shape(each.shape for each in node.outputs),
    )


def _layer(title: _Title, calls: Sequence[_Call], macs: int) -> LayerProfile:
    origins = list(dict.fromkeys(origin for call in calls for origin in call.step.origins))
    kernels: Counter[str] = Counter()
    for call in calls:
        kernels[call.kernel] += call.spent.cost
    return LayerProfile(
        origins[0].node if origins else None,
        origins[0].name if origins else calls[0].step.name,
        *title,
        tuple(origin.name for origin in origins[1:]),
        tuple(name for name, _ in kernels.most_common()),
        len(calls),
        *total(call.spent for call in calls),
        macs,
        max(call.live_ram for call in calls),
    )


def total(calls: Iterable[Spent]) -> Spent:
    costs, *details = zip(*calls, strict=True)
    return Spent(sum(costs), *(None if None in each else sum(each) for each in details))


def _called(schedule: Sequence[Instruction], start: int, trace: Trace) -> list[int]:
    """The schedule position of each kernel call in `trace`.

    A reading holds the position of the next call, so only the first has to be searched for.
    """
    after = trace.readings[0].position
    first = next(at for at in _reachable(schedule, start) if after in _reachable(schedule, at + 1))
    return [first, *(reading.position for reading in trace.readings[:-1])]


def _reachable(schedule: Sequence[Instruction], position: int) -> Iterator[int]:
    """The calls, or the schedule's end, that `position` leads to by following only jumps."""
    if position == len(schedule) or schedule[position].action == "call":
        yield position
        return
    yield from _reachable(schedule, schedule[position].first)
    if schedule[position].action == "jump_unless":
        yield from _reachable(schedule, position + 1)
