"""Operators on the result of RFFT2D. LiteRT runs few of them on complex tensors, so NumPy does."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.importers.tflite.converter import RULES
from tests.importers.tflite.case import load
from tests.support.graphs import assert_same
from tests.support.tflite_files import TfliteFile

SIGNAL = np.random.default_rng(0).normal(size=(2, 3, 1, 6)).astype(np.float32)
BINS = np.fft.rfft(SIGNAL)
Z = object()  # stands for those bins among the inputs

# Each has its inputs, its table of options, those options, and what NumPy makes of the bins.
MOVES = {
    "CONCATENATION": ([Z, Z], "Concatenation", {"axis": -1}, [np.concatenate([BINS] * 2, -1)]),
    "EXPAND_DIMS": ([Z, -1], None, {}, [BINS[..., None]]),
    "PACK": ([Z, Z], "Pack", {"axis": -1}, [np.stack([BINS] * 2, -1)]),
    "RESHAPE": ([Z, [-1, 2]], None, {}, [BINS.reshape(-1, 2)]),
    "REVERSE_V2": ([Z, [-1]], None, {}, [BINS[..., ::-1]]),
    "SLICE": ([Z, [1, 0, 0, 1], [1, 2, 1, -1]], None, {}, [BINS[1:, :2, :, 1:]]),
    "SPLIT": ([-1, Z], None, {}, np.split(BINS, 2, -1)),
    "SPLIT_V": ([Z, [1, -1], -1], None, {}, np.split(BINS, [1], -1)),
    "SQUEEZE": ([Z], "Squeeze", {"squeezeDims": [-2]}, [BINS[:, :, 0]]),
    "STRIDED_SLICE": (
        [Z, [0, 1], [0, 2], [1, 1]],
        "StridedSlice",
        {"ellipsisMask": 1, "shrinkAxisMask": 2},
        [BINS[..., 1]],
    ),
    "TRANSPOSE": ([Z, [-1, 0, 2, 1]], None, {}, [BINS.transpose(3, 0, 2, 1)]),
    "UNPACK": ([Z], "Unpack", {"axis": -1}, list(np.moveaxis(BINS, -1, 0))),
}


def after_a_transform(kind, inputs, dtypes, table=None, lengths=(1, 6), **options):
    file = TfliteFile()
    bins, signal = file.tensor((), "complex64"), file.input(SIGNAL.shape, "float32")
    file.operator("RFFT2D", [signal, file.constant(np.int32(lengths))], [bins])
    operands = [
        bins if each is Z else file.constant(np.asarray(each, getattr(each, "dtype", np.int32)))
        for each in inputs
    ]
    outputs = [file.output((), dtype) for dtype in dtypes]
    file.operator(kind, operands, outputs, table and f"{table}Options", **options)
    return file


@pytest.mark.parametrize("kind", MOVES)
def test_a_move_keeps_the_two_parts_of_each_number_together(kind):
    inputs, table, options, results = MOVES[kind]
    file = after_a_transform(kind, inputs, ["complex64"] * len(results), table, **options)
    for given, right in zip(Evaluator(load(file))(SIGNAL), results, strict=True):
        assert_same(given, np.stack([right.real, right.imag], -1).astype(np.float32))


@pytest.mark.parametrize(("kind", "right"), [("SHAPE", BINS.shape), ("RANK", BINS.ndim)])
def test_the_axis_of_the_parts_is_not_in_a_shape(kind, right):
    (given,) = Evaluator(load(after_a_transform(kind, [Z], ["int32"])))(SIGNAL)
    np.testing.assert_array_equal(given, right)


def test_no_other_rule_is_given_a_complex_tensor():
    others = RULES.keys() - {*MOVES, "SHAPE", "RANK", "COMPLEX_ABS", "REAL", "IMAG"}
    for kind in sorted(each for each in others if not each.startswith("CUSTOM")):
        file = after_a_transform(kind, [Z, Z], ["float32"])
        with pytest.raises(me.Error, match=r"node 1 .*(not take complex|subgraph)"):
            load(file)


@pytest.mark.parametrize(
    ("kind", "inputs", "dtype", "message"),
    [
        ("SQUEEZE", [Z], "float32", "outputs of type float32 are not supported"),
        ("CAST", [SIGNAL], "complex64", "complex64"),
        ("COMPLEX_ABS", [SIGNAL[..., :2]], "float32", "is not complex"),
        ("CONCATENATION", [Z, abs(BINS).astype(np.float32)], "complex64", "real or empty"),
        ("SLICE", [Z, [0] * 4, [0] * 4], "complex64", "real or empty"),
    ],
)
def test_a_file_that_confuses_real_and_complex_tensors_is_refused(kind, inputs, dtype, message):
    with pytest.raises(me.Error, match=message):
        load(after_a_transform(kind, inputs, [dtype]))


@pytest.mark.parametrize("lengths", [(1, 0), (-1, 8), (1, 1 << 30), (1 << 30, 8), (8,)])
def test_a_length_past_the_limit_is_refused(lengths):
    with pytest.raises(me.Error, match="an FFT of"):
        load(after_a_transform("REAL", [Z], ["float32"], lengths=lengths))


def test_verify_compares_complex_layers_with_litert(tmp_path):
    file = after_a_transform("SQUEEZE", [Z], ["complex64"], "Squeeze", lengths=(1, 8))
    assert me.verify(file.save(tmp_path / "model.tflite"), target="host", oracle="litert").passed
