"""The geometry of the profile page's pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

from micro_engine.graph import Graph, Tensor
from micro_engine.lowering.liveness import live_spans
from micro_engine.program import Program, flatten

ROW = 26  # pixels from one node of the graph to the next
LANE = 14  # pixels from one track of edges to the next
MAP_WIDTH, MAP_HEIGHT = 960, 340


@dataclass(frozen=True)
class Vertex:
    y: int
    index: int | None  # in the source model
    kind: str
    name: str
    types: str


@dataclass(frozen=True)
class GraphPicture:
    vertices: Sequence[Vertex]
    edges: Sequence[str]  # SVG paths, left of x = 0
    margin: int  # pixels that the edges reach to the left
    height: int


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    kind: str
    name: str
    address: int
    bytes: int


@dataclass(frozen=True)
class ArenaPicture:
    boxes: Sequence[Box]
    ticks: Sequence[tuple[float, int]]  # where a source layer is first called, and its index
    levels: Sequence[tuple[float, int]]  # y, and the address there
    width: int = MAP_WIDTH
    height: int = MAP_HEIGHT


def draw_graph(graph: Graph) -> GraphPicture:
    """A node on each row. An edge that skips rows runs beside them, on the first free track."""
    vertices: list[Vertex] = []
    rows: dict[Tensor, int] = {}
    links: set[tuple[int, int]] = set()

    def add(
        index: int | None, kind: str, name: str, reads: Sequence[Tensor], writes: Sequence[Tensor]
    ) -> None:
        row, types = len(vertices), " ".join(str(each.type) for each in writes or reads)
        links.update((rows[tensor], row) for tensor in reads if tensor in rows)
        rows.update(dict.fromkeys(writes, row))
        vertices.append(Vertex(_y(row), index, kind, name, types))

    for name, tensor in graph.inputs:
        add(None, "Input", name, (), (tensor,))
    for state in graph.states:
        add(None, "State", state.current.name, (), (state.current,))
    for node in graph.nodes:
        index, name = node.origins[0] if node.origins else (None, node.name)
        add(index, type(node.op).__name__, name, node.inputs, node.outputs)
    for state in graph.states:
        add(None, "Next state", state.current.name, (state.next,), ())
    for name, tensor in graph.outputs:
        add(None, "Output", name, (tensor,), ())

    edges, tracks = [], list[tuple[int, int]]()  # the latest edge on each
    for start, end in sorted(links):
        if end == start + 1:
            edges.append(f"M0 {_y(start)}V{_y(end)}")
            continue
        free = (n for n, (first, last) in enumerate(tracks) if first == start or last <= start)
        track = next(free, len(tracks))
        tracks[track : track + 1] = [(start, end)]
        x, bend = -LANE * (track + 1), ROW // 2
        top, bottom = _y(start), _y(end)
        edges.append(f"M0 {top}Q{x} {top} {x} {top + bend}V{bottom - bend}Q{x} {bottom} 0 {bottom}")
    return GraphPicture(vertices, edges, LANE * (len(tracks) + 1), ROW * len(vertices))


def _y(row: int) -> int:
    return ROW * row + ROW // 2


def draw_arena(program: Program) -> ArenaPicture:
    """Addresses run up and the schedule across, with a column each for inputs and outputs."""
    start = len(flatten(program.init))
    across = MAP_WIDTH / (len(program.schedule) - start + 2)
    down, scratch = MAP_HEIGHT / program.arena_bytes, set(program.scratch.values())

    def x(position: int) -> float:
        return across * max(position - start + 1, 0)

    boxes = []
    for buffer, (first, last) in live_spans(program).items():
        kind = "scratch" if buffer in scratch else "ring" if buffer.is_ring else "tensor"
        address = program.addresses[buffer]
        left, top = x(first), MAP_HEIGHT - down * (address + buffer.bytes)
        size = max(x(last + 1) - left, across), down * buffer.bytes
        kind = kind if buffer.input is None else "input"
        boxes.append(Box(left, top, *size, kind, buffer.name, address, buffer.bytes))

    ticks, seen = list[tuple[float, int]](), set[int]()
    for position, instruction in enumerate(program.schedule[start:], start):
        for origin in instruction.step.origins[:1]:
            if origin.node not in seen and (not ticks or x(position) - ticks[-1][0] >= 24):
                ticks.append((x(position), origin.node))
            seen.add(origin.node)
    levels = [(MAP_HEIGHT * (1 - n / 4), program.arena_bytes * n // 4) for n in range(5)]
    return ArenaPicture(boxes, ticks, levels)
