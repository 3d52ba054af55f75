"""Random ensembles of trees, with features on, beside and far from their thresholds."""

import numpy as np

from micro_engine import ops
from micro_engine.ops.trees import Trees
from tests.support.graphs import Sketch, variable

TINY = np.float32(1e-45)
EDGES = np.float32([0.0, -0.0, TINY, -TINY, np.inf, -np.inf, 3.4e38, -3.4e38, 1, -1])
# Quiet and signalling, of both signs, and those next to the infinities.
NANS = np.uint32([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFF800001, 2**31 - 1, 2**32 - 1])


def random_trees(rng, sizes, features, leaves, outputs, *, sides=(0, 1), lean=None, shared=0.0):
    """A tree for each of `sizes`, with so many splits. With `lean`, that share of a subtree's
    splits goes to its first child. A share `shared` of the leaves are earlier splits instead."""
    children, roots = [], []
    for size in sizes:
        first, pending, done = len(children), [size], []
        while pending:
            if (count := pending.pop()) is None:
                children.append(done[-2:])
                done[-2:] = [len(children) - 1]
            elif count:
                low = int(rng.integers(count) if lean is None else lean * (count - 1))
                pending += [None, count - 1 - low, low]
            elif len(children) > first and rng.random() < shared:
                done.append(int(rng.integers(first, len(children))))
            else:
                done.append(~int(rng.integers(len(leaves))))
        roots += done
    count = len(children)
    thresholds = np.where(rng.random(count) < 0.1, rng.choice(EDGES, count), rng.normal(size=count))
    return Trees(
        rng.choice(features, count),
        thresholds.astype(np.float32),
        rng.choice(sides, count),
        np.array(children),
        np.float32(leaves),
        np.array(roots),
        rng.integers(outputs - np.shape(leaves)[1] + 1, size=len(sizes)),
    )


def random_rows(rng, trees, rows, features):
    values = rng.normal(size=(rows, features)).astype(np.float32)
    with np.errstate(all="ignore"):
        for row in values:
            for split in rng.integers(len(trees.features), size=features // 2 + 1):
                at = trees.thresholds[split]
                near = (
                    at,
                    np.nextafter(at, np.float32(np.inf)),
                    np.nextafter(at, -np.float32(np.inf)),
                )
                row[trees.features[split]] = near[rng.integers(3)]
    odd = np.concatenate([EDGES.view(np.uint32), NANS])
    is_odd = rng.random(values.shape) < 0.15
    return np.where(is_odd, rng.choice(odd, values.shape), values.view(np.uint32)).view(np.float32)


def graph_with_inputs(rng, trees, rows, features, outputs):
    sketch = Sketch()
    source = variable((rows, features), "float32")
    sketch.add(ops.TreeEnsemble(outputs), source, *trees.tensors("trees"))
    return sketch.graph(), [random_rows(rng, trees, rows, features)]


def graphs_with_inputs(rng):
    """Votes in registers and in memory, leaves as values and as rows, and trees by column."""
    for features, tested, leaves, outputs, sides in (
        (5, 5, np.eye(3) / 7, 3, (1,)),
        (9, 9, np.eye(6, 5) / 7, 5, (0, 1)),
        (12, [2, 7, 11], rng.normal(size=(30, 1)), 3, (0,)),
        (3, 3, rng.normal(size=(20, 4)), 4, (0, 1)),
    ):
        trees = random_trees(rng, (9, 0, 30, 1, 14), tested, leaves, outputs, sides=sides)
        yield graph_with_inputs(rng, trees, 6, features, outputs)
