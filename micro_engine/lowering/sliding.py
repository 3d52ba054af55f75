"""Finds the states that only slide: each run appends some rows, and drops as many of the oldest.

Such a state is kept with room for the new rows after it, where their layer writes them. Joining
the two then takes no copy, and a run that fails has changed nothing that the next one needs.

If its readers find their rows through `me_at`, it is a ring, which the last stage only turns.
If not, that stage moves the rows down.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from micro_engine import ops
from micro_engine.graph import Graph, Node, State, Tensor
from micro_engine.kernels import Candidate
from micro_engine.ops.operands import axis_of
from micro_engine.program import HEAD_BYTES, Buffer, Place


@dataclass(frozen=True)
class Slide:
    state: State
    join: Node  # the concatenation of old rows and new ones
    joined_at: int  # where its output begins, from the start of the state
    writer: Tensor | None  # the output that holds the new rows; None if they have to be copied
    # The nodes that read it as a ring, with the tensors that they read; None if it is no ring.
    ring_readers: Mapping[Node, list[Tensor]] | None

    @property
    def new(self) -> Tensor:
        return self.join.inputs[1]

    def allocate(self) -> Place:
        """The state's place. A ring holds whole turns, so the new rows never wrap round."""
        name, kept, turn = self.state.current.name, self.state.current.type.bytes, self.turn
        if self.ring_readers is None:
            return Place(Buffer(name, kept + turn, "state"))
        slack = -kept % turn
        return Place(Buffer(name, slack + kept + turn + HEAD_BYTES, "state", turn=turn), slack)

    @property
    def turn(self) -> int:
        return self.new.type.bytes

    def can_read(self, node: Node, candidate: Candidate) -> bool:
        """Whether a kernel for one of `ring_readers` follows the ring round."""
        assert self.ring_readers is not None
        return all(_wraps(candidate, tensor, self.turn) for tensor in self.ring_readers[node])


def find_slides(graph: Graph, fastest: Mapping[Node, Candidate]) -> list[Slide]:
    """`fastest` has the kernel of each of the graph's nodes, but for loops and branches."""
    views, slides = _Views(graph, fastest), list[Slide]()
    joins = {node.output: node for node in graph.nodes if _appends(node)}
    for state in graph.states:
        joined, next_at = views.origin(state.next)
        if not (join := joins.pop(joined, None)):
            continue
        (old, new), kept = join.inputs, state.current.type.bytes
        source, old_at = views.origin(old)
        is_aligned = kept % 4 == new.type.bytes % 4 == 0
        ends = old_at + old.type.bytes, old_at + next_at
        if source is not state.current or ends != (kept, new.type.bytes) or not is_aligned:
            continue
        made, _ = views.origin(new)
        is_free = made not in (each.writer for each in slides) and made.type.bytes == ends[1]
        writer = made if is_free and views.is_computed(made) else None
        starts = {state.current: 0, joined: old_at} | ({writer: kept} if writer else {})
        readers = _ring_readers(graph, views, state, join, starts)
        slides.append(Slide(state, join, old_at, writer, readers))
    return slides


def _appends(node: Node) -> bool:
    """Whether the node's output is the bytes of one computed tensor and then those of another."""
    if not isinstance(node.op, ops.Concatenate) or len(node.inputs) != 2:
        return False
    shape = node.output.shape
    is_outermost = math.prod(shape[: axis_of(node.op.axis, len(shape))]) == 1
    return is_outermost and all(tensor.type.size for tensor in node.inputs)


class _Views:
    """Which of a graph's tensors are parts of others, and which nodes read their bytes."""

    def __init__(self, graph: Graph, fastest: Mapping[Node, Candidate]) -> None:
        self.fastest, self._origins = fastest, dict[Tensor, tuple[Tensor, int]]()
        self._computed: set[Tensor] = set()
        self._readers: dict[Tensor, list[tuple[Node, Tensor]]] = defaultdict(list)
        for node in graph.nodes:
            if (chosen := fastest.get(node)) and not chosen.kernel:
                source = chosen.inputs[0]
                assert isinstance(source, Tensor)
                whole, offset = self.origin(source)
                self._origins[node.output] = whole, offset + chosen.view_offset
                continue
            if chosen and not _appends(node):  # a join may itself come to lie in a state
                self._computed.update(node.outputs)
            for tensor in node.inputs:
                self._readers[self.origin(tensor)[0]].append((node, tensor))

    def origin(self, tensor: Tensor) -> tuple[Tensor, int]:
        """The tensor that it is a view of, or itself, and its offset there."""
        return self._origins.get(tensor, (tensor, 0))

    def is_computed(self, tensor: Tensor) -> bool:
        return tensor in self._computed

    def readers(self, starts: Mapping[Tensor, int]) -> Iterator[tuple[Node, Tensor, int]]:
        """Each read of a tensor in `starts`, with the offset that it has if those start so."""
        for whole, start in starts.items():
            for node, tensor in self._readers[whole]:
                yield node, tensor, start + self.origin(tensor)[1]


def _ring_readers(
    graph: Graph, views: _Views, state: State, join: Node, starts: Mapping[Tensor, int]
) -> dict[Node, list[Tensor]] | None:
    """None unless the fastest kernel of every reader can follow a ring."""
    kept, turn = state.current.type.bytes, join.inputs[1].type.bytes
    copied = [port.tensor for port in graph.outputs]
    copied += [other.next for other in graph.states if other is not state]
    for whole, offset in map(views.origin, copied):
        if whole in starts and starts[whole] + offset != kept:
            return None
    readers: dict[Node, list[Tensor]] = defaultdict(list)
    for node, tensor, start in views.readers(starts):
        if start == kept or (node is join and tensor is not join.inputs[1]):
            continue  # the new rows alone are contiguous, and the join runs no code
        chosen = views.fastest.get(node)
        if not (chosen and _wraps(chosen, tensor, math.gcd(turn, kept - start))):
            return None
        readers[node].append(tensor)
    return dict(readers)


def _wraps(candidate: Candidate, tensor: Tensor, unit: int) -> bool:
    """Whether it reads `tensor` through `me_at`, in rows whose size divides `unit`."""
    places = (index for index, operand in enumerate(candidate.inputs) if operand is tensor)
    fields = map(candidate.rows.receptive_field, places)
    return all(each and each.axis and unit % each.row_bytes == 0 for each in fields)
