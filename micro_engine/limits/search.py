"""Finds the fastest plan within `--ram-limit` and `--flash-limit`, or says why there is none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from micro_engine.errors import Error
from micro_engine.graph import Graph
from micro_engine.image import serialize
from micro_engine.limits.footprint import ENGINE_BYTES, flash_bytes, ram_bytes
from micro_engine.lowering import Plans, lower, prove
from micro_engine.lowering.liveness import live_bytes
from micro_engine.lowering.objective import FLASH_PRICES
from micro_engine.options import Options
from micro_engine.program import Program, Step

_LAYERS_NAMED = 6


def lower_within_limits(graph: Graph, options: Options) -> Program:
    if options.ram_limit is None and options.flash_limit is None:
        return lower(graph, options)
    trials, preferred = _Trials(options), Plans(graph, options)
    found = trials.fitting(preferred)
    if not found and options.flash_limit is not None:
        found = _at_lowest_price(graph, options, preferred.flash_price, trials)
    found = found or next(filter(None, map(trials.fitting, _last_resorts(graph, options))), None)
    if found:
        return found
    if sizes := trials.flash_bytes:
        least = min(sizes, key=sizes.__getitem__)
        raise Error(_flash_message(least, sizes[least], options))
    raise Error(_ram_message(min(trials.too_much_ram, key=ram_bytes), options))


class _Trials:
    """Holds plans to the limits, and keeps what a refusal has to name."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.too_much_ram: list[Program] = []
        self.flash_bytes: dict[Program, int] = {}  # of those that fit the RAM

    def fitting(self, plans: Plans) -> Program | None:
        """The fastest that fits the RAM, if it fits the flash. Slower ones are seldom smaller."""
        options = self._options
        for plan in _in_order(plans):
            if options.ram_limit is not None and ram_bytes(plan) > options.ram_limit:
                self.too_much_ram.append(plan)
                continue
            program = prove(plan)
            if options.flash_limit is None:
                return program
            size = flash_bytes(program, serialize(program, debug=options.debug))
            self.flash_bytes[program] = size
            return program if size <= options.flash_limit else None
        return None


def _at_lowest_price(
    graph: Graph, options: Options, above: float, trials: _Trials
) -> Program | None:
    """Trying a price of flash costs a build, so this bisects them. A price at which no plan fits
    the RAM is taken to be too high, since it rules out kernels with less scratch."""
    prices, found = [price for price in FLASH_PRICES[:-1] if price > above], None
    while prices:
        middle, measured = len(prices) // 2, len(trials.flash_bytes)
        program = trials.fitting(Plans(graph, options, prices[middle]))
        is_too_low = not program and len(trials.flash_bytes) > measured
        prices, found = prices[middle + 1 :] if is_too_low else prices[:middle], program or found
    return found


def _last_resorts(graph: Graph, options: Options) -> Iterator[Plans]:
    if options.flash_limit is not None:
        smallest = replace(options, optimize="flash")
        if options.optimize != "flash":  # so that a limit which that option meets is always met
            yield Plans(graph, smallest)
        yield Plans(graph, smallest, FLASH_PRICES[-1])
    if options.optimize == "flash" and options.ram_limit is not None:
        # The kernels that take least RAM may be too large at any price that has been tried.
        yield Plans(graph, replace(options, optimize="speed"))


def _in_order(plans: Plans) -> Iterator[Program]:
    """The plans, best first. The rest are computed only if the preferred one is rejected."""
    yield plans.preferred
    yield from plans.all()


def _ram_message(least: Program, options: Options) -> str:
    live = live_bytes(least)
    peak = max(live)
    steps = [each.step for each, size in zip(least.schedule, live, strict=True) if size == peak]
    slots = sum(port.tensor.type.bytes for port in least.inputs) * least.has_input_slots
    return (
        f"it needs at least {ram_bytes(least):,} bytes of RAM, and the limit is "
        f"{options.ram_limit:,}: {least.arena_bytes:,} of arena, {least.state_bytes:,} of state, "
        f"{least.stack_bytes or 0:,} of stack and {ENGINE_BYTES} for the engine. "
        f"The arena is fullest at {_names(steps)}."
        + (f" --external-inputs takes up to {slots:,} bytes of input out of it." if slots else "")
    )


def _flash_message(least: Program, size: int, options: Options) -> str:
    weights = Counter({step: step.constant_bytes for step in least.steps})
    within = "" if options.ram_limit is None else " within that RAM"
    return (
        f"it needs at least {size:,} bytes of flash{within}, and the limit is "
        f"{options.flash_limit:,}. Constants take {weights.total():,}, most of them for "
        f"{_names([step for step, _ in weights.most_common(3)])}."
    )


def _names(steps: list[Step]) -> str:
    names = list(dict.fromkeys(str(s.origins[0]) if s.origins else repr(s.name) for s in steps))
    more = len(names) - _LAYERS_NAMED
    return ", ".join(names[:_LAYERS_NAMED]) + (f" and {more} more" if more > 0 else "")
