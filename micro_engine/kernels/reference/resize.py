"""Resizing, for every type and any coordinates."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.resize import Taps
from micro_engine.kernels.rows import window_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.resize import FRACTION_BITS


def resize(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Resize)
    image, output, y, x = node.inputs[0], node.output, Taps.of(node, 1), Taps.of(node, 2)
    blends, channels = node.op.method == "bilinear", image.shape[3]
    parameters = {
        "input_height": y.inputs,
        "line_bytes": x.inputs * channels * image.type.element_bytes,
        "height": y.outputs,
        "width": x.outputs,
        "channels": channels,
    }
    if node.op.is_in_float32:
        yield Candidate.of(
            "reference/resize_in_float32",
            "resize_bilinear_in_float32",
            parameters,
            [image, y.indices, x.indices, *(node.op.distances(node, axis) for axis in (1, 2))],
            cycles=50 * output.type.size,
            rows=window_rows(image, output, y.axis),
        )
        return
    yield Candidate.of(
        "reference/resize",
        f"resize_{node.op.method}_{image.dtype}",
        parameters,
        [image, y.indices, x.indices, *((y.weights, x.weights) if blends else ())],
        cycles=output.type.size * (25 if blends else 7) + 20 * output.type.size / channels,
        rows=window_rows(image, output, y.axis),
        element=C_TYPES[image.dtype],
        weight=C_TYPES[y.weights.dtype.name] if blends else None,
        one=1 if image.dtype == "float32" else 1 << FRACTION_BITS,
        total="int64_t" if image.dtype == "int16" else "int32_t",
    )
