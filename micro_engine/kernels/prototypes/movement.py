"""The prototype of a copy of runs, and the record of its microkernels."""

from collections.abc import Callable
from dataclasses import dataclass

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype, c_code
from micro_engine.program import title_of

COPY_RUNS = Prototype(
    "me_copy_runs_fn",
    "uint8_t *to, int32_t to_pitch, const uint8_t *from, int32_t from_pitch, int32_t runs, "
    "int32_t bytes",
    "Copies one or more runs. A single one may overlap its source, if it is not above it.",
)


@dataclass(frozen=True, kw_only=True)
class Copier(Microkernel):
    """A `COPY_RUNS` function. Its `cycles` are those of a call, beside its runs."""

    run_cycles: Callable[[int], float]  # for a run of so many bytes

    def cycles_for(self, runs: int, run_bytes: int) -> float:
        return self.cycles + runs * self.run_cycles(run_bytes)

    def name(self, kind: str) -> str:
        """For a kernel that calls it: `kind`, and its instruction set unless it is plain C."""
        return kind + title_of(self.code.name).removeprefix("copy_runs")


PLAIN_COPIER = Copier(
    c_code("helpers/copy_runs", "me_copy_runs"),
    60,
    run_cycles=lambda size: 18 * (size // 16) + 9 * (size % 16 // 4) + 6 * (size % 4),
)
