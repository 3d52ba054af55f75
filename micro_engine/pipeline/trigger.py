"""The step `trigger`: fires once when a score has stayed high, and then rests."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Graph, Tensor
from micro_engine.ops.composite import reshape, take
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.step import After
from micro_engine.pipeline.window import slide

MAX_WINDOW = 1 << 14  # so that a sum of int16 scores fits in an int32
_INT32_MAX = (1 << 31) - 1


@dataclass(frozen=True, kw_only=True)
class Trigger(After):
    output: str | int = 0
    cutoff: float
    window: int = 1
    rest_ms: float = 1000
    index: int | None = None  # of the score, in an output that has several
    label: str = ""
    run_ms: float | None = None  # the time from one run to the next, if no step gives it

    def __post_init__(self) -> None:
        require(math.isfinite(self.cutoff), f"cutoff is {self.cutoff}")
        require(0 < self.window <= MAX_WINDOW, f"window must be 1 to {MAX_WINDOW:,} scores")
        require(0 <= self.rest_ms < math.inf, f"rest_ms is {self.rest_ms}")
        require(self.run_ms is None or 0 < self.run_ms < math.inf, f"run_ms is {self.run_ms}")

    def attach(self, outlet: Outlet) -> None:
        emit = outlet.emit
        period = _as_typed(self.run_ms) / 1000 if self.run_ms else _run_seconds(outlet.graph)
        require(
            period or not self.rest_ms,
            "rest_ms needs the time from one run to the next: give run_ms",
        )
        fires = self._passes(outlet, self._score(outlet))
        wait = math.ceil(_as_typed(self.rest_ms) / 1000 / period) if period else 0
        if wait > 1:
            # The runs that it still has to sit out.
            resting = outlet.state("resting", np.zeros(1, np.int32))
            zero, one, rest = (emit.constant([n]) for n in (0, 1, min(wait - 1, _INT32_MAX)))
            fires = emit(ops.Binary("and"), fires, emit(ops.Binary("less"), resting, one))
            counted = emit(ops.Binary("maximum"), emit(ops.Binary("sub"), resting, one), zero)
            outlet.keep(resting, emit(ops.Select(), fires, rest, counted))
        flag = reshape(emit, emit(ops.Cast("uint8"), fires), (1, 1))
        labels = (self.label,) if self.label else ()
        outlet.add(flag, "trigger", labels=labels, run_seconds=float(period))

    def _score(self, outlet: Outlet) -> Tensor:
        scores = outlet.take(self.output)
        count = scores.type.size
        require(
            count == 1 if self.index is None else 0 <= self.index < count,
            f"the output is {scores.type}, so index must pick one of its scores, 0 to {count - 1}",
        )
        first = self.index or 0
        return take(
            outlet.emit, reshape(outlet.emit, scores, [count]), {0: range(first, first + 1)}
        )

    def _passes(self, outlet: Outlet, score: Tensor) -> Tensor:
        """Whether the mean is above the cutoff. Integer scores are summed and compared exactly."""
        emit, type_ = outlet.emit, score.type
        least = _as_typed(self.cutoff) * self.window
        if type_.dtype == "float32":
            bound = emit.constant([np.clip(float(least), -3e38, 3e38)], "float32")
        else:
            require(type_.element_bytes <= 2, f"the score is {type_.dtype}, which is too wide")
            scale = Fraction(type_.scale if type_.quantization else 1)
            steps = math.floor(least / scale) + type_.zero_point * self.window
            if type_.quantization:
                most = (type_.limits[1] - type_.zero_point) * type_.scale
                require(
                    steps < type_.limits[1] * self.window,
                    f"no score can pass a cutoff of {self.cutoff:g}: the greatest is {most:.6g}",
                )
            score = emit(ops.Cast("int32"), score)
            bound = emit.constant([min(max(steps, -_INT32_MAX), _INT32_MAX)])
        if self.window > 1:
            latest = slide(outlet, score, self.window, np.array(type_.zero_point, score.dtype))
            score = emit(ops.Reduce("sum", (0,), keep_dims=True), latest)
        return emit(ops.Binary("greater"), score, bound)


def _as_typed(number: float) -> Fraction:
    """0.97 is 97/100 here, and not the float that is nearest to it."""
    return Fraction(repr(number))


def _run_seconds(graph: Graph) -> Fraction:
    """The time that the first stream with a known rate advances in a run, or else 0."""
    inputs = dict(graph.inputs)
    for sensor in graph.sensors:
        if sensor.sample_rate:
            return inputs[sensor.port].shape[1] / _as_typed(sensor.sample_rate)
    return Fraction(0)
