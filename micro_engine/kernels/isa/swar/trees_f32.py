"""Tree ensembles as code, for the Cortex-M0+ and M3."""

from collections.abc import Iterator

from micro_engine.kernels.isa.swar.armv6m import Armv6m
from micro_engine.kernels.isa.swar.armv7m import Armv7m
from micro_engine.kernels.isa.thumb.trees import compiled_trees
from micro_engine.kernels.layers.trees import Forest
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel


def microkernels(layer: Forest, machine: Armv6m) -> Iterator[RowwiseMicrokernel]:
    return compiled_trees(layer, is_thumb2=isinstance(machine, Armv7m))
