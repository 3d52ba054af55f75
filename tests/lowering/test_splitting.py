"""`--fast-ram`. An Engine gives each part a guarded buffer of its own."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.lowering.checker import PlanError, check
from tests.support.commands import run
from tests.support.graphs import assert_matches_reference, random_inputs
from tests.support.libraries import DIGITS, WARNINGS, residual_block, sources
from tests.support.networks import network


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {"target": "cortex-m4"}),
        (1, {"target": "cortex-m55"}),
        (2, {"optimize": "ram"}),
        (3, {"external_inputs": True}),
        (4, {"debug": True}),
    ],
)
def test_two_buffers_give_the_reference(seed, options):
    graph = network(seed)
    most = me.compile(graph, **options).arena_bytes // 2
    model = assert_matches_reference(graph, fast_ram=most, **options)
    assert 0 < model.fast_arena_bytes <= most < model.arena_bytes


def test_scratch_goes_first_and_then_the_buffer_that_is_read_most():
    """The input of a 3x3 convolution is read nine times, and its output only by a pool."""
    program = me.compile(DIGITS, target="cortex-m4", debug=True)._program
    scratch = max(step.scratch_bytes for step in program.steps)
    program = me.compile(DIGITS, target="cortex-m4", debug=True, fast_ram=scratch + 256)._program
    fast = {each for each, at in program.addresses.items() if at < program.fast_arena_bytes}
    assert {program.scratch[step] for step in program.steps if step.scratch_bytes} <= fast
    costliest = max(program.steps, key=lambda step: step.cycles)
    assert program.places[costliest.inputs[0]].buffer in fast
    assert program.places[costliest.outputs[0]].buffer not in fast


def test_kernels_keep_their_scratch_within_the_fast_ram():
    def scratch(**options):
        program = me.compile(network(0), target="cortex-m4", **options)._program
        return max(step.scratch_bytes for step in program.steps)

    assert scratch(fast_ram=1024) <= 1024 < scratch()


def test_an_arena_that_fits_is_all_fast_and_no_larger():
    model = assert_matches_reference(residual_block(), fast_ram=1 << 16)
    whole = me.compile(residual_block(), target="host").arena_bytes
    assert model.fast_arena_bytes == model.arena_bytes == whole


def test_the_calls_for_one_buffer_still_run_it():
    graph = me.load(DIGITS)
    split, inputs = me.compile(graph, fast_ram=256), random_inputs(np.random.default_rng(0), graph)
    unsplit = replace(split, _program=replace(split._program, fast_arena_bytes=0))
    with me.Engine(unsplit) as engine:
        np.testing.assert_array_equal(engine(*inputs), *Evaluator(graph)(*inputs))


@pytest.mark.parametrize("fast_ram", [256, 1 << 16])
def test_the_example_places_each_part_in_its_section(tmp_path, fast_ram):
    me.compile(DIGITS, fast_ram=fast_ram).save(tmp_path)
    flags = *WARNINGS, "-std=c99", "-Isrc", "-DME_FAST_ARENA_SECTION=.dtcm"
    run("gcc", *flags, "examples/digits.c", *sources(tmp_path), cwd=tmp_path)
    assert "greatest output" in run(tmp_path / "a.out")
    assert ".dtcm" in run("objdump", "-h", tmp_path / "a.out")


def test_the_ram_limit_counts_both_parts():
    roomy = me.compile(network(0), fast_ram=1024)
    model = me.compile(network(0), fast_ram=1024, ram_limit=roomy.arena_bytes)
    assert model.fast_arena_bytes
    assert model.arena_bytes < roomy.arena_bytes


def test_an_update_must_fit_each_part(tmp_path):
    shipped = tmp_path / "old.bin"
    shipped.write_bytes(me.compile(DIGITS, fast_ram=256).image)
    me.compile(DIGITS, fast_ram=256, compatible_with=shipped)
    with pytest.raises(me.Error, match="bytes of fast arena"):
        me.compile(DIGITS, fast_ram=4096, compatible_with=shipped)


def test_a_buffer_in_both_parts_is_not_proved():
    program = me.compile(DIGITS)._program
    at = max(program.addresses.items(), key=lambda placed: placed[0].bytes)[1]
    with pytest.raises(PlanError, match="lies in both parts"):
        check(replace(program, fast_arena_bytes=at + 8))


def test_too_little_for_any_buffer_is_refused():
    with pytest.raises(me.Error, match="--fast-ram 4 holds none of its buffers"):
        me.compile(DIGITS, fast_ram=4)
