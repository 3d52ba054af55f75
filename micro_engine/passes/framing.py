"""Makes one WindowFrames of the frames before an FFT, as tf.signal.stft writes them.

That is a gather by a table of indices, a multiplication by the window, and often a padding. The
table can be larger than the model's weights, and a gather cannot run a frame at a time.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Draft, Emitter, Graph, Node, Tensor
from micro_engine.ops.composite import reshape
from micro_engine.ops.traits import traits_of
from micro_engine.passes.uses import sole_producers

_MOST_SAMPLES = 1 << 24  # whose places are compared


def find_frames(graph: Graph) -> Graph:
    """The nodes that are merged stay in the graph, unread, until `prune` drops them."""
    sole = sole_producers(graph)
    nodes = tuple(each for node in graph.nodes for each in _merged(node, sole) or [node])
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _merged(fft: Node, sole: Mapping[Tensor, Node]) -> list[Node]:
    """The nodes that replace `fft`, or none. `sole` has the producer of each tensor read once."""
    if not isinstance(fft.op, ops.RealFft) or fft.op.inverse or fft.output.dtype != "float32":
        return []
    length, merged = fft.inputs[0].shape[-1], list[Node]()
    node = _before(fft, sole)
    if node and _pads_rows(node, length):
        merged.append(node)
        length, node = node.inputs[0].shape[-1], _before(node, sole)
    window = np.ones(length, np.float32)
    if node and (weights := _window(node, length)) is not None:
        merged.append(node)
        window, node = weights, _before(node, sole)
    if not (node and (framing := _framing(node, length))):
        return []

    signals, hop = framing
    last = [node, *merged][-1]
    origins = tuple(dict.fromkeys(each for part in (node, *merged[::-1]) for each in part.origins))
    emit = Emitter(Draft(), last.name, origins)
    signal = reshape(emit, node.inputs[0], (signals, node.inputs[0].type.size // signals))
    frames = emit(ops.WindowFrames(hop), signal, emit.constant(window, "float32"))
    frames = reshape(emit, frames, (*fft.inputs[0].shape[:-1], length))
    return [*emit.draft.nodes, replace(fft, inputs=(frames,))]


def _before(node: Node, sole: Mapping[Tensor, Node]) -> Node | None:
    """The node that makes the first input, past any reshapes, if nothing else reads that."""
    found = sole.get(node.inputs[0])
    while found and traits_of(found).keeps_order:
        found = sole.get(found.inputs[0])
    return found


def _pads_rows(node: Node, length: int) -> bool:
    """Whether it only adds zeros to the end of rows, up to `length`."""
    if not isinstance(node.op, ops.Pad) or node.op.value or node.output.shape[-1:] != (length,):
        return False
    return not np.ravel(node.op.amounts)[:-1].any() and node.inputs[0].type.size > 0


def _window(node: Node, length: int) -> Array | None:
    """The constant by which it multiplies rows. With weights up to 1, no product can overflow."""
    if node.op not in (ops.Binary("mul"), ops.Binary("mul", finite=True)):
        return None
    frames, window = node.inputs
    is_row = window.shape[-1:] == (window.type.size,) == frames.shape[-1:] == (length,)
    if window.data is None or not is_row or not (np.abs(window.value) <= 1).all():
        return None
    return window.value.ravel()


def _framing(node: Node, length: int) -> tuple[int, int] | None:
    """The number of signals and the hop, if it gathers each frame of `length` that they have."""
    if not isinstance(node.op, ops.Gather) or node.inputs[1].data is None:
        return None
    source = node.inputs[0].type
    if max(source.size, node.output.type.size) > _MOST_SAMPLES:
        return None
    batch, before, *_ = node.op.split(node.inputs)
    signals = math.prod((*batch, *before))
    samples = np.arange(source.size, dtype=np.int32).reshape(signals, -1)
    (gathered,) = node.op.evaluate(node, samples.reshape(source.shape), node.inputs[1].value)
    places = gathered.reshape(-1, length)
    hop = int(places[1, 0]) if len(places) > signals else samples.shape[1]
    if hop <= 0 or length > samples.shape[1]:
        return None
    frames = np.lib.stride_tricks.sliding_window_view(samples, length, 1)[:, ::hop]
    is_same = frames.size == places.size and np.array_equal(frames.reshape(-1, length), places)
    return (signals, hop) if is_same else None
