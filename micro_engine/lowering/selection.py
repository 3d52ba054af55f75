"""Chooses a kernel for a node, and packs its constants."""

from collections.abc import Callable, Iterable

from micro_engine.graph import Origin, Tensor
from micro_engine.kernels import Candidate
from micro_engine.options import Options
from micro_engine.program import Step


def for_speed(candidate: Candidate) -> float:
    """Each KiB of scratch has to buy about one percent."""
    return candidate.cost * (1 + candidate.scratch_bytes / 100_000)


def for_ram(candidate: Candidate) -> float:
    """Scratch is dear, and a kernel that can work on part of its input is worth almost any cost."""
    rank = candidate.cost * (1 + candidate.scratch_bytes / 4096)
    return rank if candidate.rows.count > 1 and any(candidate.rows.inputs) else 100 * rank


def choose(
    candidates: Iterable[Candidate],
    options: Options,
    name: str,
    outputs: tuple[Tensor, ...],
    origins: tuple[Origin, ...] = (),
    rank: Callable[[Candidate], float] = for_speed,
    spare_flash: int = 0,
) -> tuple[Step, Candidate]:
    """The step that the best valid candidate makes, and that candidate. Ties go to the first."""
    for candidate in sorted(candidates, key=rank):
        if (candidate.value_dependent and options.updatable) or candidate.extra_flash > spare_flash:
            continue
        if (inputs := _pack(candidate, name)) is not None:
            step = Step(
                name,
                candidate.kernel,
                inputs,
                outputs,
                origins,
                candidate.parameters,
                candidate.rows,
                candidate.scratch_bytes,
                candidate.cost,
            )
            return step, candidate
    raise AssertionError(f"every kernel for {name!r} is value_dependent")


def _pack(candidate: Candidate, name: str) -> tuple[Tensor, ...] | None:
    inputs = []
    for index, operand in enumerate(candidate.inputs):
        packed = operand() if callable(operand) else operand
        if packed is None:
            assert candidate.value_dependent, (
                f"a kernel for {name!r} failed, and is not value_dependent"
            )
            return None
        if not isinstance(packed, Tensor):
            packed = Tensor.constant(f"{name}/packed_{index}", packed)
        inputs.append(packed)
    return tuple(inputs)
