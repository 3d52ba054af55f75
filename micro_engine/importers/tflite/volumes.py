"""Rules for convolution and pooling with three spatial axes, which LiteRT has in float alone."""

from functools import partial
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Tensor
from micro_engine.importers.tflite.attributes import attributes
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.layers import activation, bias, padding
from micro_engine.ops import volumes
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.window import Axis, Padding, sliding_axis


def conv_3d(context: NodeContext) -> Outputs:
    """The file's filters are DHWIO."""
    options, volume = context.options("Conv3DOptions"), context.input(0)
    filters = _filters(context, (4, 0, 1, 2, 3))
    depth, y, x = _axes(options, volume.shape, filters)
    op = ops.Conv2D(
        (y.stride, x.stride),
        (y.dilation, x.dilation),
        padding(options),
        activation(options),
        finite=True,
    )
    biases = bias(context, 2, options, filters.shape[0])
    return context.result(volumes.convolution(context.emit, op, depth, volume, filters, *biases))


def conv_3d_transpose(context: NodeContext) -> Outputs:
    """The file's filters are DHWOI. The padding is that of the forward convolution."""
    options, shape = context.options("Conv3DOptions"), context.integers(0)
    filters, volume = _filters(context, (3, 0, 1, 2, 4)), context.input(2)
    axes = _axes(options, shape, filters)
    require(
        volume.shape[:-1] == (shape[0], *(axis.outputs for axis in axes)),
        f"its input {volume.type} cannot give the shape {list(shape)}",
    )
    dilated = filters.shape[0], *(axis.span for axis in axes), filters.shape[4]
    context.emit.reserve(filters.dtype, *dilated)
    spread = np.zeros(dilated, filters.dtype)
    spread[:, :: axes[0].dilation, :: axes[1].dilation, :: axes[2].dilation] = filters.value
    convolved = volumes.transposed_convolution_3d(
        context.emit,
        volume,
        Tensor.constant(filters.name, spread),
        *bias(context, 3, options, filters.shape[0]),
        strides=[axis.stride for axis in axes],
        before=[axis.before for axis in axes],
        size=shape[1:4],
        activation=activation(options),
        finite=True,
    )
    return context.result(convolved)


def pool_3d(kind: type[ops.MaxPool2D | ops.AveragePool2D], context: NodeContext) -> Outputs:
    found, volume = attributes(context.operator), context.input(0)
    expect_dtype(volume, "float32")
    require(
        volume.type.rank == 5 and found.get("data_format", "NDHWC") == "NDHWC",
        "its input must be NDHWC",
    )
    size, strides = (_spatial(found.get(name), name) for name in ("ksize", "strides"))
    require(found.get("padding") in ("SAME", "VALID"), "its padding is neither SAME nor VALID")
    mode: Padding = "same" if found["padding"] == "SAME" else "valid"
    plane = kind((size[1], size[2]), (strides[1], strides[2]), mode)
    depth = kind((size[0], 1), (strides[0], 1), mode)
    return context.result(volumes.pool(context.emit, plane, depth, volume))


def _spatial(values: object, name: str) -> tuple[int, ...]:
    if not (isinstance(values, tuple) and len(values) == 5 and values[0] == values[4] == 1):
        raise Error(f"its {name} must be five numbers, with 1 for the batch and the channels")
    return values[1:4]


def _filters(context: NodeContext, order: tuple[int, ...]) -> Tensor:
    """As ODHWI. Those that the file stores as float16 stay so."""
    filters = context.input(1)
    expect_constant(filters)
    expect_dtype(filters, "float32")
    require(filters.type.rank == 5, f"its filters are {filters.type}, and must have rank 5")
    stored = context.scope.notes.compact.get(filters, filters)
    values = (stored if stored.dtype == "float16" else filters).value
    return Tensor.constant(filters.name, values.transpose(order))


def _axes(options: dict[str, Any], shape: tuple[int, ...], filters: Tensor) -> list[Axis]:
    require(len(shape) == 5, f"it takes NDHWC, and not the shape {list(shape)}")
    return [
        sliding_axis(
            size, taps, options[f"Stride{name}"], options[f"Dilation{name}Factor"], padding(options)
        )
        for name, size, taps in zip("DHW", shape[1:4], filters.shape[1:4], strict=True)
    ]


POOLING_RULES: dict[str, Rule] = {
    **{f"CUSTOM '{prefix}MaxPool3D'": partial(pool_3d, ops.MaxPool2D) for prefix in ("", "Flex")},
    **{
        f"CUSTOM '{prefix}AvgPool3D'": partial(pool_3d, ops.AveragePool2D)
        for prefix in ("", "Flex")
    },
}
RULES: dict[str, Rule] = {
    "CONV_3D": conv_3d,
    "CONV_3D_TRANSPOSE": conv_3d_transpose,
    **POOLING_RULES,
}
