"""The noise of `me.quantize` beside that of ONNX Runtime's static quantizer, on the same data.

python benchmarks/quantization.py MODEL.onnx ... [--data SAMPLES.npz]

Both calibrate on the first half of the samples. Each half is then measured against ONNX Runtime's
float result. Without --data the samples are seeded normal noise. The exit status is 1 if an int8
output is more than 1 dB behind on either half.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import micro_engine as me
from micro_engine.cli.data import Reading, read_samples
from micro_engine.graph import Array

Sample = Sequence[Array]
Runner = Callable[[Sample], Sequence[Array]]

RANDOM_SAMPLES = 256
ALLOWANCE_DB = 1


class Reader(quantization.CalibrationDataReader):
    def __init__(self, names: Sequence[str], samples: Sequence[Sample]) -> None:
        self._feeds = (dict(zip(names, sample, strict=True)) for sample in samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def session(path: Path, names: Sequence[str]) -> Runner:
    """Unoptimised, since ONNX Runtime's fused int8 kernels saturate on some x86 processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    opened = onnxruntime.InferenceSession(path, options)
    return lambda sample: opened.run(None, dict(zip(names, sample, strict=True)))


def write_rival(path: Path, names: Sequence[str], samples: Sequence[Sample], folder: str) -> Path:
    """After its own preprocessing: int8 QDQ with weights per channel, and ranges by min and max."""
    prepared, quantized = Path(folder, "prepared.onnx"), Path(folder, "quantized.onnx")
    onnx.save(onnx.load(path), prepared)  # its preprocessing loses weights in a .data file
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(prepared, quantized, Reader(names, samples), per_channel=True)
    return quantized


def decibels(run: Runner, right: Runner, samples: Sequence[Sample]) -> list[float]:
    """The SNR of each output."""
    outputs = (zip(*map(model, samples), strict=True) for model in (right, run))
    return [
        -10 * np.log10(np.square(np.subtract(b, a)).sum() / np.square(a).sum())
        for a, b in zip(*outputs, strict=True)
    ]


def ours(graph: me.Graph, right: Runner, samples: Sequence[Sample]) -> list[float]:
    """By the generated C."""
    with me.Engine(me.compile(graph, target="host")) as engine:

        def run(sample: Sample) -> Sequence[Array]:
            outputs = engine(*sample)
            return outputs if isinstance(outputs, tuple) else [outputs]

        return decibels(run, right, samples)


def compare(path: Path, data: Path | None) -> bool:
    """Prints two rows for each output, and tells whether all are within the allowance."""
    model, rng = me.compile(path), np.random.default_rng(0)
    if data:
        samples = read_samples(data, model.inputs, Reading()).inputs
    else:
        samples = [
            tuple(rng.normal(size=info.shape).astype(info.dtype) for info in model.inputs)
            for _ in range(RANDOM_SAMPLES)
        ]
    if len(samples) < 2:
        sys.exit(f"{data} must hold at least two samples")
    calibration, held_out = samples[: len(samples) // 2], samples[len(samples) // 2 :]
    names = [info.name for info in model.inputs]
    right = session(path, names)
    with tempfile.TemporaryDirectory() as folder:
        theirs = session(write_rival(path, names, calibration, folder), names)
    graphs = [me.quantize(path, calibration, mode=mode) for mode in ("int8", "int16x8")]
    gaps = []
    for label, half in (("calibration", calibration), ("held out", held_out)):
        columns = decibels(theirs, right, half), *(ours(graph, right, half) for graph in graphs)
        for info, *figures in zip(model.outputs, *columns, strict=True):
            print(*(f"{each:12.1f}" for each in figures), f" {path.name}, {info.name}, {label}")
            gaps.append(figures[0] - figures[1])
    return max(gaps) <= ALLOWANCE_DB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--data", type=Path, help="samples, as `micro-engine run` takes them")
    arguments = parser.parse_args()
    logging.getLogger().setLevel(logging.ERROR)
    print(*(f"{name:>12}" for name in ("ONNX Runtime", "int8", "int16x8")), " SNR in dB")
    verdicts = [compare(path, arguments.data) for path in arguments.models]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
