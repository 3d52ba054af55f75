"""Every valid candidate gives the reference's result, however its rows are divided among calls."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, force, odd_cuts
from tests.support.nodes import GROUPS, nodes

# For each target with kernels of its own and each group, how many candidates there are at least
# beyond the one that every node has.
LEAST_TUNED = {
    "host": {"int8": 100},
    "cortex-m0plus": {"int8": 200},
    "cortex-m3": {"int8": 200},
    "cortex-m4": {"int8": 500, "int16": 14, "float32": 35},
    "cortex-m55": {"int8": 600, "int16": 14, "float32": 70},
    "rv32imc": {"int8": 200},
}


def candidates(target, group):
    found = [list(force(node, values, TARGETS[target])) for node, values in nodes(group)]
    assert sum(map(bool, found)) > 0.8 * len(found)  # the others are views
    assert sum(len(each[1:]) for each in found) >= LEAST_TUNED[target].get(group, 0)
    return [forced for each in found for forced in each]


def test_the_nodes_cover_every_operator():
    seen = {type(node.op).__name__ for group in GROUPS for node, _ in nodes(group)}
    assert seen >= set(ops.__all__) - {"If", "While"}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("target", LEAST_TUNED)
def test_every_candidate_gives_the_reference(target, group):
    rng, found = np.random.default_rng(0), candidates(target, group)
    with Bench(TARGETS[target], found) as bench:
        for forced in found:
            bench.check(forced)
            if (count := forced.step.rows.count) > 1:
                bench.check(forced, odd_cuts(count, rng), poison=0xFF)  # as a float, not a number
                rows = -(-count // 7)
                bench.check(forced, range(rows, count, rows), rings=True)
