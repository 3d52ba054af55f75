"""A fused normalisation gives what its chain of operators gives."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.ops.normalization import FusedNormalization
from micro_engine.passes.normalization import fuse_normalizations
from tests.support.forcing import check_candidates
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    kernel_names,
    random_inputs,
    variable,
)
from tests.support.normalizations import MEAN, STYLES, Chain, normalized, root_mean_square


def operators(graph):
    return [type(node.op).__name__ for node in graph.nodes]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("style", STYLES)
def test_each_converters_chain_becomes_one_node_with_its_results(style, dtype):
    rng = np.random.default_rng(0)
    graph = normalized(rng, style, dtype, (2, 12, 12))
    fused, inputs = fuse_normalizations(graph), random_inputs(rng, graph)
    assert operators(fused) == ["FusedNormalization"]
    (right,) = Evaluator(graph)(*inputs)
    assert len(np.unique(right)) > 30
    assert_same(Evaluator(fused)(*inputs)[0], right)


@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55"])
def test_scales_far_from_the_right_ones_give_the_chains_bits(target):
    """So that multipliers are tiny and above 1, and results saturate."""
    rng, sketch = np.random.default_rng(1), Sketch()
    for style in STYLES:
        for spread in (2, 5, 9):
            sketch.draft.nodes += normalized(rng, style, "int8", (16, 11), spread).nodes
    names = kernel_names(assert_matches_reference(sketch.graph(), target=target))
    suffix = {"host": "_c", "cortex-m4": "_dsp", "cortex-m55": "_helium"}[target]
    assert len(names) == 3 * len(STYLES)
    assert all(name.startswith("normalize_s8") and suffix in name for name in names)


def test_a_chain_whose_statistic_is_read_elsewhere_stays():
    chain = Chain(np.random.default_rng(0), "float32", (4, 8))
    result = root_mean_square(chain)
    graph = chain.sketch.graph(result, chain.sketch.draft.nodes[1].output)
    assert fuse_normalizations(graph) is graph


@pytest.mark.parametrize("case", ["row", "vector", "axis"])
def test_a_statistic_that_lies_along_the_channels_is_not_taken_for_a_column(case):
    """There are as many rows as channels, so every shape fits."""
    c = Chain(np.random.default_rng(0), "float32", (6, 6))
    mean = c(ops.Reduce("mean", (0 if case == "axis" else 1,)), c.x)
    if case == "vector":
        mean = c.binary("mul", mean, c.constant(1, 0.5, (6,)))
    mean = mean if case == "row" else c(ops.Reshape((6, 1)), mean)
    graph = c.sketch.graph(c.binary("sub", c.x, mean))
    assert fuse_normalizations(graph) is graph


def test_debug_and_updatable_builds_keep_the_chain():
    graph = normalized(np.random.default_rng(0), root_mean_square, "int8", (4, 8))
    for option in ("debug", "updatable"):
        assert len(kernel_names(me.compile(graph, **{option: True}))) > 4


def test_no_dump_has_the_fused_operator(tmp_path):
    graph = normalized(np.random.default_rng(0), STYLES[0], "int8", (4, 8))
    assert len(kernel_names(me.compile(graph, dump=tmp_path))) == 1
    assert all(
        len(me.load(path).nodes) > 4
        for path in tmp_path.glob("*.json")
        if "lowered" not in path.name
    )
    assert list(tmp_path.glob("*.json"))


def test_a_chain_with_more_live_values_than_registers_runs_in_c():
    c = Chain(rng := np.random.default_rng(0), "float32", (2, 8))
    centered = c.binary("sub", c.x, c(MEAN, c.x))
    terms = [c.binary("mul", centered, c.constant(1 + n / 7)) for n in range(9)]
    total = terms.pop()
    for term in terms:
        total = c.binary("sub", term, total)
    graph = fuse_normalizations(c.sketch.graph(total))
    samples = [random_inputs(rng, graph)[0]]
    assert not check_candidates(graph, "helium", samples, "cortex-m55")
    assert check_candidates(graph, "normalize", samples, "cortex-m55")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ((), "a few stages"),
        ((("exp", (0,), "none", False, 0.0, 0),), "function"),
        ((("add", (0, 1), "none", False, 0.0, 0),), "operand is missing"),
        ((("sqrt", (0,), "none", False, 0.0, 0),), "cannot fuse this sqrt"),
        ((("mean", (0,), "relu", False, 0.0, 0),), "takes no activation"),
        ((("mean", (0,), "none", False, 0.0, 0),), "last stage gives"),
    ],
)
def test_stages_that_no_kernel_computes_are_refused(stages, message):
    with pytest.raises(me.Error, match=message):
        Sketch().add(FusedNormalization(stages), variable((3, 4), "float32"))
