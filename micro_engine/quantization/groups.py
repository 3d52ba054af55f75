"""Finds the tensors that must share quantisation parameters, and those that decide a loop's end."""

from collections.abc import Iterator, Sequence

from micro_engine import ops
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes
from micro_engine.passes.prune import prune
from micro_engine.quantization import rules
from micro_engine.quantization.rules import Role

Group = frozenset[Tensor]


def find_groups(graph: Graph) -> dict[Tensor, Group]:
    """For each float tensor, the group with which it must share a scale and a zero point.

    A tensor that nothing ties to another may be missing. So are constants, which are quantised
    separately for each reader.
    """
    members: dict[Tensor, set[Tensor]] = {}
    links = [(state.current, state.next) for state in graph.states]
    for link in (*links, *(link for node in all_nodes(graph) for link in _links(node))):
        variables = [t for t in link if t.dtype == "float32" and t.data is None]
        parts = sorted((members.setdefault(t, {t}) for t in variables), key=len)
        for part in parts[:-1]:
            if part is not parts[-1]:
                parts[-1] |= part
                members.update(dict.fromkeys(part, parts[-1]))
    groups = map(frozenset, {id(part): part for part in members.values()}.values())
    return {tensor: group for group in groups for tensor in group}


def _links(node: Node) -> Iterator[Sequence[Tensor]]:
    """The sets of tensors that this one node ties together."""
    yield from traits_of(node).ties
    if rules.role_of(node) in (Role.PICKS, Role.SHARES):
        yield *rules.signals(node), node.output


def steering(loop: ops.While) -> Iterator[Tensor]:
    """The tensors on which the loop's condition depends. Quantised, they might never end it."""
    deciding = list(prune(loop.condition).nodes)
    read = {tensor for node in deciding for tensor in node.inputs}
    pairs = zip(loop.condition.arguments, loop.body.results, strict=False)
    pending = [result for argument, result in pairs if argument in read]
    following = dict(zip(loop.body.arguments, loop.body.results, strict=False))
    producers = {tensor: node for node in loop.body.nodes for tensor in node.outputs}
    while pending:
        tensor = pending.pop()
        if result := following.pop(tensor, None):
            pending.append(result)
        if node := producers.pop(tensor, None):
            deciding.append(node)
            pending += node.inputs
    for node in deciding:
        nested = (each for inner in subgraphs(node).values() for each in all_nodes(inner))
        yield from (tensor for each in (node, *nested) for tensor in each.outputs)
