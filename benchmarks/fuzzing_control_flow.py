"""Holds random models with variables, loops and branches to TFLite Micro. For Linux on x86-64.

    python -m benchmarks.fuzzing_control_flow [--count 200] [--seed 0] [--no-c]

Each seed chooses a model, a target and options. `tests.support.control_flow.check` repeats one.
"""

import argparse
import logging
import multiprocessing
import sys

from tests.support.control_flow import check, check_quantized

_QUANTIZED_EVERY = 5  # seeds; that one quantises its model first, and takes NumPy for the oracle


def _run(seed: int, runs_c: bool) -> None:
    if runs_c and seed % _QUANTIZED_EVERY == 0:
        check_quantized(seed)
    else:
        check(seed, runs_c=runs_c)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-c", action="store_true", help="only import, plan and prove")
    given, failed = parser.parse_args(), 0
    logging.getLogger("micro_engine").setLevel(logging.ERROR)  # the quantiser's notes
    for seed in range(given.seed, given.seed + given.count):
        # A process of its own, so that a crash in C ends only this seed.
        child = multiprocessing.get_context("fork").Process(None, _run, args=(seed, not given.no_c))
        child.start()
        child.join()
        if child.exitcode:
            failed += 1
            print(f"seed {seed} failed, with status {child.exitcode}", flush=True)
    print(f"{failed} of {given.count} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
