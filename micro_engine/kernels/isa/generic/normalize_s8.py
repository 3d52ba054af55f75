"""An int8 normalisation in plain C, with its scales as literals that the compiler can fold."""

from collections.abc import Iterator

from micro_engine.kernels.layers.normalization import Normalization
from micro_engine.kernels.layers.sweeps import Sweeps
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel
from micro_engine.kernels.reference.normalization import cycles, function


def microkernels(layer: Normalization) -> Iterator[RowwiseMicrokernel]:
    if not layer.is_float:
        sweeps = Sweeps(layer.result, layer.depth, lanes=1)
        yield RowwiseMicrokernel(
            function(layer, sweeps, "c"),
            cycles(layer, sweeps, rescaling=10),
            sweeps.constants,
            value_dependent=True,
            scratch_bytes=sweeps.scratch_elements,
        )
