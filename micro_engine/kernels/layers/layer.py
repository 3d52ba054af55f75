"""The kinds of layer that have weights or a window."""

from functools import cached_property
from typing import Literal

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.ops.activation import Activation, stored_bounds
from micro_engine.ops.window import Axis


class Layer:
    def __init__(self, node: Node) -> None:
        self.node, self.input, self.output = node, node.inputs[0].type, node.output.type
        # Those of the input, of the weights or second input if there is one, and of the output.
        self.dtypes = (*(tensor.dtype for tensor in node.inputs[:2]), self.output.dtype)
        self.activation: Activation = getattr(node.op, "activation", "none")

    def has_dtype(self, dtype: str) -> bool:
        return set(self.dtypes) == {dtype}

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value that the activation lets an integer output have."""
        return stored_bounds(self.activation, self.output)

    @cached_property
    def requantization(self) -> Requantization:
        """Of a layer with int8 weights."""
        return Requantization.of(self.node, self.bounds)


class _Sliding(Layer):
    """A window that slides over NHWC images."""

    def __init__(self, node: Node, y: Axis, x: Axis, channels: int) -> None:
        super().__init__(node)
        self.y, self.x, self.taps = y, x, y.taps * x.taps
        self.channels, self.pixel_bytes = channels, channels * self.input.element_bytes  # of input
        self.images = self.input.size // (y.inputs * x.inputs * channels)
        self.pixels = self.images * y.outputs * x.outputs  # of output


class Gemm(_Sliding):
    """A convolution, or a dense layer seen as a 1x1 convolution whose pixels are its rows.

    As a GEMM, M is `pixels`, N is `group_filters` and K is `taps * depth`, for each group.
    """

    def __init__(self, node: Node, y: Axis, x: Axis, channels: int) -> None:
        super().__init__(node, y, x, channels)
        self.filters, *_, self.depth = node.inputs[1].shape  # depth: the channels of one filter
        self.groups = channels // self.depth
        self.group_filters = self.filters // self.groups
        self.is_pointwise = y.is_identity and x.is_identity and self.groups == 1
        self.is_depthwise = self.depth == 1 and self.filters == channels


class Window(_Sliding):
    """A window over each channel by itself: a depthwise convolution or a pool."""

    def __init__(
        self, node: Node, y: Axis, x: Axis, function: Literal["dwconv", "maxpool", "avgpool"]
    ) -> None:
        super().__init__(node, y, x, node.output.shape[3])
        self.function = function
        self.stride_bytes = x.stride * self.pixel_bytes  # from one pixel's window to the next
        self.is_padded = any((y.before, y.after, x.before, x.after))


class Reduction(Layer):
    """One value for each channel, from all the pixels of its input: a global pool."""

    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node)
        self.function = function  # "average" for an average pool, or one of `ops.Reduce`'s


class MatMul(Layer):
    """Stacks of matrices that are both computed, so that neither can be packed beforehand."""

    def __init__(self, node: Node, op: ops.MatMul) -> None:
        super().__init__(node)
        self.op, self.depth = op, self.input.shape[-1]
