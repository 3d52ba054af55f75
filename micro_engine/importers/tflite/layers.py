"""Rules for convolution, dense layers, matrix products and pooling."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.file import enum_names
from micro_engine.ops import composite
from micro_engine.ops.activation import Activation
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.pooling import Pool2D
from micro_engine.ops.window import Window

_ACTIVATIONS: dict[int, Activation] = {0: "none", 1: "relu", 2: "relu_n1_to_1", 3: "relu6"}


def activation(options: dict[str, Any]) -> Activation:
    code = options["FusedActivationFunction"]
    name = enum_names("ActivationFunctionType").get(code, code)
    require(code in _ACTIVATIONS, f"its fused activation {name} is not supported")
    return _ACTIVATIONS[code]


def padding(options: dict[str, Any]) -> Literal["same", "valid"]:
    require(options["Padding"] in (0, 1), "its padding is neither SAME nor VALID")
    return "valid" if options["Padding"] else "same"


def _convolution(context: NodeContext, options: dict[str, Any]) -> ops.Conv2D:
    return ops.Conv2D(
        strides=(options["StrideH"], options["StrideW"]),
        dilations=(options["DilationHFactor"], options["DilationWFactor"]),
        padding=padding(options),
        activation=activation(options),
        finite=context.is_float,
        scales_in_float32=context.scales_in_float32("product" if context.is_uint8 else "none"),
    )


def weights(context: NodeContext, index: int, source: Tensor) -> Tensor:
    """A layer's weights. A float layer keeps 16-bit or symmetric int8 ones as they are stored."""
    tensor = context.input(index)
    if source.dtype != "float32":
        return tensor
    stored = context.scope.notes.compact.get(tensor, tensor)
    own = stored.type.quantization
    if own and (stored.dtype != "int8" or any(own.zero_points)):
        return context.emit(ops.Dequantize(), stored)
    return stored


def bias(context: NodeContext, index: int, options: dict[str, Any], count: int) -> list[Tensor]:
    """An int16 layer accumulates in 32 bits if its bias is int32, or its options say so."""
    tensor = context.optional(index)
    if tensor and tensor.type.size:
        flat = composite.reshape(context.emit, tensor, (tensor.type.size,))
        return [context.emit(ops.Cast("int64"), flat) if flat.dtype == "int16" else flat]
    narrow = enum_names("TensorType").get(options.get("QuantizedBiasType", 0)) == "INT32"
    return (
        [context.emit.constant(np.zeros(count))]
        if narrow and context.declared[0].dtype == "int16"
        else []
    )


def _filters(context: NodeContext, source: Tensor) -> Tensor:
    filters = weights(context, 1, source)
    expect_constant(filters)
    require(filters.type.rank == 4, f"its filters are {filters.type}, and must have rank 4")
    return filters


def conv_2d(context: NodeContext) -> Outputs:
    options, filters = context.options("Conv2DOptions"), _filters(context, context.input(0))
    biases = bias(context, 2, options, filters.shape[0])
    return context.finish(_convolution(context, options), context.input(0), filters, *biases)


def depthwise_conv_2d(context: NodeContext) -> Outputs:
    """The file's [1, H, W, O] filters become O filters of one channel."""
    options, filters = (
        context.options("DepthwiseConv2DOptions"),
        _filters(context, context.input(0)),
    )
    require(filters.shape[0] == 1, f"its filters are {filters.type}")
    quantization = filters.type.quantization
    if quantization and quantization.axis is not None:
        require(quantization.axis == 3, "its filters must be quantised along their last axis")
        quantization = replace(quantization, axis=0)
    filters = Tensor.constant(filters.name, filters.value.transpose(3, 1, 2, 0), quantization)
    biases = bias(context, 2, options, filters.shape[0])
    return context.finish(_convolution(context, options), context.input(0), filters, *biases)


def transpose_conv(context: NodeContext) -> Outputs:
    """The padding is that of the forward convolution, from this output to this input."""
    options, image, shape = (
        context.options("TransposeConvOptions"),
        context.input(2),
        context.integers(0),
    )
    filters, strides = _filters(context, image), (options["StrideH"], options["StrideW"])
    window = Window.over(
        shape, (filters.shape[1], filters.shape[2]), strides, (1, 1), padding(options)
    )
    convolved = composite.transposed_convolution(
        context.emit,
        image,
        filters,
        *bias(context, 3, options, filters.shape[0]),
        strides=strides,
        before=(window.y.before, window.x.before),
        size=(shape[1], shape[2]),
        activation=activation(options),
        finite=context.is_float,
        quantization=context.quantization,
    )
    return context.result(convolved)


def check_dense(options: dict[str, Any], filters: Tensor) -> None:
    require(options["WeightsFormat"] == 0, "its weights are in a shuffled format")
    require(filters.type.rank == 2, f"its filters are {filters.type}, and must have rank 2")


def fully_connected(context: NodeContext) -> Outputs:
    options, source = context.options("FullyConnectedOptions"), context.input(0)
    filters = weights(context, 1, source)
    check_dense(options, filters)
    biases = bias(context, 2, options, filters.shape[0])
    own = filters.type.quantization
    op = ops.FullyConnected(
        activation(options),
        options["KeepNumDims"],
        finite=context.is_float,
        scales_in_float32=context.scales_in_float32(
            "none" if own and own.scales[1:] else "product"
        ),
    )
    has_bias = any(each.data is None or each.value.any() for each in biases)
    # The converter gives weights a zero point if it took them for computed, as after tf.tensordot.
    is_offset = source.dtype == "int8" and own and any(own.zero_points) and not has_bias
    if all(tensor.data is not None for tensor in (filters, *biases)) and not is_offset:
        return context.finish(op, source, filters, *biases)
    require(
        source.dtype == "float32" or not has_bias,
        "a quantised layer with a bias must have constant weights and a constant bias",
    )
    rows = source if op.keep_dims else context.emit(ops.Reshape((-1, filters.shape[1])), source)
    product = composite.matmul(
        context.emit,
        rows,
        filters,
        transposed=True,
        scales_in_float32=op.scales_in_float32,
        quantization=context.quantization,
    )
    if biases and source.dtype == "float32":
        return context.finish(ops.Add(op.activation, op.finite), product, *biases)
    if op.activation != "none" or op.finite:
        return context.finish(ops.Relu(op.activation, op.finite), product)
    return context.result(product)


def batch_matmul(context: NodeContext) -> Outputs:
    options, left = context.options("BatchMatMulOptions"), context.input(0)
    if options["AdjX"]:
        rank = left.type.rank
        left = context.emit(ops.Transpose((*range(rank - 2), rank - 1, rank - 2)), left)
    right = weights(context, 1, left)
    if math.prod(right.shape[:-2]) > 1:  # only a dense layer reads 8- or 16-bit weights
        right = context.input(1)
    return context.result(
        composite.matmul(
            context.emit,
            left,
            right,
            transposed=options["AdjY"],
            scales_in_float32=context.scales_in_float32("product"),
            quantization=context.quantization,
        )
    )


def _pooling(kind: type[Pool2D], context: NodeContext) -> Any:
    options = context.options("Pool2DOptions")
    size = options["FilterHeight"], options["FilterWidth"]
    strides = options["StrideH"], options["StrideW"]
    return kind(size, strides, padding(options), activation(options), context.is_float)


def pool_2d(kind: type[Pool2D], context: NodeContext) -> Outputs:
    op = _pooling(kind, context)
    if context.is_uint8 and kind is ops.AveragePool2D:
        op = replace(op, halves="up")
    return context.result(context.emit(op, context.input(0)))


def l2_pool_2d(context: NodeContext) -> Outputs:
    expect_dtype(context.input(0), "float32")
    pool, emit = _pooling(ops.AveragePool2D, context), context.emit
    mean = emit(
        replace(pool, activation="none", finite=False), emit(ops.Unary("square"), context.input(0))
    )
    return context.finish(ops.Relu(pool.activation, finite=True), emit(ops.Unary("sqrt"), mean))


RULES: dict[str, Rule] = {
    "AVERAGE_POOL_2D": partial(pool_2d, ops.AveragePool2D),
    "BATCH_MATMUL": batch_matmul,
    "CONV_2D": conv_2d,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "FULLY_CONNECTED": fully_connected,
    "L2_POOL_2D": l2_pool_2d,
    "MAX_POOL_2D": partial(pool_2d, ops.MaxPool2D),
    "TRANSPOSE_CONV": transpose_conv,
}
