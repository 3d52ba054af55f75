"""An ensemble of trees as its tuned kernels walk it: on integer keys, and by counting if it can."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.reduction import Rowwise
from micro_engine.kernels.layers.tree_layout import Encoding, Record, lay_out
from micro_engine.ops.trees import MAX_NODES, Trees

# A float's key is its bits, with the magnitude inverted if it is negative, so keys order as floats
# do. The NaNs then lie beyond the infinities, this many at each end. Adding that number wraps the
# upper ones round to the bottom, and taking it off wraps the lower ones round to the top.
NAN_KEYS = (1 << 23) - 1
_MOST_VOTED_OUTPUTS = 63  # the offset of a count, in bytes, fits a byte


class Forest(Rowwise):
    """Each row's features are first turned into keys, so that a split is one integer comparison.

    A *slot* holds the key of one feature, with NaN as the least or as the greatest value.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node, node.output.shape[0])
        trees = Trees.of(node.inputs)
        distinct, renamed = np.unique(trees.leaves, axis=0, return_inverse=True)

        def with_distinct_leaves(references: Array) -> Array:
            return np.where(
                references < 0, ~renamed.ravel()[~np.minimum(references, -1)], references
            )

        self.trees = trees._replace(
            leaves=distinct,
            children=with_distinct_leaves(trees.children),
            roots=with_distinct_leaves(trees.roots),
        )
        self.features, self.outputs = self.input.shape[1], self.output.shape[1]
        self.count, self.width = len(trees.roots), distinct.shape[1]
        self.nan_sides: list[int] = np.unique(trees.nan_sides).astype(int).tolist()
        tested = np.unique(trees.features)
        # A list of the features in use costs about half as much again for each.
        self.picks_features = 3 * len(tested) < 2 * self.features
        self.keyed = tested if self.picks_features else np.arange(self.features)
        self.slot_count = len(self.keyed) * len(self.nan_sides)

    @cached_property
    def slots(self) -> list[int]:
        """The slot that each split tests."""
        side = np.searchsorted(self.nan_sides, self.trees.nan_sides)
        return list(
            (side * len(self.keyed) + np.searchsorted(self.keyed, self.trees.features)).tolist()
        )

    @cached_property
    def keys(self) -> list[int]:
        """Each split's threshold as a key. A zero is +0, whose key is the greater of the two."""
        bits = (self.trees.thresholds + np.float32(0)).view(np.int32).astype(np.int64)
        ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
        return list((ordered + np.where(self.trees.nan_sides, -NAN_KEYS, NAN_KEYS)).tolist())

    @cached_property
    def vote_sums(self) -> Array | None:
        """If the trees vote, the float32 sum of each number of votes, from none to all.

        They do if no leaf adds to more than one output, and all add the same, as in a forest that
        was grown until its leaves were pure. Counting then gives the very bits that adding does.
        """
        leaves = self.trees.leaves
        weights = np.unique(leaves[leaves != 0])
        is_voting = len(weights) == 1 and np.count_nonzero(leaves, axis=1).max() == 1
        if not is_voting or self.outputs > _MOST_VOTED_OUTPUTS:
            return None
        with np.errstate(over="ignore"):
            return np.cumsum([0, *weights.repeat(self.count)], dtype=np.float32)

    def result(self, tree: int, leaf: int, as_value: bool) -> int:
        """What a walk gives for that leaf: the bits of its one value, or else its number. If the
        trees vote, it is the output that gets the vote, or the number of outputs for none."""
        if self.vote_sums is None:
            return int(self.trees.leaves[leaf].view(np.uint32)[0]) if as_value else leaf
        offset = self._voted[leaf]
        return self.outputs if offset < 0 else int(self.trees.columns[tree]) + offset

    @cached_property
    def _voted(self) -> list[int]:
        is_added = self.trees.leaves != 0
        return list(np.where(is_added.any(1), is_added.argmax(1), -1).tolist())

    @cached_property
    def steps(self) -> float:
        return self.rows * expected_steps(self.trees)

    def layouts(self, encoding: Encoding, most_records: int = 4 * MAX_NODES) -> list[list[Record]]:
        """Each tree's records, or none at all if they are too many. Splits that several trees share
        are written again for each."""
        children, found = self.trees.children.tolist(), []
        for root in self.trees.roots.tolist():
            found.append(lay_out(children, root, encoding))
            most_records -= len(found[-1])
            if most_records < 0:
                return []
        return found


def expected_steps(trees: Trees) -> float:
    """The splits that one row passes in all trees, if each sends half of the rows either way."""
    depths: dict[int, float] = {}
    for index, (low, high) in enumerate(trees.children.tolist()):
        depths[index] = 1 + (depths.get(low, 0) + depths.get(high, 0)) / 2
    return sum(depths.get(root, 0) for root in trees.roots.tolist())


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.TreeEnsemble):
        yield Forest(node)
