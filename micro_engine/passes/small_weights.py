"""Stores the filters of float layers in fewer bits. Their arithmetic stays float."""

import logging
from dataclasses import replace
from functools import cache, partial

import numpy as np

from micro_engine.errors import about, require
from micro_engine.graph import Array, Graph, Node, Quantization, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import everywhere, map_nodes

WEIGHT_LIMIT = 127  # -128 is left out, since some tuned kernels negate or pair their weights


def shrink_weights(graph: Graph, storage: str) -> Graph:
    """`storage` is "bfloat16", "float16" or "int8". Filters that are as small already stay."""

    @cache
    def shrink(filters: Tensor) -> Tensor:
        small = _stored(filters.name, real_filters(filters), storage)
        return small if small.type.bytes < filters.type.bytes else filters

    def rewrite(node: Node) -> Node:
        if not is_float_layer(node):
            return node
        source, filters, *bias = node.inputs
        with about(str(node)):
            small = shrink(filters)
        return node if small is filters else replace(node, inputs=(source, small, *bias))

    shrunk = everywhere(partial(map_nodes, rewrite), graph)
    if shrunk is graph:
        logging.getLogger("micro_engine").warning(
            "note: no float layer has weights that %s would make smaller", storage
        )
    return shrunk


def is_float_layer(node: Node) -> bool:
    return traits_of(node).has_filters and node.output.dtype == "float32"


def real_filters(filters: Tensor) -> Array:
    """The float32 values of a float layer's filters, however they are stored."""
    if found := filters.type.quantization:
        return np.asarray((filters.value.T * np.array(found.scales)).T, np.float32)
    if filters.dtype == "int16":
        return (filters.value.astype(np.int32) << 16).view(np.float32)
    return filters.value.astype(np.float32)


def int8_filters(name: str, real: Array, least_scales: Array | float = 0) -> Tensor:
    """Quantise filters, each with the finest scale that holds it and is at least `least_scales`."""
    peaks = np.abs(real).reshape(len(real), -1).max(axis=1)
    finest = np.maximum(least_scales, np.finfo(np.float32).tiny)
    scales = np.maximum(peaks / WEIGHT_LIMIT, finest).astype(np.float32)
    stored = np.rint(real.T / scales).T.astype(np.int8)
    return Tensor.constant(name, stored, Quantization(tuple(scales), (0,) * len(scales), 0))


def _stored(name: str, real: Array, storage: str) -> Tensor:
    require(np.isfinite(real).all(), f"its weights {name!r} are not all finite")
    if storage == "int8":
        return int8_filters(name, real)
    if storage == "float16":
        with np.errstate(over="ignore"):
            small = Tensor.constant(name, real.astype(np.float16))
    else:
        bits = real.view(np.uint32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        small = Tensor.constant(name, nearest_even.astype(np.uint16).view(np.int16))
    require(
        np.isfinite(real_filters(small)).all(),
        f"its weights reach {np.abs(real).max():.3g}, which {storage} cannot hold",
    )
    return small
