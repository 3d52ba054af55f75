"""Proves a memory plan by following the schedule and tracking what each byte holds.

It shares no code with the planner or with liveness, and trusts only each step's `Rows`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Tensor
from micro_engine.program import Buffer, Instruction, Lifetime, Place, Program, flatten

_APART = 1 << 40  # bytes between the made-up bases of the arena, the state and each user input


class PlanError(AssertionError):
    """The compiler has made a plan that would compute something wrong."""


class _Piece(NamedTuple):
    """Addresses `start` to `end`, which hold the bytes of `buffer` from `start - origin` on."""

    start: int
    end: int
    buffer: Buffer
    origin: int


class _When(NamedTuple):
    """The schedule positions that bound an instruction's effects.

    None shows while the engine's position is at most `first`, and all do once it is past `last`.
    """

    first: int
    last: int


def check(program: Program) -> dict[Buffer, Lifetime]:
    """For each buffer, the positions between which the user may read it. Raises `PlanError`."""
    for buffer, at in program.addresses.items():
        limit = program.arena_bytes if buffer.region == "arena" else program.state_bytes
        _prove(at >= 0 and at % 8 == 0 and at + buffer.bytes <= limit, buffer, "is out of bounds")
        is_split = buffer.region == "arena" and at < program.fast_arena_bytes < at + buffer.bytes
        _prove(not is_split, buffer, "lies in both parts of the arena")
    run, init = _Run(program), len(flatten(program.init))
    for port in program.inputs:
        run.write(program.places[port.tensor], 0, port.tensor.type.bytes, _When(-1, -1))
    for position, when in _path(program.schedule, 0, len(program.schedule)):
        run.is_running = position >= init
        run.execute(program.schedule[position], when)
    for port in program.outputs:
        run.read(program.places[port.tensor], 0, port.tensor.type.bytes)
    return {buffer: Lifetime(at, run.overwritten.get(buffer)) for buffer, at in run.ready.items()}


def _prove(condition: object, buffer: Buffer, fault: str) -> None:
    if not condition:
        raise PlanError(f"the memory plan is wrong: {buffer.name!r} {fault}")


def _path(
    schedule: tuple[Instruction, ...], start: int, end: int, loop: _When | None = None
) -> Iterator[tuple[int, _When]]:
    """Positions in an order that takes both arms of each branch, and each loop twice.

    An instruction inside a loop gets the `_When` of the whole outermost loop. That includes the
    loop's first position, where `me_step` stops again after each iteration.
    """
    loops = {
        instruction.first: position
        for position, instruction in enumerate(schedule[start:end], start)
        if instruction.action == "jump" and instruction.first <= position
    }
    position = start
    while position < end:
        if position in loops:
            jump = loops[position]
            body = list(_path(schedule, position, jump, loop or _When(position - 1, jump)))
            yield from body + body
            position = jump + 1
        else:
            yield position, loop or _When(position, position)
            position += 1


@dataclass
class _Run:
    program: Program
    # In order of address. Neighbours that continue each other are one piece, so whatever is held
    # without a gap is found in one look-up, however many calls wrote it.
    memory: list[_Piece] = field(default_factory=list)
    ready: dict[Buffer, int] = field(default_factory=dict)
    overwritten: dict[Buffer, int] = field(default_factory=dict)
    written: dict[Buffer, tuple[int, int]] = field(default_factory=dict)  # by its latest write
    is_running: bool = False  # it is past the init stage

    def execute(self, instruction: Instruction, when: _When) -> None:
        action, step, first, count = instruction
        if action == "jump":
            return
        places, rows, last = self.program.places, step.rows, first + count - 1
        scratch = self.program.scratch.get(step)
        if scratch and first and rows.keeps_scratch:
            self.read(Place(scratch), 0, scratch.bytes)

        reads = []
        for index, tensor in enumerate(step.inputs):
            if tensor in places:
                receptive = rows.receptive_field(index)
                bounds = (
                    (receptive.start(first), receptive.end(last))
                    if receptive
                    else (0, tensor.type.bytes)
                )
                pieces = self.read(places[tensor], *map(int, bounds))
                row_bytes = receptive.row_bytes if receptive else 0
                self._prove_layout(tensor, pieces, row_bytes, bool(receptive and receptive.axis))
                reads += [(index, piece) for piece in pieces]
        if rows.has_gaps and (shared := places[step.outputs[0]].buffer) in self.written:
            self.read(Place(shared), *self.written[shared])
        writes = []
        for index, tensor in enumerate(step.outputs):
            size = rows.bytes_written(index)
            bounds = (first * size, (last + 1) * size) if size else (0, tensor.type.bytes)
            pieces = self.write(places[tensor], *bounds, when)
            self._prove_layout(tensor, pieces, size, may_wrap=False)
            writes += [(index if size else -1, piece) for piece in pieces]
        if scratch:
            writes += [(-1, piece) for piece in self.write(Place(scratch), 0, scratch.bytes, when)]

        for number, (output, written) in enumerate(writes):
            for _, other in writes[:number]:
                _prove(not _meet(written, other), written.buffer, "overlaps what its step writes")
            for index, read in reads:
                if _meet(written, read):
                    safe = output == 0 and self._stays_behind(instruction, written, index, read)
                    _prove(safe, read.buffer, f"is overwritten while {step.name!r} reads it")

    def _prove_layout(
        self, tensor: Tensor, pieces: list[_Piece], row_bytes: int, may_wrap: bool
    ) -> None:
        """`may_wrap`: the kernel finds each row through `me_at`, so it can pass a ring's end."""
        buffer, offset = self.program.places[tensor]
        _prove(offset % 4 == 0, buffer, "has a view that is misaligned")
        if buffer.turn and offset < buffer.new_rows_at and self.is_running:
            # A later run finds the rows elsewhere, perhaps on both sides of the ring's end.
            _prove(may_wrap, buffer, "turns, and is used by a kernel that cannot follow it")
            sizes = offset, buffer.turn, buffer.head_at
            _prove(not any(size % row_bytes for size in sizes), buffer, "turns by part of a row")
        elif buffer.turn and offset < buffer.head_at and self.is_running:
            is_plain = offset == buffer.new_rows_at or may_wrap
            _prove(is_plain and buffer.head_at % buffer.turn == 0, buffer, "wraps in its new rows")
        if buffer.is_ring:
            # The runtime wraps round from the tensor's address, so that must be the ring's too.
            _prove(offset == 0, buffer, "is a ring with an offset")
            _prove(row_bytes and buffer.bytes % row_bytes == 0, buffer, "does not hold whole rows")
            _prove(may_wrap or len(pieces) <= 1, buffer, "wraps round within a call")

    def _stays_behind(
        self, instruction: Instruction, written: _Piece, index: int, read: _Piece
    ) -> bool:
        """Whether each row's writes to output 0 end below the unread part of input `index`."""
        _, step, first, count = instruction
        receptive, rows = step.rows.receptive_field(index), np.arange(first, first + count + 1)
        source = read.origin + self.program.places[step.inputs[index]].offset
        output = written.origin + self.program.places[step.outputs[0]].offset
        if not receptive or read.buffer.is_ring or written.buffer.is_ring:
            return False
        unread = source + receptive.start(rows)
        if receptive.is_late:
            return bool(output + rows[-1] * step.rows.output_bytes <= unread[0])
        if step.rows.reads_first:  # reads and writes advance evenly, so a row's two ends decide
            return bool((output + rows * step.rows.output_bytes <= unread).all())
        reached = np.minimum(rows[:-1] + step.rows.block, rows[-1]) * step.rows.output_bytes
        return bool((output + reached <= unread[:-1]).all())

    def read(self, place: Place, start: int, end: int) -> list[_Piece]:
        pieces = self._pieces(place, start, end)
        for piece in pieces:
            held = self.memory[self._touching(piece)]
            is_held = held and _is_alike(held[0], piece)
            is_held = is_held and held[0].start <= piece.start and piece.end <= held[0].end
            _prove(is_held, place.buffer, "is read where it is not held")
        return pieces

    def write(self, place: Place, start: int, end: int, when: _When) -> list[_Piece]:
        pieces = self._pieces(place, start, end)
        for piece in pieces:
            touched = self._touching(piece)
            held = self.memory[touched]
            for old in held:
                if old.buffer is not piece.buffer:
                    self.overwritten.setdefault(old.buffer, when.first)
            below = [old._replace(end=piece.start) for old in held[:1] if old.start < piece.start]
            above = [old._replace(start=piece.end) for old in held[-1:] if old.end > piece.end]
            self.memory[touched] = [*below, piece, *above]
            self._join(touched.start + len(below) + 1)
            self._join(touched.start + len(below))
        self.ready[place.buffer] = when.last + 1
        self.written[place.buffer] = place.offset + start, place.offset + end
        return pieces

    def _join(self, index: int) -> None:
        """Make one piece of those at `index - 1` and `index`, if the second continues the first."""
        if 0 < index < len(self.memory):
            low, high = self.memory[index - 1 : index + 1]
            if low.end == high.start and _is_alike(low, high):
                self.memory[index - 1 : index + 1] = [low._replace(end=high.end)]

    def _touching(self, piece: _Piece) -> slice:
        return slice(
            bisect_right(self.memory, piece.start, key=lambda held: held.end),
            bisect_left(self.memory, piece.end, key=lambda held: held.start),
        )

    def _pieces(self, place: Place, start: int, end: int) -> list[_Piece]:
        buffer, start, end = place.buffer, start + place.offset, end + place.offset
        if buffer.input is not None and not self.program.has_input_slots:
            base = _APART * (2 + buffer.input)
        else:
            base = self.program.addresses[buffer] + _APART * (buffer.region == "state")
        _prove(buffer.is_ring or end <= buffer.bytes, buffer, "is used beyond its end")
        pieces = []
        while start < end:
            lap = start - start % buffer.bytes
            stop = min(end, lap + buffer.bytes)
            pieces.append(_Piece(base + start - lap, base + stop - lap, buffer, base - lap))
            start = stop
        return pieces


def _is_alike(a: _Piece, b: _Piece) -> bool:
    """Whether both would hold the same byte of the same buffer at any one address."""
    return a.buffer is b.buffer and a.origin == b.origin


def _meet(a: _Piece, b: _Piece) -> bool:
    return a.start < b.end and b.start < a.end
