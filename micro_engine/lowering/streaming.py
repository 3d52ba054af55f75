"""Decides which steps of the main stage run depth first, and rewrites the program to match.

The decision rests on estimates. Lowering plans memory for several partitions, and keeps the best.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby

from micro_engine.lowering.depth_first import calls_in_run, run_depth_first
from micro_engine.lowering.liveness import live_spans, permitted_overlaps
from micro_engine.lowering.selection import Selection
from micro_engine.ops.traits import traits_of
from micro_engine.program import CALL_CYCLES, Buffer, Call, Frame, Item, Place, Program, Step

_MAX_RUN = 48  # the most steps in a depth-first run, which keeps the search linear
_OVERLAP_SHARE = 0.8  # estimated overlap of a run's input and output, as a share of the smaller


@dataclass(frozen=True)
class Section:
    """Items `start` to `end` of the main stage: one alone, or several as a depth-first run."""

    start: int
    end: int
    is_low_ram: bool  # whether it runs on the kernels that take least RAM
    ram: float
    cycles: float  # with the price of any further flash
    steps: tuple[Step, ...]
    overlap: float  # what `ram` would grow by, if its output did not overlap its input


@dataclass(frozen=True, eq=False)
class Streaming:
    program: Program  # with the fastest kernels, and not yet planned
    selection: Selection  # which has other kernels for the same work

    @cached_property
    def unstreamed(self) -> tuple[Section, ...]:
        """Each item by itself, on its fastest kernel."""
        return tuple(
            self._alone(index, steps, False) for index, steps in enumerate(self._steps[:-1])
        )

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
            best.append(min(ways, key=lambda way: way[:2]))
        chosen, end = [], len(self._sections)
        while last := best[end][2]:
            chosen.append(last)
            end = last.start
        return tuple(reversed(chosen))

    def by_frames(self, exponent: float) -> tuple[Section, ...]:
        """`unstreamed`, but with the best run around each step that works frame by frame.

        The best is the least in time * RAM^`exponent`.
        """

        def weigh(sections: Sequence[Section]) -> float:
            peak = max(each.ram for each in sections)
            return float(sum(each.cycles for each in sections) * peak**exponent)

        best = self.unstreamed
        for index, steps in enumerate(self._steps[:-1]):
            node = self.selection.node_of(steps[-1])
            if not (node and traits_of(node).by_frames):
                continue
            at = {each.start: number for number, each in enumerate(best)}
            at[len(self._sections)] = len(best)
            runs = (
                run for ending in self._sections[index:] for run in ending if run.start <= index
            )
            ways = (
                (*best[: at[run.start]], run, *best[at[run.end] :])
                for run in runs
                if run.start in at and run.end in at
            )
            best = min((best, *ways), key=weigh)
        return best

    def resized(self, section: Section, spare_bytes: float) -> Section:
        """With the fastest kernels that take at most `spare_bytes` more RAM, or else the least."""
        if not self._can_join[section.start]:
            return section
        old, resized = section.steps, self.selection.resized
        if len(old) == 1:
            step = resized(old[0], spare_bytes, is_in_run=False)
            return self._alone(section.start, (step,), section.is_low_ram)
        shared = _shared_scratch(old)
        new = tuple(
            step  # its scratch is its own, and would add to that of the others
            if step.rows.keeps_scratch
            else resized(step, spare_bytes + shared - step.scratch_bytes, is_in_run=True)
            for step in old
        )
        ram = section.ram + _shared_scratch(new) - shared
        return replace(section, steps=new, ram=ram, cycles=sum(map(self._cycles_in_run, new)))

    def apply(self, sections: Sequence[Section]) -> Program:
        program, items, rings = self.program, list[Item](), dict[Buffer, Buffer]()
        scratch = dict(program.scratch)
        for section in sections:
            start, end, steps = section.start, section.end, section.steps
            if not self._can_join[start]:
                items.append(program.main.items[start])
                continue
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

    def _cycles_in_run(self, step: Step) -> float:
        selection, calls = self.selection, calls_in_run(step)
        return (
            selection.cycles_in_run(step) + CALL_CYCLES * calls + selection.surcharge(step, calls)
        )

    @cached_property
    def _steps(self) -> list[tuple[Step, ...]]:
        """The steps of each item of the main stage, and then the steps of the last stage."""
        frames = [*(Frame("", (item,)) for item in self.program.main.items), self.program.last]
        return [tuple(frame.steps()) for frame in frames]

    @cached_property
    def _low_ram_steps(self) -> list[Step]:
        """For each item, its low-RAM step if it can join a run; otherwise a placeholder step."""
        return [
            self.selection.low_ram(steps[0]) if joins else steps[-1]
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
    def _live(self) -> list[int]:
        """For each item, the bytes that are in use just before it."""
        changes = (
            sum(b.bytes for b in self._starting[index]) - sum(b.bytes for b in self._ending[index])
            for index in range(-1, len(self._can_join))
        )
        return list(accumulate(changes))

    @cached_property
    def _savings(self) -> dict[Buffer, int]:
        """For each buffer that may overlap another, by how many bytes. It may be negative."""
        savings: dict[Buffer, int] = {}
        overlaps = permitted_overlaps(self.program, live_spans(self.program))
        for (written, read), offset in overlaps.items():
            saving = min(written.bytes - offset, read.bytes)
            savings[written] = max(savings.get(written, saving), saving)
        return savings

    @cached_property
    def tensor_bytes(self) -> int:
        """The most that is ever live, if no tensor overlaps another and none is streamed. A layer
        and its residual epilogue then have a result each."""
        written = (sum(b.bytes for b in self._starting[i]) for i in range(len(self._live)))
        late = (
            any(each and each.is_late for s in steps for each in s.rows.inputs)
            for steps in self._steps
        )
        return max(
            live + size * (1 + is_late)
            for live, size, is_late in zip(self._live, written, late, strict=True)
        )

    def _alone(self, index: int, steps: tuple[Step, ...], is_low_ram: bool) -> Section:
        starting = self._starting[index]
        # Savings were worked out for the fastest kernel, which may write further ahead.
        nearer = self._steps[index][-1].rows.ahead_bytes - steps[-1].rows.ahead_bytes
        savings = [self._savings[b] + nearer for b in starting if b in self._savings]
        overlap = max([0, *savings])
        cycles = sum(step.cycles + CALL_CYCLES + self.selection.surcharge(step) for step in steps)
        ram = self._live[index] + sum(buffer.bytes for buffer in starting) - overlap
        ram += max(step.scratch_bytes for step in steps)
        return Section(index, index + 1, is_low_ram, ram, cycles, steps, overlap)

    @cached_property
    def _sections(self) -> list[list[Section]]:
        """For each item, the sections that end with it."""
        sections = [[section] for section in self.unstreamed]
        for start in (index for index, joins in enumerate(self._can_join) if joins):
            sections[start].append(self._alone(start, (self._low_ram_steps[start],), True))
            for run in self._runs(start, self._live[start]):
                sections[run.end - 1].append(run)
        return sections

    def _runs(self, start: int, live: int) -> Iterator[Section]:
        """All depth-first runs that begin at item `start`, where `live` bytes are in use."""
        cycles, scratch, consumed = 0.0, 0, 0
        kept: set[Buffer] = set()
        for index in range(start, min(start + _MAX_RUN, len(self._can_join))):
            if not self._can_join[index]:
                return
            step = self._low_ram_steps[index]
            cycles += self._cycles_in_run(step)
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
                steps = tuple(self._low_ram_steps[start : index + 1])
                yield Section(
                    start, index + 1, True, live + scratch - overlap, cycles, steps, overlap
                )


def _shared_scratch(steps: Sequence[Step]) -> int:
    return max(step.scratch_bytes * (not step.rows.keeps_scratch) for step in steps)


def _grouped(spans: dict[Buffer, tuple[int, int]], end: int) -> dict[int, list[Buffer]]:
    groups = defaultdict(list)
    for buffer, span in spans.items():
        groups[span[end]].append(buffer)
    return groups
