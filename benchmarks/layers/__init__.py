"""Single layers to measure. Each module has `cases()`, and its weights are seeded."""

from typing import Any, NamedTuple

import micro_engine as me


class Case(NamedTuple):
    title: str
    graph: me.Graph
    count: int  # of the units in one run
    unit: str = "element"
    options: dict[str, Any] | None = None  # for `compile`
