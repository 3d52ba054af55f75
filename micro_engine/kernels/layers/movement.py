"""Layers that only copy runs of bytes."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.movement import Strided


class Movement(Layer):
    """Its microkernel is the same whatever is copied, and finds the best way as it runs."""


def layers(node: Node) -> Iterator[Layer]:
    kinds = ops.Concatenate | ops.Gather | ops.Pad | ops.Reshape | ops.UpdateSlice | Strided
    if isinstance(node.op, kinds):
        yield Movement(node)
