"""A fused float normalisation."""

from collections.abc import Iterator

from micro_engine.kernels.isa.thumb.normalize.function import microkernel
from micro_engine.kernels.isa.thumb.normalize.scalar import Floats
from micro_engine.kernels.isa.thumb.normalize.vector import FloatVectors
from micro_engine.kernels.isa.thumb.vfp.unit import Unit
from micro_engine.kernels.layers.normalization import Normalization
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel


def microkernels(layer: Normalization, unit: Unit) -> Iterator[RowwiseMicrokernel]:
    if layer.is_float:
        speller = FloatVectors if unit.lanes > 1 else Floats
        yield from microkernel(layer, unit.name, speller, rescaling=0, other=1.4)
