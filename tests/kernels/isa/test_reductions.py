"""Resizing, softmax, reductions and matrix products, at both sides of their validity conditions."""

import numpy as np
import pytest

from micro_engine import kernels, ops
from micro_engine.graph import Evaluator
from micro_engine.targets import TARGETS
from tests.support.families.reductions import add_resize
from tests.support.forcing import check_candidates
from tests.support.graphs import Sketch, assert_matches_reference, variable

CORES = "cortex-m4", "cortex-m55"


def names(sketch, target):
    (node,) = sketch.draft.nodes
    return " ".join(each.kernel.name for each in kernels.candidates(node, TARGETS[target]))


@pytest.mark.parametrize(("step", "is_narrow"), [(1 / 16, True), (1 / 32, False)])
def test_a_resize_takes_16_bit_lanes_while_its_weights_have_8_bits(step, is_narrow):
    sketch = Sketch()
    add_resize(sketch, "bilinear", variable((1, 2, 2, 8), scale=0.1), [step], [0, 1 / 16])
    assert ("swar" in names(sketch, "cortex-m4")) == is_narrow
    assert ("8c_helium" in names(sketch, "cortex-m55")) == is_narrow


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("columns", [[0.5], [0.5, 1 / 1024]])
def test_a_resize_rounds_halves_away_from_zero(columns, target):
    sketch = Sketch()
    add_resize(sketch, "bilinear", variable((1, 1, 2, 8), scale=0.1), [0], columns)
    left = np.array([-128, -3, -2, -1, 0, 1, 2, 126], np.int8)
    image = np.stack([left, left + 1]).reshape(1, 1, 2, 8)
    (result,) = Evaluator(sketch.graph())(image)
    assert result[0, 0, 0].tolist() == [-128, -3, -2, -1, 1, 2, 3, 127]
    assert check_candidates(sketch.graph(), "resize", [image], target)


@pytest.mark.parametrize(("width", "has_table"), [(255, True), (256, False)])
def test_a_resize_has_a_table_while_its_offsets_fit_16_bits(width, has_table):
    sketch, rng = Sketch(), np.random.default_rng(0)
    image = variable((1, 2, width, 256), scale=0.1)
    add_resize(sketch, "bilinear", image, [0.25], [0.5, width - 1.25])
    sample = rng.integers(-128, 128, image.shape, np.int8)
    assert check_candidates(sketch.graph(), "dsp", [sample]) == has_table


def test_a_float_resize_keeps_a_nan_from_the_outputs_that_do_not_blend_it():
    sketch = Sketch()
    add_resize(sketch, "bilinear", variable((1, 1, 3, 1), "float32"), [0], [0.5, 1, 1.5, 2])
    image = np.array([np.nan, 1, 2], np.float32).reshape(1, 1, 3, 1)
    assert check_candidates(sketch.graph(), "resize", [image])


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize(("depth", "is_tuned"), [(4095, True), (4096, False)])
def test_a_softmax_is_tuned_while_its_sum_cannot_saturate(depth, is_tuned, target):
    sketch = Sketch()
    sketch.add(ops.Softmax(dtype="int16"), variable((1, depth), scale=0.1))
    flat = np.full((1, depth), 5, np.int8)
    assert check_candidates(sketch.graph(), "softmax_s8", [flat], target) == is_tuned


@pytest.mark.parametrize("target", CORES)
def test_a_float_softmax_takes_masks_and_keeps_a_nan(target):
    sketch = Sketch()
    sketch.add(ops.Softmax(), variable((4, 5), "float32"))
    logits = np.arange(20, dtype=np.float32).reshape(4, 5)
    logits[0, 1], logits[1, :4], logits[2, 2], logits[3, 4] = -np.inf, -3e38, np.nan, -np.nan
    assert check_candidates(sketch.graph(), "softmax_f32", [logits], target)


def test_a_large_matrix_product_is_tuned_without_much_scratch():
    sketch, right = Sketch(), variable((2, 100, 128), scale=0.1)
    sketch.add(ops.MatMul(), variable((2, 19, 100), scale=0.1), right, scale=20)
    model = assert_matches_reference(sketch.graph(), target="cortex-m4")
    (step,) = model._program.steps
    assert "dsp" in step.kernel.name and step.scratch_bytes < right.type.bytes / 4
