"""Folds a per-channel scale or offset, such as a batch norm, into the float layer before it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from micro_engine.graph import Array, Graph, Node, Quantization, Tensor
from micro_engine.ops.activation import activation_of
from micro_engine.ops.product import biases
from micro_engine.ops.traits import traits_of
from micro_engine.passes.layer_chains import layer_chain, rewired
from micro_engine.passes.uses import count_uses

MAX_ELEMENTS = 1 << 22  # of a layer's output, each of which is traced to its channel


def as_affine(node: Node) -> tuple[Tensor, Array, Array] | None:
    """x, a factor and a term, if the node gives `x * factor + term` in the shape of x."""
    function = traits_of(node).function
    if function not in ("add", "sub", "mul", "div") or activation_of(node) != "none":
        return None
    is_swapped = node.inputs[0].data is not None
    x, constant = node.inputs[:: -1 if is_swapped else 1]
    if constant.data is None or x.dtype != "float32" or x.type != node.output.type:
        return None
    value, one, zero = constant.value.astype(np.float64), np.ones(()), np.zeros(())
    if not np.isfinite(value).all():
        return None
    match function:
        case "add":
            return x, one, value
        case "sub":
            return (x, -one, value) if is_swapped else (x, one, -value)
        case "mul":
            return x, value, zero
        case "div" if not is_swapped and value.all():
            return x, 1 / value, zero
    return None


def fold_into_layers(graph: Graph) -> Graph:
    uses = count_uses(graph)
    producers: dict[Tensor, Node] = {}  # of the tensors that have one reader
    nodes: dict[Node, None] = {}
    for node in graph.nodes:
        added, affine = [node], as_affine(node)
        chain = layer_chain(affine[0], producers) if affine else []
        if affine and chain and (layer := _folded(chain, *affine[1:])):
            for each in chain:
                del nodes[each]
            layer = replace(layer, origins=tuple(dict.fromkeys((*layer.origins, *node.origins))))
            added = rewired([layer, *chain[1:]], node.output)
            uses.update(each.output for each in added[:-1])
        for each in added:
            nodes[each] = None
            producers.update({tensor: each for tensor in each.outputs if uses[tensor] == 1})
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _folded(chain: Sequence[Node], factor: Array, term: Array) -> Node | None:
    """The layer with new weights and bias, or None if `factor` or `term` varies in a channel."""
    layer, *moves = chain
    if layer.output.type.size > MAX_ELEMENTS:
        return None
    count = layer.output.shape[-1]
    channels = np.broadcast_to(np.arange(count, dtype=np.int32), layer.output.shape)
    for move in moves:
        (channels,) = move.op.evaluate(move, channels)
    factors, terms = np.ones(count), np.zeros(count)
    for each, values in ((factors, factor), (terms, term)):
        each[channels] = values
        if not (each[channels] == values).all():
            return None
    with np.errstate(over="ignore"):
        filters = _scaled(layer.inputs[1], factors)
        bias = (biases(layer) * factors + terms).astype(np.float32)
    if not (filters and np.isfinite(filters.value).all() and np.isfinite(bias).all()):
        return None
    inputs = layer.inputs[0], filters, Tensor.constant(f"{layer.name}/bias", bias)
    return replace(layer, inputs=inputs)


def _scaled(filters: Tensor, factors: Array) -> Tensor | None:
    """Each filter times its factor. Quantised ones get new scales, and change only their sign."""
    if (factors == 1).all():
        return filters
    own, spread = filters.type.quantization, factors.reshape(-1, *[1] * (filters.type.rank - 1))
    if not own:
        return Tensor.constant(filters.name, (filters.value * spread).astype(np.float32))
    steps = filters.value * np.sign(spread)
    scales = np.multiply(own.scales, np.where(factors, np.abs(factors), 1)).astype(np.float32)
    if steps.max() > filters.type.limits[1] or not np.isfinite(scales).all():
        return None
    quantization = Quantization(tuple(scales), (0,) * len(scales), 0)
    return Tensor.constant(filters.name, steps.astype(filters.dtype), quantization)
