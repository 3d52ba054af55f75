"""Gives each buffer its address: from the planner in the arena, and in order in the state."""

from dataclasses import replace
from itertools import accumulate

from micro_engine.errors import require
from micro_engine.lowering.liveness import Span, live_spans, permitted_overlaps
from micro_engine.lowering.planner import Block, OverlapOffsets, plan
from micro_engine.program import Buffer, Program

ALIGNMENT = 8
MAX_MEMORY_BYTES = 1 << 30


def allocate(program: Program, *, keep_all: bool) -> Program:
    """With `keep_all` no tensor's memory is used again, so that all can be read after a run."""
    spans = live_spans(program, keep_all=keep_all)
    addresses = dict(zip(spans, plan(*blocks_of(program, spans)), strict=True))
    arena_bytes = max(_aligned(at + buffer.bytes) for buffer, at in addresses.items())

    buffers = dict.fromkeys(place.buffer for place in program.places.values())
    states = [buffer for buffer in buffers if buffer.region == "state"]
    *starts, state_bytes = accumulate((_aligned(buffer.bytes) for buffer in states), initial=0)
    addresses.update(zip(states, starts, strict=True))
    require(
        max(arena_bytes, state_bytes) <= MAX_MEMORY_BYTES,
        f"it needs more than the limit of {MAX_MEMORY_BYTES >> 20} MiB of memory",
    )
    return replace(program, addresses=addresses, arena_bytes=arena_bytes, state_bytes=state_bytes)


def blocks_of(program: Program, spans: dict[Buffer, Span]) -> tuple[list[Block], OverlapOffsets]:
    """The buffers as the planner sees them, in the order of `spans`."""
    number = {buffer: index for index, buffer in enumerate(spans)}
    blocks = [Block(_aligned(buffer.bytes), *span) for buffer, span in spans.items()]
    return blocks, {
        (number[written], number[read]): _aligned(offset)
        for (written, read), offset in permitted_overlaps(program, spans).items()
    }


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
