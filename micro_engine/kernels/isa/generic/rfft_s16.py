"""The int16 FFT of a power of two in plain C."""

from collections.abc import Iterator

from micro_engine.kernels.layers.fixed_spectrum import FixedFftPlan
from micro_engine.kernels.layers.spectrum import Fft
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import c_function
from micro_engine.program import Code


def microkernels(layer: Fft) -> Iterator[RowwiseMicrokernel]:
    if plan := FixedFftPlan.of(layer):
        yield RowwiseMicrokernel(code(plan, "c"), layer.rows * plan.cycles(75, 110, 60), plan.pack)


def code(plan: FixedFftPlan, suffix: str) -> Code:
    return c_function(
        "generic/rfft_s16",
        f"{plan.name}_{suffix}",
        ROWWISE,
        points=plan.points,
        filled=plan.filled,
        radix=plan.first_radix,
        leg_points=plan.leg_points,
        segments=tuple(plan.segments),
        lanes=plan.lanes,
    )
