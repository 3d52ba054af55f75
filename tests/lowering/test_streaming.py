import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.lowering import Plans, prove
from micro_engine.lowering.depth_first import run_depth_first
from micro_engine.lowering.liveness import live_spans
from micro_engine.options import Options
from micro_engine.targets import TARGETS
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    kernel_names,
    random_inputs,
)
from tests.support.layers import add_product, source
from tests.support.networks import mixed_network, network

CORES = list({t.instruction_sets: t.name for t in reversed(TARGETS.values()) if t.core}.values())


def rings(model):
    return {place.buffer for place in model._program.places.values() if place.buffer.is_ring}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimize": "ram"},
        {"optimize": "ram", "external_inputs": True},
        {"optimize": "ram", "updatable": True},
        {"optimize": "ram", "debug": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_every_option_gives_the_same_bits(seed, options):
    assert_matches_reference(network(seed, temper="dead" if seed == 2 else "rectified"), **options)


@pytest.mark.parametrize("target", CORES)
def test_tuned_kernels_run_through_rings(target):
    models = [
        assert_matches_reference(network(s), target=target, optimize="ram") for s in range(3, 7)
    ]
    assert sum(len(rings(model)) for model in models) >= 10


@pytest.mark.parametrize("seed", range(8))
def test_the_operators_between_layers_keep_their_promises(seed):
    assert_matches_reference(mixed_network(seed), optimize="ram")


@pytest.mark.parametrize("seed", range(10, 25))
def test_every_plan_of_a_random_graph_is_proved(seed):
    plans = Plans(network(seed, blocks=5), Options(target="cortex-m4", updatable=True)).all()
    assert [prove(plan).lifetimes for plan in plans]


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_dead_bytes_can_be_poisoned_between_steps(target, optimize):
    graph = network(4)
    model = me.compile(graph, target=target, optimize=optimize)
    program, inputs = model._program, random_inputs(np.random.default_rng(0), graph)
    spans = live_spans(program)
    passing = {buffer for step, buffer in program.scratch.items() if not step.rows.keeps_scratch}
    poisoned = 0
    with me.Engine(model) as engine:
        engine.fill_input_buffer(0, inputs[0])
        for position in range(len(program.schedule)):
            stored = engine._machine.read(engine._arena, model.arena_bytes)
            arena = bytearray([position % 256]) * model.arena_bytes
            for buffer, (first, last) in spans.items():
                if first < position <= last and buffer not in passing:
                    held = slice(
                        program.addresses[buffer], program.addresses[buffer] + buffer.bytes
                    )
                    arena[held] = stored[held]
            poisoned += arena != stored
            engine._machine.write(engine._arena, bytes(arena))
            engine.step()
        for index, right in enumerate(Evaluator(graph)(*inputs)):
            assert_same(engine.get_output_data(index), right)
    assert poisoned > len(program.schedule) / 2


def scratch_bytes(model):
    program = model._program
    return sum(b.bytes for b in {program.scratch[s] for s in program.steps if s.scratch_bytes})


def wide_in_the_middle(head):
    """A 32 x 32 x 1 input, two 16 KiB tensors, and a head that leaves a few bytes."""
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 32, 32, 1))
    for shape in ((16, 3, 3, 1), (16, 3, 3, 16)):
        x = add_product(sketch, rng, ops.Conv2D, x, shape, "rectified", padding="same")
    if head == "pool":
        sketch.add(ops.AveragePool2D((32, 32)), x)
    elif head == "mean":
        sketch.add(ops.Reduce("mean", (1, 2)), x, scale=0.01, zero_point=-128)
    else:
        x = sketch.add(ops.Reshape((1, -1)), x)
        add_product(sketch, rng, ops.FullyConnected, x, (3, 16384), "signed")
    return sketch.graph()


@pytest.mark.parametrize(
    ("head", "kernel"),
    [
        ("pool", "global_average_s8_4c"),
        ("mean", "global_sum_s8_4c"),
        ("dense", "accumulating_dense_s8"),
    ],
)
def test_a_head_accumulates_as_rows_arrive(head, kernel):
    model = assert_matches_reference(wide_in_the_middle(head), optimize="ram")
    assert kernel in kernel_names(model)
    assert sorted(ring.bytes for ring in rings(model)) == [512, 3 * 512]
    assert model.arena_bytes <= 1024 + 4 * 512 + scratch_bytes(model) + 16


def test_by_default_outputs_overlap_their_inputs_by_all_but_two_lines():
    model = me.compile(wide_in_the_middle("pool"), target="host")
    assert not rings(model)
    assert model.arena_bytes <= 16384 + 2 * 512 + scratch_bytes(model)


def test_external_inputs_have_no_slot():
    graph = wide_in_the_middle("pool")
    inside, outside = (me.compile(graph, optimize="ram", external_inputs=e) for e in (False, True))
    assert inside.arena_bytes - outside.arena_bytes >= 1000
    with me.Engine(outside) as engine, pytest.raises(me.Error, match="INPUT_HAS_NO_SLOT"):
        engine.fill_input_buffer(0, np.zeros((1, 32, 32, 1), np.int8))


def test_an_op_output_that_only_ever_lies_in_a_ring_is_a_status(tmp_path):
    graph = (
        me.GraphBuilder("net", shape=(1, 64, 8, 4))
        .set_inputs("Conv2D_0", ["Input", np.ones((32, 3, 3, 4), np.float32)])
        .set_inputs("Conv2D_1", ["Conv2D_0", np.ones((1, 3, 3, 32), np.float32)])
        .set_output("Conv2D_1")
        .build()
    )
    with me.Engine(me.compile(graph, optimize="ram")) as engine:
        engine(np.ones((1, 64, 8, 4), np.float32))
        with pytest.raises(me.Error, match="OUTPUT_NOT_KEPT"):
            engine.get_op_output_data(0)


def test_a_layer_may_read_nothing_but_padding():
    rng, sketch = np.random.default_rng(0), Sketch()
    x = add_product(sketch, rng, ops.Conv2D, source(rng, (1, 16, 16, 1)), (32, 1, 1, 1), "signed")
    window = {"padding": ((20, 0), (0, 0)), "strides": (40, 1)}
    add_product(sketch, rng, ops.Conv2D, x, (2, 1, 1, 32), "signed", **window)
    assert rings(assert_matches_reference(sketch.graph(), optimize="ram"))


def test_a_tensor_that_is_never_finished_counts_as_a_ring():
    """So it is not handed out. Whole rows of both 96 and 100 bytes take all of its 2,400."""
    rng, sketch = np.random.default_rng(0), Sketch()
    x = add_product(sketch, rng, ops.FullyConnected, source(rng, (25, 1)), (96, 1), "signed")
    lines = sketch.add(ops.Reshape((1, 24, 1, 100)), x)
    sketch.add(ops.MaxPool2D((1, 1), (13, 1)), lines)
    program = me.compile(sketch.graph())._program
    buffer = program.places[x].buffer
    assert run_depth_first(program.steps, program.places, {buffer}).rings == {buffer: 2400}


def test_an_updatable_plan_does_not_follow_the_scales_of_a_sum():
    def schedule(scales):
        rng, sketch = np.random.default_rng(0), Sketch()
        x = source(rng, (1, 40, 16, 8))
        x = add_product(sketch, rng, ops.Conv2D, x, (64, 1, 1, 8), "signed")
        terms = [sketch.add(ops.Relu(), x, scale=scale) for scale in scales]
        sketch.add(ops.MaxPool2D((40, 16)), sketch.add(ops.Add(), *terms, scale=0.1))
        model = me.compile(sketch.graph(), target="cortex-m4", optimize="ram", updatable=True)
        assert rings(model)
        return [(each.step.name, each.first) for each in model._program.schedule]

    assert schedule((0.1, 0.2)) == schedule((0.2, 0.1))


def test_the_schedule_stays_short_however_many_rows_there_are():
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 400_000, 1, 1))
    for shape in ((8, 3, 1, 1), (1, 3, 1, 8)):
        x = add_product(sketch, rng, ops.Conv2D, x, shape, "signed", padding="same")
    model = me.compile(sketch.graph(), optimize="ram")
    assert rings(model)
    assert len(model._program.schedule) < 2000
