"""The integer filters and bias of a convolution or a dense layer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Tensor, TensorType, evaluate_node
from micro_engine.ops.product import biases
from micro_engine.ops.traits import with_fields
from micro_engine.passes.small_weights import real_filters

# By the input's type: the accumulator's type, and its limit. That is half of what the type holds,
# since weights may round upwards.
_ACCUMULATORS = {"int8": ("int32", 2.0**30), "int16": ("int64", 2.0**46)}
# A floor on a filter's scale: one weight step, times the input's whole range, moves the output by
# at least 2^-12 of a step.
_FINEST_BITS = 12


def integer_parameters(
    node: Node,
    source: TensorType,
    output: TensorType,
    mean_input: Array,
    rounded: Callable[[Array], Tensor],
) -> tuple[Tensor, Tensor]:
    """The layer's integer filters and bias. `rounded` gives the filters for a floor on each scale.

    The scales are such that no accumulator can overflow. The bias is corrected for the mean error
    that rounding the filters causes.
    """
    filters, bias = node.inputs[1], biases(node).astype(np.float64)
    require(np.isfinite(filters.value).all() and np.isfinite(bias).all(), "a weight is not finite")
    bias_dtype, limit = _ACCUMULATORS[source.dtype]
    steps = 1 << 8 * source.element_bytes
    magnitudes = np.abs(filters.value).reshape(len(bias), -1).sum(axis=1, dtype=np.float64)
    # An int64 bias is also kept within 32 bits, so that tuned kernels can use 32-bit accumulators.
    against_overflow = magnitudes * steps / limit + np.abs(bias) / source.scale / 2**30
    finest = output.scale / source.scale / (steps << _FINEST_BITS)
    stored = rounded(np.maximum(against_overflow, finest))
    assert stored.type.quantization is not None
    bias -= _mean_response(node, real_filters(stored) - filters.value, mean_input)
    stored_bias = np.rint(bias / source.scale / np.array(stored.type.quantization.scales))
    # Rounding with compensation moves weights further than the scales allow for, if only in theory.
    reach = np.abs(stored.value, dtype=np.int16).reshape(len(bias), -1).sum(axis=1) * float(steps)
    require((reach + np.abs(stored_bias) < 2 * limit).all(), "its accumulators could overflow")
    name = node.inputs[2].name if len(node.inputs) > 2 else f"{node.name}/bias"
    return stored, Tensor.constant(name, stored_bias.astype(bias_dtype))


def _mean_response(node: Node, filters: Array, mean_input: Array) -> Array:
    """Each filter's mean output before bias and activation, which the mean input gives."""
    inputs = node.inputs[0], Tensor.constant("filters", filters)
    linear = replace(with_fields(node, activation="none"), inputs=inputs)
    (response,) = evaluate_node(linear, [mean_input, filters])
    return np.asarray(response.reshape(-1, len(filters)).mean(axis=0, dtype=np.float64))
