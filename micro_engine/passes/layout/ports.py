"""Applies `--channels-last` to the inputs and outputs of a channels-first graph."""

from collections import defaultdict
from dataclasses import replace

from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Graph, Node, Port, Tensor
from micro_engine.ops.traits import traits_of

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def channels_last(graph: Graph) -> Graph:
    """Moves axis 1 to the end, in each input and output that has its channels there.

    It does so with a transpose, which `propagate_layout` then cancels against those inside.
    """
    before, after = Draft(), Draft()
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    for index, (name, tensor) in enumerate(graph.inputs):
        if _has_channels_first(graph, tensor):
            batch, channels, *space = tensor.shape
            moved = Tensor(name, replace(tensor.type, shape=(batch, *space, channels)))
            op = ops.Transpose((0, len(space) + 1, *range(1, len(space) + 1)))
            before.nodes.append(Node(name, op, (moved,), (tensor,)))
            inputs[index] = Port(name, moved)
    origins = {tensor: node.origins for node in graph.nodes for tensor in node.outputs}
    for index, (name, tensor) in enumerate(graph.outputs):
        if _has_channels_first(graph, tensor):
            op = ops.Transpose((0, *range(2, tensor.type.rank), 1))
            outputs[index] = Port(name, Emitter(after, name, origins.get(tensor, ()))(op, tensor))
    if not before.nodes and tuple(outputs) == graph.outputs:
        return graph
    nodes = (*before.nodes, *graph.nodes, *after.nodes)
    return replace(graph, inputs=tuple(inputs), outputs=tuple(outputs), nodes=nodes)


def _has_channels_first(graph: Graph, tensor: Tensor) -> bool:
    """Whether a port has its channels on axis 1, judging by the transposes that it meets.

    Rank 4 is taken to be NCHW unless they show otherwise, and rank 3 only if they show so.
    """
    if tensor.type.rank not in (3, 4):
        return False
    alike, orders = _with_same_axes(graph, tensor), set()  # of the transposes out of `alike`
    for node in graph.nodes:
        if order := traits_of(node).permutation:
            orders |= {order} if node.inputs[0] in alike else set()
            orders |= {tuple(map(order.index, sorted(order)))} if node.output in alike else set()
    return _TO_NHWC in orders or (
        tensor.type.rank == 4 and _TO_NCHW not in orders and tensor.shape[3] > 1
    )


def _with_same_axes(graph: Graph, start: Tensor) -> set[Tensor]:
    """The tensors that are joined to `start`, either way, by nodes that keep the axes' order."""
    links = defaultdict(list)
    for node in graph.nodes:
        for tensor in (tensor for tensor in node.inputs if tensor.data is None):
            if _keeps_axes(node, tensor):
                links[tensor].append(node.output)
                links[node.output].append(tensor)
    found, waiting = {start}, [start]
    while waiting:
        new = set(links[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _keeps_axes(node: Node, tensor: Tensor) -> bool:
    traits = traits_of(node)
    if traits.keeps_order:  # a sequence may become an image of one line, and back
        short, long = sorted((tensor.shape, node.output.shape), key=len)
        return long in (short, (*short[:2], 1, *short[2:]))
    # Gather counts in all its forms: in a table lookup, the output has the axes of the indices.
    keeps = traits.elementwise or traits.axes is not None or isinstance(node.op, ops.Gather)
    return keeps and tensor.type.rank == node.output.type.rank
