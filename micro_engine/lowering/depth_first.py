"""Runs consecutive steps a few rows at a time, so that the tensors between them never exist whole.

The schedule is driven by demand: a step computes its next rows only when a later step needs them.
Nothing is computed twice. Each tensor between steps gets the smallest ring buffer for that order.
"""

import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from micro_engine.graph import Tensor
from micro_engine.program import Buffer, Call, Place, ReceptiveField, Step

_LEAST_CALL_BYTES = 96  # below this, a call costs more in time and flash than it saves in RAM
_MOST_CALLS = 512  # per step; bounds the length of the schedule and the time to plan it


@dataclass(frozen=True)
class Run:
    calls: list[Call]
    rings: dict[Buffer, int]  # the buffers that become ring buffers, with their new sizes in bytes


def rows_per_call(step: Step) -> int:
    """At least a line of an image; otherwise an even number, since GEMM tiles pair their rows."""
    output, rows = step.outputs[0].type, step.rows
    if not rows.output_bytes:
        return rows.count
    is_image = output.rank == 4 and min(output.shape[1:3]) > 1
    line = output.bytes // (output.shape[0] * output.shape[1]) if is_image else 0
    count = -(-max(line, _LEAST_CALL_BYTES, output.bytes // _MOST_CALLS) // rows.output_bytes)
    return min(count if is_image else count + count % 2, rows.count)


def calls_in_run(step: Step) -> int:
    return -(-step.rows.count // rows_per_call(step))


def run_depth_first(
    steps: Sequence[Step], places: Mapping[Tensor, Place], inner: Set[Buffer]
) -> Run:
    """`inner` are the buffers that only these steps use, all of them row by row."""
    workers = {step: _Worker(step, rows_per_call(step)) for step in steps if step.kernel}
    producers: dict[Buffer, list[tuple[_Worker, Tensor]]] = defaultdict(list)
    for step, worker in workers.items():
        for output in step.outputs:
            producers[places[output].buffer].append((worker, output))
    # A tensor in a ring starts where the ring does, so a buffer that is used in parts stays whole.
    used = [places[t] for step in workers for t in (*step.inputs, *step.outputs) if t in places]
    inner = inner - {place.buffer for place in used if place.offset}
    order = {step: number for number, step in enumerate(steps)}
    readers: dict[Buffer, list[_Feed]] = defaultdict(list)
    for step, worker in workers.items():
        for index, tensor in enumerate(step.inputs):
            for producer, output in producers[places[tensor].buffer] if tensor in places else ():
                shift = places[tensor].offset - places[output].offset
                if not -tensor.type.bytes < shift < output.type.bytes:
                    continue  # they are different parts of the buffer
                made = producer.step.rows.bytes_written(producer.step.outputs.index(output))
                feed = _Feed.of(worker, producer, made, step.rows.receptive_field(index), shift)
                worker.feeds.append(feed)
                readers[places[tensor].buffer].append(feed)
                if feed.row_bytes and not step.rows.output_bytes:
                    # A step that accumulates its input takes as many rows as one call produces.
                    arriving = producer.rows_per_call * made
                    worker.rows_per_call = max(arriving // feed.row_bytes, 1)
        # Ask the latest producer first. The operands' own order may depend on their scales.
        worker.feeds.sort(key=lambda feed: -order[feed.producer.step])

    calls, needed = [], dict.fromkeys(inner, 0)
    ends = [
        w for step, w in workers.items() if any(places[t].buffer not in inner for t in step.outputs)
    ]
    for worker, first in _pull(ends):
        calls.append(Call(worker.step, first, worker.done - first))
        if (buffer := places[worker.step.outputs[0]].buffer) in inner:
            row_bytes = worker.step.rows.output_bytes
            oldest = min(first * row_bytes, *(feed.oldest() for feed in readers[buffer]))
            needed[buffer] = max(needed[buffer], worker.done * row_bytes - oldest)

    rings = {}
    for buffer, least in needed.items():
        ((producer, _),) = producers[buffer]
        rows = producer.step.rows
        unit = math.lcm(rows.output_bytes, *(feed.row_bytes for feed in readers[buffer]))
        size = -(-least // unit) * unit
        if size < buffer.bytes or producer.done < rows.count:
            rings[buffer] = size
    views = [Call.whole(step) for step in steps if not step.kernel]
    return Run([*(part for call in calls for part in _split(call, places, rings)), *views], rings)


@dataclass(eq=False)
class _Worker:
    """A step, and how many of its rows are scheduled so far."""

    step: Step
    rows_per_call: int
    feeds: list["_Feed"] = field(default_factory=list)
    done: int = 0  # rows

    @property
    def next_end(self) -> int:
        return min(self.done + self.rows_per_call, self.step.rows.count)

    @property
    def next_share(self) -> float:
        return self.next_end / self.step.rows.count

    @property
    def is_finished(self) -> bool:
        return self.done == self.step.rows.count

    def awaited_producers(self) -> Iterator["_Worker"]:
        """The producer of each call that must come before its next. The caller makes that call."""
        last_row = self.next_end - 1
        for feed in self.feeds:
            while feed.producer.done < feed.awaited[last_row]:
                yield feed.producer


@dataclass(frozen=True)
class _Feed:
    """What one step reads of another's output. The lists have an entry for each reader's row."""

    reader: _Worker
    producer: _Worker
    row_bytes: int
    starts: list[int]  # the first byte of that output which this row or a later one reads
    awaited: list[int]  # how many of the producer's rows must be done first

    @classmethod
    def of(
        cls,
        reader: _Worker,
        producer: _Worker,
        made_bytes: int,
        receptive: ReceptiveField | None,
        shift: int,
    ) -> "_Feed":
        """The reader's input starts `shift` bytes after the start of one of the producer's outputs,
        of which each row writes `made_bytes`."""
        rows, made = np.arange(reader.step.rows.count), producer.step.rows
        if not receptive or not made_bytes:
            return cls(reader, producer, 0, [0] * len(rows), [made.count] * len(rows))
        starts, ends = shift + receptive.start(rows), shift + receptive.end(rows)
        awaited = np.clip(-(-ends // made_bytes), 0, made.count)
        awaited[-1] = max(awaited[-1], 1)  # every step runs, even if only padding is read
        return cls(reader, producer, receptive.row_bytes, starts.tolist(), awaited.tolist())

    def oldest(self) -> int:
        done = self.reader.done
        return self.starts[done] if done < len(self.starts) else sys.maxsize


def _pull(ends: list[_Worker]) -> Iterator[tuple[_Worker, int]]:
    """Each call's worker and first row. Of `ends`, the one that is least far along goes next."""
    queue = sorted((worker.next_share, number) for number, worker in enumerate(ends))
    while queue:
        share, number = heapq.heappop(queue)
        end = ends[number]
        # The entry is stale if this worker has since run as another worker's producer.
        is_due = not end.is_finished and share == end.next_share
        waiting = [(end, end.awaited_producers())] if is_due else []
        while waiting:
            worker, producers = waiting[-1]
            if producer := next(producers, None):
                waiting.append((producer, producer.awaited_producers()))
            else:
                waiting.pop()
                first, worker.done = worker.done, worker.next_end
                yield worker, first
        if not end.is_finished:
            heapq.heappush(queue, (end.next_share, number))


def _split(call: Call, places: Mapping[Tensor, Place], rings: Mapping[Buffer, int]) -> list[Call]:
    """Splits a call at each ring's end, for the operands that its kernel takes to be contiguous."""
    step, end = call.step, call.first + call.rows
    walked = [(step.outputs[0], step.rows.output_bytes)] + [
        (tensor, receptive.row_bytes)
        for tensor, receptive in zip(step.inputs, step.rows.inputs, strict=False)
        if receptive and not receptive.axis
    ]
    cuts = {call.first, end}
    for tensor, row_bytes in walked:
        if tensor in places and places[tensor].buffer in rings:
            lap = rings[places[tensor].buffer] // row_bytes
            cuts.update(range(call.first + -call.first % lap, end, lap))
    return [Call(step, first, last - first) for first, last in pairwise(sorted(cuts))]
