"""The samples of one quantisation: what the float model gives for them, which of them are held
out, and how to run a graph on some of them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Graph
from micro_engine.graph.element_type import ElementType
from micro_engine.progress import tracked
from micro_engine.quantization.batches import Diverges, History, for_each, run_batch

_LEAST_TO_HOLD_OUT = 16  # with fewer samples, calibration needs them all
_BATCH_BYTES = 96 << 20  # of all the values that one batch goes through
_VALUE_BYTES = 1 << 20  # of the largest of those, so that it stays in the cache
_STREAM_BLOCKS = 16  # the least into which a stream is cut, so that those held out are spread
_LONGEST_BLOCK = 32
# An outlier reaches so many times that percentile of the samples' peaks, and would leave the others
# under 20 dB. Anything less may well be the rare event that the model is there to find.
_OUTLIER_FACTOR, _USUAL_PERCENTILE = 10, 95


class Run(NamedTuple):
    rows: Array  # the numbers of its samples
    outputs: Sequence[Array]  # with a row for each of those
    history: History


@dataclass(frozen=True)
class Samples:
    """Some blocks of consecutive samples. Without state, a block is one sample.

    With state, the samples are one stream. A block then starts from the float model's state at
    that point, so blocks can run side by side, and any can be left out.
    """

    inputs: Sequence[Array]  # with a row for each sample, also for those of other blocks
    outputs: Sequence[Array]  # likewise: the float model's
    states: Sequence[Array]  # with a row for each block
    length: int  # of a block; the last may be shorter
    blocks: Array  # the numbers of those that are meant
    batch: int  # how many can run at once

    @classmethod
    def of(cls, graph: Graph, samples: Iterable[Sequence[Array]]) -> Self:
        """Runs the float model, and refuses a sample on which it fails."""
        inputs = [np.stack(values) for values in zip(*samples, strict=True)]
        require(inputs, "the model has no inputs, so no sample can calibrate it")
        count, batch = len(inputs[0]), _batch_size(graph, inputs)
        length = min(max(count // _STREAM_BLOCKS, 1), _LONGEST_BLOCK) if graph.states else 1
        state, step = _initial(graph), 1 if graph.states else batch
        outputs, states = [], []
        with tracked(range(0, count, step), "Running the float model") as firsts:
            for first in firsts:
                if first % length == 0:
                    states.append(state)
                results = _checked(graph, inputs, range(count)[first : first + step], state)
                outputs.append(results[: len(graph.outputs)])
                state = results[len(graph.outputs) :]
        joined = ([*map(np.concatenate, zip(*each, strict=True))] for each in (outputs, states))
        return cls(
            inputs, next(joined), next(joined), length, np.arange(-(-count // length)), batch
        )

    @cached_property
    def rows(self) -> Array:
        rows = (self.blocks[:, None] * self.length + np.arange(self.length)).ravel()
        return np.asarray(rows[rows < len(self.inputs[0])])

    def __len__(self) -> int:
        return len(self.rows)

    def split(self, share: float) -> tuple[Self, Self]:
        """Those to calibrate on, and the `share` that is held out, which is drawn with a seed.

        The samples with an input's least and greatest value stay in calibration: they may well
        have been put there to set its range.
        """
        held = round(share * len(self.blocks)) * (len(self) >= _LEAST_TO_HOLD_OUT)
        extremes = [
            find(values) // values[0].size // self.length
            for values in self.inputs
            for find in (np.argmin, np.argmax)
            if values.size
        ]
        drawn = np.random.default_rng(0).permutation(np.setdiff1d(self.blocks, extremes))[:held]
        return self._only(np.setdiff1d(self.blocks, drawn)), self._only(np.sort(drawn))

    def without_outliers(self) -> Self:
        """Less the blocks in which a float input is far beyond what nearly all samples reach."""
        is_far = np.zeros(len(self.inputs[0]), bool)
        for values in (each for each in self.inputs if each.dtype == np.float32 and each.size):
            peaks = magnitudes(values)
            usual = np.percentile(peaks, _USUAL_PERCENTILE, method="lower")
            is_far |= (peaks > _OUTLIER_FACTOR * usual) & (usual > 0)
        return self._only(np.setdiff1d(self.blocks, np.flatnonzero(is_far) // self.length))

    def thinned(self, most: int) -> Self:
        """About `most` samples, spread over these."""
        return self._only(self.blocks[:: max(len(self) // most, 1)])

    def unbroken(self) -> Self:
        """All the samples, with each graph's own state carried from the first to the last."""
        if not self.states:
            return self
        return replace(self, length=len(self.inputs[0]), blocks=np.zeros(1, int))

    def run(self, graph: Graph, task: str, *, record: bool = False) -> Iterator[Run]:
        """`graph` is the float model or a quantised form of it. `task` labels the progress bar."""
        with tracked(list(self._batches()), task) as batches:
            for step, rows in batches:
                if step == 0:
                    state = [each[rows // self.length] for each in self.states]
                    state = _stored(graph, state, len(graph.inputs))
                history: History = {}
                arguments = [*_stored(graph, [each[rows] for each in self.inputs], 0), *state]
                results = run_batch(graph, arguments, history if record else None)
                state = results[len(graph.outputs) :]
                outputs = [for_each(each, len(rows)) for each in results[: len(graph.outputs)]]
                yield Run(rows, outputs, history)

    def _only(self, blocks: Array) -> Self:
        return replace(self, blocks=blocks)

    def _batches(self) -> Iterator[tuple[int, Array]]:
        """The samples of each batch, after their place in their blocks."""
        starts = self.blocks * self.length
        lengths = np.minimum(len(self.inputs[0]) - starts, self.length)
        for length in np.unique(lengths):
            alike = starts[lengths == length]
            for first in range(0, len(alike), self.batch):
                yield from ((i, alike[first : first + self.batch] + i) for i in range(length))


def magnitudes(values: Array) -> Array:
    """The greatest of each sample."""
    return np.asarray(np.abs(values).reshape(len(values), -1).max(axis=1))


def _initial(graph: Graph) -> list[Array]:
    return [state.initial[None] for state in graph.states]


def _stored(graph: Graph, values: Sequence[Array], first: int) -> list[Array]:
    """The float model's values as `graph` stores its arguments from number `first` on."""
    return [
        ElementType.of(tensor.type).store(value) if value.dtype == np.float32 else value
        for tensor, value in zip(graph.arguments[first:], values, strict=False)
    ]


def _batch_size(graph: Graph, inputs: Sequence[Array]) -> int:
    """By a trial on two samples. If that fails, running them one by one will name the cause."""
    history: History = {}
    with suppress(Diverges, Error):
        states = [for_each(each, 2) for each in _initial(graph)]
        run_batch(graph, [*(each[[0, -1]] for each in inputs), *states], history)
        sizes = [max(value.nbytes // 2, 1) for values in history.values() for value in values]
        return max(min(_BATCH_BYTES // sum(sizes), _VALUE_BYTES // max(sizes)), 1)
    return 1


def _checked(
    graph: Graph, inputs: Sequence[Array], rows: range, state: Sequence[Array]
) -> list[Array]:
    """The float model's results, with a row for each of those samples."""
    try:
        with about(f"calibration sample {rows[0]}"):
            results = run_batch(graph, [*(each[rows] for each in inputs), *state])
            for (name, _), values in zip(graph.outputs, results, strict=False):
                is_finite = np.isfinite(values).all()
                require(is_finite, f"the float model's output {name!r} is not finite for it")
    except Error:
        for row in rows if len(rows) > 1 else ():  # to name the sample that is at fault
            _checked(graph, inputs, range(row, row + 1), state)
        raise
    return [for_each(each, len(rows)) for each in results]
