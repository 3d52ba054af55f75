"""Layers that reduce many elements to one, or that need such a result for each row."""

import math
from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer


class Reduction(Layer):
    """One value for each channel, from all the pixels of its input: a global pool."""

    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node)
        self.function = function  # "average" for an average pool, or one of `ops.Reduce`'s


class Rowwise(Layer):
    """Each of its `rows` of output depends on the same row of its one computed input."""

    def __init__(self, node: Node, rows: int) -> None:
        super().__init__(node)
        self.rows = rows

    @property
    def input_row_bytes(self) -> int:
        """From the start of one row of input to that of the next."""
        return self.input.bytes // self.rows

    @property
    def reads_own_row(self) -> bool:
        """False if the rows of input overlap, as the frames of a signal do."""
        return True


class Softmax(Rowwise):
    def __init__(self, node: Node, op: ops.Softmax) -> None:
        self.op, self.depth = op, node.output.shape[-1]
        super().__init__(node, node.output.type.size // self.depth)


class Fold(Rowwise):
    """A reduction over neighbouring axes: [rows, count, width] becomes [rows, width]."""

    def __init__(self, node: Node, op: ops.Reduce, width: int) -> None:
        super().__init__(node, node.output.type.size // width)
        self.op, self.function, self.count, self.width = (
            op,
            op.function,
            op.count(self.input),
            width,
        )


def layers(node: Node) -> Iterator[Layer]:
    op, source, output = node.op, node.inputs[0].type, node.outputs[0].type
    if isinstance(op, ops.MaxPool2D | ops.AveragePool2D):
        window = op.window(node.inputs)
        covers_all = all(axis.taps - axis.before >= axis.inputs for axis in (window.y, window.x))
        if covers_all and output.size == source.shape[3]:
            yield Reduction(node, "max" if isinstance(op, ops.MaxPool2D) else "average")
    elif isinstance(op, ops.Reduce):  # Keras writes its global pools so
        keeps_channels = source.rank > 1 and source.rank - 1 not in op.reduced(source)
        if keeps_channels and output.size == source.shape[-1] < source.size:
            yield Reduction(node, op.function)
        axes = [axis for axis in op.reduced(source) if source.shape[axis] > 1]
        if axes and math.prod(source.shape[axes[0] : axes[-1] + 1]) == op.count(source):
            yield Fold(node, op, math.prod(source.shape[axes[-1] + 1 :]))
    elif isinstance(op, ops.Softmax):
        yield Softmax(node, op)
