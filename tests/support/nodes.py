"""Seeded nodes of every operator and type, each with the reference's values of its operands."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, trace
from micro_engine.options import Options
from micro_engine.passes import run_passes
from micro_engine.passes.small_weights import shrink_weights
from tests.importers.tflite.case import SCHEMES, Case, load
from tests.importers.tflite.cases import WRITERS
from tests.support import layers
from tests.support.families import (
    elementwise,
    four_bits,
    frames,
    microfrontend,
    movement,
    nine_bits,
    reductions,
    spectra,
    trees,
    windows,
)
from tests.support.graphs import Sketch, random_inputs, variable
from tests.support.layers import add_product, pick, source
from tests.support.operators import variant_lstm_cell
from tests.support.vectors import as_float, gate

# The shapes of inputs and filters where a tile of pixels spans several rows of work.
NARROW = [
    *(((1, 6, width, 16), (10, 3, 3, 8)) for width in (1, 2, 4, 7)),
    ((2, 9, 2, 6), (21, 2, 1, 2)),
    ((1, 7, 2, 16), (10, 3, 3, 16)),
    ((1, 12, 2, 13), (13, 3, 3, 1)),
    ((1, 1, 40, 13), (13, 1, 3, 1)),
    ((1, 40, 1, 7), (7, 5, 1, 1)),
    ((1, 1, 21, 12), (10, 1, 3, 6)),
    ((1, 1, 21, 12), (9, 1, 1, 12)),
]


def _with_values(graph, inputs):
    values = trace(graph, inputs)
    return [(node, values) for node in graph.nodes]


def _random(graph, rng):
    return _with_values(graph, random_inputs(rng, graph))


def _narrow(sketch, rng):
    for shape, filters in NARROW:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "signed", padding="same")


def _wide(sketch, rng):
    """Lines long enough for a kernel to loop along, and pixels beyond an immediate offset."""
    for shape, filters, stride in [
        ((1, 5, 45, 16), (16, 3, 3, 1), 1),
        ((1, 3, 71, 3), (3, 3, 3, 1), 2),
        ((1, 2, 9, 5), (5, 3, 3, 1), 2),
        ((1, 1, 9, 1100), (1100, 1, 2, 1), 2),
        ((1, 1, 4, 5), (140, 1, 1, 5), 1),
    ]:
        window = {"strides": (1, stride), "padding": "same"}
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "rectified", **window)


def _panels(sketch, rng):
    """Filters that fill several panels unevenly, and lines that end in part of a Winograd tile."""
    for shape, filters, temper in [
        ((1, 1, 20, 24), (23, 1, 1, 24), "rectified"),
        ((1, 3, 8, 4), (9, 3, 3, 4), "rectified"),
        ((2, 2, 19, 8), (6, 2, 3, 8), "signed"),
    ]:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, temper, padding="same")


def int8_layers(rng):
    sketch = Sketch()
    for kind in layers.KINDS:
        for temper in layers.TEMPERS:
            kind(sketch, rng, temper)
    for add in (_narrow, _wide, _panels):
        add(sketch, rng)
    return _random(sketch.graph(), rng)


def int16_layers(rng):
    """From int8 to int16, and from int16 to int16 with either width of bias."""
    sketch = Sketch()
    for shape, filters in [((1, 7), 5), ((1, 40), 16), ((3, 33), 9), ((4, 8), 4)]:
        gate(sketch, rng, source(rng, shape), filters)
    for bias_type in (np.int32, np.int64):
        for op, shape, filters in [
            (ops.FullyConnected(), (1, 37), (6, 37)),
            (ops.FullyConnected("relu"), (5, 8), (3, 8)),
            (ops.Conv2D(padding="same"), (1, 4, 5, 3), (5, 3, 3, 3)),
            (ops.Conv2D(), (1, 3, 3, 9), (4, 1, 1, 9)),
            (ops.Conv2D(strides=(2, 2), padding="same"), (1, 5, 4, 6), (6, 3, 3, 1)),
        ]:
            values = rng.integers(-127, 128, filters, np.int8)
            weights = Tensor.constant("weights", values, Quantization.per_tensor(0.002))
            bias = Tensor.constant("bias", rng.integers(-99999, 99999, filters[0], bias_type))
            sketch.add(op, variable(shape, "int16", 0.001), weights, bias, scale=0.001)
    operands = (variable(shape, "int16", 0.001) for shape in ((3, 5), (5, 4)))
    sketch.add(ops.MatMul(), *operands, scale=0.1)
    return _random(sketch.graph(), rng)


def float_layers(rng):
    """With weights in float32, and a few with each narrower type."""
    sketch, few = Sketch(), Sketch()
    for kind in layers.KINDS[:-1] * 4:
        kind(sketch, rng, pick(rng, "signed", "rectified"))
    _narrow(sketch, rng)
    for shape, filters in NARROW[4:7]:
        add_product(few, rng, ops.Conv2D, source(rng, shape), filters, "signed", padding="same")
    add_product(few, rng, ops.FullyConnected, source(rng, (2, 33)), (9, 33), "signed")
    graphs = [
        shrink_weights(as_float(few.graph(), rng), weights)
        for weights in ("bfloat16", "float16", "int8")
    ]
    graphs.append(as_float(sketch.graph(), rng))
    graphs += spectra.graphs(np.random.default_rng(0))
    return [pair for graph in graphs for pair in _random(graph, rng)]


def _shortened(node, values):
    """The cases of unary functions sweep thousands of values, which is slow in software floats."""
    x = node.inputs[0]
    if not isinstance(node.op, ops.Unary) or x.type.size <= 105:
        return node, values
    few = Tensor(x.name, replace(x.type, shape=(5, 21)))
    sketch, quantization = Sketch(), node.output.type.quantization
    sketch.draft.add(node.op, [few], name=node.name, quantization=quantization)
    sample = values[x].ravel()[np.linspace(0, x.type.size - 1, 105, dtype=int)]
    return _with_values(sketch.graph(), [sample.reshape(few.shape)])[0]


def other_operators(rng):
    """LSTM cells, casts, a table, and the cases of the TFLite importer in each type."""
    sketch = Sketch()
    for dtype, hidden in (("float32", None), ("int16", None), ("int16", "int8")):
        scale = 2**-12 if dtype == "int16" else None
        terms = [variable((2, 20), dtype, scale) for _ in range(2)]
        cell, result = variable((2, 5), dtype, scale), 2**-7 if hidden else scale
        sketch.add(ops.LstmCell(3.0, hidden), *terms, cell, scale=result)
    for gates, normalizes in ((3, False), (4, True)):
        op, inputs, own = variant_lstm_cell(rng, gates, normalizes)
        sketch.add(op, *inputs, scale=own.scales[0], zero_point=own.zero_points[0])
    for before, after in (("float32", "int16"), ("int8", "float32"), ("int32", "int64")):
        sketch.add(ops.Cast(after), variable((3, 7), before))
    table = Tensor.constant("table", rng.integers(-128, 128, 256, np.int8))
    sketch.add(ops.Lookup(), source(rng, (3, 11)), table, scale=0.1)
    found = _random(sketch.graph(), rng)
    for kind, (write, count) in WRITERS.items():
        for scheme in SCHEMES:
            case = Case(kind, scheme, int(rng.integers(count)))
            write(case)
            try:
                imported = load(case.file)
            except me.Error:  # the operator does not take this type
                continue
            *_, (_, graph) = ("import", imported), *run_passes(imported, Options())
            found += [_shortened(*pair) for pair in _with_values(graph, case.values)]
    return found


def _family(module, rng):
    return [pair for graph in module.graphs(rng) for pair in _random(graph, rng)]


def _reductions(rng):
    found = _family(reductions, rng)
    given = *microfrontend.graphs_with_inputs(rng), *trees.graphs_with_inputs(rng)
    return found + [pair for each in given for pair in _with_values(*each)]


GROUPS = {
    "int8": int8_layers,
    "int16": int16_layers,
    "four_bits": partial(_family, four_bits),
    "nine_bits": partial(_family, nine_bits),
    "float32": float_layers,
    "windows": lambda rng: _family(windows, rng) + _family(frames, rng),
    "elementwise": partial(_family, elementwise),
    "reductions": _reductions,
    "movement": partial(_family, movement),
    "others": other_operators,
}


@cache
def nodes(group):
    return GROUPS[group](np.random.default_rng(0))
