"""The drivers of copies are the reference kernels themselves, with another copy of runs."""

from collections.abc import Callable, Iterable, Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers.driver import Drivers
from micro_engine.kernels.layers.movement import Movement
from micro_engine.kernels.prototypes.movement import Copier
from micro_engine.kernels.reference import indexing, movement

_KERNELS: dict[type, Callable[[Node, Copier], Iterable[Candidate]]] = {
    ops.Concatenate: movement.concatenate,
    ops.Gather: indexing.gather,
    ops.Pad: movement.pad,
    ops.Reshape: movement.reshape,
    ops.UpdateSlice: indexing.update_slice,
}


def move(layer: Movement, copier: Copier) -> Iterator[Candidate]:
    found = _KERNELS.get(type(layer.node.op), movement.strided)(layer.node, copier)
    return (candidate for candidate in found if candidate.kernel)


DRIVERS: Drivers = {(Movement, Copier): move}
