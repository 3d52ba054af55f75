"""Where, and by how much, a run differs from the NumPy reference of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Origin, SourceOutput, Tensor, evaluate_node

Sample = Sequence[Array]  # a value for each input

FLOAT_TOLERANCE = 1e-4  # as a share of the greatest magnitude in the tensor
_DEQUANTIZED_TOLERANCE = 1e-6  # well below one step of an int16
_FLOAT16_TOLERANCE = 2**-9  # two of its steps; an oracle may round to it after every layer
_NEAR_SHARE, _NEAR_STEPS = 0.25, 2


class Run(NamedTuple):
    """The results of our C, or of an oracle, for one sample."""

    outputs: list[Array]
    layers: dict[SourceOutput, Array]  # the outputs of the layers that could be read


@dataclass(frozen=True)
class Gap:
    """How far two values of one tensor are apart, and where they differ most."""

    count: int  # of elements that are further apart than allowed
    size: int
    largest: float
    at: tuple[int, ...]
    found: float
    expected: float

    def __str__(self) -> str:
        return (
            f"{self.count:,} of {self.size:,} values differ, by up to {self.largest:.6g}: "
            f"at {list(self.at)} it is {self.found:.9g} for {self.expected:.9g}"
        )


@dataclass(frozen=True)
class Difference:
    sample: int
    layer: str
    gap: Gap
    suspects: frozenset[Origin]  # that layer, and those before it whose outputs were not seen


def tolerance_of(producer: Node | None) -> float:
    is_dequantized = producer and isinstance(producer.op, ops.Dequantize)
    return _DEQUANTIZED_TOLERANCE if is_dequantized else FLOAT_TOLERANCE


def gap(
    found: Array, expected: Array, tolerance: float = FLOAT_TOLERANCE, slack: float = 0
) -> Gap | None:
    """How the arrays differ, or None if within `slack`. Floats get `tolerance` on top of it."""
    if found.size != expected.size:
        return Gap(expected.size, expected.size, np.inf, (), np.nan, np.nan)
    found = found.reshape(expected.shape)
    equal = (found == expected) | ((found != found) & (expected != expected))
    with np.errstate(invalid="ignore"):
        distance = np.abs(found.astype(np.float64) - expected)
    distance = np.where(equal, 0, np.where(np.isnan(distance), np.inf, distance))
    if np.float16 in (found.dtype, expected.dtype):
        tolerance = max(tolerance, _FLOAT16_TOLERANCE)
    if expected.dtype.kind == "f":
        slack += tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    if not (count := np.count_nonzero(distance > slack if slack else ~equal)):
        return None
    at = tuple(map(int, np.unravel_index(distance.argmax(), distance.shape)))
    return Gap(int(count), found.size, distance[at], at, float(found[at]), float(expected[at]))


def are_near(graph: Graph, ours: Sequence[Run], theirs: Sequence[Run]) -> bool:
    """Whether another rounding in each quantised layer could explain how far the outputs differ.

    Such errors add up without a bound, so this is loose, and goes by the root mean square over all
    samples. Plain integers are left out, since one step can change an index by any amount.
    """
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    for index, (_, tensor) in enumerate(graph.outputs):
        if tensor.type.quantization:
            step = 1.0
        elif not tensor.dtype.startswith("float"):
            continue
        elif (node := producers.get(tensor)) and isinstance(node.op, ops.Dequantize):
            step = node.inputs[0].type.scale
        else:
            step = 0.0
        found, expected = (
            np.nan_to_num(np.concatenate([run.outputs[index].ravel() for run in runs])).astype(
                float
            )
            for runs in (ours, theirs)
        )
        allowed = _NEAR_SHARE * _rms(expected - tensor.type.zero_point) + _NEAR_STEPS * step
        if found.size != expected.size or _rms(found - expected) > allowed:
            return False
    return True


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))


def first_difference(
    graph: Graph, samples: Sequence[Sample], runs: Sequence[Run]
) -> Difference | None:
    """The first layer whose output in `runs` differs from the NumPy reference.

    The reference for a layer takes the run's own values as inputs, where they could be read. So
    rounding errors do not add up, and no layer is blamed for a wrong input.
    """
    state = [each.initial for each in graph.states]
    for number, (sample, run) in enumerate(zip(samples, runs, strict=True)):
        walk = _Walk(graph, dict(zip(graph.arguments, [*sample, *state], strict=True)), run, number)
        if found := walk.first_difference():
            return found
        state = [walk.value(each.next) for each in graph.states]
    return None


class _Walk:
    def __init__(self, graph: Graph, values: dict[Tensor, Array], run: Run, sample: int) -> None:
        self._graph, self._values, self._run, self._sample = graph, values, run, sample
        self._outputs = {p.tensor: x for p, x in zip(graph.outputs, run.outputs, strict=True)}
        # For each tensor that could not be read from the run: the unchecked layers that led to it,
        # and how far float rounding before a Quantize may have moved it.
        self._unchecked: dict[Tensor, frozenset[Origin]] = {}
        self._slack: dict[Tensor, float] = {}

    def value(self, tensor: Tensor) -> Array:
        return self._values[tensor] if tensor.data is None else tensor.data

    def first_difference(self) -> Difference | None:
        for node in self._graph.nodes:
            if found := self._visit(node):
                return found
        for port, output in zip(self._graph.outputs, self._run.outputs, strict=True):
            if apart := gap(output, self.value(port.tensor)):
                suspects = self._unchecked.get(port.tensor, frozenset())
                return Difference(self._sample, f"output {port.name!r}", apart, suspects)
        return None

    def _visit(self, node: Node) -> Difference | None:
        results = evaluate_node(node, [self.value(tensor) for tensor in node.inputs])
        earlier = (self._unchecked.get(tensor, ()) for tensor in node.inputs)
        suspects = frozenset(node.origins).union(*earlier)
        for tensor, expected in zip(node.outputs, results, strict=True):
            shown = self._run.layers.get(tensor.source) if tensor.source else None
            if shown is not None and (shown.dtype.name, tensor.dtype) == ("uint8", "int8"):
                shown = (shown ^ 0x80).view(np.int8)  # an oracle's layer of an all-uint8 model
            shown, slack = self._outputs.get(tensor, shown), self._slack_of(node, tensor)
            if shown is None:
                self._values[tensor], self._unchecked[tensor] = expected, suspects
                self._slack |= {} if slack is None else {tensor: slack}
            elif apart := gap(shown, expected, tolerance_of(node), slack or 0):
                return Difference(self._sample, str(node), apart, suspects)
            else:
                self._values[tensor] = shown.reshape(expected.shape).astype(expected.dtype)
        return None

    def _slack_of(self, node: Node, output: Tensor) -> float | None:
        """The extra error allowed in `output`. None if it is all integer since the last check."""
        inherited = [self._slack[tensor] for tensor in node.inputs if tensor in self._slack]
        if output.type.quantization:
            return 1 if inherited else None
        if isinstance(node.op, ops.Dequantize):
            return node.inputs[0].type.scale if inherited else None
        return max(inherited, default=0) if output.dtype.startswith("float") else None
