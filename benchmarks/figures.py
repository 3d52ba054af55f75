"""Prints the tables of docs/performance.md, for the models in a folder.

python benchmarks/figures.py FOLDER [--match '*.int8.tflite'] [--targets cortex-m4 ...]
python benchmarks/figures.py FOLDER [--match '*.int8.tflite'] --chips stm32l4r5 ...
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import micro_engine as me
from micro_engine.boards.chip_models import CHIP_MODELS
from micro_engine.targets import TARGETS

# The portable kernels, built for a core so that they can be counted.
_M4, _PORTABLE = TARGETS["cortex-m4"], TARGETS["portable"]
PORTABLE_ON_M4 = "portable-on-m4"
TARGETS[PORTABLE_ON_M4] = replace(_M4, instruction_sets=_PORTABLE.instruction_sets)

VARIANTS: dict[str, dict[str, Any]] = {
    "`--optimize ram`": {"target": "cortex-m4", "optimize": "ram"},
    "`--updatable`": {"target": "cortex-m4", "updatable": True},
    "`portable`": {"target": PORTABLE_ON_M4},
}


def print_targets(models: list[Path], targets: list[str]) -> None:
    builds = {target: {"target": target} for target in targets}
    print("| model | build | cost | unit | RAM | flash |\n|---|---|--:|---|--:|--:|")
    for title, options in (builds | (VARIANTS if "cortex-m4" in builds else {})).items():
        for model in models:
            found = me.profile(model, **options)
            figures = f"{found.cost:,} | {found.unit} | {found.ram:,} | {found.flash:,}"
            print(f"| {model.name} | {title} | {figures} |", flush=True)


def print_chips(models: list[Path], chips: list[str]) -> None:
    print("| model | chip | optimize | modelled cycles | of them waits | ms | RAM | flash |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for chip, optimize, model in itertools.product(chips, ("speed", "ram", "flash"), models):
        found = me.profile(model, chip=chip, optimize=optimize)
        times = f"{found.cost:,} | {found.waits:,} | {found.milliseconds:.1f}"
        sizes = f"{found.ram:,} | {found.flash:,}"
        print(f"| {model.name} | {chip} | {optimize} | {times} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", nargs="+", default=["*.tflite"])
    cores = [target.name for target in TARGETS.values() if target.core]
    builds = parser.add_mutually_exclusive_group()
    builds.add_argument("--targets", nargs="+", default=list(dict.fromkeys(cores)))
    builds.add_argument("--chips", nargs="+", choices=CHIP_MODELS)
    arguments = parser.parse_args()
    models = [path for match in arguments.match for path in sorted(arguments.folder.rglob(match))]
    if arguments.chips:
        print_chips(models, arguments.chips)
    else:
        print_targets(models, arguments.targets)


if __name__ == "__main__":
    main()
