"""An integer filter bank without negative weights in plain C."""

from collections.abc import Iterator
from functools import partial

from micro_engine.kernels.layers.fixed_spectrum import has_unsigned_weights, pack_bank
from micro_engine.kernels.layers.spectrum import Bank
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import c_function
from micro_engine.program import Code


def microkernels(layer: Bank) -> Iterator[RowwiseMicrokernel]:
    if has_unsigned_weights(layer):
        yield microkernel(layer, code(layer, "c"), 20, 9)


def microkernel(
    layer: Bank, own: Code, band_cycles: float, bin_cycles: float, lanes: int = 1
) -> RowwiseMicrokernel:
    cycles = layer.rows * (band_cycles * len(layer.bands) + bin_cycles * layer.weights.size)
    return RowwiseMicrokernel(own, cycles, partial(pack_bank, layer, lanes), value_dependent=True)


def name(layer: Bank) -> str:
    return f"filter_bank_s32_{layer.bins}x{len(layer.bands)}"


def code(layer: Bank, suffix: str, lanes: int = 1) -> Code:
    sizes = {"bins": layer.bins, "bands": len(layer.bands), "lanes": lanes}
    return c_function("generic/filter_bank_s32", f"{name(layer)}_{suffix}", ROWWISE, **sizes)
