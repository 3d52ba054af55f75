"""A state that only slides is not copied, and stays right over many runs."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator, State
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    kernel_names,
    random_inputs,
    random_values,
    variable,
)
from tests.support.layers import add_product


def lines_of(sketch, x, start, stop):
    return sketch.add(ops.Slice(((0, 1, 1), (start, stop, 1), (0, 1, 1), (0, x.shape[3], 1))), x)


def streaming(reader="depthwise", kept=5, new=1, channels=8, computed=True, drops_first=False):
    """A layer reads the `kept` lines of a state and the `new` ones. The state is all that it reads
    if it `drops_first`, as an SVDF's is. The second input picks an output, or fails the run."""
    rng, sketch, lines = np.random.default_rng(0), Sketch(), kept + new
    x = variable((1, new, 1, channels), scale=0.05, zero_point=-128)
    if computed:
        x = add_product(sketch, rng, ops.Conv2D, x, (channels, 1, 1, channels), "rectified")
    state = variable((1, lines if drops_first else kept, 1, channels), scale=0.05, zero_point=-128)
    old = lines_of(sketch, state, new, lines) if drops_first else state
    joined = sketch.add(ops.Concatenate(1), old, x)
    following = joined if drops_first else lines_of(sketch, joined, new, lines)
    kind, shape = {
        "depthwise": (ops.Conv2D, (channels, kept, 1, 1)),
        "convolution": (ops.Conv2D, (6, kept, 1, channels)),
        "dense": (ops.FullyConnected, (6, lines * channels)),
    }[reader]
    y = add_product(sketch, rng, kind, joined, shape, "signed")
    graph = sketch.graph(y, sketch.add(ops.Gather(y.type.rank - 1), y, variable((1,), "int32")))
    inputs = tuple(port for port in graph.inputs if port.tensor is not state)
    initial = random_values(rng, "int8", state.shape)
    return replace(graph, inputs=inputs, states=(State(state, following, initial),))


def samples(graph, count=14):
    rng = np.random.default_rng(1)
    return [[random_inputs(rng, graph)[0], np.zeros(1, np.int32)] for _ in range(count)]


def copies_in_a_run(model):
    program = model._program
    steps = [step for frame in (program.main, program.last) for step in frame.steps()]
    return sum(program.kernel_name(step).startswith("copy") for step in steps)


@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55", "cortex-m0plus"])
@pytest.mark.parametrize(
    "form", [{}, {"kept": 7, "new": 3}, {"kept": 4, "drops_first": True}], ids=str
)
def test_a_state_under_a_window_is_a_ring_and_is_never_copied(form, target):
    graph = streaming(**form)
    model = assert_matches_reference(graph, samples(graph), target=target)
    assert "turn_rings" in kernel_names(model)
    assert copies_in_a_run(model) == 0


@pytest.mark.parametrize("optimize", ["speed", "ram", "flash"])
@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55", "rv32imc"])
def test_a_convolution_reads_a_ring_that_an_input_is_copied_into(target, optimize):
    graph = streaming("convolution", kept=7, new=3, computed=False)
    model = assert_matches_reference(graph, samples(graph), target=target, optimize=optimize)
    assert copies_in_a_run(model) <= 2


def test_a_state_that_is_read_whole_is_moved_once():
    graph = streaming("dense")
    model = assert_matches_reference(graph, samples(graph), target="cortex-m4")
    assert "turn_rings" not in kernel_names(model)
    assert copies_in_a_run(model) == 1


@pytest.mark.parametrize("options", [{}, {"debug": True}, {"updatable": True}], ids=str)
@pytest.mark.parametrize("channels", [3, 8])
def test_other_sizes_and_builds_are_right(channels, options):
    graph = streaming(channels=channels)
    assert_matches_reference(graph, samples(graph), **options)


@pytest.mark.parametrize("reader", ["depthwise", "dense"])
def test_a_failed_run_leaves_the_state_as_it_was_and_a_reset_restores_it(reader):
    graph = streaming(reader, kept=7, new=3)
    with me.Engine(me.compile(graph, target="host")) as engine:
        for _ in range(2):
            reference = Evaluator(graph)
            for x, index in samples(graph, 6):
                with pytest.raises(me.Error, match="range"):
                    engine(~x, index + 99)
                assert_same(engine(x, index)[0], reference(x, index)[0])
            engine.reset_state()


def test_hundreds_of_rings_all_turn():
    sketch, states, results = Sketch(), [], []
    x = variable((1, 1, 1, 4), "float32")
    for number in range(260):
        state = variable((1, 2, 1, 4), "float32")
        joined = sketch.add(ops.Concatenate(1), state, x)
        initial = np.full(state.shape, number, np.float32)
        states.append(State(state, lines_of(sketch, joined, 1, 3), initial))
        results.append(sketch.add(ops.AveragePool2D((2, 1)), joined))
    total = results[0]
    for each in results[1:]:
        total = sketch.add(ops.Add(), total, each)
    graph = sketch.graph(total)
    inputs = tuple(port for port in graph.inputs if port.tensor is x)
    graph, rng = replace(graph, inputs=inputs, states=tuple(states)), np.random.default_rng(0)
    model = assert_matches_reference(graph, [random_inputs(rng, graph) for _ in range(3)])
    assert kernel_names(model).count("turn_rings") == 1
