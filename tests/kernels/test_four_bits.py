"""Four-bit weights take half a byte of the image. test_candidates.py runs each of their kernels."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import kernels, ops
from micro_engine.graph import Draft, Emitter, Graph, Port, Quantization, Tensor
from micro_engine.kernels.isa.generic import UNPACKER
from micro_engine.kernels.nibbles import narrow
from micro_engine.targets import TARGETS
from tests.support import layers
from tests.support.families.four_bits import narrowed
from tests.support.forcing import check_candidates
from tests.support.graphs import Sketch, assert_matches_reference, variable

STEP = Quantization.per_tensor(0.05)


def network(dtype="int8"):
    """A convolution, a pointwise layer and a dense one, with 10,944 weights."""
    rng, sketch = np.random.default_rng(0), Sketch()
    x = variable((1, 6, 4, 16), dtype, 0.05 if dtype == "int8" else 2e-4)
    for op, shape in [
        (ops.Conv2D(padding="same", activation="relu"), (36, 3, 3, 16)),
        (ops.Conv2D(), (32, 1, 1, 36)),
        (ops.FullyConnected(), (6, 768)),
    ]:
        x = sketch.add(op, x, weights(rng, shape), scale=x.type.scale)
    return sketch.graph()


def weights(rng, shape):
    scale = 0.3 / np.sqrt(np.prod(shape[1:]))
    values = rng.integers(-8, 8, shape, np.int8)
    return Tensor.constant("weights", values, Quantization.per_tensor(scale))


def with_first_weight(graph, value):
    """In each layer."""

    def changed(node):
        x, old = node.inputs
        values = old.value.copy()
        values.flat[0] = value
        return replace(node, inputs=(x, Tensor.constant(old.name, values, old.type.quantization)))

    return replace(graph, nodes=tuple(map(changed, graph.nodes)))


def image_bytes(graph, **options):
    return len(me.compile(graph, **options).image)


@pytest.mark.parametrize(
    ("target", "dtype", "options"),
    [
        ("portable", "int8", {}),
        ("portable", "int16", {"optimize": "ram"}),
        ("cortex-m0plus", "int8", {}),
        ("rv32imc", "int8", {"optimize": "ram"}),
        ("cortex-m4", "int8", {"optimize": "ram"}),
        ("cortex-m4", "int8", {"optimize": "flash"}),
        ("cortex-m4", "int16", {}),
        ("cortex-m33", "int8", {"aligned_access": True}),
        ("cortex-m55", "int8", {}),
        ("cortex-m55", "int16", {"optimize": "ram"}),
    ],
)
def test_each_layer_saves_nearly_half_a_byte_a_weight(target, dtype, options):
    graph = network(dtype)
    whole = image_bytes(with_first_weight(graph, 8), target=target, **options)
    assert whole - image_bytes(graph, target=target, **options) > 0.45 * 10_944


@pytest.mark.parametrize("value", [-9, 8])
def test_one_weight_beyond_four_bits_keeps_a_byte_for_each(value):
    assert image_bytes(with_first_weight(network(), value)) > 10_944


def test_an_updatable_model_takes_any_weights_later():
    four, eight = (
        me.compile(with_first_weight(network(), value), target="cortex-m4", updatable=True)
        for value in (7, 100)
    )
    assert len(four.image) == len(eight.image)
    assert four._program.kernels == eight._program.kernels


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_a_depth_first_run_and_its_self_test_give_the_reference(target):
    model = assert_matches_reference(network(), target=target, optimize="ram", self_test=True)
    assert max(step.scratch_bytes for step in model._program.steps) < 2048


@pytest.mark.parametrize(
    ("target", "dtype"), [("cortex-m4", "int8"), ("cortex-m4", "int16"), ("portable", "int16")]
)
def test_the_steps_of_an_unrolled_rnn_share_one_copy(target, dtype):
    shared, sketch = weights(np.random.default_rng(0), (200, 200)), Sketch()
    x = variable((1, 200), dtype, 0.05)
    for step in range(4):
        x = sketch.add(ops.FullyConnected(), x, shared, scale=0.05 + 0.001 * step)
    assert image_bytes(sketch.graph(), target=target) < 200 * 200


def test_a_layer_in_a_loop_is_packed():
    shared = weights(np.random.default_rng(0), (64, 64))

    def graph(write):
        emit = Emitter(Draft(), "loop")
        operands = variable((), "int32"), variable((3, 64), scale=0.05)
        ports = (
            tuple(Port(f"t{index}", tensor) for index, tensor in enumerate(each))
            for each in (operands, write(emit, *operands))
        )
        return Graph("model", *ports, tuple(emit.draft.nodes))

    condition = graph(lambda emit, count, _: [emit(ops.Binary("greater"), count, emit.constant(0))])
    body = graph(
        lambda emit, count, x: [
            emit(ops.Add(), count, emit.constant(-1)),
            emit(ops.FullyConnected(), x, shared, quantization=STEP),
        ]
    )
    loop = graph(lambda emit, *operands: emit.several(ops.While(condition, body), *operands))
    sample = [np.array(3, np.int32), np.arange(-96, 96, dtype=np.int8).reshape(3, 64)]
    assert len(assert_matches_reference(loop, [sample]).image) < 64 * 64


@pytest.mark.parametrize(("depth", "way"), [(508, "nested"), (512, "paired")])
def test_sums_share_a_word_only_while_they_fit_20_bits(depth, way):
    """512 weights of -8, times inputs of -128, make 2^19."""
    graph, x = layers.one_layer(np.full((4, depth), -8), (1, 1, 1), activation="none")
    found = kernels.candidates(graph.nodes[0], TARGETS["cortex-m4"])
    comments = [need.text for each in found for need in each.kernel.needs if need.assembly]
    assert {way in text for text in comments if "gemv_s4" in text} == {True}
    ends = [np.full(x.shape, end, np.int8) for end in (-128, 127)]
    assert check_candidates(graph, "s4_1x4", ends)


def test_a_small_or_depthwise_layer_keeps_its_kernels():
    rng, sketch = np.random.default_rng(0), Sketch()
    for channels, filters in [(64, (64, 5, 5, 1)), (3, (16, 3, 3, 3)), (8, (128, 1, 1, 8))]:
        x = layers.source(rng, (1, 5, 5, channels))
        layers.add_product(sketch, rng, ops.Conv2D, x, filters, "signed")
    for node in narrowed(sketch.graph()).nodes:
        usual, updatable = (
            [each.kernel for each in kernels.candidates(node, TARGETS["rv32imc"], updatable)]
            for updatable in (False, True)
        )
        assert usual == updatable


def test_any_bytes_come_back_from_their_four_bit_form():
    """Among them are runs too long for one count, of weights and of other words."""
    rng = np.random.default_rng(0)
    words = [(70_001, 8), (3, 128), (3, 8), (70_000, 128), (5, 8)]
    panel = np.concatenate([rng.integers(-most, most, 4 * n, np.int8) for n, most in words])
    panels = np.stack([panel, panel[::-1] >> 4])
    stored = narrow(panels.view(np.uint8), UNPACKER).reshape(2, -1)
    assert stored.size < 0.8 * panels.size
    for row, right in zip(stored, panels, strict=True):
        assert row[:4].view("<u4") == len(row)
        rest, parts = row[4:], []
        while len(rest):
            copied, expanded = 4 * rest[:4].view("<u2").astype(int)
            plain, nibbles, rest = np.split(rest[4:], [copied, copied + expanded])
            halves = np.hstack([nibbles.reshape(-1, 4) & 15, nibbles.reshape(-1, 4) >> 4])
            parts += [plain.view(np.int8), halves.ravel().astype(np.int8) - 8]
        assert np.array_equal(np.concatenate(parts), right)


def test_inspect_counts_half_a_byte_for_each_packed_weight():
    report = me.inspect(network())
    assert [layer.weight_bytes for layer in report.layers] == [2592, 576, 2304]
    assert report.weight_bytes == 10_944 // 2
