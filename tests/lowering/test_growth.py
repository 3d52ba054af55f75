"""Planning and proving grow no faster than the schedule. Their work is counted in lines run."""

import sys

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.lowering import Plans, checker, depth_first
from micro_engine.options import Options
from tests.support.graphs import Sketch, variable

OPTIONS = Options(optimize="ram")


def lines_run(module, work):
    lines, before = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename == module.__file__ else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def dense(sketch, x, units):
    weights = Tensor.constant("weights", np.ones((units, x.shape[-1]), np.float32))
    return sketch.add(ops.FullyConnected(), x, weights)


def test_a_read_costs_the_checker_no_more_if_many_calls_wrote_the_buffer():
    def lines_a_call(rows):
        """Each call of each branch reads the whole of `keys`, which is written in many calls."""
        sketch, x = Sketch(), variable((rows, 32), "float32")
        keys = dense(sketch, dense(sketch, x, 2048), 32)
        for _ in range(3):
            scores = sketch.add(ops.MatMul(transposed=True), dense(sketch, x, 32), keys)
            dense(sketch, dense(sketch, scores, 2048), 32)
        program = Plans(sketch.graph(), OPTIONS).preferred
        assert len(program.schedule) > 4 * rows
        return lines_run(checker, lambda: checker.check(program)) / len(program.schedule)

    assert lines_a_call(256) < 1.2 * lines_a_call(16)


def test_the_rows_of_parallel_branches_are_ordered_in_linear_time():
    def lines_a_branch(branches):
        sketch, x = Sketch(), variable((16, 32), "float32")
        sketch.add(ops.Concatenate(axis=1), *(dense(sketch, x, 32) for _ in range(branches)))
        program = Plans(sketch.graph(), OPTIONS)._streaming.program
        inner = {program.places[step.outputs[0]].buffer for step in program.steps[:-1]}
        lines = lines_run(
            depth_first, lambda: depth_first.run_depth_first(program.steps, program.places, inner)
        )
        return lines / branches

    assert lines_a_branch(48) < 1.05 * lines_a_branch(6)
