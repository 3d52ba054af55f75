"""The model as an oracle has to run it: a plain file, with all the inputs that the file has."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from micro_engine.analysis.verification.differences import Run, Sample
from micro_engine.compiler import Model
from micro_engine.graph import Array
from micro_engine.graph.graph import port_keys
from micro_engine.importers import Contents
from micro_engine.importers.plugins import custom_operators


@dataclass(frozen=True)
class Subject:
    """Inputs and outputs go by their positions in the file."""

    path: Path
    # The inputs that `--input-value` has pinned, and the first values of those that are state.
    hidden: Mapping[int, Array] = field(default_factory=dict)
    feedback: Mapping[int, int] = field(default_factory=dict)  # the input that each output feeds

    def inputs(self, sample: Sample) -> list[Array]:
        given = iter(sample)
        count = len(sample) + len(self.hidden)
        return [self.hidden[at] if at in self.hidden else next(given) for at in range(count)]

    def visible(self, run: Run) -> Run:
        outputs = [value for at, value in enumerate(run.outputs) if at not in self.feedback]
        return Run(outputs, run.layers)


@contextmanager
def subject_of(model: Model, path: Path, contents: Contents) -> Iterator[Subject]:
    """`path` is the model's file. If that is C, its array is written out for as long as needed."""
    hidden, feedback, options = dict[int, Array](), dict[int, int](), model._options
    if options.states or options.input_values:
        custom = custom_operators(options.plugins)
        whole = contents.format.translate(contents.data, path, options, custom)
        inputs = whole.file_inputs
        positions = {port.name: at for at, port in enumerate(inputs)}
        hidden = {at: each.value for at, (_, each) in enumerate(inputs) if each.data is not None}
        outputs = [port.name for port in whole.graph.outputs]
        states = model._graph.states[len(whole.graph.states) :]
        for (output, input_), state in zip(options.states.items(), states, strict=True):
            feedback[outputs.index(output)] = positions[input_]
            hidden[positions[input_]] = np.asarray(state.initial)
        keys = list(port_keys([port.name for port in inputs], ()))
        for at, value in hidden.items():
            hidden[at] = value.astype(whole.port_dtypes.get(keys[at], value.dtype))
    if contents.name is None:
        yield Subject(path, hidden, feedback)
        return
    with tempfile.TemporaryDirectory(prefix="micro-engine-") as folder:
        plain = Path(folder, f"model{contents.format.suffix}")
        plain.write_bytes(contents.data)
        yield Subject(plain, hidden, feedback)
