"""Each trait that an operator declares is held to its NumPy reference."""

import dataclasses
import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import (
    Draft,
    Emitter,
    Quantization,
    Tensor,
    TensorType,
    evaluate_node,
    trace,
)
from micro_engine.ops import arithmetic, reduction, unary
from micro_engine.ops.control import subgraph
from micro_engine.ops.custom import definitions_apart
from micro_engine.ops.traits import OutputScale, Traits, traits_of, with_fields, with_layout
from tests.support.graphs import Sketch, assert_matches_reference, random_values, variable
from tests.support.operators import example_nodes, node_of

NODES = list(example_nodes())
CLAMPS = {"relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1), "relu_0_to_1": (0, 1)}
CHECKS = {}


def check(function):
    """Registers the check of the trait that has its name."""
    CHECKS[function.__name__] = function
    return function


def draw(rng, node):
    """A value for each input. No element is a real zero, so any may be a divisor."""
    values = []
    for tensor in node.inputs:
        value = random_values(rng, tensor.dtype, tensor.shape)
        value = np.where(value == tensor.type.zero_point, value.dtype.type(1), value)
        value = rng.random(tensor.shape) < 0.5 if tensor.dtype == "bool" else value
        values.append(value if tensor.data is None else tensor.data)
    return values


def run(node, values):
    return evaluate_node(node, values)[0]


def run_on(node, values):
    """As `run`, for values of other shapes than the node's own, or for other constants."""
    inputs = [
        Tensor("x", replace(t.type, shape=value.shape), None if t.data is None else value)
        for t, value in zip(node.inputs, values, strict=True)
    ]
    return run(node_of(node.op, inputs, node.output.type.quantization), values)


def with_data(node, traits, values, change):
    """`values`, with `change` applied to the data. The condition of a Select stays."""
    data = range(len(node.inputs))[: traits.data_count]
    return [change(v) if i in data and v.dtype != bool else v for i, v in enumerate(values)]


def real(value, type_):
    scale = type_.scale if type_.quantization else 1
    return (value.astype(np.float64) - type_.zero_point) * scale


def without_activation(node, traits):
    return with_fields(node, activation="none") if traits.has_activation else node


def assert_near_float(node, traits, rng):
    """A quantised node stands for the same operator in float, to within its rounding."""
    # An int16 log is interpolated, which is coarse just above 0. This bit keeps values from there.
    bit = 2048 if node.inputs[0].dtype == "int16" else 1
    values = with_data(node, traits, draw(rng, node), lambda value: value // 3 | bit)
    inputs, reals = [], []
    for tensor, value in zip(node.inputs, values, strict=True):
        value = real(value, tensor.type).astype(np.float32) if tensor.type.quantization else value
        if traits.has_filters and tensor.dtype == "int32":
            value = np.float32(value * node.inputs[0].type.scale * node.inputs[1].type.scale)
        type_ = TensorType(value.dtype.name, value.shape)
        inputs.append(Tensor("x", type_, None if tensor.data is None else value))
        reals.append(value)
    op, output = node.op, node.outputs[0].type
    if isinstance(op, ops.Pad):  # its value is a stored one
        op = replace(op, value=real(np.array(op.value), output).item())
    right = run(node_of(op, inputs), reals)
    right = np.clip(right, *real(np.array(output.limits), output))
    error = np.abs(real(run(node, values), output) - right)[np.isfinite(right)]
    assert error.max() <= 4 * output.scale


@check
def data_count(node, traits, rng):
    assert all(tensor.data is None for tensor in node.inputs[: traits.data_count])
    assert all(tensor.data is not None for tensor in node.inputs[traits.data_count :])


@check
def elementwise(node, traits, rng):
    values = draw(rng, node)
    whole, count = run(node, values), len(node.inputs[: traits.data_count])
    data = [np.broadcast_to(value, whole.shape) for value in values[:count]]
    for index in np.ndindex(whole.shape):
        alone = run_on(node, [*(np.array([each[index]]) for each in data), *values[count:]])
        np.testing.assert_array_equal(alone, [whole[index]])


@check
def channelwise(node, traits, rng):
    assert len(node.inputs[: traits.data_count]) == 1
    source, *parameters = draw(rng, node)
    whole = run(node, [source, *parameters])
    assert whole.shape[-1] == source.shape[-1]
    if isinstance(node.op, ops.Reshape):
        node = with_fields(node, shape=(*whole.shape[:-1], 1))
    for channel in range(source.shape[-1]):
        own = [each[[channel]] for each in parameters] if traits.has_filters else parameters
        alone = run_on(node, [source[..., [channel]], *own])
        np.testing.assert_allclose(alone, whole[..., [channel]], rtol=1e-6)
    if traits.output_scale is OutputScale.KEPT:  # nothing is filled in
        uniform = run_on(without_activation(node, traits), [source[..., :1] * 0 + 5, *parameters])
        np.testing.assert_allclose(uniform, 5, rtol=1e-6)


@check
def by_frames(node, traits, rng):
    """The last frame does not depend on the start of the first."""
    values = draw(rng, node)
    before = run(node, values)
    values[0].flat[0] = values[0].flat[0] // 2 + 3
    after = run(node, values)
    assert not np.array_equal(before[0], after[0]) and np.array_equal(before[-1], after[-1])


@check
def monotone(node, traits, rng):
    for _ in range(10):
        low = draw(rng, node)
        high = with_data(node, traits, low, lambda v: np.maximum(v, rng.permuted(v)))
        assert (run(node, low) <= run(node, high)).all()


@check
def moves_data(node, traits, rng):
    """Unique labels show where each output comes from, and any other values go the same way."""
    numbers, values = iter(range(-128, 100)), draw(rng, node)
    labels = with_data(
        node, traits, values, lambda v: np.fromiter(numbers, v.dtype, v.size).reshape(v.shape)
    )
    relabelled = {}
    for label, value in zip(labels, values, strict=True):
        if label is not value:
            relabelled |= zip(label.flat, value.flat, strict=True)
    fill = node.output.type.zero_point if traits.fill_value is None else traits.fill_value
    expected = [({fill: fill} | relabelled)[label] for label in run(node, labels).flat]
    assert run(node, values).ravel().tolist() == expected


@check
def fill_value(node, traits, rng):
    ones = with_data(node, traits, draw(rng, node), np.ones_like)
    assert set(run(node, ones).flat) == {1, traits.fill_value}
    for value, stored in ((-3, -3), (None, node.output.type.zero_point)):
        assert set(run(with_fields(node, value=value), ones).flat) == {1, stored}


@check
def copies_once(node, traits, rng):
    (source,) = node.inputs
    labels = np.arange(source.type.size).astype(source.dtype).reshape(source.shape)
    result = run(node, [labels])
    assert np.isin(result, labels).all() and len(np.unique(result)) == result.size


@check
def keeps_order(node, traits, rng):
    (value,) = draw(rng, node)
    assert run(node, [value]).tobytes() == value.tobytes()


@check
def permutation(node, traits, rng):
    (value,) = draw(rng, node)
    np.testing.assert_array_equal(run(node, [value]), value.transpose(traits.permutation))


def assert_same_in_layout(node, traits, values, store, places):
    """The adapted operator gives the same result, on data that `store` has put into `places`."""
    stored = with_data(node, traits, values, store)
    op = with_layout(node, places, stored[0].shape)
    given, right = run_on(replace(node, op=op), stored), run(node, values)
    order = [place for group in places for place in group]
    if right.ndim < len(places):
        kept = [p for axis, group in enumerate(places) if axis not in traits.axes for p in group]
        order = [sorted(kept).index(place) for place in kept]
    np.testing.assert_allclose(given.transpose(order).reshape(right.shape), right, 1e-6)


@check
def axes(node, traits, rng):
    """Every order of the axes is tried, and then each of the other axes is split in two."""
    values, rank = draw(rng, node), node.inputs[0].type.rank
    others = [axis for axis in range(rank) if axis not in traits.axes]
    for order in itertools.permutations(range(rank)):
        places = tuple((order.index(axis),) for axis in range(rank))
        assert_same_in_layout(node, traits, values, partial(np.transpose, axes=order), places)
    for axis in others:
        assert_same_in_layout(node, traits, values, *split(node, axis))


def split(node, axis):
    """A function that stores `axis` as two axes, the slower one last, and the places after it."""
    rank, slower = node.inputs[0].type.rank, 2 - node.inputs[0].shape[axis] % 2

    def store(value):
        shape = (*value.shape[:axis], slower, -1, *value.shape[axis + 1 :])
        return np.moveaxis(value.reshape(shape), axis, -1)

    return store, tuple((rank, each) if each == axis else (each,) for each in range(rank))


@check
def any_order(node, traits, rng):
    values = draw(rng, node)
    for axis in traits.axes:
        shuffled = with_data(node, traits, values, partial(rng.permuted, axis=axis))
        np.testing.assert_allclose(run(node, shuffled), run(node, values), 1e-6)
        assert_same_in_layout(node, traits, values, *split(node, axis))


@check
def keeps_real_values(node, traits, rng):
    (value,), output = draw(rng, node), node.output.type
    right, step = real(value, node.inputs[0].type), 1e-6
    if output.dtype != "float32":
        assert output.quantization
        right, step = np.clip(right, *real(np.array(output.limits), output)), output.scale
    np.testing.assert_allclose(real(run(node, [value]), output), right, atol=step)


@check
def ties(node, traits, rng):
    assert all(len({tensor.type for tensor in tie}) == 1 for tie in traits.ties)


@check
def min_max(node, traits, rng):
    """Only such operators commute with every rising function, here one with uneven steps."""
    node, values = without_activation(node, traits), draw(rng, node)
    levels = np.unique(np.concatenate([value.ravel() for value in values]))

    def squash(value):
        return (np.searchsorted(levels, value) ** 2 // 150).astype(value.dtype)

    result = run(node, values)
    assert np.isin(result, levels).all()
    np.testing.assert_array_equal(run(node, list(map(squash, values))), squash(result))


@check
def updates_in_place(node, traits, rng):
    first, *rest = draw(rng, node)
    second = draw(rng, node)[0]
    one, other = run(node, [first, *rest]), run(node, [second, *rest])
    assert node.output.type == node.inputs[0].type
    assert (((one == first) & (other == second)) | (one == other)).all()


@check
def has_filters(node, traits, rng):
    assert len(node.inputs) in (2, 3) and node.inputs[1].data is not None
    node = without_activation(node, traits)
    (x, filters, bias), y = draw(rng, node), draw(rng, node)[0]
    whole = run(node, [x, filters, bias])
    assert whole.shape[-1] == len(filters) == len(bias)
    silent = run_on(node, [x, np.concatenate([filters[:1] * 0, filters[1:]]), bias])
    assert len(np.unique(silent[..., 0])) == 1
    np.testing.assert_array_equal(silent[..., 1:], whole[..., 1:])
    if node.output.dtype == "float32":
        parts = 2 * (whole - bias) + run(node, [y, filters, bias])
        np.testing.assert_allclose(run(node, [2 * x + y, filters, bias]), parts, atol=1e-5)


@check
def has_activation(node, traits, rng):
    values, output = draw(rng, node), node.output.type
    plain = real(run(with_fields(node, activation="none"), values), output)
    for activation, limits in CLAMPS.items():
        clamped = real(run_on(with_fields(node, activation=activation), values), output)
        step = output.scale if output.quantization else 0
        np.testing.assert_allclose(clamped, np.clip(plain, *limits), rtol=0, atol=step / 2)


@check
def window(node, traits, rng):
    (source, *rest), other = draw(rng, node), draw(rng, node)[0]
    whole = run(node, [source, *rest])
    for pixel in np.ndindex(whole.shape[1:3]):
        lines, columns = (
            np.isin(
                np.arange(axis.inputs),
                at * axis.stride - axis.before + np.arange(axis.taps) * axis.dilation,
            )
            for at, axis in zip(pixel, (traits.window.y, traits.window.x), strict=True)
        )
        mixed = np.where(np.outer(lines, columns)[..., None], source, other)
        np.testing.assert_array_equal(run(node, [mixed, *rest])[:, *pixel], whole[:, *pixel])


@check
def output_scale(node, traits, rng):
    kind, output = traits.output_scale, node.outputs[0].type
    if kind is OutputScale.NONE:
        assert output.dtype in ("bool", "int32") and not output.quantization
    elif kind is OutputScale.CONVERTED:
        (value,) = with_data(node, traits, draw(rng, node), lambda v: v // 4)
        step = output.scale if output.quantization else 1e-6
        given, right = real(run(node, [value]), output), real(value, node.inputs[0].type)
        np.testing.assert_allclose(given, right, atol=step)
    elif output.quantization:
        doubled = Quantization.per_tensor(2 * output.scale, output.zero_point)
        if kind is OutputScale.FIXED:
            with pytest.raises(me.Error, match="its output must have"):
                node.op.infer(node.inputs, doubled)
        elif kind is OutputScale.FREE:
            assert node.op.infer(node.inputs, doubled)[0].quantization == doubled
        else:
            node, source = node_of(node.op, node.inputs), node.inputs[: traits.data_count][-1]
            assert node.output.type.quantization == source.type.quantization
        assert_near_float(node, traits, rng)


@check
def function(node, traits, rng):
    if node.inputs[0].dtype not in ("float32", "bool"):
        return
    values, name = draw(rng, node), traits.function
    with np.errstate(all="ignore"):
        if name in reduction.FUNCTIONS:
            right = reduction.FUNCTIONS[name](values[0], axis=node.op.axes[0])
        elif name in unary.FUNCTIONS:
            right = unary.FUNCTIONS[name](values[0].astype(np.float64), node.op.alpha)
        else:
            right = arithmetic.FUNCTIONS[name](*values)
    given = run(without_activation(node, traits), values)
    np.testing.assert_allclose(given.ravel(), right.ravel().astype(given.dtype), 1e-5, 1e-6)


def claims(trait):
    return [node for node in NODES if getattr(traits_of(node), trait) != getattr(Traits(), trait)]


def test_the_examples_cover_every_operator_and_every_trait():
    assert {type(node.op).__name__ for node in NODES} == {*ops.__all__} - {"While", "If"}
    assert set(CHECKS) == {field.name for field in dataclasses.fields(Traits)}
    assert all(map(claims, CHECKS))


@pytest.mark.parametrize("trait", CHECKS)
def test_an_operator_has_each_trait_that_it_declares(trait):
    for node in claims(trait):
        try:
            CHECKS[trait](node, traits_of(node), np.random.default_rng(0))
        except AssertionError as error:
            types = ", ".join(str(tensor.type) for tensor in (*node.inputs, *node.outputs))
            raise AssertionError(f"{node.op} on {types} is not {trait}") from error


@pytest.mark.parametrize(
    ("op", "claim"),
    [
        (ops.Softmax(), {"elementwise": True}),
        (ops.Softmax(), {"channelwise": True}),
        (ops.Unary("abs", 0.5), {"monotone": True}),
        (ops.MaxPool2D((2, 2)), {"moves_data": True}),
        (ops.Pad(((0, 0), (1, 0), (0, 2), (1, 1)), 100), {"fill_value": 99}),
        (ops.BroadcastTo((2, 4, 3)), {"copies_once": True}),
        (ops.Transpose((0, 3, 1, 2)), {"keeps_order": True}),
        (ops.Transpose((0, 3, 1, 2)), {"permutation": (0, 2, 3, 1)}),
        (ops.Reduce("sum", (1,)), {"axes": (2,)}),
        (ops.Reduce("argmax", (1,)), {"any_order": True}),
        (ops.Cast("int32"), {"keeps_real_values": True}),
        (ops.AveragePool2D((2, 2)), {"min_max": True}),
        (ops.CumulativeSum(1), {"updates_in_place": True}),
        (ops.MatMul(), {"has_filters": True}),
        (ops.Softmax(), {"output_scale": OutputScale.CONVERTED}),
        (ops.Unary("sin", 0.5), {"function": "cos"}),
    ],
    ids=str,
)
def test_a_false_claim_fails_its_check(op, claim):
    node = next(node for node in NODES if node.op == op)
    (trait,) = claim
    with pytest.raises(AssertionError):
        CHECKS[trait](node, replace(traits_of(node), **claim), np.random.default_rng(0))


@pytest.mark.parametrize("kind", ["loop", "true", "false"])
def test_a_loop_or_a_branch_hands_each_value_on_within_a_tie(kind):
    """All inputs have one type and differ in value, so only the right pairs pass."""
    emit = Emitter(Draft(), "control")
    inputs = [variable((), "float32") for _ in range(3)]
    values = [np.array(value, np.float32) for value in (1, 20, 300)]
    step = subgraph(emit, inputs, lambda e, a, b, c: [e(ops.Add(), a, c), e(ops.Add(), b, b)])
    if kind == "loop":
        test = subgraph(emit, inputs, lambda e, a, b, c: [e(ops.Binary("less"), a, b)])
        node = node_of(ops.While(test, step), inputs)
    else:
        other = subgraph(emit, inputs, lambda e, a, b, c: [e(ops.Add(), a, b), e(ops.Add(), c, c)])
        node = node_of(ops.If(step, other), [variable((), "bool"), *inputs])
        values.insert(0, np.array(kind == "true"))
    ties = traits_of(node).ties
    latest = dict(zip(node.inputs, values, strict=True))

    def assert_handed_on(tensors, given):
        for tensor, value in zip(tensors, given, strict=True):
            assert any(latest.get(each) == value for tie in ties if tensor in tie for each in tie)

    def run_subgraph(graph, arguments):
        if not set(graph.arguments) <= set(latest):  # the first run of this subgraph
            assert_handed_on(graph.arguments, arguments)
        latest.update(trace(graph, arguments))
        return [latest[tensor] for tensor in graph.results]

    assert_handed_on(node.outputs, node.op.execute(node, run_subgraph, values))


def test_a_plugin_promises_nothing_whatever_its_fields_are_called():
    with definitions_apart():

        class Negate(me.CustomOperator):
            traits: int = 1
            activation: str = "none"
            work: int = 1
            trimmed: bool = True
            source = "for (int i = 0; i < 4; i++) output0[i] = -input0[i];"

            def output_types(self, inputs, quantization):
                return inputs

            def compute(self, values, inputs, outputs):
                return [-values[0]]

        sketch = Sketch()
        folded = sketch.add(Negate(), Tensor.constant("c", np.ones(4, np.float32)))
        rectified = sketch.add(ops.Relu(), sketch.add(Negate(), variable((4,), "float32")))
        graph = sketch.graph(sketch.add(ops.Add(), rectified, folded))
        assert traits_of(graph.nodes[0]) == Traits()
        assert_matches_reference(graph)
