"""Every form of a tree ensemble gives the reference's results, at both sides of each limit."""

from functools import cache

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator, trace
from micro_engine.kernels.layers.tree_layout import Encoding, lay_out
from micro_engine.kernels.layers.tree_table import TableFormat
from micro_engine.kernels.layers.trees import Forest
from micro_engine.ops.trees import Trees
from micro_engine.targets import TARGETS
from tests.support.families.trees import graph_with_inputs, random_trees
from tests.support.forcing import Bench, check_candidates, force


@cache
def ensembles():
    rng, found = np.random.default_rng(0), {}
    for name, (sizes, features, leaves, outputs, keywords) in {
        "deep": ((700, 3), 6, np.eye(4) / 3, 4, {}),
        "leaning low": ((150,), 4, np.eye(5, 4) / 3, 4, {"lean": 1}),
        "leaning high": ((150,), 4, rng.normal(size=(99, 1)), 1, {"lean": 0}),
        "shared splits": ((200, 60), 5, rng.normal(size=(9, 2)), 2, {"shared": 0.3}),
        "63 classes": ((90, 90), 70, np.eye(64, 63) / 2, 63, {"sides": (0,)}),
        "64 classes": ((90, 90), 8, np.eye(64) / 2, 64, {}),
        "255 leaves": ((600,), 8, rng.normal(size=(255, 9)), 10, {}),
        "256 leaves": ((600,), 8, rng.normal(size=(256, 1)), 2, {}),
        "values": ((100, 100), 8, rng.normal(size=(256, 1)), 1, {}),
        "255 slots": ((400, 400), 255, np.eye(2), 2, {"sides": (1,)}),
        "256 slots": ((400, 400), 128, np.eye(2), 2, {}),
        "600 slots": ((500, 500), 300, rng.normal(size=(70_000, 1)), 1, {}),
    }.items():
        trees = random_trees(rng, sizes, features, leaves, outputs, **keywords)
        found[name] = graph_with_inputs(rng, trees, 150, features, outputs)
    return found


def test_the_ensembles_have_every_format():
    layers = {name: Forest(graph.nodes[0]) for name, (graph, _) in ensembles().items()}
    assert {name: tuple(TableFormat.of(layers[name])) for name in list(layers)[5:]} == {
        "64 classes": (1, 0, False),
        "255 leaves": (1, 0, False),
        "256 leaves": (1, 2, False),
        "values": (1, 4, True),
        "255 slots": (1, 0, False),
        "256 slots": (2, 0, False),
        "600 slots": (2, 4, True),
    }
    assert layers["63 classes"].vote_sums is not None and layers["64 classes"].vote_sums is None


@pytest.mark.parametrize(
    ("target", "count"), [("host", 24), ("cortex-m0plus", 35), ("cortex-m4", 45), ("rv32imc", 24)]
)
def test_every_candidate_gives_the_reference(target, count):
    found = [
        forced
        for graph, inputs in ensembles().values()
        for forced in force(graph.nodes[0], trace(graph, inputs), TARGETS[target])
    ]
    assert len(found) == count
    with Bench(TARGETS[target], found) as bench:
        for forced in found:
            bench.check(forced)


@pytest.mark.parametrize("can_swap", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_layout_keeps_every_child_within_reach(seed, can_swap):
    rng = np.random.default_rng(seed)
    lean, shared = rng.choice([None, None, 0, 0.9, 1]), rng.choice([0, 0.4])
    trees = random_trees(rng, [300], 1, np.eye(rng.integers(1, 200)), 200, lean=lean, shared=shared)
    encoding = Encoding(lambda record: 2 + record.index % 15, 16, 128, can_swap)
    records = lay_out(trees.children.tolist(), int(trees.roots[0]), encoding)

    def reference(number):
        record = records[records[number].target if records[number].kind == "jump" else number]
        return ~record.index if record.kind == "leaf" else record.index

    splits = [(number, each) for number, each in enumerate(records) if each.kind == "split"]
    assert sorted(each.index for _, each in splits) == list(range(300))
    assert reference(0) == trees.roots[0]
    for number, record in splits:
        assert 0 < records[record.target].position - record.position <= 128
        assert reference(record.target) == trees.children[record.index, record.far_side]
        assert reference(number + 1) == trees.children[record.index, 1 - record.far_side]


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m55"])
def test_trees_are_code_for_speed_and_a_table_for_flash(target):
    rng = np.random.default_rng(1)
    trees = random_trees(rng, [60] * 20, 8, np.eye(3) / 20, 3, sides=(1,))
    graph, inputs = graph_with_inputs(rng, trees, 1, 8, 3)
    fast, small = (me.compile(graph, target=target, optimize=each) for each in ("speed", "flash"))
    assert len(fast.image) < 1000 and 6 * 1200 < len(small.image) < 8 * 1200
    for model in (fast, small):
        with me.Engine(model) as engine:
            assert engine(*inputs).tobytes() == Evaluator(graph)(*inputs)[0].tobytes()


def test_updatable_firmware_runs_a_retrained_forest(tmp_path):
    rng = np.random.default_rng(2)
    old, new = (
        graph_with_inputs(rng, random_trees(rng, sizes, 4, leaves, 2), 3, 4, 2)[0]
        for sizes, leaves in (([5, 8], np.eye(2)), ([20, 3, 9], rng.normal(size=(7, 2))))
    )
    (tmp_path / "old.bin").write_bytes(me.compile(old, target="cortex-m4", updatable=True).image)
    me.compile(new, target="cortex-m4", updatable=True, compatible_with=tmp_path / "old.bin")
    with pytest.raises(me.Error, match="kernel"):
        me.compile(new, target="cortex-m4", compatible_with=tmp_path / "old.bin")


@pytest.mark.parametrize("leaves", [np.eye(2), [[0.3], [0.7]]], ids=["votes", "values"])
def test_a_branch_reaches_past_the_literals_of_a_long_chain(leaves):
    """Those of the splits before it lie after it too, and Armv6-M has no wider branch."""
    rng, children, roots = np.random.default_rng(3), [], []

    def chain(reference, *sides):
        for side in sides:
            children.append([reference, side])
            reference = len(children) - 1
        return reference

    for length in range(10, 20):
        roots.append(chain(~1, ~1, chain(~1, *[~0] * 30), ~0, *[~1] * length))
    count = len(children)
    parts = np.zeros(count, int), rng.normal(size=count), np.ones(count), children, leaves, roots
    trees = Trees(*map(np.array, parts), np.zeros(len(roots), int))
    graph, inputs = graph_with_inputs(rng, trees, 40, 1, len(leaves[0]))
    assert check_candidates(graph, "thumb1", [inputs[0]], "cortex-m0plus")
