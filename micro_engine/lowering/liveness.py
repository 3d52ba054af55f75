"""When each buffer is live, and how far a step's output may overlap its input."""

import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from micro_engine.program import Buffer, Instruction, Program


class Span(NamedTuple):
    """The first and the last schedule position at which a buffer is needed."""

    first: int
    last: int


def live_spans(program: Program, *, keep_all: bool = False) -> dict[Buffer, Span]:
    """The span of each buffer in the arena. Input slots are filled before position 0."""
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
        if action == "jump" and destination <= position:
            # A buffer from before a loop that is used inside it stays live for every iteration.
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
    """The overlap offset of each pair of buffers (written, read) that may share memory.

    `read` dies while `written` is being filled. They may overlap if `written` starts at least that
    many bytes below `read`.
    """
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
    overlaps = {}
    for written in whole:
        if len({write.instruction.step for write in writes[written]}) != 1:
            continue  # an input, scratch, or a buffer with several writers, as in a loop or branch
        for position in range(spans[written].first, writes[written][-1].position + 1):
            for read in dying[position]:
                if spans[read].first < spans[written].first:
                    overlaps[written, read] = _overlap_offset(writes[written], reads[read])
    return overlaps


def _overlap_offset(writes: list[_Access], reads: list[_Access]) -> int:
    """The most by which the end of a write is ever beyond the first byte still to be read.

    Each is counted from the start of its own buffer.
    """
    offset, pending = 0, list(reads)
    read_later = sys.maxsize  # the first byte that any call after the present one reads
    for write in reversed(writes):
        while pending and pending[-1].position > write.position:
            read_later = min(read_later, _first_read(pending.pop()))
        _, step, first, count = write.instruction
        row_bytes = step.rows.output_bytes if write.index_ == 0 else 0
        rows = np.arange(first, first + count)
        if row_bytes:
            ends = write.offset + np.minimum(rows + step.rows.block, first + count) * row_bytes
        else:
            ends = np.asarray(write.offset + step.outputs[write.index_].type.bytes)
        offset = max(offset, int(np.max(ends)) - read_later)
        for read in reversed(pending):
            if read.position < write.position:
                break
            field = step.rows.receptive_field(read.index_)
            if field and field.is_late:
                starts = np.asarray(_first_read(read))
            elif field and row_bytes and step.rows.reads_first:
                # Reads and writes advance evenly, so the call's start and each row's end decide.
                offset = max(offset, write.offset + first * row_bytes - _first_read(read))
                starts = read.offset + field.start(rows + 1)
            else:
                starts = np.asarray(read.offset + (field.start(rows) if field else 0))
            offset = max(offset, int(np.max(ends - starts)))
    return offset


def _first_read(read: _Access) -> int:
    field = read.instruction.step.rows.receptive_field(read.index_)
    return read.offset + (int(field.start(read.instruction.first)) if field else 0)
