"""A fused int8 normalisation, an element at a time."""

from collections.abc import Iterator

from micro_engine.kernels.isa.thumb.normalize.function import microkernel
from micro_engine.kernels.isa.thumb.normalize.scalar import Integers
from micro_engine.kernels.layers.normalization import Normalization
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel


def microkernels(layer: Normalization) -> Iterator[RowwiseMicrokernel]:
    if not layer.is_float:
        yield from microkernel(layer, "dsp", Integers, rescaling=4, other=1.2)
