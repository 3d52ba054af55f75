"""Decides which steps of the main stage run depth first, and rewrites the program to match.

The decision rests on estimates. Lowering plans memory for several partitions, and keeps the best.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from micro_engine.lowering.depth_first import rows_per_call, run_depth_first
from micro_engine.lowering.liveness import live_spans, permitted_overlaps
from micro_engine.program import CALL_CYCLES, Buffer, Call, Frame, Item, Place, Program, Step

_MAX_RUN = 48  # the most steps in a depth-first run, which keeps the search linear
_OVERLAP_SHARE = 0.8  # estimated overlap of a run's input and output, as a share of the smaller


class Section(NamedTuple):
    """Items `start` to `end` of the main stage: one alone, or several as a depth-first run."""

    start: int
    end: int
    is_low_ram: bool  # whether it runs on the kernels that take least RAM
    ram: float
    cycles: float


@dataclass(frozen=True, eq=False)
class Streaming:
    program: Program  # with the fastest kernels, and not yet planned
    low_ram: Callable[[Step], Step]  # the same work, on the kernel that takes least RAM

    @cached_property
    def least_ram(self) -> float:
        peaks = [0.0]
        for sections in self._sections:
            peaks.append(min(max(peaks[section.start], section.ram) for section in sections))
        return peaks[-1]

    def partition(self, ram: float) -> tuple[Section, ...]:
        """The fastest split into sections that fits `ram`, or else that exceeds it least."""
        best: list[tuple[float, float, Section | None]] = [(0, 0, None)]
        for sections in self._sections:
            ways = [
                (best[s.start][0] + max(s.ram - ram, 0) ** 4, best[s.start][1] + s.cycles, s)
                for s in sections
            ]
            best.append(min(ways))
        chosen, end = [], len(self._sections)
        while last := best[end][2]:
            chosen.append(last)
            end = last.start
        return tuple(reversed(chosen))

    def apply(self, sections: tuple[Section, ...]) -> Program:
        program, items, rings = self.program, list[Item](), dict[Buffer, Buffer]()
        scratch = dict(program.scratch)
        for start, end, is_low_ram, _, _ in sections:
            if not is_low_ram:
                items.append(program.main.items[start])
                continue
            steps = self._low_ram_steps[start:end]
            shared = Buffer(f"{steps[0].name}/scratch", _shared_scratch(steps))
            for step in steps:
                own = Buffer(f"{step.name}/scratch", step.scratch_bytes)
                if step.scratch_bytes:
                    scratch[step] = own if step.rows.keeps_scratch else shared
            if len(steps) == 1:
                items.append(Call.whole(steps[0]))
                continue
            run = run_depth_first(steps, program.places, self._inner(start, end))
            items.append(Frame(f"depth_first_{start}", tuple(run.calls)))
            rings |= {
                old: replace(old, bytes=size, is_ring=True) for old, size in run.rings.items()
            }
        places = {
            tensor: Place(rings.get(buffer, buffer), offset)
            for tensor, (buffer, offset) in program.places.items()
        }
        return replace(program, main=Frame("main", tuple(items)), places=places, scratch=scratch)

    @cached_property
    def _steps(self) -> list[list[Step]]:
        """The steps of each item of the main stage, and then the steps of the last stage."""
        frames = [*(Frame("", (item,)) for item in self.program.main.items), self.program.last]
        return [list(frame.steps()) for frame in frames]

    @cached_property
    def _low_ram_steps(self) -> list[Step]:
        """For each item, its low-RAM step if it can join a run; otherwise a placeholder step."""
        return [
            self.low_ram(steps[0]) if joins else steps[-1]
            for steps, joins in zip(self._steps, self._can_join, strict=False)
        ]

    @cached_property
    def _can_join(self) -> list[bool]:
        """Whether each item can join a run. A run reorders work, so needs write-once outputs."""
        places = self.program.places
        writers = Counter(
            places[t].buffer for step in self.program.steps if step.kernel for t in step.outputs
        )
        return [
            isinstance(item, Call)
            and all(writers[places[t].buffer] <= 1 for t in item.step.outputs)
            for item in self.program.main.items
        ]

    @cached_property
    def _spans(self) -> dict[Buffer, tuple[int, int]]:
        """The first and the last item that uses each buffer of the arena."""
        program, spans = self.program, dict[Buffer, tuple[int, int]]()
        uses = [(-1, port.tensor) for port in program.inputs]
        for index, steps in enumerate(self._steps):
            uses += [(index, t) for step in steps for t in (*step.inputs, *step.outputs)]
        uses += [(len(self._steps), port.tensor) for port in program.outputs]
        planned = live_spans(program)
        for index, tensor in uses:
            if tensor in program.places and (buffer := program.places[tensor].buffer) in planned:
                spans[buffer] = spans.get(buffer, (index,))[0], index
        return spans

    @cached_property
    def _by_rows(self) -> set[Buffer]:
        """The buffers that are written and read from end to end, row by row."""
        places, written, otherwise = self.program.places, set(), set()
        for index, steps in enumerate(self._steps):
            joins = index < len(self._can_join) and self._can_join[index]
            for step in [self._low_ram_steps[index]] if joins else steps:
                if joins and step.rows.output_bytes and step.rows.count > 1:
                    written.add(places[step.outputs[0]].buffer)
                for number, tensor in enumerate(step.inputs):
                    if tensor in places and step.kernel:
                        buffer = places[tensor].buffer
                        if not (
                            joins
                            and step.rows.receptive_field(number)
                            and tensor.type.bytes == buffer.bytes
                        ):
                            otherwise.add(buffer)
        return {
            buffer
            for buffer in written - otherwise
            if self._spans[buffer][0] < self._spans[buffer][1]
        }

    @cached_property
    def _starting(self) -> dict[int, list[Buffer]]:
        return _grouped(self._spans, 0)

    @cached_property
    def _ending(self) -> dict[int, list[Buffer]]:
        return _grouped(self._spans, 1)

    def _inner(self, start: int, end: int) -> set[Buffer]:
        starting = (buffer for index in range(start, end) for buffer in self._starting[index])
        return {b for b in starting if b in self._by_rows and self._spans[b][1] < end}

    @cached_property
    def _ring_bytes(self) -> dict[Buffer, int]:
        """Each ring buffer's size in the longest possible run: an upper bound for shorter runs."""
        sizes: dict[Buffer, int] = {}
        for joins, group in groupby(range(len(self._can_join)), self._can_join.__getitem__):
            if joins:
                indices = list(group)
                start, end = indices[0], indices[-1] + 1
                steps = self._low_ram_steps[start:end]
                sizes |= run_depth_first(steps, self.program.places, self._inner(start, end)).rings
        return sizes

    @cached_property
    def _sections(self) -> list[list[Section]]:
        """For each item, the sections that end with it."""
        program, count = self.program, len(self._can_join)
        savings: dict[Buffer, int] = defaultdict(int)
        for (written, read), offset in permitted_overlaps(program, live_spans(program)).items():
            savings[written] = max(savings[written], min(written.bytes - offset, read.bytes))

        sections: list[list[Section]] = [[] for _ in range(count)]
        live = sum(buffer.bytes for buffer in self._starting[-1]) - sum(
            b.bytes for b in self._ending[-1]
        )
        for start in range(count):
            starting = self._starting[start]
            alone = (
                live
                + sum(buffer.bytes for buffer in starting)
                - max(map(savings.__getitem__, starting), default=0)
            )
            choices = {False: self._steps[start]}
            if self._can_join[start]:
                choices[True] = [self._low_ram_steps[start]]
                for run in self._runs(start, live):
                    sections[run.end - 1].append(run)
            for is_low_ram, steps in choices.items():
                ram = alone + max(step.scratch_bytes for step in steps)
                sections[start].append(
                    Section(start, start + 1, is_low_ram, ram, sum(s.cycles for s in steps))
                )
            live += sum(b.bytes for b in starting) - sum(b.bytes for b in self._ending[start])
        return sections

    def _runs(self, start: int, live: int) -> Iterator[Section]:
        """All depth-first runs that begin at item `start`, where `live` bytes are in use."""
        cycles = scratch = consumed = 0
        kept: set[Buffer] = set()
        for index in range(start, min(start + _MAX_RUN, len(self._can_join))):
            if not self._can_join[index]:
                return
            step = self._low_ram_steps[index]
            cycles += step.cycles + CALL_CYCLES * step.rows.count // rows_per_call(step)
            live += sum(buffer.bytes for buffer in self._starting[index])
            live += step.scratch_bytes * step.rows.keeps_scratch
            scratch = max(scratch, _shared_scratch([step]))
            kept.update(self._starting[index])
            for buffer in self._ending[index]:
                if buffer in kept:
                    live -= buffer.bytes - self._ring_bytes.get(buffer, buffer.bytes)
                    kept.remove(buffer)
                elif any(step.rows.inputs):
                    consumed = max(consumed, buffer.bytes)
            if index > start:
                overlap = _OVERLAP_SHARE * min(consumed, max((b.bytes for b in kept), default=0))
                yield Section(start, index + 1, True, live + scratch - overlap, cycles)


def _shared_scratch(steps: list[Step]) -> int:
    return max(step.scratch_bytes * (not step.rows.keeps_scratch) for step in steps)


def _grouped(spans: dict[Buffer, tuple[int, int]], end: int) -> dict[int, list[Buffer]]:
    groups = defaultdict(list)
    for buffer, span in spans.items():
        groups[span[end]].append(buffer)
    return groups
