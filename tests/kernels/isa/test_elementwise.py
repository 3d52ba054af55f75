"""Elementwise microkernels on all their inputs, and at both sides of each validity condition."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator, Quantization, Tensor, trace
from micro_engine.kernels import candidates
from micro_engine.kernels.layers import layers_of
from micro_engine.kernels.layers.linear_fits import fit_plane, fit_prelu
from micro_engine.kernels.layers.reciprocal import fit_reciprocal
from micro_engine.runners import qemu
from micro_engine.targets import TARGETS
from micro_engine.toolchain import Compiler
from tests.kernels.reference.test_edges import floats
from tests.support.commands import need
from tests.support.families import elementwise
from tests.support.forcing import Bench, force
from tests.support.graphs import Sketch, kernel_names, random_inputs, variable
from tests.support.libraries import WARNINGS
from tests.support.nodes import nodes

EVERY_INT8 = np.arange(-128, 128).astype(np.int8)
EVERY_INT16 = np.arange(-32768, 32768).astype(np.int16)
each_target = pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55"])


def check(sketch, target, inputs, bench=Bench):
    """Runs every candidate but the reference kernel. For each node, the names of those."""
    graph = sketch.graph()
    values = trace(graph, [inputs[port.tensor] for port in graph.inputs])
    found = [list(force(node, values, TARGETS[target]))[:-1] for node in graph.nodes]
    if target.startswith("cortex"):  # the plain C is the host's too
        found = [[f for f in each if "_c__" not in f.step.kernel.name] for each in found]
    with bench(TARGETS[target], [forced for each in found for forced in each]) as machine:
        for each in found:
            for forced in each:
                machine.check(forced)
    return [" ".join(forced.step.kernel.name for forced in each) for each in found]


def last_layer(sketch):
    return list(layers_of(sketch.draft.nodes[-1]))[-1]


@each_target
def test_int8_arithmetic_is_exact_for_every_pair(target):
    sketch, inputs, pairs = Sketch(), {}, np.meshgrid(EVERY_INT8, EVERY_INT8)
    for function, scales in [
        ("add", (0.039, 0.104, 0.051)),
        ("add", (0.1, 0.1, 0.2)),  # every other sum is a tie
        ("add", (1, 1, 2.0**-22)),  # the reference's sum wraps
        ("sub", (0.02, 0.07, 0.03)),
        ("sub", (0.5, 0.125, 0.001)),
        ("mul", (0.5, 0.125, 0.125)),  # the multiplier is a half, and has no right shift
        ("mul", (0.5, 0.125, 0.25)),
        ("mul", (0.3, 0.007, 0.11)),
        ("mul", (1, 1, 2.0**-13.5)),  # the largest left shift of the plain C, and one more
        ("mul", (1, 1, 2.0**-14.5)),
        ("mul", (1, 1, 2.0**16.1)),  # the largest right shift of Helium's narrowing, and one more
        ("mul", (1, 1, 2.0**17.1)),
        ("squared_difference", (0.02, 0.03, 0.1)),
        ("prelu", (0.02, 0.004, 0.011)),
    ]:
        a, b = (
            variable((256, 256), "int8", s, z) for s, z in zip(scales, (127, -128), strict=False)
        )
        inputs |= dict(zip((a, b), pairs, strict=True))
        op = ops.Add() if function == "add" else ops.Binary(function)
        sketch.add(op, a, b, scale=scales[2], zero_point=-3)
    assert all(check(sketch, target, inputs)[3:])


def test_nearly_all_sums_have_a_plane_and_one_that_wraps_has_none():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        sketch, scales, zeros = Sketch(), rng.uniform(0.03, 0.1, 3), rng.integers(-128, 128, 3)
        operands = (variable((4,), "int8", *each) for each in zip(scales[:2], zeros, strict=False))
        sketch.add(ops.Add(), *operands, scale=scales[2], zero_point=zeros[2])
        found.append([bool(fit_plane(last_layer(sketch), *form)) for form in ((21, 8), (24, 0))])
    assert (np.mean(found, 0) > (0.95, 0.8)).all()
    sketch.add(ops.Add(), *(variable((4,), scale=1.0) for _ in range(2)), scale=2.0**-23)
    assert not fit_plane(last_layer(sketch), 24)


@each_target
def test_prelu_is_exact_for_every_input_and_slope(target):
    sketch, inputs, fits = Sketch(), {}, []
    for zero_point, alpha_scale, scale in [
        (9, 0.004, 0.011),
        (-128, 0.01, 0.02),  # no input is negative
        (127, 2**-7, 0.02),  # one is not
        (0, 0.02, 0.004),
        (0, 0.02, 0.0005),  # results are too far beyond int8
    ]:
        x = variable((256, 256), scale=0.02, zero_point=zero_point)
        alpha = Tensor.constant("alpha", EVERY_INT8, Quantization.per_tensor(alpha_scale, -20))
        inputs[x] = np.repeat(EVERY_INT8[:, None], 256, 1)
        sketch.add(ops.Binary("prelu"), x, alpha, scale=scale, zero_point=-40)
        fits.append(bool(fit_prelu(last_layer(sketch))))
    assert fits == [True, True, True, True, False]
    check(sketch, target, inputs)


@each_target
def test_int16_functions_are_exact_for_every_input(target):
    sketch, inputs, rng = Sketch(), {}, np.random.default_rng(0)

    def source(scale, values=EVERY_INT16):
        inputs[x := variable(values.shape, "int16", scale)] = values
        return x

    for function in ("logistic", "tanh"):
        sketch.add(ops.Unary(function), source(3.7e-4))
        sketch.add(ops.Unary(function), source(2.0, EVERY_INT16[32700:32800]))  # with no shift
    sketch.add(ops.Unary("elu"), source(2e-4), scale=1e-4)
    sketch.add(ops.Unary("leaky_relu", 0.3), source(2e-4), scale=1.7e-4)
    sketch.add(ops.Quantize("int8"), source(2**-9), scale=0.25, zero_point=5)
    some = EVERY_INT16[::17]
    sketch.add(ops.Unary("leaky_relu", -2.5), source(2e-4, some), scale=5e-4)
    for function, scales in [
        ("add", (1, 1, 2)),
        ("add", (0.7, 0.9, 0.11)),
        ("add", (1, 1, 0.1)),
        ("sub", (0.01, 3, 2.9)),
        ("mul", (1, 1, 2**14)),
    ]:
        op = ops.Add() if function == "add" else ops.Binary(function)
        a, b = (source(scale, rng.permutation(some)) for scale in scales[:2])
        sketch.add(op, a, b, scale=scales[2])
    check(sketch, target, inputs)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_floats_are_quantised_exactly_round_every_step(target):
    sketch, inputs, forms = Sketch(), {}, []
    for dtype, halves, scale, zero_point in [
        ("int8", "away", 2 / 255, -1),
        ("int8", "away", 2**-5, 127),
        ("int8", "even", 0.0371, -128),
        ("uint8", "away", 0.3, 200),
        ("int16", "away", 3.3e-4, 0),
        ("int16", "even", 2**-9, 0),
        ("int8", "away", 1e-30, 0),
    ]:
        low, high = np.iinfo(dtype).min - zero_point, np.iinfo(dtype).max - zero_point
        ties = np.arange(low - 2, high + 2, 1 + 100 * (dtype == "int16")) + 0.5
        bits = np.float32(ties * np.float32(scale)).view(np.int32)[:, None] + np.int32(range(-2, 3))
        # The first NaN sends the rest of a call to a slower loop.
        values = np.float32([*bits.view(np.float32).ravel(), *floats(0)[::-1][2:500], np.inf])
        values = np.float32([*values, -np.nan, *values[:40], np.nan])
        inputs[x := variable(values.shape, "float32")] = values
        sketch.add(ops.Quantize(dtype, halves), x, scale=scale, zero_point=zero_point)
        found = fit_reciprocal(last_layer(sketch))
        forms.append(found and bool(found.low))
    assert forms == [True, False, True, True, True, False, None]
    with np.errstate(all="ignore"):
        check(sketch, target, inputs)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_float_microkernels_are_as_accurate_as_the_reference_kernels(target):
    x = np.float32([*np.linspace(-17, 17, 2001), *floats(0)[1800:2200], *floats(0)[-16:]])
    y, sketch = np.random.default_rng(0).permutation(x), Sketch()
    a, b = (variable(x.shape, "float32") for _ in range(2))
    names = [
        "logistic",
        "tanh",
        "exp",
        "elu",
        "erf",
        "gelu",
        "gelu_tanh",
        "hard_swish",
        "leaky_relu",
        "sqrt",
        "rsqrt",
        "neg",
    ]
    for name in names:
        sketch.add(ops.Unary(name, 0.3), a)
    for name in (others := ["minimum", "maximum", "prelu", "div"]):
        sketch.add(ops.Binary(name), a, b)
    model = me.compile(graph := sketch.graph(), target=target)
    assert not [name for name in kernel_names(model) if "float32" in name or name.endswith("_c")]
    with me.Engine(model) as engine:
        results = engine(x, y), Evaluator(graph)(x, y)
    for name, given, right in zip(names + others, *results, strict=True):
        floor = 1e-6 if name.startswith(("gelu", "hard_swish")) else 1e-37
        chosen = ~(np.abs(x) < 1e-37) if name == "prelu" else ...  # Helium takes these for 0
        np.testing.assert_allclose(given[chosen], right[chosen], 1e-6, floor, err_msg=name)


class InPlace(Bench):
    """The output is exactly an input, as in an epilogue."""

    def check(self, forced):
        step, output = forced.step, forced.step.outputs[0]
        sizes = [each.type.bytes for each in (*step.inputs, output)]
        at, right = self._place(step, sizes), forced.value(output).tobytes()
        for shared, _ in zip(at.inputs[:-1], "ab", strict=False):
            record = [self._numbers[step.kernel], at.parameters.start, 0, len(at.inputs)]
            record += [word for each in (*at.inputs, shared) for word in (each.start, len(each), 0)]
            words = np.array(record, f"u{self.machine.pointer_bytes}")
            self.machine.write(at.record.start, words.tobytes())
            self.machine.write(at.parameters.start, step.parameters)
            for place, tensor in zip(at.inputs, step.inputs, strict=True):
                self.machine.write(place.start, forced.value(tensor).tobytes())
            if not step.scratch_bytes and len(shared) == len(right):
                self.call(step, at, 0, step.rows.count)
                assert self.machine.read(shared.start, len(right)) == right, forced


@each_target
def test_an_epilogue_may_write_over_either_input(target):
    sketch, rng = Sketch(), np.random.default_rng(0)
    for shape in ((1, 3, 7, 9), (1, 1, 1, 5)):
        a, b = (elementwise.operand(rng, "int8", shape) for _ in range(2))
        slopes = elementwise.constant(rng, replace(b, type=replace(b.type, shape=shape[-1:])))
        elementwise.add_binary(sketch, rng, "add", a, b)
        elementwise.add_binary(sketch, rng, "prelu", a, slopes)
        sketch.add(ops.Unary("tanh"), a)
    graph = sketch.graph()
    inputs = dict(zip((p.tensor for p in graph.inputs), random_inputs(rng, graph), strict=True))
    assert all(check(sketch, target, inputs, InPlace))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_no_arithmetic_or_conversion_is_left_to_a_reference_kernel(target):
    for node, _ in nodes("elementwise"):
        assert len(candidates(node, TARGETS[target])) > 1, node


@pytest.mark.parametrize("abi", ["hard", "soft"])
def test_gcc_builds_every_microkernel_or_its_fallback_without_a_warning(abi, monkeypatch):
    need("qemu-system-arm")
    flags = "-mcpu=cortex-m55", "-mthumb", f"-mfloat-abi={abi}", "-std=c99", "-O0"
    flags += ("-DME_ALLOW_FALLBACK",) * (abi == "soft")
    gcc = Compiler(
        (shutil.which("arm-none-eabi-gcc"), *flags, *WARNINGS), ("-nostartfiles",), ".elf"
    )
    monkeypatch.setattr(qemu, "cross_compiler", lambda core, entry: gcc)
    target = TARGETS["cortex-m55"]
    found = [each for node, values in nodes("elementwise") for each in force(node, values, target)]
    with Bench(target, found) as bench:
        for forced in found:
            bench.check(forced)
