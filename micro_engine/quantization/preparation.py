"""Float rewrites that leave fewer tensors to round, and operators with safer integer forms."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Graph, Node, Shape, Tensor
from micro_engine.ops.traits import dequantizes, traits_of, with_fields
from micro_engine.passes.folding import fold_into_layers
from micro_engine.passes.fuse import fuse_neighbours
from micro_engine.passes.nesting import all_nodes, everywhere, map_nodes
from micro_engine.passes.prune import prune
from micro_engine.passes.small_weights import is_float_layer, real_filters


def prepare(graph: Graph) -> Graph:
    require(
        any(
            node.outputs[0].dtype == "float32" and not dequantizes(node)
            for node in all_nodes(graph)
        ),
        "the model computes nothing in float, so there is nothing to quantise",
    )
    require(
        not any(traits_of(n).has_filters and n.output.dtype == "int32" for n in all_nodes(graph)),
        "its layers already run on integers, with scales that float arithmetic applies; "
        "compile it as it is, or quantise the float model",
    )
    widen = cache(lambda filters: Tensor.constant(filters.name, real_filters(filters)))

    def with_float_filters(node: Node) -> Node:
        if not is_float_layer(node):
            return node
        return replace(node, inputs=(node.inputs[0], widen(node.inputs[1]), *node.inputs[2:]))

    alike: dict[tuple[Shape, bytes], Tensor] = {}

    def with_shared_filters(node: Node) -> Node:
        """Equal filters take flash only once, so they must all be rounded alike."""
        if not is_float_layer(node):
            return node
        source, filters, *bias = node.inputs
        first = alike.setdefault((filters.shape, filters.value.tobytes()), filters)
        return node if first is filters else replace(node, inputs=(source, first, *bias))

    for step in (
        partial(map_nodes, with_float_filters),
        _multiply_by_inverses,
        prune,
        fold_into_layers,
        fuse_neighbours,
        prune,
        partial(map_nodes, with_shared_filters),
    ):
        graph = everywhere(step, graph)
    return graph


def _multiply_by_inverses(graph: Graph) -> Graph:
    """Replace division by a constant or by a square root with multiplication by the inverse.

    An integer division would end the run if its divisor were rounded to zero.
    """
    roots = {node.output: node for node in graph.nodes if traits_of(node).function == "sqrt"}
    nodes = []
    for node in graph.nodes:
        if traits_of(node).function == "div" and node.output.dtype == "float32":
            product, (dividend, divisor) = with_fields(node, function="mul"), node.inputs
            if root := roots.get(divisor):
                inverse = Tensor(f"{divisor.name}/inverse", divisor.type)
                nodes.append(replace(root, op=ops.Unary("rsqrt"), outputs=(inverse,)))
                node = replace(product, inputs=(dividend, inverse))
            elif divisor.data is not None and (np.abs(divisor.value) > 1e-30).all():
                inverse = Tensor.constant(divisor.name, np.float32(1) / divisor.value)
                node = replace(product, inputs=(dividend, inverse))
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))
