"""Accuracy, flash and cycles of each way to quantise a classifier, beside ONNX Runtime's quantizer.

python benchmarks/accuracy.py FOLDER/NAME.onnx ...

Each model has NAME.calibration.npz and NAME.test.npz beside it, as train.py writes them. ONNX
Runtime runs its own result for the accuracy and the noise, and the costs are those of compiling it.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from quantization import decibels, ours, session, write_rival

import micro_engine as me

CHIP = "stm32l4r5"
REQUESTS = {
    "int8": {},
    "`--mode int16x8`": {"mode": "int16x8"},
    "`--min-snr 40`": {"min_snr": 40},
    "`--weight-bits 4 --max-accuracy-drop 1`": {"weight_bits": 4, "max_accuracy_drop": 1},
}


def print_rows(path: Path) -> None:
    (info,) = me.compile(path).inputs
    files = [np.load(path.with_suffix(f".{kind}.npz")) for kind in ("calibration", "test")]
    seen, unseen = ([(x.reshape(info.shape),) for x in each["x"]] for each in files)
    labels, right = files[1]["labels"], session(path, [info.name])

    def row(kind: str, model: Path | me.Graph, snr: float, accuracy: float | None = None) -> None:
        (found,) = me.evaluate(model, unseen, labels, chip=CHIP).models
        accuracy = found.accuracy if accuracy is None else accuracy
        figures = (
            f"{accuracy:.2%}",
            f"{snr:.1f}" if snr else "",
            f"{found.flash:,}",
            f"{found.cost:,}",
        )
        print("", path.stem * (kind == "float"), kind, *figures, "", sep=" | ", flush=True)

    row("float", path, 0)
    with tempfile.TemporaryDirectory() as folder:
        rival = write_rival(path, [info.name], seen, folder)
        theirs = session(rival, [info.name])
        accuracy = np.mean([theirs(sample)[0].argmax() for sample in unseen] == labels)
        row("ONNX Runtime", rival, *decibels(theirs, right, unseen), accuracy)
    for kind, request in REQUESTS.items():
        graph = me.quantize(path, seen, labels=files[0]["labels"], **request)
        row(kind, graph, *ours(graph, right, unseen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="NAME.onnx")
    logging.getLogger().setLevel(logging.ERROR)
    print("| model | version | accuracy | SNR, dB | flash, bytes | modelled cycles |")
    print("|---|---|--:|--:|--:|--:|")
    for path in parser.parse_args().models:
        print_rows(path)


if __name__ == "__main__":
    main()
