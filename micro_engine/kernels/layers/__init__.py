"""A node as a kernel sees it: shapes, strides and requantisation. Nothing here knows a core."""

from collections.abc import Iterator

from micro_engine.graph import Node
from micro_engine.kernels.layers import (
    elementwise,
    matmul,
    microfrontend,
    movement,
    normalization,
    recurrent,
    reduction,
    resize,
    sliding,
    spectrum,
    trees,
)
from micro_engine.kernels.layers.layer import Layer

_FAMILIES = (
    sliding,
    normalization,
    reduction,
    resize,
    matmul,
    movement,
    recurrent,
    spectrum,
    microfrontend,
    trees,
    elementwise,
)


def layers_of(node: Node) -> Iterator[Layer]:
    """Each kind of layer that the node can be seen as. A depthwise convolution, for one, is both
    a grouped `Gemm` and a `Window`. A node that is none of them has only its reference kernel."""
    if all(tensor.type.size for tensor in (*node.inputs, *node.outputs)):
        for family in _FAMILIES:
            yield from family.layers(node)
