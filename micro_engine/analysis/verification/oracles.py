"""The other programs that can run a model file."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from micro_engine.analysis.verification.differences import Run, Sample
from micro_engine.analysis.verification.subject import Subject
from micro_engine.graph import SourceOutput
from micro_engine.progress import progress

_SCRIPT = Path(__file__).with_name("oracle_script.py")
_SECONDS_TO_START, _SECONDS_PER_SAMPLE = 120, 10


class OracleFailed(Exception):
    """The oracle could not run the model. That says nothing about our results."""


@dataclass(frozen=True)
class Oracle:
    key: str
    title: str
    module: str
    suffix: str  # of the format that it reads

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def run(
        self, subject: Subject, samples: Sequence[Sample], *, layers: bool = False
    ) -> list[Run]:
        with tempfile.TemporaryDirectory(prefix="micro-engine-") as folder:
            inputs, results = Path(folder, "inputs.npz"), Path(folder, "results.npz")
            whole = map(subject.inputs, samples)
            named = {f"{n}/{i}": x for n, each in enumerate(whole) for i, x in enumerate(each)}
            named["feedback"] = np.array(list(subject.feedback.items()))
            np.savez(inputs, allow_pickle=False, **named)
            arguments = [self.key, str(subject.path), str(inputs), str(results), "layers" * layers]
            with progress(f"Running {self.title}"):
                _run_script(arguments, _SECONDS_TO_START + _SECONDS_PER_SAMPLE * len(samples))
            runs = [Run([], {}) for _ in samples]
            with np.load(results) as stored:
                for key, value in stored.items():
                    number, *place = map(int, key.split("/"))
                    if len(place) == 1:
                        runs[number].outputs.append(value)
                    else:
                        runs[number].layers[SourceOutput(*place)] = value
        return list(map(subject.visible, runs))


ORACLES = (
    Oracle("tflite-micro", "TFLite Micro", "tflite_micro", ".tflite"),
    Oracle("litert", "LiteRT (reference kernels)", "ai_edge_litert", ".tflite"),
    Oracle("onnxruntime", "ONNX Runtime", "onnxruntime", ".onnx"),
)


def _run_script(arguments: list[str], seconds: int) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-P", str(_SCRIPT), *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise OracleFailed(f"it gave no answer in {seconds} s") from error
    if done.returncode == 1:
        raise OracleFailed(done.stderr.strip().rpartition("\n")[2][:200])
    if done.returncode:
        raise OracleFailed(f"it aborted with status {done.returncode}")
