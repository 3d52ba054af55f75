"""A step may write its output into a part of a larger buffer, such as a concatenation's."""

from dataclasses import replace

import pytest

from micro_engine.graph import Port
from micro_engine.lowering.checker import PlanError, check
from micro_engine.lowering.depth_first import run_depth_first
from micro_engine.lowering.liveness import live_spans, permitted_overlaps
from micro_engine.lowering.memory import allocate
from micro_engine.program import (
    Buffer,
    Call,
    Code,
    Frame,
    Place,
    Program,
    ReceptiveField,
    Rows,
    Step,
)
from micro_engine.targets import TARGETS
from tests.support.graphs import variable

LINE = 128  # bytes; enough for a depth-first run to make one call for each


def lines(count, size=LINE):
    return variable((1, count, 2, size // 2))


def by_lines(source, *outputs, **promises):
    count = source.shape[1]
    fields = (ReceptiveField(source.type.bytes // count),)
    rows = Rows(count, outputs[0].type.bytes // count, fields, **promises)
    return Step(
        name="step", kernel=Code("kernel", ""), inputs=(source,), outputs=outputs, rows=rows
    )


def program_of(calls, places, source, result):
    ports, none = ((Port("in", source),), (Port("out", result),)), Frame("")
    main = Frame("main", tuple(calls))
    return Program("model", TARGETS["host"], *ports, (), none, main, none, places, {})


def whole(tensor, **kind):
    return Place(Buffer(tensor.name, tensor.type.bytes, **kind))


@pytest.mark.parametrize(
    ("line", "promises", "least"),
    [
        (LINE, {}, 64 + LINE),
        (LINE, {"block": 2}, 64 + 2 * LINE),
        (LINE, {"reads_first": True}, 64),
        (LINE // 2, {"reads_first": True}, 64),  # its very first write is the furthest ahead
        (2 * LINE, {"reads_first": True}, 64 + 4 * LINE),
    ],
)
def test_an_output_that_starts_64_bytes_into_its_buffer_stays_behind_its_input(
    line, promises, least
):
    x, y = lines(4), lines(4, line)
    source, written = whole(x, input=0), Buffer("larger", 4096)
    calls = [Call.whole(by_lines(x, y, **promises))]
    program = program_of(calls, {x: source, y: Place(written, 64)}, x, y)

    def check_at(distance):
        check(replace(program, addresses={written: 0, source.buffer: distance}, arena_bytes=4096))

    check_at(least)
    with pytest.raises(PlanError, match="overwritten while"):
        check_at(least - 8)
    assert permitted_overlaps(program, live_spans(program)) == {(written, source.buffer): least}


def test_a_second_output_ends_where_the_input_begins():
    """`reads_first` is a promise about output 0 alone."""
    x, y, z = lines(4), lines(4), lines(1)
    source, written = whole(x, input=0), Buffer("larger", 4096)
    places = {x: source, y: whole(y), z: Place(written, 64)}
    program = program_of([Call.whole(by_lines(x, y, z, reads_first=True))], places, x, z)
    assert permitted_overlaps(program, live_spans(program))[written, source.buffer] == 64 + LINE


def test_a_ring_is_not_entered_at_an_offset():
    """The runtime would add the offset after it has wrapped round, and so leave the ring."""
    x, y, z = lines(4), lines(4), lines(4)
    steps = by_lines(x, y), by_lines(y, z)
    calls = [Call(step, row, 1) for row in range(4) for step in steps]
    ring = Buffer("ring", 2 * LINE, is_ring=True)

    def planned(offset):
        places = {x: whole(x, input=0), y: Place(ring, offset), z: whole(z)}
        return allocate(program_of(calls, places, x, z), keep_all=False)

    check(planned(0))
    with pytest.raises(PlanError, match="ring with an offset"):
        check(planned(LINE))


def depth_first(steps, places, inner):
    """The step's number and the first row of each call, in a run that the checker has proved."""
    run = run_depth_first(steps, places, {inner})
    assert not run.rings
    program = program_of(run.calls, places, steps[0].inputs[0], steps[-1].outputs[0])
    check(allocate(program, keep_all=False))
    return [(steps.index(call.step), call.first) for call in run.calls]


def test_a_reader_waits_for_just_the_rows_that_it_needs():
    x, y, z, larger = lines(3), lines(3), lines(3), Buffer("larger", 8 * LINE)
    places = {x: whole(x, input=0), y: Place(larger, 2 * LINE), z: whole(z)}
    calls = depth_first([by_lines(x, y), by_lines(y, z)], places, larger)
    assert calls == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]


def test_a_reader_waits_for_each_part_of_a_concatenation():
    x, top, bottom, joined, z = lines(2), lines(2), lines(2), lines(4), lines(4)
    both = whole(joined).buffer
    places = {top: Place(both), bottom: Place(both, 2 * LINE), joined: Place(both)}
    places |= {x: whole(x, input=0), z: whole(z)}
    calls = depth_first([by_lines(x, top), by_lines(x, bottom), by_lines(joined, z)], places, both)
    for row, needed in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        assert calls.index(needed) < calls.index((2, row))
    assert calls.index((2, 0)) < calls.index((1, 1))
