"""The integer filters and bias of a convolution or a dense layer."""

from dataclasses import replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Tensor, TensorType, evaluate_node
from micro_engine.ops.product import biases
from micro_engine.ops.traits import with_fields
from micro_engine.passes.small_weights import int8_filters, real_filters

# By the input's type. Sums get half of what their type holds, since weights may round upwards.
_SUMS = {"int8": ("int32", 2.0**30), "int16": ("int64", 2.0**46)}
_FINEST_BITS = 12  # no weight counts for less than 2^-12 output steps over the input's whole range


def integer_parameters(
    node: Node, source: TensorType, output: TensorType, mean_input: Array
) -> tuple[Tensor, Tensor]:
    """No sum can overflow, and the bias makes up for the mean error of the rounded filters."""
    filters, bias = node.inputs[1], biases(node).astype(np.float64)
    require(np.isfinite(filters.value).all() and np.isfinite(bias).all(), "a weight is not finite")
    bias_dtype, limit = _SUMS[source.dtype]
    steps = 1 << 8 * source.element_bytes
    magnitudes = np.abs(filters.value).reshape(len(bias), -1).sum(axis=1, dtype=np.float64)
    # Even a wide bias stays within 32 bits, where tuned kernels keep their sums if they can.
    against_overflow = magnitudes * steps / limit + np.abs(bias) / source.scale / 2**30
    finest = output.scale / source.scale / (steps << _FINEST_BITS)
    stored = int8_filters(filters.name, filters.value, np.maximum(against_overflow, finest))
    assert stored.type.quantization is not None
    bias -= _mean_response(node, real_filters(stored) - filters.value, mean_input)
    sums = np.rint(bias / source.scale / np.array(stored.type.quantization.scales))
    name = node.inputs[2].name if len(node.inputs) > 2 else f"{node.name}/bias"
    return stored, Tensor.constant(name, sums.astype(bias_dtype))


def _mean_response(node: Node, filters: Array, mean_input: Array) -> Array:
    """The mean of each filter's sums. A layer is linear, so the mean input gives it."""
    inputs = node.inputs[0], Tensor.constant("filters", filters)
    linear = replace(with_fields(node, activation="none"), inputs=inputs)
    (sums,) = evaluate_node(linear, [mean_input, filters])
    return np.asarray(sums.reshape(-1, len(filters)).mean(axis=0, dtype=np.float64))
