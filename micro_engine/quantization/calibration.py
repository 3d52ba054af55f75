"""Runs a graph on samples with the NumPy reference, and records every tensor, inside loops too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from micro_engine.errors import about, require
from micro_engine.graph import Array, Graph, Tensor, trace
from micro_engine.ops.control import ControlFlow
from micro_engine.quantization.element_types import Range

History = dict[Tensor, list[Array]]  # every value that each tensor took in one run


class Recorder:
    """Runs the graph once a call, and returns every tensor's values. State carries over."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._state = [state.initial for state in graph.states]

    def __call__(self, inputs: Sequence[Array]) -> History:
        history: History = defaultdict(list)
        results = _record(self._graph, [*inputs, *self._state], history)
        self._state = results[len(self._graph.outputs) :]
        return dict(history)


def _record(graph: Graph, arguments: Sequence[Array], history: History) -> list[Array]:
    values = trace(graph, arguments)
    for tensor, value in values.items():
        history[tensor].append(value)
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            given = [values[tensor] for tensor in node.inputs]
            node.op.execute(node, partial(_record, history=history), given)
    return [values[tensor] for tensor in graph.results]


@dataclass
class Seen:
    """Statistics of one float tensor over all samples. A NaN makes its range infinite."""

    range: Range = field(default_factory=lambda: Range(math.inf, -math.inf))
    least_peak: float = math.inf  # the least of the maxima along the last axis
    total: Array = field(default_factory=lambda: np.zeros(()))
    count: int = 0

    def add(self, values: Array) -> None:
        """`values` stacks several values of the tensor along an extra first axis."""
        self.range |= Range.of(values)
        self.least_peak = min(self.least_peak, float(values.max(axis=-1).min()))
        with np.errstate(invalid="ignore"):
            self.total = self.total + values.sum(axis=0, dtype=np.float64)
        self.count += len(values)

    @property
    def mean(self) -> Array:
        return self.total / self.count


Statistics = dict[Tensor, Seen]  # without constants, and tensors that no sample reached


def calibrate(graph: Graph, samples: Iterable[Sequence[Array]]) -> Statistics:
    statistics: Statistics = defaultdict(Seen)
    run = Recorder(graph)
    for number, inputs in enumerate(samples):
        with about(f"calibration sample {number}"):
            history = run(inputs)
            for name, tensor in graph.outputs:
                is_finite = np.isfinite(history[tensor][0]).all()
                require(is_finite, f"the float model's output {name!r} is not finite for it")
        for tensor, values in history.items():
            if tensor.dtype == "float32" and tensor.data is None:
                statistics[tensor].add(np.stack(values))
    return dict(statistics)
