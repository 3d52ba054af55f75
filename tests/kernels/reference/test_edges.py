"""Float functions over their whole range, and data that a kernel must not trust."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.ops.unary import FUNCTIONS
from tests.support.graphs import Sketch, assert_matches_reference, variable

SPECIAL = [
    0,
    -0.0,
    0.5,
    1.5,
    2.5,
    -2.5,
    1,
    4,
    1e-45,
    1e-39,
    88.7,
    -103,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]


def floats(seed):
    """Random bit patterns, ordinary sizes, and values with rules of their own."""
    rng = np.random.default_rng(seed)
    patterns = rng.integers(0, 0x7F800000, 2000, np.uint32).view(np.float32)
    return np.float32([*patterns * rng.choice([-1, 1], 2000), *rng.normal(0, 5, 2000), *SPECIAL])


def run(sketch, *inputs):
    graph = sketch.graph()
    with me.Engine(me.compile(graph, target="host")) as engine:
        return engine(*inputs), Evaluator(graph)(*inputs)


def test_float_functions_are_accurate_everywhere():
    sketch, x, names = Sketch(), floats(0), [name for name in FUNCTIONS if name != "not"]
    source = variable(x.shape, "float32")
    for name in names:
        sketch.add(ops.Unary(name, 0.3), source)
    for name, given, right in zip(names, *run(sketch, x), strict=True):
        exact = name in ("abs", "ceil", "floor", "neg", "round", "sign", "sqrt")
        floor = 1e-6 if name.startswith(("gelu", "hard_swish")) else 1e-37
        chosen = ~(np.abs(x) > 1e37) if name == "hard_swish" else ...  # 6x overflows
        np.testing.assert_allclose(
            given[chosen], right[chosen], 0 if exact else 1e-6, floor * (not exact), err_msg=name
        )


def test_float_remainders_and_powers_are_accurate():
    sketch, x, y = Sketch(), floats(1)[:4000], floats(2)[:4000]
    y[3000:] = np.round(y[3000:] * 2)
    operands = [variable(x.shape, "float32") for _ in range(2)]
    for name in ("floor_mod", "pow"):
        sketch.add(ops.Binary(name), *operands)
    given, right = run(sketch, x, y)
    np.testing.assert_array_equal(given[0], right[0])
    np.testing.assert_allclose(given[1], right[1], rtol=2e-5, atol=1e-37)


def test_floats_saturate_into_integers():
    sketch, x = Sketch(), floats(3)
    source = variable(x.shape, "float32")
    for dtype in ("int8", "uint8", "int16", "int32", "int64", "bool"):
        sketch.add(ops.Cast(dtype), source)
    for halves in ("away", "even"):
        sketch.add(ops.Quantize("int8", halves), source, scale=1.0, zero_point=3)
    assert_matches_reference(sketch.graph(), [[x]])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_plain_integers_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low or 2, -1 if low else 3, 1, 7, high], dtype)
    sketch, operands = Sketch(), [variable(shape, dtype) for shape in ((5, 1), (5,))]
    for name in ("add", "sub", "mul", "div", "floor_div", "floor_mod", "squared_difference"):
        sketch.add(ops.Binary(name), *operands)
    assert_matches_reference(sketch.graph(), [[edges[:, None], edges]])


def test_an_index_out_of_range_or_a_division_by_zero_is_a_status():
    sketch, values = Sketch(), np.int32([5, 6, 7])
    source, divisor = variable((3,), "int32"), variable((), "int32")
    sketch.add(ops.Gather(), source, variable((1,), "int64"))
    sketch.add(ops.Gather(from_end=True), source, variable((1,), "int32"))
    sketch.add(ops.Binary("div"), source, divisor)
    with me.Engine(me.compile(sketch.graph(), target="host")) as engine:

        def call(wide=2, signed=-3, by=2):
            return engine(values, np.int64([wide]), np.int32([signed]), np.int32(by))

        for fault in ({"wide": 3}, {"wide": -1}, {"wide": 1 << 32}, {"signed": -4}, {"by": 0}):
            with pytest.raises(me.Error, match="ME_ERROR_DATA_OUT_OF_RANGE"):
                call(**fault)
        assert [result.tolist() for result in call()] == [[7], [5], [2, 3, 3]]


def test_an_int16_softmax_with_a_huge_scale_picks_the_greatest():
    sketch = Sketch()
    sketch.add(ops.Softmax(), variable((3,), "int16", scale=3e4))
    given, [right] = run(sketch, np.int16([-32768, 5, 4]))
    assert given.tolist() == right.tolist()
    np.testing.assert_allclose(given, [0, 32767, 0], atol=4)
