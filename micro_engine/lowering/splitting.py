"""Splits the arena for `--fast-ram`: scratch and the hottest buffers first, and then the rest.

The two parts are still one range of offsets, so the plan also runs in a single buffer.
"""

from collections import defaultdict
from dataclasses import replace

from micro_engine.errors import require
from micro_engine.lowering.liveness import live_spans
from micro_engine.lowering.memory import blocks_of
from micro_engine.lowering.planner import fill, plan, subproblem
from micro_engine.program import Buffer, Program

_CYCLES_PER_LOAD = 4  # about how often a kernel's inner loop reads an input


def split(program: Program, fast_bytes: int, *, keep_all: bool) -> Program:
    """The planned program, with at most `fast_bytes` of its arena in the first part."""
    if program.arena_bytes <= fast_bytes:
        return replace(program, fast_arena_bytes=program.arena_bytes)
    spans, scratch = live_spans(program, keep_all=keep_all), set(program.scratch.values())
    accesses = _accesses(program)
    hottest = sorted(spans, key=lambda each: (each not in scratch, -accesses[each] / each.bytes))
    blocks, overlaps = blocks_of(program, {buffer: spans[buffer] for buffer in hottest})

    placed = fill(blocks, overlaps, fast_bytes)
    require(
        placed,
        f"--fast-ram {fast_bytes:,} holds none of its buffers, of which the smallest takes "
        f"{min(block.size for block in blocks):,} bytes",
    )
    boundary = max(at + blocks[index].size for index, at in placed.items())
    if rest := [index for index in range(len(blocks)) if index not in placed]:
        addresses = plan(*subproblem(blocks, overlaps, rest))
        placed |= {index: boundary + at for index, at in zip(rest, addresses, strict=True)}
    return replace(
        program,
        addresses={**program.addresses, **{hottest[index]: at for index, at in placed.items()}},
        arena_bytes=max(at + blocks[index].size for index, at in placed.items()),
        fast_arena_bytes=boundary,
    )


def _accesses(program: Program) -> dict[Buffer, float]:
    """An estimate of the loads and stores of each buffer in a run.

    Every element is written once and read at least once. A step that takes longer than that
    accounts for, as a convolution does, is reading its inputs or its scratch again.
    """
    accesses: dict[Buffer, float] = defaultdict(float)
    for step in filter(lambda each: each.kernel, program.steps):
        read = [tensor for tensor in step.inputs if tensor in program.places]
        reread = [program.places[tensor].buffer for tensor in read]
        reread += [program.scratch[step]] if step in program.scratch else []
        for tensor in (*read, *step.outputs):
            accesses[program.places[tensor].buffer] += tensor.type.size
        for buffer in reread:
            accesses[buffer] += step.cycles / _CYCLES_PER_LOAD / len(reread)
    return accesses
