"""`me.quantize`: loads a float model, and quantises it on the sensor's samples or on its own."""

import logging
import os
from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import Any, Literal, NamedTuple, Self

import numpy.typing as npt

from micro_engine.graph import Evaluator, Graph, Quantization
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.passes.float_ports import float32_ports
from micro_engine.pipeline import Pipeline, int8_inputs, read_pipeline, steps_before
from micro_engine.progress import progress
from micro_engine.quantization import Edges, Mode, Request, quantize_graph
from micro_engine.quantization.checking import checked


def quantize(
    model: str | os.PathLike[str] | Graph,
    calibration: Iterable[Any],
    *,
    mode: Mode = "int8",
    io: Edges = "float32",
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    labels: Iterable[Any] | None = None,
    min_snr: float | None = None,
    max_accuracy_drop: float | None = None,
    keep: Mapping[str | int, str] | None = None,
    weight_bits: Literal[4, 8] = 8,
    target: str = "cortex-m4",
    hold_out: float = 25,
    array: str | None = None,
    input_values: Mapping[str, npt.ArrayLike] | None = None,
) -> Graph:
    """The integer form of a float model. `io` is the type of its inputs and outputs.

    `calibration` gives typical samples: each an array, or a tuple with an array for each input.
    With a `pipeline` they are the sensor's, and go through its steps, which the result is without.
    `array` and `input_values` are those of `load`.
    `labels` has each sample's class. The other keywords are the flags of docs/quantization.md.
    """
    request = Request(
        mode=mode,
        io=io,
        min_snr=min_snr,
        max_accuracy_drop=max_accuracy_drop,
        keep={} if keep is None else keep,
        weight_bits=weight_bits,
        target=target,
        hold_out=hold_out,
    )
    options = Options(pipeline=pipeline)
    with progress("Quantising"):
        reading = Options(array=array, input_values=input_values or {})
        graph, _ = float32_ports(import_model(model, reading))
        feed = Feed.of(graph, options)
        result = quantize_graph(graph, feed.inputs(calibration), request, labels, feed.int8_inputs)
    for note in result.notes:
        logging.getLogger("micro_engine").warning("note: %s", note)
    return result.graph


class Feed(NamedTuple):
    """The way from a sample to the model's inputs."""

    pipeline: Pipeline | None
    steps: Graph | None  # those of the pipeline that come before the model
    int8_inputs: Mapping[int, Quantization]  # by index: how those steps store some inputs

    @classmethod
    def of(cls, model: Graph, options: Options) -> Self:
        if options.pipeline is None:
            return cls(None, None, {})
        pipeline = read_pipeline(options.pipeline)
        return cls(pipeline, steps_before(pipeline, model), int8_inputs(pipeline, model))

    def inputs(self, stream: Iterable[Any]) -> Iterable[Any]:
        """For each sample of one stream."""
        if self.steps is None:
            return stream
        return starmap(Evaluator(self.steps), checked(stream, self.steps))
