"""Tree ensembles as code. They need nothing of the DSP extension, only Thumb-2."""

from collections.abc import Iterator

from micro_engine.kernels.isa.thumb.trees import compiled_trees
from micro_engine.kernels.layers.trees import Forest
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel


def is_aligned(layer: Forest) -> bool:
    return True


def microkernels(layer: Forest) -> Iterator[RowwiseMicrokernel]:
    return compiled_trees(layer, is_thumb2=True)
