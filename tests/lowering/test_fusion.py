"""An elementwise node runs as part of the one that feeds it, and gives the same bits."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Tensor, trace
from micro_engine.graph.evaluation import evaluate_node
from micro_engine.kernels.fused import Fused
from micro_engine.targets import TARGETS
from tests.support.families import fusions
from tests.support.forcing import Bench, force, odd_cuts
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    kernel_names,
    random_inputs,
    variable,
)
from tests.support.layers import add_product, source
from tests.support.tracing import TracedBench


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_every_fused_candidate_gives_the_two_nodes_result_and_keeps_its_promises(target):
    rng = np.random.default_rng(0)
    graph = fusions.graph(rng)
    values, nodes = (
        trace(graph, random_inputs(rng, graph)),
        fusions.fused(graph, TARGETS[target]).nodes,
    )
    assert len(nodes) == len(graph.outputs)
    assert all(isinstance(node.op, Fused) for node in nodes)
    for node in nodes:
        (result,) = evaluate_node(node, [values.get(each, each.data) for each in node.inputs])
        assert_same(result, values[node.output])
    found = [forced for node in nodes for forced in force(node, values, TARGETS[target])]
    with TracedBench(TARGETS[target], found) as bench:
        for forced in found:
            bench.check(forced, odd_cuts(forced.step.rows.count, rng))
    with Bench(TARGETS[target], found) as bench:
        for forced in (each for each in found if each.step.rows.count > 1):
            rows = -(-forced.step.rows.count // 3)
            bench.check(forced, range(rows, forced.step.rows.count, rows), rings=True)


def residual_blocks(reads_between=False):
    """Each has a PReLU and a shortcut, and the second pads that to more channels."""
    rng, sketch, outputs = np.random.default_rng(0), Sketch(), []
    x = source(rng, (1, 24, 20, 8))
    for channels in (8, 12, 12):
        depth = x.shape[3]
        shortcut = sketch.add(ops.Pad(((0, 0),) * 3 + ((0, 4),)), x) if channels > depth else x
        y = add_product(sketch, rng, ops.Conv2D, x, (depth, 3, 3, 1), "signed", padding="same")
        y = add_product(sketch, rng, ops.Conv2D, y, (channels, 1, 1, depth), "signed")
        outputs += [y] * reads_between
        x = fusions.add_prelu(sketch, rng, sketch.add(ops.Add(), shortcut, y, scale=0.05))
    return sketch.graph(x, *outputs)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_residual_blocks_take_a_call_for_each_convolution_and_one_for_the_padded_sum(
    target, optimize
):
    model = assert_matches_reference(residual_blocks(), target=target, optimize=optimize)
    assert len(kernel_names(model)) == 7


def test_a_tensor_that_another_reads_is_not_fused_away():
    assert len(kernel_names(assert_matches_reference(residual_blocks(reads_between=True)))) == 9


@pytest.mark.parametrize("option", ["debug", "updatable"])
def test_debug_and_updatable_builds_keep_each_node(option):
    assert len(kernel_names(assert_matches_reference(residual_blocks(), **{option: True}))) == 13


def test_an_epilogue_is_found_behind_a_reshape():
    rng, sketch = np.random.default_rng(0), Sketch()
    y = add_product(sketch, rng, ops.Conv2D, source(rng, (1, 1, 30, 4)), (6, 1, 3, 4), "signed")
    fusions.add_residual(sketch, rng, sketch.add(ops.Reshape((1, 12, 14)), y))
    assert len(kernel_names(assert_matches_reference(sketch.graph()))) == 1


def test_the_slopes_of_a_reshaped_tensor_still_meet_their_channels():
    rng, sketch = np.random.default_rng(0), Sketch()
    y = add_product(sketch, rng, ops.Conv2D, source(rng, (1, 1, 30, 4)), (6, 1, 3, 4), "signed")
    fusions.add_prelu(sketch, rng, sketch.add(ops.Reshape((1, 12, 14)), y))
    assert_matches_reference(sketch.graph(), target="cortex-m4", optimize="ram")


@pytest.mark.parametrize("first", [ops.Relu(), ops.Pad(((0, 0), (1, 2)))], ids=["epilogue", "pad"])
def test_a_row_and_a_column_of_one_size_are_still_broadcast(first):
    sketch = Sketch()
    row = sketch.add(first, variable((1, 5), "float32"))
    sketch.add(ops.Binary("mul"), row, variable(row.shape[::-1], "float32"))
    assert_matches_reference(sketch.graph(), target="cortex-m4")


def sums(count):
    sketch = Sketch()
    x, y = (variable((4, 8), scale=0.05) for _ in range(2))
    for _ in range(count):
        y = sketch.add(ops.Add(), y, x, scale=0.07)
    return sketch.graph()


def test_a_long_chain_is_cut_into_several_kernels():
    assert len(kernel_names(assert_matches_reference(sums(15)))) == 3


def test_calls_nest_no_deeper_for_more_epilogues():
    """Each level may cost a frame of stack, unless the C compiler happens to inline it."""

    def depth(code):
        return 1 + max(map(depth, code.needs), default=0)

    programs = (me.compile(sums(count), target="cortex-m4")._program for count in (2, 5))
    (short,), (long,) = (each.main.steps() for each in programs)
    assert depth(long.kernel) == depth(short.kernel)


def classifier(rows, reads_index=False):
    sketch, weights = Sketch(), np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32)
    weights[6] = weights[2]  # a tie
    constants = Tensor.constant("w", weights), Tensor.constant("b", np.zeros(9, np.float32))
    scores = sketch.add(ops.FullyConnected(), variable((rows, 5), "float32"), *constants)
    index = sketch.add(ops.Reduce("argmax", (1,)), scores)
    label = sketch.add(ops.Cast("int64"), sketch.add(ops.Reshape((rows, 1)), index))
    joined = sketch.add(ops.Concatenate(1), scores, sketch.add(ops.Unary("abs"), scores))
    return sketch.graph(label, joined, *[index] * reads_index)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_a_dense_layer_finds_its_best_class_in_the_same_call(target, optimize):
    rows = np.random.default_rng(1).normal(size=(30, 1, 1, 5)).astype(np.float32)
    model = assert_matches_reference(classifier(1), list(rows), target=target, optimize=optimize)
    assert [name for name in kernel_names(model) if "argmax" in name or "cast" in name] == [
        kernel_names(model)[0]
    ]


@pytest.mark.parametrize("graph", [classifier(2), classifier(1, reads_index=True)])
def test_the_best_class_of_several_rows_or_for_another_reader_has_its_own_steps(graph):
    assert any("cast" in name for name in kernel_names(assert_matches_reference(graph)))
