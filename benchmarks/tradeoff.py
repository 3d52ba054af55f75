"""Plots speed against RAM for one model, as `--ram-limit` tightens. Needs matplotlib.

python benchmarks/tradeoff.py MODEL docs/tradeoff.svg
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import micro_engine as me
from micro_engine import profile


def frontier(model: Path) -> list[tuple[int, int]]:
    """RAM and cycles of the fastest plan, and then of each next one that takes less RAM."""
    points, limit = [], None
    while True:
        try:
            found = profile(model, chip="stm32l4r5", ram_limit=limit)
        except me.Error:
            return points
        points.append((found.ram, found.cost))
        limit = found.ram - 1


def main() -> None:
    model, picture = map(Path, sys.argv[1:])
    points = frontier(model)
    print(*(f"{ram:>9,} bytes {cost:>12,} cycles" for ram, cost in points), sep="\n")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed"})
    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    axes.step([r / 1024 for r, _ in points], [c / 1e6 for _, c in points], "o-", where="pre")
    axes.set(xlabel="RAM (KiB)", ylabel="modelled cycles (millions)", xlim=0)
    axes.set_ylim(0, 1.2 * max(cost for _, cost in points) / 1e6)
    axes.set_title(f"{model.name} on an STM32L4R5")
    axes.grid(alpha=0.3)
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
