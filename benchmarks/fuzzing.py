"""Compiles randomly damaged models, each under a cap on time and memory. For Linux.

    python -m benchmarks.fuzzing MODEL... [--count 200] [--seed 0] [--keep DIR]

A case passes if it compiles or is refused with an `Error`. The others are saved in DIR.
"""

import argparse
import multiprocessing
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import micro_engine as me
from micro_engine.targets import TARGETS
from tests.support.damage import damage

SECONDS = 20
MEMORY_BYTES = 4 << 30

_OUTCOMES = {0: "compiled", 2: "refused", -signal.SIGALRM: "hung"}


class Case(NamedTuple):
    name: str
    options: dict[str, str]
    outcome: str
    seconds: float


def fuzz(models: Sequence[Path], seeds: range, keep: Path) -> Iterator[Case]:
    for seed in seeds:
        rng = random.Random(seed)
        model = rng.choice(models)
        options = {
            "target": rng.choice(list(TARGETS)),
            "optimize": rng.choice(("speed", "ram", "flash")),
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{seed}-{model.name}")
            path.write_bytes(damage(model.read_bytes(), model.suffix, rng))
            for weights in model.parent.glob(f"{model.name}.data"):
                shutil.copy(weights, folder)
            child = multiprocessing.get_context("fork").Process(
                None, _compile, args=(path, options)
            )
            start = time.monotonic()
            child.start()
            child.join()
            outcome = _OUTCOMES.get(child.exitcode or 0, "crashed")
            if outcome in ("crashed", "hung"):
                shutil.copytree(folder, keep, dirs_exist_ok=True)
            yield Case(path.name, options, outcome, time.monotonic() - start)


def _compile(path: Path, options: dict[str, str]) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.alarm(SECONDS)
    warnings.simplefilter("error", RuntimeWarning)  # such as an overflow in NumPy
    try:
        me.compile(path, **options).save(path.parent / "library")
    except me.Error:
        sys.exit(2)
    except Exception:
        traceback.print_exc(limit=-3)
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("damaged"))
    given = parser.parse_args()
    outcomes, slowest = Counter[str](), 0.0
    for case in fuzz(given.models, range(given.seed, given.seed + given.count), given.keep):
        outcomes[case.outcome] += 1
        slowest = max(slowest, case.seconds)
        if case.outcome in ("crashed", "hung"):
            print(case, flush=True)
    print(f"{dict(outcomes)}; the slowest took {slowest:.1f} s")
    sys.exit(bool(outcomes["crashed"] or outcomes["hung"]))


if __name__ == "__main__":
    main()
