"""`me.quantize`: loads a float model and runs the quantisation passes on it."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap
from typing import Any

from micro_engine.graph import Array, Evaluator, Graph
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.pipeline import int8_inputs, read_pipeline, steps_before
from micro_engine.progress import progress
from micro_engine.quantization import Edges, Mode, quantize_graph
from micro_engine.quantization.samples import checked


def quantize(
    model: str | os.PathLike[str] | Graph,
    calibration: Iterable[Any],
    *,
    mode: Mode = "int8",
    io: Edges = "float32",
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | None = None,
) -> Graph:
    """The integer form of a float model. `io` is the type of its inputs and outputs.

    `calibration` gives typical samples: each an array, or a tuple with an array for each input.
    With a `pipeline` they are the sensor's, and go through its steps, which the result is without.
    """
    options, prescribed = Options(pipeline=pipeline), {}
    with progress("Quantising"):
        graph = import_model(model, Options())
        if options.pipeline is not None:
            steps = read_pipeline(options.pipeline)
            calibration = model_inputs(steps_before(steps, graph), calibration)
            prescribed = int8_inputs(steps, graph)
        result = quantize_graph(graph, calibration, mode, io, prescribed)
    for note in result.notes:
        logging.getLogger("micro_engine").warning("note: %s", note)
    return result.graph


def model_inputs(steps: Graph, stream: Iterable[Any]) -> Iterator[tuple[Array, ...]]:
    """What a pipeline's `steps` give the model for each sample of one stream."""
    return starmap(Evaluator(steps), checked(stream, steps))
