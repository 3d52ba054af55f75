"""Each kernel for the cores without SIMD, whether or not it is the cheapest for its layer."""

import re

import numpy as np
import pytest

import micro_engine as me
from micro_engine import kernels, ops
from micro_engine.graph import Evaluator, Quantization, Tensor
from micro_engine.kernels import drivers, isa
from micro_engine.kernels.isa.swar.gemm_s8 import HEAVIEST
from micro_engine.kernels.isa.swar.gemv_s8 import CHUNK
from micro_engine.kernels.layers import layers_of
from micro_engine.targets import TARGETS
from tests.support import layers
from tests.support.commands import run
from tests.support.graphs import Sketch, assert_same, kernel_names, random_inputs, variable
from tests.support.libraries import WARNINGS, sources

GNU = {
    "cortex-m0plus": "arm-none-eabi-gcc -mcpu=cortex-m0plus -mthumb",
    "cortex-m3": "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb",
    "rv32imc": "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32",
}
each_target = pytest.mark.parametrize("target", GNU)


class Cases(Sketch):
    """Each layer is added once for every tuned candidate that a target has for it."""

    def __init__(self, target):
        super().__init__()
        self.images = {}  # layers share inputs, of which a model can have only a few
        self.target, self.rng, self.choices = TARGETS[target], np.random.default_rng(0), {}

    def tuned(self, node):
        pairs = [(each, m) for each in layers_of(node) for m in isa.microkernels(each, self.target)]
        return [candidate for pair in pairs for candidate in drivers.drive(*pair)]

    def add(self, op, *inputs, **keywords):
        output = super().add(op, *inputs, **keywords)
        found = self.tuned(self.draft.nodes[-1])
        assert any(not candidate.value_dependent for candidate in found)
        self.choices[output.name] = 0
        for choice in range(1, len(found)):
            self.choices[super().add(op, *inputs, **keywords).name] = choice
        return output

    def convolve(self, image, filters, temper="signed", **attributes):
        x = self.images.setdefault(image, layers.source(self.rng, image))
        layers.add_product(self, self.rng, ops.Conv2D, x, filters, temper, **attributes)

    def compile(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernels, "candidates", self._chosen)
            return me.compile(self.graph(), target=self.target.name, debug=True)

    def _chosen(self, node, *_):
        return [self.tuned(node)[self.choices[node.output.name]]]

    def check(self, samples=None):
        graph, model = self.graph(), self.compile()
        with me.Engine(model) as engine:
            for inputs in samples or [random_inputs(self.rng, graph)]:
                for index, value in enumerate(inputs):
                    engine.register_input_data(index, value)
                engine.run()
                for index, right in enumerate(Evaluator(graph)(*inputs)):
                    assert_same(engine.get_output_data(index), right, graph.outputs[index].name)
        return model


def odd_layers(target):
    cases = Cases(target)
    cases.convolve((1, 2, 5, 3), (5, 3, 3, 3), "narrow", padding="same")
    cases.convolve((2, 3, 4, 6), (4, 2, 2, 3), "wild", padding="same", dilations=(1, 2))
    cases.convolve((1, 1, 11, 7), (3, 1, 1, 7), "rectified")
    cases.convolve((1, 2, 9, 3), (3, 3, 3, 1), padding="same")
    cases.convolve((1, 3, 5, 3), (3, 3, 5, 1), "dead", padding="same", strides=(2, 2))
    cases.convolve((1, 1, 1, 67), (9, 1, 1, 67), "lowest_weight")
    layers.add(cases, cases.rng, "signed")
    for kind in (ops.MaxPool2D, ops.AveragePool2D):
        cases.add(kind((3, 3), (2, 2), "same"), layers.source(cases.rng, (1, 3, 5, 5)))
    return cases


@each_target
def test_it_builds_with_gnu_tools_and_leaves_reserved_registers_alone(target, tmp_path):
    odd_layers(target).compile().save(tmp_path)
    files = [file for file in sources(tmp_path) if file.name.startswith("model_")]
    flags = "-std=c99", "-O1", "-ffreestanding", *WARNINGS, "-Wa,--fatal-warnings"
    run(*GNU[target].split(), *flags, "-Isrc", "-c", *files, cwd=tmp_path)
    assert not re.search(r"\b(gp|tp|x3|x4)\b", (tmp_path / "src/model_loops.S").read_text())


@each_target
def test_wide_layers_and_every_border_are_right(target):
    cases = Cases(target)
    for channels, stride in ((300, 1), (1023, 2), (1400, 1)):  # beyond each immediate offset
        cases.convolve((1, 3, 9, channels), (channels, 3, 3, 1), strides=(1, stride))
    for stride in (1, 2):
        for sides in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 2)):
            for width in (2 if any(sides) else 3, 7):
                attributes = {"padding": ((1, 0), sides), "strides": (1, stride)}
                cases.convolve((1, 2, width, 2), (2, 3, 3, 1), **attributes)
    cases.convolve((1, 2, 4, 33), (5, 3, 3, 33), padding="same")
    cases.convolve((1, 30, 1, 4), (4, 24, 1, 1))
    cases.convolve((2, 10, 1, 2), (3, 5, 1, 2), padding="same", strides=(2, 1))
    cases.check()


def full_sums(cases, rows, weights):
    """Filters of `weights` and of their negation, on a scale that keeps every sum in range."""
    weights = np.array([weights, np.minimum(-np.array(weights), 127)] * 2, np.int8)
    scale = Quantization.per_tensor(0.99 / np.abs(weights[0].astype(int)).sum(), 0)
    x = variable((rows, weights.shape[1]), scale=1.0)
    return cases.add(ops.FullyConnected(), x, Tensor.constant("w", weights, scale), scale=1.0)


@each_target
def test_the_largest_sums_that_share_a_word_stay_apart(target):
    cases, (whole, rest) = Cases(target), divmod(HEAVIEST, 128)
    for last in ([-rest], [-rest, -1]):
        full_sums(cases, 8, [-128] * whole + last)
    for depth in (60, 120, CHUNK, CHUNK + 5, 2 * CHUNK):
        full_sums(cases, 3, [-128] * depth)
    ports = cases.graph().inputs
    samples = [
        [
            np.broadcast_to(np.resize(ends, port.tensor.shape[0])[:, None], port.tensor.shape)
            for port in ports
        ]
        for ends in ([-128], [127], [-128, 127], [127, -128, -128])
    ]
    cases.check([[value.astype(np.int8) for value in sample] for sample in samples])


def test_light_weights_need_no_chunks_and_one_more_does():
    cases, (whole, rest) = Cases("rv32imc"), divmod(HEAVIEST, 128)
    value_dependent = []
    for last in ([-rest], [-rest, -1]):
        full_sums(cases, 9, [-128] * whole + last)
        value_dependent.append(
            any(each.value_dependent for each in cases.tuned(cases.draft.nodes[-1]))
        )
    assert value_dependent == [True, False]


def test_add_is_exact_for_every_pair_of_inputs():
    cases = Cases("rv32imc")
    for a, b, out in ((0.1, 0.1, 0.2), (0.039, 0.104, 0.051), (1, 1, 0.07), (1, 1, 0.06)):
        x, y = (variable((256, 256), scale=s, zero_point=z) for s, z in ((a, -128), (b, 4)))
        cases.add(ops.Add(), x, y, scale=out, zero_point=-7)
    pairs = np.mgrid[-128:128, -128:128].astype(np.int8)
    cases.check([[*pairs] * 4])


def test_the_largest_average_is_exact_for_every_sum():
    cases, sums = Cases("rv32imc"), np.arange(-128 * 255, 127 * 255 + 1)
    sums = sums[np.isin(sums % 255, (127, 128))]  # either side of each rounding
    cases.add(ops.AveragePool2D((17, 15)), variable((1, 17, 15, len(sums)), scale=1.0))
    values = (sums + np.arange(255)[:, None]) // 255
    cases.check([[values.reshape(1, 17, 15, -1).astype(np.int8)]])


@each_target
@pytest.mark.parametrize("updatable", [False, True])
def test_no_common_layer_falls_back_to_a_reference_kernel(target, updatable):
    sketch, rng = Sketch(), np.random.default_rng(0)
    for image, filters, attributes in (
        ((1, 12, 12, 3), (7, 5, 5, 3), {}),
        ((1, 8, 8, 96), (33, 3, 3, 96), {"dilations": (2, 2)}),
        ((1, 1, 50, 9), (16, 1, 7, 9), {}),
        ((1, 50, 1, 1), (8, 9, 1, 1), {}),
        ((1, 6, 6, 19), (19, 5, 5, 1), {"strides": (2, 2)}),
        ((1, 31, 1, 24), (24, 31, 1, 1), {}),
        ((1, 1, 1, 250), (3, 1, 1, 250), {}),
    ):
        x = layers.source(rng, image)
        layers.add_product(
            sketch, rng, ops.Conv2D, x, filters, "signed", padding="same", **attributes
        )
    for kind in (ops.MaxPool2D, ops.AveragePool2D):
        sketch.add(kind((2, 2)), layers.source(rng, (1, 8, 8, 7)))
    model = me.compile(sketch.graph(), target=target, updatable=updatable)
    assert not [name for name in kernel_names(model) if "int8" in name]
