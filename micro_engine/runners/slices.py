"""Cuts a long run into slices. Python can act on Ctrl-C or on `close` only between two of them."""

from micro_engine.program import Program, Step
from micro_engine.program.program import CALL_CYCLES

# Estimated cycles in a slice. Each takes less than a second, and far more than a return to Python.
_HOST_CYCLES = 200_000_000
_CORE_CYCLES = 10_000_000
_PLUGIN_CALLS = 16  # the most in a slice, since nothing is known of their time


def calls_per_slice(program: Program, *, on_host: bool) -> int | None:
    """How many kernel calls a slice has, or None if a whole run is sure to be no longer."""
    budget = _HOST_CYCLES if on_host else _CORE_CYCLES

    def cycles(step: Step) -> int:
        is_plugin = step.kernel and step.kernel.is_users
        return max(step.cycles, budget // _PLUGIN_CALLS if is_plugin else 0)

    costs = list(map(cycles, program.steps))
    has_loop = any(
        each.action == "jump" and each.first <= position
        for position, each in enumerate(program.schedule)
    )
    if not has_loop and sum(costs) <= budget:
        return None
    return max(budget // (max(costs) + CALL_CYCLES), 1)
