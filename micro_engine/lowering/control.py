"""For loops and branches: binds a subgraph to its caller's tensors, and saves copies of results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.program import Buffer, Place, ReceptiveField, Step

_USUAL_TURNS = 16
_MOST_LIKELY_TURNS = 4096  # a greater bound is only a safeguard


@dataclass(frozen=True)
class Body:
    """A subgraph as one node uses it. Its tensors are new, since a graph may be used twice."""

    nodes: tuple[Node, ...]
    results: tuple[Tensor, ...]

    @classmethod
    def of(cls, graph: Graph, caller: Node, arguments: Sequence[Tensor]) -> "Body":
        bound, nodes = dict(zip(graph.arguments, arguments, strict=True)), []
        for node in graph.nodes:
            bound |= {tensor: replace(tensor, source=None) for tensor in node.outputs}
            inputs = tuple(bound.get(tensor, tensor) for tensor in node.inputs)
            outputs = tuple(bound[tensor] for tensor in node.outputs)
            nodes.append(Node(node.name, node.op, inputs, outputs, caller.origins))
        return cls(tuple(nodes), tuple(bound.get(tensor, tensor) for tensor in graph.results))


def likely_turns(condition: Body) -> int:
    """A guess at how often a loop runs: the greatest integer constant that its condition reads,
    which is nearly always the bound of a counter. It only weighs time against flash."""
    operands = (tensor for node in condition.nodes for tensor in node.inputs)
    scalars = (each for each in operands if each.data is not None and each.type.size == 1)
    bound = max((int(t.value.item()) for t in scalars if t.dtype in ("int32", "int64")), default=0)
    return bound if 1 < bound <= _MOST_LIKELY_TURNS else _USUAL_TURNS


@dataclass(frozen=True)
class Reuse:
    """Lets a body compute its results straight into their destinations, which saves the copies."""

    body: Body
    destinations: Sequence[Tensor]  # the outputs of the loop or the branch, one for each result
    places: Mapping[Tensor, Place]

    def place(self, node: Node, step: Step, port: int) -> Place | None:
        """The place of a destination to which the step can safely write output `port`, if any."""
        homes = [self.places[tensor] for tensor in self.destinations]
        output = step.outputs[port]
        wanted = [home for home, r in zip(homes, self.body.results, strict=True) if r is output]
        if traits_of(node).updates_in_place:  # also where it is not itself a result
            wanted = [home for home in homes if home == self.places.get(node.inputs[0])] + wanted
        for home in wanted:
            if (
                home.buffer.bytes == output.type.bytes
                and not self._is_needed_after(node, home.buffer)
                and self._can_overwrite(step, port, home)
            ):
                return home
        return None

    def _lies_in(self, tensor: Tensor, buffer: Buffer) -> bool:
        return tensor in self.places and self.places[tensor].buffer is buffer

    def _is_needed_after(self, node: Node, buffer: Buffer) -> bool:
        later = self.body.nodes[self.body.nodes.index(node) + 1 :]
        read = (tensor for each in later for tensor in each.inputs)
        needed = (*read, *self.body.results, *node.outputs)
        return any(self._lies_in(tensor, buffer) for tensor in needed)

    def _can_overwrite(self, step: Step, port: int, home: Place) -> bool:
        """Whether the step can write to `home`. If it also reads there, it must work in place."""
        rows = step.rows
        for index, tensor in enumerate(step.inputs):
            if self._lies_in(tensor, home.buffer):
                field = rows.receptive_field(index)
                in_step = field == ReceptiveField(rows.output_bytes)
                if port or not (rows.reads_first and in_step and self.places[tensor] == home):
                    return False
        return True
