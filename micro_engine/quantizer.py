"""`me.quantize`: loads a float model and runs the quantisation passes on it."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from micro_engine.graph import Graph
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.passes.quantization import Edges, Mode, quantize_graph
from micro_engine.progress import progress


def quantize(
    model: str | os.PathLike[str] | Graph,
    calibration: Iterable[Any],
    *,
    mode: Mode = "int8",
    io: Edges = "float32",
) -> Graph:
    """The integer form of a float model. `io` is the type of its inputs and outputs.

    `calibration` gives typical samples: each an array, or a tuple with an array for each input.
    """
    with progress("Quantising"):
        result = quantize_graph(import_model(model, Options()), calibration, mode, io)
    for note in result.notes:
        logging.getLogger("micro_engine").warning("note: %s", note)
    return result.graph
