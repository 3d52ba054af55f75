"""The driver applies every pass inside loops and branches too."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops, passes
from micro_engine.graph import Evaluator, Graph, Port, Tensor
from micro_engine.options import Options
from micro_engine.passes.nesting import all_nodes, map_nodes
from tests.passes.test_dead_channels import convolve
from tests.support.graphs import Sketch, assert_matches_reference, random_values, variable
from tests.support.layers import add_product

SHAPE = (1, 5, 4, 4)
MERGED = ["Conv2D", "Lookup"]
UNMERGED = ["Pad", "Conv2D", "Relu", "Unary", "Binary"]


def image():
    return variable(SHAPE, scale=0.04, zero_point=-9)


def graph_of(sketch, inputs, outputs):
    ports = (tuple(Port(t.name, t) for t in each) for each in (inputs, outputs))
    return Graph("graph", *ports, tuple(sketch.draft.nodes))


def layers(sketch, x):
    """The operators of UNMERGED. The result has the type of `x`."""
    padded = sketch.add(ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0))), x)
    y = add_product(sketch, np.random.default_rng(0), ops.Conv2D, padded, (4, 3, 3, 4), "signed")
    y = sketch.add(ops.Relu("relu6"), y)
    gate = sketch.add(ops.Unary("logistic"), y)
    return sketch.add(ops.Binary("mul"), y, gate, scale=0.04, zero_point=-9)


def arm(write):
    sketch, x = Sketch(), image()
    return graph_of(sketch, [x], [write(sketch, x)])


def branch(then, otherwise):
    sketch, flag, x = Sketch(), variable((), "bool"), image()
    return graph_of(sketch, [flag, x], [sketch.add(ops.If(then, otherwise), flag, x)])


def loop(write):
    """Applies `write` to an image as often as its first input says."""
    zero, minus_one = (Tensor.constant("c", np.int32(value)) for value in (0, -1))
    sketch, count = Sketch(), variable((), "int32")
    condition = graph_of(sketch, [count, image()], [sketch.add(ops.Binary("greater"), count, zero)])
    sketch, count, x = Sketch(), variable((), "int32"), image()
    body = graph_of(sketch, [count, x], [write(sketch, x), sketch.add(ops.Add(), count, minus_one)])
    body = replace(body, outputs=body.outputs[::-1])
    sketch, inputs = Sketch(), [variable((), "int32"), image()]
    return graph_of(sketch, inputs, sketch.add(ops.While(condition, body), *inputs))


def samples(*firsts):
    rng = np.random.default_rng(0)
    return [[np.asarray(first), random_values(rng, "int8", SHAPE)] for first in firsts]


def after_passes(graph, **options):
    return [graph, *(each for _, each in passes.run_passes(graph, Options(**options)))][-1]


def kinds(graph):
    """Of the nodes that give images."""
    nodes = [node for node in all_nodes(graph) if node.outputs[0].type.rank == 4]
    return [type(node.op).__name__ for node in nodes]


@pytest.mark.parametrize("optimize", ["speed", "ram", "flash"])
def test_layers_merge_in_a_loop_and_keep_their_bits(optimize):
    graph = loop(layers)
    assert kinds(after_passes(graph)) == MERGED
    assert_matches_reference(graph, samples(*np.int32([0, 1, 3])), optimize=optimize)


def test_layers_merge_in_a_branch_and_keep_their_bits():
    graph = branch(arm(lambda _, x: x), arm(layers))
    assert kinds(after_passes(graph)) == ["If", *MERGED]
    assert_matches_reference(graph, samples(True, False))


def test_layers_merge_in_a_branch_within_a_loop():
    choice = ops.If(arm(layers), arm(lambda _, x: x))
    graph = loop(lambda sketch, x: sketch.add(choice, Tensor.constant("c", np.array(True)), x))
    assert kinds(after_passes(graph)) == ["If", *MERGED]
    assert_matches_reference(graph, samples(np.int32(2)))


@pytest.mark.parametrize("option", ["debug", "updatable"])
def test_a_debug_or_updatable_build_merges_nothing_in_a_loop(option):
    graph = loop(layers)
    assert kinds(after_passes(graph, **{option: True})) == UNMERGED
    assert_matches_reference(graph, samples(np.int32(2)), **{option: True})


def test_a_graph_that_is_used_twice_is_still_one_graph():
    shared = arm(layers)
    op = after_passes(branch(shared, shared)).nodes[0].op
    assert op.then is op.otherwise and kinds(op.then) == MERGED


def test_passes_that_find_nothing_yield_nothing():
    assert not list(passes.run_passes(after_passes(loop(layers)), Options()))


def test_a_subgraph_loses_dead_channels_within_it_but_none_of_a_result():
    def write(sketch, x):
        rng = np.random.default_rng(0)
        first, last = rng.integers(-99, 99, (12, 1, 1, 4)), rng.integers(-99, 99, (8, 1, 1, 12))
        first[4:] = last[4:] = 0
        return convolve(sketch, convolve(sketch, x, first, np.zeros(12)), last, np.zeros(8))

    graph = branch(arm(write), arm(write))
    rewritten = after_passes(graph)
    assert [node.output.shape[-1] for node in rewritten.nodes[0].op.then.nodes] == [4, 8]
    for inputs in samples(True, False):
        np.testing.assert_array_equal(Evaluator(rewritten)(*inputs), Evaluator(graph)(*inputs))


def test_a_pass_that_breaks_a_subgraph_is_caught(monkeypatch):
    def unpad(node):
        return replace(node, op=ops.Pad(((0, 0),) * 4)) if isinstance(node.op, ops.Pad) else node

    monkeypatch.setattr(passes, "passes_for", lambda _: [lambda graph: map_nodes(unpad, graph)])
    with pytest.raises(me.Error, match=r"its body.*Pad.*its outputs should be"):
        after_passes(loop(layers))
