"""Layers that reduce many elements to one."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer


class Reduction(Layer):
    """One value for each channel, from all the pixels of its input: a global pool."""

    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node)
        self.function = function  # "average" for an average pool, or one of `ops.Reduce`'s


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
