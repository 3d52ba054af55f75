"""`--self-test` passes a right build, and fails each kind of wrong one."""

from contextlib import contextmanager

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator, Tensor
from micro_engine.image.layout import constant
from tests.support.commands import ROOT
from tests.support.graphs import Sketch, variable
from tests.support.libraries import DIGITS, dense_pair, running_sum, weights
from tests.support.networks import mixed_network

FLOAT_DIGITS = ROOT / "examples/digits/digits_float32.tflite"
FAILED = constant("error_self_test_failed")


def compiled(graph, **options):
    return me.compile(graph, **{"name": "model", "target": "host", "self_test": True} | options)


@contextmanager
def started(model, image=None):
    """An engine, and a function that gives the status of its self-test."""
    with me.Engine(model, image) as engine:
        if model.target == "host":
            engine._machine._ffi.cdef("int model_self_test(void *);", override=True)
        yield engine, lambda: engine._machine.call("model_self_test", engine._engine)


def status(model):
    with started(model) as (_, self_test):
        return self_test()


def spoiling_the_first_layer(model, statement):
    """The model, with a statement of C that runs on `data`, the output of its first kernel call."""
    call = b"const me_status status = call_kernel(&call, engine);"
    spoil = f"if (engine->position == 1) {{ void *data = call.output_.data; {statement}; }}"
    runtime = model._files["src/micro_engine.c"]
    assert runtime.count(call) == 1
    model._files["src/micro_engine.c"] = runtime.replace(call, call + spoil.encode())
    return model


def every_type():
    sketch = Sketch()
    sketch.add(ops.Unary("not"), variable((5,), "bool"))
    sketch.add(ops.Cast("int32"), variable((9,), "uint8"))
    sketch.add(ops.Unary("tanh"), variable((300,), "int16", 2**-12))
    sketch.add(ops.Gather(0), variable((3, 4), "float32"), variable((2,), "int32"))
    sketch.add(ops.Unary("log"), variable((700,), "float32"))  # not finite for signed noise
    for dtype in ("float16", "float64"):
        root = sketch.add(
            ops.Unary("sqrt"), sketch.add(ops.Cast("float32"), variable((40,), dtype))
        )
        sketch.add(ops.Cast(dtype), sketch.add(ops.Unary("log"), root))
    return sketch.graph()


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (DIGITS, {"target": "cortex-m4", "fast_ram": 512}),
        (FLOAT_DIGITS, {"target": "cortex-m55"}),
        (mixed_network(1), {"optimize": "ram"}),
        (running_sum(), {}),
        (every_type(), {}),
        (every_type(), {"external_inputs": True}),
    ],
)
def test_a_right_build_passes(graph, options):
    assert status(compiled(graph, **options)) == 0


@pytest.mark.parametrize("model", [DIGITS, FLOAT_DIGITS])
def test_a_wrong_weight_fails(model):
    model = compiled(model)
    steps = model._program.steps
    packed = max((t for t in steps[0].inputs if t.data is not None), key=lambda t: t.type.bytes)
    at = model.image.index(packed.value.tobytes()) + packed.type.bytes // 8 * 4 + 3
    lines = model._files["src/model_image.c"].split(b"= {")
    numbers = lines[1].split(b",")
    numbers[at] = b"%d" % (model.image[at] ^ 0x80)
    model._files["src/model_image.c"] = lines[0] + b"= {" + b",".join(numbers)
    assert status(model) == FAILED


def test_a_fault_that_saturation_hides_from_the_outputs_fails():
    sketch = Sketch()
    hidden = sketch.add(
        ops.FullyConnected(), variable((1, 64), scale=0.05), weights(1, 32, 64), scale=1
    )
    sketch.add(ops.FullyConnected(), hidden, weights(2, 2, 32), scale=1e-4)
    model = spoiling_the_first_layer(compiled(sketch.graph()), "((char *)data)[5] ^= 1")
    with started(model) as (engine, self_test):
        noise = model._self_test.inputs[0].values
        np.testing.assert_array_equal(engine(noise), *Evaluator(model._graph)(noise))
        assert self_test() == FAILED


@pytest.mark.parametrize(
    ("factor", "wanted"), [("1.000001f", 0), ("1.01f", FAILED), ("0.0f / 0.0f", FAILED)]
)
def test_floats_may_round_otherwise_even_before_they_are_quantised(factor, wanted):
    sketch = Sketch()
    wave = sketch.add(ops.Unary("exp"), variable((4000,), "float32"))
    sketch.add(ops.Quantize("int16"), wave, scale=2**-13)
    model = compiled(sketch.graph(), debug=True)
    scale = f"for (int i = 0; i < 4000; i++) ((float *)data)[i] *= {factor}"
    assert status(spoiling_the_first_layer(model, scale)) == wanted


def test_it_resets_the_state_and_keeps_the_registered_inputs():
    with started(compiled(running_sum())) as (engine, self_test):
        engine(np.full(4, 100, np.float32))
        assert self_test() == 0
        with pytest.raises(me.Error, match="NOT_RUN"):
            engine.get_output_data(0)
        engine.run()
        assert engine.get_output_data(0).tolist() == [101, 102, 103, 104]


def test_it_says_so_when_the_engine_runs_another_image():
    retrained = compiled(dense_pair(seeds=(3, 4)), updatable=True)
    with started(compiled(dense_pair(), updatable=True), retrained.image) as (_, self_test):
        assert self_test() == constant("error_self_test_other_image")


@pytest.mark.parametrize(
    ("spoil", "dtype"),
    [
        ("for (float *x = data, t; x < (float *)data + 1536; x += 2) t = *x, *x = x[1], x[1] = t",
         "float32"),
        ("memset(data, 0, 1536 * 4)", "int32"),
    ],
)  # fmt: skip
def test_elements_in_the_wrong_order_fail_and_so_do_integers_that_are_not_computed(spoil, dtype):
    sketch, x = Sketch(), variable((1536,), dtype)
    sketch.add(ops.Binary("mul"), x, x)
    assert status(spoiling_the_first_layer(compiled(sketch.graph()), spoil)) == FAILED


def test_sums_that_cancel_values_that_underflow_and_empty_outputs_fail_no_right_build():
    sketch, x = Sketch(), variable((1, 16000), "float32")
    mean = ops.Reduce("mean", (1,), True)
    sketch.add(mean, sketch.add(ops.Binary("sub"), x, sketch.add(mean, x)))
    steep = sketch.add(ops.Binary("mul"), x, Tensor.constant("gain", np.float32([300])))
    zero = Tensor.constant("zero", np.float32([0]))
    sketch.add(ops.Binary("greater"), sketch.add(ops.Unary("logistic"), steep), zero)
    gentler = sketch.add(ops.Binary("mul"), x, Tensor.constant("gain", np.float32([100])))
    sketch.add(ops.Unary("log"), sketch.add(ops.Unary("logistic"), gentler))
    sketch.add(ops.Slice(((0, 1, 1), (0, 0, 1))), x)
    assert status(compiled(sketch.graph())) == 0


def test_a_model_that_divides_or_indexes_gets_noise_that_it_can_take():
    sketch, x = Sketch(), variable((400,), scale=0.1, zero_point=5)
    sketch.add(ops.Binary("div"), x, x, scale=0.1)
    sketch.add(ops.Gather(0), variable((1, 4), "float32"), variable((9,), "int32"))
    assert status(compiled(sketch.graph())) == 0


def test_a_model_that_gives_no_numbers_for_noise_is_refused():
    sketch = Sketch()
    sketch.add(ops.Unary("log"), sketch.add(ops.Unary("log"), variable((50,), "float32")))
    with pytest.raises(me.Error, match="cannot take: its outputs are not finite; leave"):
        compiled(sketch.graph())
