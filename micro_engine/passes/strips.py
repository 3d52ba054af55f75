"""Runs a filter over time, and a filter across all sensors after it, in strips of time.

Networks for EEG and other arrays of sensors open with these two convolutions. The tensor between
them has every filter's output for every sensor, and is by far the largest. With a line for each
sensor, the second convolution reads all lines at once, so no depth-first run can shrink that
tensor. Strips of columns can, and only the first convolution's input is read twice.

With a column for each sensor, the taps of the first convolution lie a whole line apart, and it is
several times slower. Its input is then transposed. The result is one line or one column, which are
the same bytes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from micro_engine import ops
from micro_engine.graph import Graph, Node, Operator, Shape, Tensor
from micro_engine.ops.traits import data_inputs, traits_of
from micro_engine.ops.window import Axis, Window
from micro_engine.passes.uses import sole_producers

_LEAST_STRIP_BYTES, _MOST_STRIPS = 4096, 16
_LEAST_STRIP_COLUMNS = 48  # each strip gathers a window's span more, and has calls of its own
_TILE_COLUMNS = 12  # whole tiles of 2, 3, 4 or 6 pixels
_LEAST_GROWTH = 3  # of the tensor between, over the input and the result, which both stay whole
_MOST_TRANSPOSED_CHANNELS = 3  # more fill a word, and are read fast enough a line apart


def run_in_strips(transposes: bool, graph: Graph) -> Graph:
    """The nodes that are replaced stay in the graph, unread, until `prune` drops them.

    Without `transposes` a column for each sensor stays: a depth-first run takes least RAM so.
    """
    sole = sole_producers(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        chain = _chain(node, sole)
        if chain and _is_across_lines(chain) and len(_edges(chain)) > 2:
            nodes += _in_strips(chain)
        elif chain and transposes and _is_worth_transposing(chain):
            transpose, *turned = _transposed(chain, sole.get(chain[0].inputs[0]))
            reshape = ops.Reshape(node.output.shape)
            nodes += [transpose, *(_in_strips(turned) if len(_edges(turned)) > 2 else turned)]
            nodes.append(replace(node, op=reshape, inputs=turned[-1].outputs))
        else:
            nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _chain(last: Node, sole: Mapping[Tensor, Node]) -> list[Node]:
    """A convolution, any nodes that treat each pixel alike, and the convolution `last`; or else
    nothing. `sole` has the producer of each tensor that is read once."""
    if not (isinstance(last.op, ops.Conv2D) and last.output.shape[0] == 1):
        return []
    chain = [last]
    while node := sole.get(chain[0].inputs[0]):
        chain.insert(0, node)
        if isinstance(node.op, ops.Conv2D):
            return chain
        if not traits_of(node).elementwise or node.inputs[0].shape != node.output.shape:
            break
        others = data_inputs(node)[1:]
        if any(each.data is None or max(each.shape[:-1], default=1) > 1 for each in others):
            break
    return []


def _window(node: Node) -> Window:
    assert isinstance(node.op, ops.Conv2D)
    return node.op.window(node.inputs)


def _is_across_lines(chain: Sequence[Node]) -> bool:
    last = _window(chain[-1])
    return last.y.outputs == 1 < last.y.inputs and last.x.is_identity


def _is_worth_transposing(chain: Sequence[Node]) -> bool:
    first, last = _window(chain[0]), _window(chain[-1])
    is_across_columns = last.x.outputs == 1 < last.x.inputs and last.y.is_identity
    is_thin = chain[0].inputs[0].shape[3] <= _MOST_TRANSPOSED_CHANNELS
    return is_across_columns and is_thin and first.x.is_identity and first.y.taps > 1


def _edges(chain: Sequence[Node]) -> list[int]:
    """The first column of each strip, and the end. There is one strip if more would not pay."""
    x, between = _window(chain[0]).x, chain[-1].inputs[0].type.bytes
    whole = chain[0].inputs[0].type.bytes + chain[-1].output.type.bytes
    # A strip whose windows lay wholly in the padding would have no input.
    if between < _LEAST_GROWTH * whole or max(x.before, x.after) >= x.span:
        return [0, x.outputs]
    strips = min(between / max(whole, _LEAST_STRIP_BYTES), _MOST_STRIPS)
    columns = max(int(x.outputs / strips), _LEAST_STRIP_COLUMNS)
    return [*range(0, x.outputs, -(-columns // _TILE_COLUMNS) * _TILE_COLUMNS), x.outputs]


def _in_strips(chain: Sequence[Node]) -> Iterator[Node]:
    first, last, parts = chain[0], chain[-1], []
    window, source = _window(first), first.inputs[0]
    for start, end in pairwise(_edges(chain)):
        suffix, x = f"from_{start}", window.x
        low, high = start * x.stride - x.before, (end - 1) * x.stride - x.before + x.span
        kept = range(max(low, 0), min(high, x.inputs))
        ranges = [(0, size, 1) for size in source.shape]
        ranges[2] = kept.start, kept.stop, 1
        tensor = _tensor(source, suffix, _with_columns(source.shape, len(kept)))
        yield Node(tensor.name, ops.Slice(tuple(ranges)), (source,), (tensor,), first.origins)
        for node in chain:
            op = node.op
            if node is first:
                assert isinstance(op, ops.Conv2D)
                op = replace(op, padding=(_padding(window.y), (kept.start - low, high - kept.stop)))
            output = _tensor(node.output, suffix, _with_columns(node.output.shape, end - start))
            yield _like(node, op, (tensor, *node.inputs[1:]), output)
            tensor = output
        parts.append(tensor)
    yield replace(last, op=ops.Concatenate(2), inputs=tuple(parts))


def _transposed(chain: Sequence[Node], producer: Node | None) -> Iterator[Node]:
    """A Transpose, which takes in one that `producer` is, and the chain with its axes swapped."""
    source, order = chain[0].inputs[0], tuple(range(4))
    tensor = _tensor(source, "transposed", _swapped(source.shape))
    if producer and isinstance(producer.op, ops.Transpose):
        is_alike = producer.inputs[0].type.quantization == source.type.quantization
        source, order = (producer.inputs[0], producer.op.order) if is_alike else (source, order)
    yield Node(tensor.name, ops.Transpose(_swapped(order)), (source,), (tensor,), chain[0].origins)
    for node in chain:
        op, parameters = node.op, node.inputs[1:]
        if isinstance(op, ops.Conv2D):
            window, (weights, *bias) = _window(node), parameters
            padding = _padding(window.x), _padding(window.y)
            op = replace(
                op, strides=op.strides[::-1], dilations=op.dilations[::-1], padding=padding
            )
            value = weights.value.swapaxes(1, 2).copy()
            parameters = Tensor.constant(weights.name, value, weights.type.quantization), *bias
        output = _tensor(node.output, "transposed", _swapped(node.output.shape))
        yield _like(node, op, (tensor, *parameters), output)
        tensor = output


def _like(node: Node, op: Operator, inputs: tuple[Tensor, ...], output: Tensor) -> Node:
    return replace(node, name=output.name, op=op, inputs=inputs, outputs=(output,))


def _tensor(like: Tensor, suffix: str, shape: Shape) -> Tensor:
    return Tensor(f"{like.name}/{suffix}", replace(like.type, shape=shape))


def _padding(axis: Axis) -> tuple[int, int]:
    return axis.before, axis.after


def _with_columns(shape: Shape, columns: int) -> Shape:
    return *shape[:2], columns, shape[3]


def _swapped(axes: Shape) -> Shape:
    return axes[0], axes[2], axes[1], axes[3]
