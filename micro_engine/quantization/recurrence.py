"""Recurrent layers, whose rounding errors are fed back on every step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes, everywhere, expand_nodes
from micro_engine.quantization.calibration import Calibration
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.rules import GATE_LIMIT, Role
from micro_engine.quantization.survey import Survey


def add_terms_first(calibration: Calibration) -> Graph:
    """An integer LSTM cell saturates the input's term and the hidden state's before it adds them.
    That is wrong where a large one is opposed by the other, so there an Add comes first."""
    seen = calibration.statistics

    def rewritten(node: Node) -> Iterator[Node]:
        terms = node.inputs[:2] if isinstance(node.op, ops.LstmCell) else ()
        if (
            terms
            and all(t in seen for t in terms)
            and max(seen[t].range.peak for t in terms) > GATE_LIMIT
        ):
            total = Tensor(f"{node.name}/terms", terms[0].type)
            yield Node(total.name, ops.Add(), terms, (total,), node.origins)
            zeros = Tensor.constant(f"{node.name}/zeros", np.zeros(total.shape, np.float32))
            node = replace(node, inputs=(total, zeros, node.inputs[2]))
        yield node

    return everywhere(partial(expand_nodes, rewritten), calibration.graph)


def protect_gates(survey: Survey, recipe: Recipe) -> Recipe:
    """What gives an LSTM cell a term is int16, unless it is a dense layer, which can give that."""
    terms = {
        t for node in survey.nodes if isinstance(node.op, ops.LstmCell) for t in node.inputs[:2]
    }
    sums = (n for n in survey.nodes if isinstance(n.op, ops.Add) and n.output in terms)
    return recipe.at_least(sums, "int16")


def gate_arithmetic(survey: Survey) -> list[Node]:
    """What recurrent layers compute, but for their dense layers, which take most of the time."""
    found = _recurrent(survey.graph)
    computing = (node for node in survey.nodes if survey.roles[node] is Role.COMPUTES)
    return [
        n for n in computing if n in found and survey.signals[n] and not traits_of(n).has_filters
    ]


def state_readers(survey: Survey, gates: list[Node]) -> list[Node]:
    """The layers that read the state of those `gates`, and give them no term."""
    states = {survey.group(tensor) for node in gates for tensor in node.outputs}
    terms = {survey.group(tensor) for node in gates for tensor in node.inputs}
    return [
        node
        for node in survey.graph.nodes
        if traits_of(node).has_filters
        and survey.group(node.inputs[0]) in states
        and survey.group(node.output) not in terms
    ]


def _recurrent(graph: Graph) -> set[Node]:
    """Those on a path from a state, or from a value that a loop carries, to its own next value."""
    found = {node for now, later, _ in graph.states for node in _between(graph, now, later)}
    for loop in (node.op for node in all_nodes(graph) if isinstance(node.op, ops.While)):
        for now, later in zip(loop.body.arguments, loop.body.results, strict=False):
            found.update(_between(loop.body, now, later))
    return found


def _between(graph: Graph, first: Tensor, last: Tensor) -> Iterator[Node]:
    reached, needed, following = {first}, {last}, []
    for node in graph.nodes:
        if reached.intersection(node.inputs):
            reached.update(node.outputs)
            following.append(node)
    for node in reversed(following):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            yield node
