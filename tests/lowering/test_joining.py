"""Layers write straight into a concatenation, where that is the better plan."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import kernels, ops
from micro_engine.graph import Tensor
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, force, odd_cuts
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, random_values
from tests.support.layers import add_product, source
from tests.support.nodes import nodes
from tests.support.vectors import as_float

TUNED = ["host", "cortex-m0plus", "cortex-m4", "cortex-m55"]


def inception(filters=(8, 12, 5), temper="rectified", pooled=False, read_twice=False):
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 9, 10, 4))
    shapes = ((count, taps, taps, 4) for count, taps in zip(filters, (1, 3, 3), strict=True))
    parts = [
        add_product(sketch, rng, ops.Conv2D, x, each, temper, padding="same") for each in shapes
    ]
    if pooled:
        parts[1] = sketch.add(ops.MaxPool2D((3, 3), (1, 1), "same"), parts[1])
    joined = sketch.add(ops.Concatenate(), *parts)
    return sketch.graph(joined, *parts[: 1 * read_twice])


def copied_parts(graph, **options):
    program = assert_matches_reference(graph, **options)._program
    joins = (step for step in program.steps if "concatenate" in program.kernel_name(step))
    return sum(len(step.inputs) - 1 for step in joins)


@pytest.mark.parametrize("target", TUNED)
def test_convolutions_write_their_channels_with_a_pitch(target):
    assert copied_parts(inception(), target=target) == 0


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_float_convolutions_do_too(target):
    assert copied_parts(as_float(inception(), np.random.default_rng(0)), target=target) == 0


@pytest.mark.parametrize(
    ("form", "least"),
    [({"filters": (8, 13, 24)}, 1), ({"pooled": True}, 1), ({"read_twice": True}, 1)],
    ids=["misaligned", "pooled", "read twice"],
)
def test_other_parts_are_still_copied(form, least):
    assert copied_parts(inception(**form), target="cortex-m4") >= least


def test_an_updatable_build_does_not_depend_on_whether_a_relu_clamps(tmp_path):
    def with_zero_point(zero_point):
        sketch = Sketch()
        parts = [
            sketch.add(node.op, *node.inputs, scale=0.05, zero_point=zero_point)
            for node in inception().nodes[:-1]
        ]
        return sketch.graph(sketch.add(ops.Concatenate(), *parts))

    options = {"target": "cortex-m4", "updatable": True}
    (tmp_path / "shipped.bin").write_bytes(me.compile(with_zero_point(-128), **options).image)
    me.compile(with_zero_point(-90), compatible_with=tmp_path / "shipped.bin", **options)


def test_a_debug_build_keeps_every_part():
    assert copied_parts(inception(), debug=True) == 3


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_a_detectors_heads_lie_end_to_end_even_if_one_is_there_twice(optimize):
    rng, sketch = np.random.default_rng(0), Sketch()
    x, heads = source(rng, (1, 4, 4, 4)), []
    for filters in (6, 4, 8):
        head = add_product(sketch, rng, ops.Conv2D, x, (filters, 1, 1, 4), "rectified")
        heads.append(sketch.add(ops.Reshape((1, 8 * filters, 2)), head))
    inner = sketch.add(ops.Concatenate(1), *heads[:2])
    once, twice = ([inner, *heads[2:] * count] for count in (1, 2))
    for parts, copies in ((once, 0), (twice, 1)):
        graph = sketch.graph(sketch.add(ops.Concatenate(1), *parts))
        names = kernel_names(assert_matches_reference(graph, optimize=optimize))
        assert optimize == "ram" or names.count("concatenate") == copies


@pytest.mark.parametrize("target", TUNED)
def test_every_kernel_with_a_pitch_leaves_the_gaps(target):
    rng, found = np.random.default_rng(0), {}
    for node, values in (*nodes("int8"), *nodes("float32"), *nodes("four_bits")[:2]):
        if not isinstance(node.op, ops.Conv2D | ops.FullyConnected):
            continue
        right = values[node.output]
        others = random_values(rng, right.dtype.name, (*right.shape[:-1], 7))
        whole = np.concatenate([right, others], -1)
        wide = Tensor("wide", replace(node.output.type, shape=whole.shape))
        is_gap = np.broadcast_to(np.arange(whole.shape[-1]) >= right.shape[-1], whole.shape)
        gaps = np.repeat(is_gap.ravel(), whole.itemsize) * np.uint8(255)
        pitched = replace(node, outputs=(wide,)), values | {wide: whole}, TARGETS[target]
        for forced in force(*pitched, kernels.with_pitch):
            # One for each driver and kind of microkernel, with groups and without.
            kind = (
                forced.step.kernel.name.partition("_k")[0].partition("__")[0],
                forced.step.kernel.needs[0].name,
            )
            found[kind, node.inputs[0].shape[-1] == node.inputs[1].shape[-1]] = forced._replace(
                gaps=gaps
            )
    assert len(found) > 4
    with Bench(TARGETS[target], list(found.values())) as bench:
        for forced in found.values():
            bench.check(forced)
            bench.check(forced, odd_cuts(forced.step.rows.count, rng))
