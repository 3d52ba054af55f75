"""Prints what each kind of layer costs for an element or a MAC, and holds it to operators.json.

python benchmarks/operators.py [--record] [--match WORD] [--targets cortex-m4 ...]

Cycles are modelled, without wait states, and include the runtime's own work. The compiler and the
emulator are pinned, so they repeat on any machine.
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import layers
from counts import TOLERANCE

from micro_engine import profile

RECORD = Path(__file__).with_suffix(".json")


@cache
def all_cases() -> list[layers.Case]:
    modules = (import_module(f"layers.{each.name}") for each in iter_modules(layers.__path__))
    return [case for module in modules for case in module.cases()]


def measure(index: int, targets: list[str]) -> tuple[dict[str, int], list[float]]:
    """A case's whole cost on each target, and its cost for each unit."""
    _, graph, count, _, options, without = all_cases()[index]
    costs = {target: profile(graph, target=target, **options or {}).cost for target in targets}
    others = {target: profile(without, target=target).cost if without else 0 for target in targets}
    return costs, [(costs[target] - others[target]) / count for target in targets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--match", default="", help="measure only the titles that contain this")
    parser.add_argument("--targets", nargs="+", default=["cortex-m4", "cortex-m55"])
    arguments = parser.parse_args()
    cases = {index: case for index, case in enumerate(all_cases()) if arguments.match in case.title}
    recorded, worse = json.loads(RECORD.read_text()), []
    if arguments.record and not arguments.match:
        recorded = {case.title: recorded.get(case.title, {}) for case in cases.values()}
    print("| layer | for each |", " | ".join(arguments.targets), "|")
    print("|---|---|" + "--:|" * len(arguments.targets))
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(partial(measure, targets=arguments.targets), cases))
    for (title, _, _, unit, *_), (costs, each) in zip(cases.values(), results, strict=True):
        print(f"| {title} | {unit} |", " | ".join(f"{cost:.3g}" for cost in each), "|")
        if arguments.record:
            recorded.setdefault(title, {}).update(costs)
        held = recorded.get(title, {})
        worse += [f"{title} on {t}" for t in costs if costs[t] > TOLERANCE * held.get(t, 0)]
    if arguments.record:
        RECORD.write_text(json.dumps(recorded, indent=2) + "\n")
    if worse:
        sys.exit(f"Over 1% worse, or not on record: {'; '.join(worse)}. See --record.")


if __name__ == "__main__":
    main()
