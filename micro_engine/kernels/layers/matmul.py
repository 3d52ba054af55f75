"""Products of two activations."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.fixed_point import short_mantissa
from micro_engine.ops.scaling import Rescaling

_NARROW_PANEL = 8  # columns, where the whole right matrix would take too much scratch


class Vectors(NamedTuple):
    """The rows of a left matrix or the columns of a right one, as they lie in their tensor."""

    dtype: str
    depth: int
    step: int  # in elements, from one vector to the next
    depth_step: int  # likewise, within a vector


class MatMul(Layer):
    """Stacks of matrices that are both computed, so that neither can be packed beforehand."""

    def __init__(self, node: Node, op: ops.MatMul, columns: int) -> None:
        super().__init__(node)
        self.op, self.depth, self.all_columns = op, self.input.shape[-1], self.output.shape[-1]
        # The right matrix is packed in panels of `columns`. The last may overlap its neighbour.
        self.columns, self.panels = columns, -(-self.all_columns // columns)
        self.all_rows = self.output.size // self.all_columns
        # Where one right matrix serves them all, the left matrices count as one tall matrix.
        is_shared = math.prod(node.inputs[1].shape[:-2]) == 1
        self.rows = self.all_rows if is_shared else self.output.shape[-2]
        self.stack = () if is_shared else self.output.shape[:-2]
        self.left = Vectors(self.dtypes[0], self.depth, self.depth, 1)
        steps = (self.depth, 1) if op.transposed else (1, self.all_columns)
        self.right = Vectors(self.dtypes[1], self.depth, *steps)
        self.left_elements = self.all_rows * self.depth  # with the repeats of a broadcast
        self.right_elements = math.prod(self.stack) * self.depth * self.panels * columns

    @property
    def rescaling(self) -> Rescaling:
        """For an int16 output the mantissa has 16 bits, as `me_rescale_wide` takes it."""
        result = Rescaling.of(self.op.multiplier(self.node.inputs, self.output), self.output)
        if self.output.dtype == "int16":
            return replace(result, mantissa=int(short_mantissa(result.mantissa)))
        return result

    def computed(self, width: int) -> int:
        """The outputs that tiles of `width` columns compute, as the last overlaps its neighbour."""
        return self.all_rows * self.panels * -(-self.columns // width) * width


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.MatMul):
        columns = node.output.shape[-1]
        yield MatMul(node, node.op, columns)
        if columns >= 3 * _NARROW_PANEL:
            yield MatMul(node, node.op, _NARROW_PANEL)
