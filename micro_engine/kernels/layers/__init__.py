"""A node as a kernel sees it: shapes, strides and requantisation. Nothing here knows a core."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.elementwise import HEADROOM, Addition, Elementwise
from micro_engine.kernels.layers.im2col import GemmShape, Im2col
from micro_engine.kernels.layers.layer import Gemm, Layer, MatMul, Reduction, Window
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.ops.window import Axis

__all__ = ["HEADROOM", "Addition", "Elementwise", "Gemm", "GemmShape", "Im2col", "Layer", "MatMul"]
__all__ += ["Reduction", "Requantization", "Window", "layers_of"]

_MAX_LINE_BYTES = 1 << 26  # leaves room in an int32 for a tile of windows, widened to words


def layers_of(node: Node) -> Iterator[Layer]:
    """Each kind of layer that the node can be seen as. A depthwise convolution, for one, is both
    a grouped `Gemm` and a `Window`. A node that is none of them has only its reference kernel."""
    if not all(tensor.type.size for tensor in (*node.inputs, *node.outputs)):
        return
    op, source, output = node.op, node.inputs[0].type, node.outputs[0].type
    if isinstance(op, ops.Conv2D | ops.MaxPool2D | ops.AveragePool2D):
        window, channels = op.window(node.inputs), source.shape[3]
        y, x = window.y, window.x
        # Drivers count strides and padding in bytes, where reference kernels count pixels.
        pixels = max(axis.before + axis.inputs + axis.after + axis.stride for axis in (y, x))
        if pixels * channels * source.element_bytes > _MAX_LINE_BYTES:
            return
        if isinstance(op, ops.Conv2D):
            yield (gemm := Gemm(node, y, x, channels))
            if gemm.is_depthwise:
                yield Window(node, y, x, "dwconv")
            return
        function = "max" if isinstance(op, ops.MaxPool2D) else "average"
        yield Window(node, y, x, "maxpool" if function == "max" else "avgpool")
        if output.size == channels and all(a.taps - a.before >= a.inputs for a in (y, x)):
            yield Reduction(node, function)
    elif isinstance(op, ops.FullyConnected):
        yield Gemm(node, Axis(1, 1), Axis(1, 1), node.inputs[1].shape[1])
    elif isinstance(op, ops.MatMul):
        yield MatMul(node, op)
    elif isinstance(op, ops.Add | ops.Binary):
        yield Elementwise(node, op.function)
    elif isinstance(op, ops.Reduce):  # Keras writes its global pools so
        keeps_channels = source.rank > 1 and source.rank - 1 not in op.reduced(source)
        if keeps_channels and output.size == source.shape[-1] < source.size:
            yield Reduction(node, op.function)
