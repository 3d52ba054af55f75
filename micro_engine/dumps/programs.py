"""Converts a program to a graph, so that the graph dumpers can print it. Frames are subgraphs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from micro_engine import program as lowered
from micro_engine.graph import Graph, Node, Port, Tensor
from micro_engine.program import Call, Item, Program


@dataclass(frozen=True)
class Step:
    kernel: str
    stage: str
    rows: tuple[tuple[int, int], ...]  # the first and the count, for each call
    writes: tuple[str, ...]
    scratch_bytes: int
    modelled_cycles: int


@dataclass(frozen=True)
class Frame:
    frame: Graph


@dataclass(frozen=True)
class Loop:
    condition: Graph
    body: Graph


@dataclass(frozen=True)
class Branch:
    then: Graph
    otherwise: Graph


def as_graph(program: Program) -> Graph:
    name = (
        f"{program.name} for {program.target.name}, with {program.arena_bytes} bytes of arena "
        f"and {program.state_bytes} of state"
    )
    stages = program.init, program.main, program.last
    graph = _graph(name, (node for stage in stages for node in _nodes(program, stage)))
    inputs = {port.tensor: port for port in (*program.inputs, *graph.inputs)}
    return replace(graph, inputs=tuple(inputs.values()), outputs=program.outputs)


def _graph(name: str, nodes: Iterable[Node]) -> Graph:
    """A graph of `nodes`. Inputs are the tensors read before any write; outputs, all written."""
    nodes = tuple(nodes)
    read: dict[Tensor, Port] = {}
    written: dict[Tensor, Port] = {}
    for node in nodes:
        read |= {t: Port(t.name, t) for t in node.inputs if t.data is None and t not in written}
        written |= {t: Port(t.name, t) for t in node.outputs}
    return Graph(name, tuple(read.values()), tuple(written.values()), nodes)


def _nodes(program: Program, frame: lowered.Frame) -> Iterator[Node]:
    """The frame's items as nodes. A step called several times appears once, at its first call."""
    calls: dict[lowered.Step, list[Call]] = {}
    for item in frame.items:
        if isinstance(item, Call):
            calls.setdefault(item.step, []).append(item)
    for item in frame.items:
        if not isinstance(item, Call):
            yield _child(program, item)
        elif own := calls.pop(item.step, None):
            step = item.step
            op: Any = Step(
                program.kernel_name(step) or "view",
                frame.name,
                tuple((call.first, call.rows) for call in own),
                tuple(_place(program, tensor) for tensor in step.outputs),
                step.scratch_bytes,
                step.cycles,
            )
            yield Node(step.name, op, step.inputs, step.outputs, step.origins)


def _child(program: Program, item: Item) -> Node:
    kind: Any
    tested: tuple[Tensor, ...] = ()
    if isinstance(item, lowered.Loop):
        kind, name, frames = Loop, item.test.name, [item.condition, item.body]
    elif isinstance(item, lowered.Branch):
        kind, name, frames = Branch, item.test.name, [item.then, item.otherwise]
        tested = item.test.inputs
    else:
        assert isinstance(item, lowered.Frame)
        kind, name, frames = Frame, item.name, [item]
    parts = [_graph(frame.name, _nodes(program, frame)) for frame in frames]
    whole = _graph(name, (node for part in parts for node in part.nodes))
    return Node(name, kind(*parts), (*tested, *whole.arguments), whole.results)


def _place(program: Program, tensor: Tensor) -> str:
    buffer = program.places[tensor].buffer
    ring = f", a ring of {buffer.bytes} bytes" if buffer.is_ring else ""
    if buffer.turn:
        ring = f", in a ring of {buffer.head_at} bytes that turns by {buffer.turn}"
    return f"{buffer.region}+{program.address(tensor)}{ring}"
