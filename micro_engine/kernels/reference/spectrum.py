"""Framing, FFTs, energies and filter banks, in float and in integers."""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.spectrum import Bank, Energy, Fft
from micro_engine.kernels.reference import fft_f32, fixed_fft
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES


def window_frames(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.WindowFrames)
    signal, output = node.inputs[0], node.output
    frames, length = output.shape[-2:]
    parameters = {"samples": signal.shape[-1], "frames": frames, "length": length}
    yield Candidate.of(
        "reference/window_frames",
        f"window_frames_{signal.dtype}_{output.dtype}",
        parameters | {"hop": min(node.op.hop, signal.shape[-1]), "shift": node.op.shift},
        node.inputs,
        cycles=14 * output.type.size,
        rows=matching_rows(last_axis_rows(output), [], output),
        sample=C_TYPES[signal.dtype],
        element=C_TYPES[output.dtype],
    )


def real_fft(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.RealFft)
    is_float = node.output.dtype == "float32"
    return (fft_f32.candidates if is_float else fixed_fft.candidates)(Fft(node, node.op))


def energy(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Energy)
    layer = Energy(node, node.op)
    yield Candidate.of(
        "reference/energy",
        f"{'magnitude' if layer.root else 'energy'}_{layer.input.dtype}",
        {"bins": layer.bins},
        node.inputs,
        cycles=(12 + 40 * layer.root) * layer.output.size,
        rows=matching_rows(layer.rows, node.inputs, node.output, reads_first=True),
        is_float=layer.input.dtype == "float32",
        root=layer.root,
    )


def filter_bank(node: Node) -> Iterator[Candidate]:
    layer = Bank(node)
    ranges = np.array([(bins.start, len(bins)) for bins in layer.bands], np.int32)
    weights = layer.weights if layer.weights.size else np.zeros(1, layer.weights.dtype)
    yield Candidate.of(
        "reference/filter_bank",
        f"filter_bank_{layer.input.dtype}",
        {"bins": layer.bins, "bands": len(ranges)},
        [node.inputs[0], ranges, weights],
        cycles=layer.rows * (20 * len(ranges) + 12 * weights.size),
        rows=matching_rows(layer.rows, node.inputs[:1], node.output),
        is_float=layer.input.dtype == "float32",
    )
