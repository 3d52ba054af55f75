"""Products of two activations."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer


class MatMul(Layer):
    """Stacks of matrices that are both computed, so that neither can be packed beforehand."""

    def __init__(self, node: Node, op: ops.MatMul) -> None:
        super().__init__(node)
        self.op, self.depth = op, self.input.shape[-1]


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.MatMul):
        yield MatMul(node, node.op)
