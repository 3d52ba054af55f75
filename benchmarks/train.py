"""Trains three small models on real data, to measure what quantisation costs in accuracy.

python benchmarks/train.py FOLDER [NAME ...]

For each it writes NAME.onnx, NAME.calibration.npz (training samples) and NAME.test.npz (unseen
ones), with the arrays `x` and `labels`. It needs torch, onnxscript, scikit-learn and sktime, and
Debian's package dataset-fashion-mnist. Training is seeded, and takes about a minute on one thread.

fashion  A MobileNet-style CNN. Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of
         Zalando Research, under the MIT licence.
vowels   A GRU that tells nine speakers apart. Japanese Vowels is by Mineichi Kudo, Jun Toyama and
         Masaru Shimbo, from the UCI Machine Learning Repository, as sktime bundles it.
cancer   An MLP on features from 0.001 to 4,000, which it standardises itself. Breast Cancer
         Wisconsin (Diagnostic) is by William Wolberg, Nick Street and Olvi Mangasarian, from the
         same repository, as scikit-learn bundles it.
"""

import argparse
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CALIBRATION_SAMPLES, TEST_SAMPLES = 400, 2000
VOWEL_FRAMES = 16

Split = tuple[np.ndarray, np.ndarray]  # samples, and their classes


class Recipe(NamedTuple):
    net: nn.Module
    train: Split
    test: Split
    epochs: int
    batch: int


def fashion() -> Recipe:
    def split(name: str) -> Split:
        images, labels = (
            np.frombuffer(gzip.decompress((FASHION_MNIST / file).read_bytes()), np.uint8)
            for file in (f"{name}-images-idx3-ubyte.gz", f"{name}-labels-idx1-ubyte.gz")
        )
        return images[16:].reshape(-1, 1, 28, 28) / np.float32(255), labels[8:]  # after headers

    def convolution(inputs: int, outputs: int, size: int, stride: int, groups: int) -> nn.Module:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU6())

    layers, width = [convolution(1, 16, 3, 2, 1)], 16
    for wider, stride in ((32, 1), (64, 2), (64, 1), (128, 2), (128, 1)):
        layers += [convolution(width, width, 3, stride, width), convolution(width, wider, 1, 1, 1)]
        width = wider
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))
    return Recipe(net.to(memory_format=torch.channels_last), split("train"), split("t10k"), 2, 64)


class Speaker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.scores = nn.GRU(12, 32, batch_first=True), nn.Linear(32, 9)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.gru(x)[0][:, -1])


def vowels() -> Recipe:
    from sktime.datasets import load_japanese_vowels

    def stretched(series: np.ndarray) -> np.ndarray:
        """An utterance has 7 to 29 frames, and a compiled model takes one length."""
        moments = np.linspace(0, len(series) - 1, VOWEL_FRAMES)
        return np.interp(moments, np.arange(len(series)), series)

    def split(name: str) -> Split:
        table, speakers = load_japanese_vowels(split=name)
        samples = np.array([list(map(stretched, row)) for row in table.to_numpy()])
        return samples.swapaxes(1, 2), speakers.astype(int) - 1

    return Recipe(Speaker(), split("train"), split("test"), 60, 32)


class Standardize(nn.Module):
    def __init__(self, samples: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(samples.mean(0), dtype=torch.float32))
        self.register_buffer("std", torch.tensor(samples.std(0), dtype=torch.float32))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.std


def cancer() -> Recipe:
    from sklearn.datasets import load_breast_cancer

    samples, labels = load_breast_cancer(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [370])
    layers = nn.Linear(30, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 2)
    net = nn.Sequential(Standardize(samples[train]), *layers)
    return Recipe(net, (samples[train], labels[train]), (samples[test], labels[test]), 20, 32)


RECIPES = {"cancer": cancer, "vowels": vowels, "fashion": fashion}


def tensors(split: Split) -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffled, since a data set may be sorted by class."""
    order = np.random.default_rng(0).permutation(len(split[1]))
    x = np.ascontiguousarray(split[0][order], np.float32)
    return torch.from_numpy(x), torch.from_numpy(split[1][order].astype(np.int64))


def train(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    net, seen, unseen, epochs, batch = RECIPES[name]()
    x, labels = tensors(seen)
    batches = [each for _ in range(epochs) for each in torch.randperm(len(x)).split(batch)]
    optimizer = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for chosen in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x[chosen]), labels[chosen]).backward()
        optimizer.step()
        schedule.step()

    net.eval().to(memory_format=torch.contiguous_format)
    names = {"input_names": ["x"], "output_names": ["scores"]}
    path = folder / f"{name}.onnx"
    torch.onnx.export(net, (x[:1],), path, external_data=False, verbose=False, **names)
    x, labels = x[:CALIBRATION_SAMPLES], labels[:CALIBRATION_SAMPLES]
    np.savez(folder / f"{name}.calibration.npz", x=x.numpy(), labels=labels.numpy())
    x, labels = (each[:TEST_SAMPLES] for each in tensors(unseen))
    np.savez(folder / f"{name}.test.npz", x=x.numpy(), labels=labels.numpy())
    with torch.no_grad():
        right = int((net(x).argmax(1) == labels).sum())
    weights = sum(each.numel() for each in net.parameters())
    print(f"{name}: {weights:,} weights, {right:,} of {len(x):,} unseen samples right", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RECIPES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(RECIPES):
        parser.error(f"there is no model {unknown.pop()!r}")
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or RECIPES:
        train(name, arguments.folder)


if __name__ == "__main__":
    main()
