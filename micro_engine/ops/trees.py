"""Ensembles of decision trees: random forests, boosted trees and isolation forests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.operands import expect_constant, expect_dtype, expect_inputs
from micro_engine.ops.traits import Primitive, Traits

MAX_NODES = 1 << 20  # splits and leaves together


class Trees(NamedTuple):
    """The constant inputs of a `TreeEnsemble`, in their order.

    A *reference* is the index of a split, or else ~index of a leaf. A split refers only to earlier
    ones, so every walk ends. Several references may name one split or leaf.
    """

    features: Array  # int32 [splits]: the one that each split tests
    thresholds: Array  # float32 [splits]
    nan_sides: Array  # bool [splits]: the child, 0 or 1, to which a NaN goes
    children: Array  # int32 [splits, 2]: references, for feature <= threshold and for above it
    leaves: Array  # float32 [leaves, width]
    roots: Array  # int32 [trees]: references
    columns: Array  # int32 [trees]: the first of the `width` outputs that each tree adds to

    @classmethod
    def of(cls, inputs: Sequence[Tensor]) -> "Trees":
        return cls(*(tensor.value for tensor in inputs[1:]))

    def tensors(self, name: str) -> list[Tensor]:
        parts = zip(self._fields, self, _DTYPES, strict=True)
        return [Tensor.constant(f"{name}/{key}", np.asarray(x, dtype)) for key, x, dtype in parts]


_DTYPES = ("int32", "float32", "bool", "int32", "float32", "int32", "int32")


@dataclass(frozen=True)
class TreeEnsemble(Primitive):
    """Inputs: float32 rows of features, and the seven constants of `Trees`.

    For each row, every tree is walked to a leaf, which is added to some of the row's `outputs`.
    The sums are in float32 and in the trees' order, so all targets give the same bits.
    """

    outputs: int = 1

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1 + len(_DTYPES))
        source = inputs[0].type
        expect_dtype(inputs[0], "float32")
        require(source.rank == 2, f"its features are {source}, and must be rows of a matrix")
        for tensor, dtype in zip(inputs[1:], _DTYPES, strict=True):
            expect_constant(tensor)
            expect_dtype(tensor, dtype)
        self._check(Trees.of(inputs), source.shape[1])
        return (TensorType("float32", (source.shape[0], self.outputs)),)

    def _check(self, trees: Trees, features: int) -> None:
        splits = trees.features.size
        require(
            all(each.size for each in trees)
            and trees.features.shape == trees.thresholds.shape == trees.nan_sides.shape == (splits,)
            and trees.children.shape == (splits, 2)
            and trees.leaves.ndim == 2
            and trees.roots.shape == trees.columns.shape == (trees.roots.size,),
            "its tables are empty, or do not fit each other",
        )
        leaves, width = trees.leaves.shape
        require(splits + leaves <= MAX_NODES, f"it has over {MAX_NODES:,} splits and leaves")
        require(
            _are_within(trees.features, 0, features),
            f"a split tests a feature that is not among the {features} of its input",
        )
        require(not np.isnan(trees.thresholds).any(), "a threshold is not a number")
        require(
            _are_within(trees.children, -leaves, np.arange(splits)[:, None])
            and _are_within(trees.roots, -leaves, splits),
            "a reference names neither a leaf nor an earlier split",
        )
        require(
            _are_within(trees.columns, 0, self.outputs - width + 1),
            f"a tree adds to more than its {self.outputs} outputs",
        )

    def traits(self, node: Node) -> Traits:
        return Traits(data_count=1)

    def work(self, node: Node) -> float:
        trees = Trees.of(node.inputs)
        return node.output.shape[0] * (trees.features.size + trees.roots.size * self.outputs)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        rows, trees = values[0], Trees(*values[1:])
        at = np.tile(trees.roots, (len(rows), 1))
        while (walking := np.nonzero(at >= 0))[0].size:
            split = at[walking]
            tested = rows[walking[0], trees.features[split]]
            side = np.where(
                np.isnan(tested), trees.nan_sides[split], tested > trees.thresholds[split]
            )
            at[walking] = trees.children[split, side.astype(int)]
        sums, width = np.zeros((len(rows), self.outputs), np.float32), trees.leaves.shape[1]
        for reached, column in zip(at.T, trees.columns.tolist(), strict=True):
            sums[:, column : column + width] += trees.leaves[~reached]
        return (sums,)


def _are_within(values: Array, low: int, end: int | Array) -> bool:
    return bool(((values >= low) & (values < end)).all())
