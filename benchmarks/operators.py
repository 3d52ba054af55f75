"""Prints what each kind of layer costs for an element or a MAC, and holds it to operators.json.

python benchmarks/operators.py [--record] [--match WORD] [--targets cortex-m4 ...]

Cycles are modelled, without wait states, and include the runtime's own work. The compiler and the
emulator are pinned, so they repeat on any machine.
"""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import layers
from counts import TOLERANCE
from figures import profile

RECORD = Path(__file__).with_suffix(".json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--match", default="", help="measure only the titles that contain this")
    parser.add_argument("--targets", nargs="+", default=["cortex-m4", "cortex-m55"])
    arguments = parser.parse_args()
    modules = (import_module(f"layers.{each.name}") for each in iter_modules(layers.__path__))
    cases = [case for module in modules for case in module.cases() if arguments.match in case.title]
    recorded, worse = json.loads(RECORD.read_text()), []
    print("| layer | for each |", " | ".join(arguments.targets), "|")
    print("|---|---|" + "--:|" * len(arguments.targets))
    for title, graph, count, unit, options, without in cases:
        costs = {t: profile(graph, target=t, **options or {}).cost for t in arguments.targets}
        others = {t: profile(without, target=t).cost if without else 0 for t in costs}
        figures = (f"{(costs[t] - others[t]) / count:.3g}" for t in costs)
        print(f"| {title} | {unit} |", " | ".join(figures), "|", flush=True)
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
