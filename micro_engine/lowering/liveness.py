"""When each buffer is needed, and how far one may be laid over another."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from micro_engine.program import Buffer, Instruction, Program


class Span(NamedTuple):
    """The first and the last schedule position at which a buffer is needed."""

    first: int
    last: int


def live_spans(program: Program, *, keep_all: bool = False) -> dict[Buffer, Span]:
    """Of each buffer in the arena. Input slots are filled before position 0."""
    slots = program.inputs if program.has_input_slots else ()
    spans = {program.places[port.tensor].buffer: Span(-1, -1) for port in slots}

    def use(buffer: Buffer, position: int) -> None:
        if buffer.region == "arena" and (buffer.input is None or slots):
            spans[buffer] = Span(spans.get(buffer, Span(position, position)).first, position)

    for position, (action, step, destination, _) in enumerate(program.schedule):
        for tensor in (*step.inputs, *step.outputs):
            if tensor in program.places and action != "jump":
                use(program.places[tensor].buffer, position)
        if step in program.scratch:
            use(program.scratch[step], position)
        if action == "jump" and destination <= position:  # what a loop reads, it reads again
            for buffer, (first, last) in spans.items():
                if first < destination <= last:
                    use(buffer, position)
    for tensor in program.places if keep_all else (port.tensor for port in program.outputs):
        use(program.places[tensor].buffer, len(program.schedule))
    return spans


def live_bytes(program: Program) -> list[int]:
    """For each schedule position, the bytes of the planned arena that some live buffer covers."""
    spans, waiting = live_spans(program), 0
    born, live, totals = sorted(spans, key=spans.__getitem__), list[Buffer](), []
    for position in range(len(program.schedule)):
        while waiting < len(born) and spans[born[waiting]].first <= position:
            live.append(born[waiting])
            waiting += 1
        live = [buffer for buffer in live if spans[buffer].last >= position]
        covered = top = 0
        for start, size in sorted((program.addresses[buffer], buffer.bytes) for buffer in live):
            covered += max(start + size - max(start, top), 0)
            top = max(top, start + size)
        totals.append(covered)
    return totals


class _Access(NamedTuple):
    """An instruction's use of operand `index`, which starts `offset` bytes into its buffer."""

    position: int
    instruction: Instruction
    index_: int
    offset: int


def permitted_overlaps(
    program: Program, spans: dict[Buffer, Span]
) -> dict[tuple[Buffer, Buffer], int]:
    """For a buffer that is filled while another is used up, how far below that it must start."""
    writes: dict[Buffer, list[_Access]] = defaultdict(list)
    reads: dict[Buffer, list[_Access]] = defaultdict(list)
    for position, instruction in enumerate(program.schedule):
        step = instruction.step
        for accesses, tensors in ((writes, step.outputs), (reads, step.inputs)):
            for index, tensor in enumerate(tensors):
                if tensor in program.places:
                    buffer, offset = program.places[tensor]
                    accesses[buffer].append(_Access(position, instruction, index, offset))

    whole = [buffer for buffer in spans if not buffer.is_ring]
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for buffer in whole:
        if reads[buffer] and reads[buffer][-1].position == spans[buffer].last:
            dying[spans[buffer].last].append(buffer)
    leads = {}
    for written in whole:
        if len({write.instruction.step for write in writes[written]}) != 1:
            continue  # an input, scratch, or a value that a loop or a branch sets in several places
        for position in range(spans[written].first, writes[written][-1].position + 1):
            for read in dying[position]:
                if spans[read].first < spans[written].first:
                    leads[written, read] = _lead(writes[written], reads[read], written.bytes)
    return leads


def _lead(writes: list[_Access], reads: list[_Access], size: int) -> int:
    """The most by which the writing ever gets ahead of the first byte that is still to be read."""
    lead, floor, pending = 0, size + max(_first_read(read) for read in reads), list(reads)
    for write in reversed(writes):
        while pending and pending[-1].position > write.position:
            floor = min(floor, _first_read(pending.pop()))
        _, step, first, count = write.instruction
        row_bytes = step.rows.output_bytes if write.index_ == 0 else 0
        rows = np.arange(first, first + count)
        ends = np.minimum(rows + step.rows.block, first + count) * row_bytes if row_bytes else size
        lead = max(lead, int(np.max(ends)) - floor)
        for read in reversed(pending):
            if read.position < write.position:
                break
            field = step.rows.receptive_field(read.index_)
            if field and step.rows.reads_first:
                starts = read.offset + field.start(rows + 1)
            else:
                starts = np.asarray(read.offset + (field.start(rows) if field else 0))
            lead = max(lead, int(np.max(ends - starts)))
    return min(lead, size)


def _first_read(read: _Access) -> int:
    field = read.instruction.step.rows.receptive_field(read.index_)
    return read.offset + (int(field.start(read.instruction.first)) if field else 0)
