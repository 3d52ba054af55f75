"""The values that the self-test expects, and how far float rounding can move each.

Compilers and cores round differently: they fuse multiplications, and sum in other orders. To see
what that can do to a tensor, such as one that is quantised after a float layer, the reference runs
again with every float result disturbed by far more than any rounding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Node, Tensor, trace
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.traits import dequantizes, traits_of

_DISTURBED_RUNS = 2
_DISTURBANCE = 2**-16  # of each value: 128 times the spacing of floats


class Expected(NamedTuple):
    value: Array
    rounded: tuple[Array, ...]  # in the disturbed runs; empty if no rounding can reach it


def expected_values(graph: Graph, inputs: Sequence[Array], runs: int) -> dict[Tensor, Expected]:
    """Of every tensor, in the last of so many runs on the same inputs."""
    rng, inexact = np.random.default_rng(0), _inexact(graph)

    def disturb(node: Node, value: Array) -> Array:
        if value.dtype != np.float32 or not _rounds(node):
            return value
        with np.errstate(over="ignore"):
            factors = 1 + _DISTURBANCE * rng.uniform(-1, 1, value.shape)
            return np.asarray(value * factors, np.float32)

    def last_run(alter: Callable[[Node, Array], Array] | None) -> dict[Tensor, Array]:
        state = [each.initial for each in graph.states]
        for _ in range(runs):
            values = trace(graph, [*inputs, *state], alter)
            state = [values[each.next] for each in graph.states]
        return values

    disturbed = [last_run(disturb) for _ in range(_DISTURBED_RUNS if inexact else 0)]
    return {
        tensor: Expected(value, tuple(run[tensor] for run in disturbed if tensor in inexact))
        for tensor, value in last_run(None).items()
    }


def _rounds(node: Node) -> bool:
    """Whether it computes in floats, other than to convert from integers or to copy."""
    if inner := subgraphs(node).values():
        return any(_rounds(each) for graph in inner for each in graph.nodes)
    has_floats = any(tensor.dtype == "float32" for tensor in node.outputs)
    return has_floats and not traits_of(node).moves_data and not dequantizes(node)


def _inexact(graph: Graph) -> set[Tensor]:
    """The tensors that depend on a rounded float, in this run or through the state."""
    found: set[Tensor] = set()
    while True:
        for node in graph.nodes:
            if _rounds(node) or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        carried = {state.current for state in graph.states if state.next in found}
        if carried <= found:
            return found
        found |= carried
