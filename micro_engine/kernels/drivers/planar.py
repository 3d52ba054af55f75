"""The driver of convolutions on planes, which have few channels to a group."""

from collections.abc import Iterator

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.code_size import refetched_bytes
from micro_engine.kernels.drivers.driver import Drivers, bind, packed_weights
from micro_engine.kernels.layers.planes import ELEMENT
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.prototypes.gemm import FILL
from micro_engine.kernels.prototypes.planar import PLANAR, RUN_BYTES, PlanarMicrokernel
from micro_engine.kernels.rows import window_rows

_FILLING_CYCLES, _ROW_CYCLES, _LOOP_BYTES = 200, 35, 500  # rough counts for the template's C


def planar(layer: Gemm, microkernel: PlanarMicrokernel) -> Iterator[Candidate]:
    planes, (y, x) = microkernel.planes, layer.lengthwise
    axis, strip = (x, planes.pixels) if layer.is_one_line else (y, planes.lines)
    # All phases of a strip are written, filter by filter, while its inputs are still being read.
    block = min(strip * axis.dilation, axis.outputs)
    runs_at = microkernel.planes_at + planes.bytes
    runs = planes.rows * (1 + layer.is_one_line) + 1  # a ring may split each row of a single line
    is_padded = any((y.before, y.after, x.before, x.after))
    weights = packed_weights(layer, microkernel, planes.fillings)
    parameters = {
        "y": y,
        "x": x,
        "is_one_line": int(layer.is_one_line),
        "block": block,
        "pixel_bytes": layer.pixel_bytes,
        "output_pixel_bytes": layer.output_pixel_bytes,
        "depth": layer.depth,
        "element_bytes": layer.input.element_bytes,
        "padding_value": layer.input.zero_point,
        "planes_at": microkernel.planes_at,
        "pitch": planes.pitch // ELEMENT,
        "runs_at": runs_at,
    }
    filling = _FILLING_CYCLES + _ROW_CYCLES * planes.rows + is_padded * planes.bytes / 2
    yield bind(
        "planar",
        layer,
        microkernel,
        {"fill": (FILL, microkernel.fill), "convolve": (PLANAR, microkernel.code)},
        {"input": layer.node.inputs[0], "weights": weights},
        parameters,
        window_rows(layer.node.inputs[0], layer.node.output, axis, block),
        planes.fillings * filling,
        runs_at + max(RUN_BYTES * runs, microkernel.spare_bytes),
        title="depthwise" if layer.depth == 1 < layer.groups else "conv2d",
        refetched_bytes=refetched_bytes(planes.fillings, _LOOP_BYTES, microkernel.code),
    )


DRIVERS: Drivers = {(Gemm, PlanarMicrokernel): planar}
