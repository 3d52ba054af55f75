"""The values that the self-test expects, and how far float rounding can move each.

Compilers and cores round differently: they fuse multiplications, and sum in other orders. To see
what that can do to a tensor, such as one that is quantised after a float layer, the reference runs
again with every float result disturbed by far more than any rounding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Node, Tensor, trace
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.traits import dequantizes, traits_of

_DISTURBANCE = 2**-16  # of each value: 128 times the spacing of floats
_EPSILON = 2**-24  # the most that one addition rounds by, as a share of its result
_UNDERFLOW = 1e-30  # a kernel's exponential may give 0 for less


class Expected(NamedTuple):
    value: Array
    rounded: tuple[Array, ...]  # in the disturbed runs; empty if no rounding can reach it


def expected_values(graph: Graph, inputs: Sequence[Array], runs: int) -> dict[Tensor, Expected]:
    """Of every tensor, in the last of so many runs on the same inputs."""
    rng, inexact = np.random.default_rng(0), _inexact(graph)

    def disturb(node: Node, value: Array, *, flushes: bool) -> Array:
        if value.dtype != np.float32 or not value.size or not _rounds(node):
            return value
        terms = node.inputs[0].type.size / value.size  # of each sum, if it reduces
        size = np.abs(value) * max(_DISTURBANCE, terms * _EPSILON)
        if terms > 1:  # a sum's error is relative to its terms, which may cancel
            size = size + _DISTURBANCE * np.abs(exact[node.inputs[0]]).max()
        moved = np.asarray(value + size * rng.choice([-1, 1], value.shape), np.float32)
        return np.where(flushes & (np.abs(value) < _UNDERFLOW), np.float32(0), moved)

    def last_run(alter: Callable[[Node, Array], Array] | None) -> dict[Tensor, Array]:
        state = [each.initial for each in graph.states]
        for _ in range(runs):
            values = trace(graph, [*inputs, *state], alter)
            state = [values[each.next] for each in graph.states]
        return values

    exact = last_run(None)
    with np.errstate(all="ignore"):
        disturbed = [last_run(partial(disturb, flushes=each)) for each in (False, True) if inexact]
    return {
        tensor: Expected(value, tuple(run[tensor] for run in disturbed if tensor in inexact))
        for tensor, value in exact.items()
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
