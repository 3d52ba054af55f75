"""The driver of layers that compute each row by itself: softmax, normalisations, FFTs and more."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers.driver import Drivers, bind
from micro_engine.kernels.layers.normalization import Normalization
from micro_engine.kernels.layers.reduction import Fold, Rowwise, Softmax
from micro_engine.kernels.layers.spectrum import Bank, Energy, Fft, Framing
from micro_engine.kernels.layers.trees import Forest
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.rows import matching_rows
from micro_engine.program import title_of


def rowwise(layer: Rowwise, microkernel: RowwiseMicrokernel) -> Iterator[Candidate]:
    source, output = layer.node.inputs[0], layer.node.output
    constants = microkernel.pack() if microkernel.pack else np.zeros(1, np.int32)
    assert constants is not None
    candidate = bind(
        "rowwise",
        layer,
        microkernel,
        {"compute": (ROWWISE, microkernel.code)},
        {"input": source, "constants": constants},
        {"input_row_bytes": layer.input_row_bytes},
        matching_rows(
            layer.rows, [source] * layer.reads_own_row, output, reads_first=microkernel.reads_first
        ),
        cycles=60,
        scratch_bytes=microkernel.scratch_bytes,
        title=title_of(microkernel.code.name).partition("_")[0],
    )
    yield replace(candidate, visited_bytes=microkernel.visited_bytes)


_KINDS = Softmax, Fold, Normalization, Framing, Fft, Energy, Bank, Forest
DRIVERS: Drivers = {(kind, RowwiseMicrokernel): rowwise for kind in _KINDS}
