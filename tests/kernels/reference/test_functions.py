"""The trigonometric and hyperbolic functions in C, against NumPy in double precision."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Tensor, TensorType
from tests.importers.tflite.case import load
from tests.support.graphs import Sketch
from tests.support.tflite_files import TfliteFile

NAMES = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
SPECIAL = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, 3e38, 89.4, -2.5])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_within(found, exact, ulps, name):
    rounded = exact.astype(np.float32)
    is_number = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~is_number], rounded[~is_number], name)
    errors = abs(found - exact)[is_number] / np.spacing(abs(rounded[is_number]))
    assert errors.max() <= ulps, name


def test_each_function_is_within_a_few_units_in_the_last_place():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 20000, np.uint32).view(np.float32)
    near_one = 1 + np.arange(-500, 500) * 2.0**-24
    x = np.concatenate([SPECIAL, any_bits, near_one, 2 * rng.normal(size=40000)], dtype=np.float32)
    file = TfliteFile()
    source = file.input(x.shape, "float32")
    for prefix, name in zip(["", "Flex"] * 5, NAMES, strict=False):
        file.operator("CUSTOM", [source], [file.output(x.shape, "float32")], custom=prefix + name)
    with me.Engine(me.compile(load(file), target="host")) as engine:
        for name, found in zip(NAMES, engine(x), strict=True):
            exact = getattr(np, name.replace("A", "arc").lower())(x.astype(np.float64))
            assert_within(found, exact, 8 if name == "Tan" else 5, name)  # a quotient of two


def test_atan2_has_the_quadrants_and_the_special_values_of_c():
    values = np.concatenate([SPECIAL, np.random.default_rng(0).normal(size=99)], dtype=np.float32)
    y, x = np.meshgrid(values, values)
    sketch = Sketch()
    sketch.add(ops.Binary("atan2"), *(Tensor(n, TensorType("float32", x.shape)) for n in "yx"))
    with me.Engine(me.compile(sketch.graph(), target="host")) as engine:
        assert_within(engine(y, x), np.arctan2(y, x, dtype=np.float64), 4, "atan2")
