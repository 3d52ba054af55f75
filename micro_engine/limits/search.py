"""Finds the fastest plan within `--ram-limit` and `--flash-limit`, or says why there is none."""

from collections import Counter
from collections.abc import Iterator

from micro_engine.errors import Error
from micro_engine.graph import Graph
from micro_engine.image import serialize
from micro_engine.limits.footprint import ENGINE_BYTES, flash_bytes, ram_bytes
from micro_engine.lowering import Plans, lower, prove
from micro_engine.lowering.liveness import live_bytes
from micro_engine.lowering.objective import FLASH_PRICES
from micro_engine.options import Options
from micro_engine.program import Program, Step

# Flash prices, in cycles per byte. Trying one costs a build, so every second one is skipped.
_PRICES = (0, *FLASH_PRICES[::2])
_LAYERS_NAMED = 6


def lower_within_limits(graph: Graph, options: Options) -> Program:
    if options.ram_limit is None and options.flash_limit is None:
        return lower(graph, options)
    too_much_ram, too_much_flash = list[Program](), dict[Program, int]()
    for price in _PRICES if options.flash_limit is not None else (0,):
        for plan in _in_order(Plans(graph, options, price)):
            if options.ram_limit is not None and ram_bytes(plan) > options.ram_limit:
                too_much_ram.append(plan)
                continue
            program = prove(plan)
            if options.flash_limit is None:
                return program
            too_much_flash[program] = flash_bytes(program, serialize(program, debug=options.debug))
            if too_much_flash[program] <= options.flash_limit:
                return program
            break  # slower plans at this price only lengthen the schedule, so raise the price
    if too_much_flash:
        least = min(too_much_flash, key=too_much_flash.__getitem__)
        raise Error(_flash_message(least, too_much_flash[least], options))
    raise Error(_ram_message(min(too_much_ram, key=ram_bytes), options))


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
