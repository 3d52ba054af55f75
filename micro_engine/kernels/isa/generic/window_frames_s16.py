"""Int16 frames times a window in plain C."""

from collections.abc import Iterator

from micro_engine.kernels.layers.fixed_spectrum import saturations
from micro_engine.kernels.layers.spectrum import Framing
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import c_function
from micro_engine.program import Code


def microkernels(layer: Framing) -> Iterator[RowwiseMicrokernel]:
    for saturates in saturations(layer):
        yield microkernel(layer, code(layer, saturates, "c"), 11 if saturates else 7, saturates)


def microkernel(layer: Framing, own: Code, cycles: float, saturates: bool) -> RowwiseMicrokernel:
    """`cycles` are for each sample."""
    return RowwiseMicrokernel(
        own, cycles * layer.output.size, lambda: layer.window, value_dependent=not saturates
    )


def name(layer: Framing, saturates: bool) -> str:
    return f"window_s16_k{layer.length}{'_saturating' * saturates}"


def code(layer: Framing, saturates: bool, suffix: str) -> Code:
    return c_function(
        "generic/window_frames_s16",
        f"{name(layer, saturates)}_{suffix}",
        ROWWISE,
        length=layer.length,
        hop=layer.hop,
        shift=layer.shift,
        saturates=saturates,
        unrolled=max(each for each in range(1, 9) if layer.length % each == 0),
    )
