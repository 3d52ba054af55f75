"""The LSTM's cell, on every value of each gate and of the cell."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import trace
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, force
from tests.support.graphs import Sketch, variable

TUNED = {"host": "_c", "cortex-m4": "_dsp", "cortex-m55": "_helium"}


def cell(rng, shape, scale, hidden="int16", hidden_scale=2**-15, clip=0.0):
    """A node and its values. The gates' sums and the cell each take all of int16, if they can."""
    sketch, (batches, units) = Sketch(), shape
    terms = [variable((batches, 4 * units), "int16", 2**-12) for _ in range(2)]
    state, zero_point = variable(shape, "int16", scale), -7 * (hidden == "int8")
    sketch.add(ops.LstmCell(clip, hidden), *terms, state, scale=hidden_scale, zero_point=zero_point)
    *sums, before = (np.resize(rng.permutation(1 << 16) - 32768, shape) for _ in range(5))
    sums = np.hstack(sums)
    first = sums // 2 + rng.integers(-9999, 9999, sums.shape)
    first[-1], sums[-1] = np.sign(sums[-1]) * 30000, np.sign(sums[-1]) * 60000  # these saturate
    inputs = [each.astype(np.int16) for each in (first, sums - first, before)]
    return sketch.graph().nodes[0], trace(sketch.graph(), inputs)


def tuned(target, node, values):
    found = force(node, values, TARGETS[target])
    return [
        each for each in found if TUNED[target] in each.step.kernel.name.removeprefix("lstm_cell")
    ]


@pytest.mark.parametrize("target", TUNED)
def test_the_microkernel_gives_the_reference(target):
    rng = np.random.default_rng(0)
    cells = [
        cell(rng, (1 << 9 | 1, 1 << 7), 2**-12),
        cell(rng, (300, 21), 2**-11, "int8", 0.0071, clip=10.0),
        cell(rng, (300, 7), 2**-15, "int8", 0.002, clip=0.5),
        cell(rng, (300, 9), 3.1e-4, hidden_scale=1e-5),
        cell(rng, (300, 1), 2**-28, hidden_scale=2**-28),
        cell(rng, (300, 8), 7.0),
    ]
    found = [each for pair in cells for each in tuned(target, *pair)]
    assert len(found) >= len(cells) - 1
    with Bench(TARGETS[target], found) as bench:
        for each in found:
            bench.check(each)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(("exponent", "is_valid"), [(-28, True), (-29, False)])
def test_assembly_is_used_while_the_multipliers_are_below_a_half(target, exponent, is_valid):
    rng = np.random.default_rng(0)
    assert bool(tuned(target, *cell(rng, (1, 4), 2.0**exponent))) == is_valid
    assert bool(tuned(target, *cell(rng, (1, 4), 2**-12, "int16", 2.0**exponent))) == is_valid
