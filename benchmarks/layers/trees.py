"""Ensembles of complete trees, as code and as a table."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, variable
from micro_engine import ops
from micro_engine.ops.trees import Trees

_TREES, _DEPTH, _FEATURES = 20, 6, 16


def _complete_trees(leaves: np.ndarray, outputs: int) -> Trees:
    random, children = np.random.RandomState(0), []
    level = ~random.randint(len(leaves), size=_TREES << _DEPTH)
    for _ in range(_DEPTH):
        children += level.reshape(-1, 2).tolist()
        level = np.arange(len(children) - len(level) // 2, len(children))
    count, columns = len(children), np.arange(_TREES) % (outputs - leaves.shape[1] + 1)
    tests = random.randint(_FEATURES, size=count), random.normal(size=count), np.ones(count)
    return Trees(*tests, np.array(children), leaves, level, columns)


def cases() -> Iterator[Case]:
    boosted = np.random.RandomState(1).normal(size=(1000, 1))
    for title, leaves in (("a forest that votes", np.eye(4) / _TREES), ("boosted", boosted)):
        net, tables = Net(), _complete_trees(leaves, 4).tensors("trees")
        net(ops.TreeEnsemble(4), variable("float32", 1, _FEATURES), *tables)
        for form, optimize in (("code", "speed"), ("a table", "flash")):
            options = {"optimize": optimize}
            yield Case(f"trees: {title}, as {form}", net.graph(), _TREES * _DEPTH, "split", options)
