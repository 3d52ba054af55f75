"""Runs a graph with its operators' NumPy reference."""

from collections.abc import Callable, Sequence

import numpy as np

from micro_engine.graph.graph import Graph, Node, Tensor
from micro_engine.graph.types import Array


def evaluate_node(node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):  # infinities and NaN are values, as they are in C
        results = node.op.evaluate(node, *values)
    results = tuple(np.asarray(result, order="C") for result in results)
    for result, output in zip(results, node.outputs, strict=True):
        assert (result.dtype.name, result.shape) == (output.dtype, output.shape), (
            f"{node} gave {result.dtype}{list(result.shape)} for {output.type}"
        )
    return results


def trace(
    graph: Graph, arguments: Sequence[Array], alter: Callable[[Node, Array], Array] | None = None
) -> dict[Tensor, Array]:
    """The value of every tensor, given those of `graph.arguments`. `alter` changes each result."""
    values = dict(zip(graph.arguments, arguments, strict=True))
    operands = [tensor for node in graph.nodes for tensor in node.inputs]
    values |= {t: t.data for t in (*operands, *graph.results) if t.data is not None}
    for node in graph.nodes:
        results = evaluate_node(node, [values[tensor] for tensor in node.inputs])
        if alter:
            results = tuple(alter(node, result) for result in results)
        values.update(zip(node.outputs, results, strict=True))
    return values


class Evaluator:
    """Runs the graph once a call, and returns its outputs. State carries over between calls."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._state = [state.initial for state in graph.states]

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        values = trace(self._graph, [*inputs, *self._state])
        self._state = [values[state.next] for state in self._graph.states]
        return tuple(values[port.tensor] for port in self._graph.outputs)
