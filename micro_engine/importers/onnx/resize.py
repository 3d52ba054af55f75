"""Rules for Resize and Upsample."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule, distinct_axes
from micro_engine.importers.onnx.images import as_nhwc, pair
from micro_engine.ops.operands import expect_choice, expect_dtype
from micro_engine.ops.resize import check_resized

_BLOCK = 1 << 18  # weights that are worked out at once, each through several float64 arrays

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    """The resizing of one axis: its size before and after, and the scale."""

    inputs: int
    outputs: int
    scale: float


def resize(context: NodeContext) -> Tensor:
    source, mode = context.input(0), context.attribute("mode", "nearest")
    expect_choice("mode", mode, ("nearest", "linear", "cubic"))
    require(source.type.size, f"{source.type} has no elements")
    context.ignore("extrapolation_value")  # it is for tf_crop_and_resize
    context.ignore("nearest_mode", "cubic_coeff_a", "exclude_outside")  # each is for some modes
    stretches, smooths = _stretches(context), context.attribute("antialias", 0)
    check_resized(source.dtype, [each.outputs for each in stretches])
    places = [_places(context, each) for each in stretches]
    if mode == "nearest":
        places = [_nearest(context, *each) for each in zip(places, stretches, strict=True)]
    changed = [
        axis
        for axis, size in enumerate(source.shape)
        if not np.array_equal(places[axis], np.arange(size))
    ]
    is_image = source.type.rank in (3, 4) and min(changed, default=0) >= 2
    if is_image and (mode == "nearest" or (mode == "linear" and not smooths)):
        op = ops.Resize("nearest" if mode == "nearest" else "bilinear")
        context.emit.reserve("float32", sum(map(len, places[2:])))
        axes = [context.emit.constant(each, "float32") for each in pair(places[2:], np.zeros(1))]
        return as_nhwc(context, source, lambda image: context.emit(op, image, *axes))
    for axis in changed:
        if mode == "nearest":
            context.emit.reserve("int32", len(places[axis]))
            source = context.emit(ops.Gather(axis), source, context.emit.constant(places[axis]))
        else:
            expect_dtype(source, "float32")
            shrink = min(stretches[axis].scale, 1) if smooths else 1
            matrix = _blending(context, mode, places[axis], source.shape[axis], shrink)
            source = context.along(axis, source, partial(_blend, context, matrix))
    return source


def _stretches(context: NodeContext) -> list[_Stretch]:
    shape = context.input(0).shape
    axes = distinct_axes(context.listed("axes", int, ()) or range(len(shape)), len(shape))
    policy = context.attribute("keep_aspect_ratio_policy", "stretch")
    expect_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    scales, index = context.listed("scales", float, ()), 1 if context.opset < 11 else 2
    if context.optional(index):
        scales = tuple(context.value(index).ravel()[: len(axes) + 1].tolist())
    sizes = () if scales else context.integers(3)
    require(len(scales or sizes) == len(axes), f"it needs a scale or a size for {len(axes)} axes")
    require(all(0 < each < 1 << 28 for each in scales or sizes), "a scale or size is out of range")
    inputs = [shape[axis] for axis in axes]
    if scales:
        sizes = tuple(np.multiply(scales, inputs, dtype=np.float32).astype(int).tolist())
    else:
        scales = tuple(np.divide(sizes, inputs).tolist())
        if policy != "stretch":
            scales = ((min if policy == "not_larger" else max)(scales),) * len(axes)
            sizes = tuple(math.floor(scales[0] * size + 0.5) for size in inputs)
    require(all(sizes), "its result has no elements")
    given = dict(zip(axes, map(_Stretch, inputs, sizes, scales), strict=True))
    return [given.get(axis, _Stretch(size, size, 1)) for axis, size in enumerate(shape)]


def _places(context: NodeContext, stretch: _Stretch) -> Array:
    """Each output's input coordinate. In float32, whose rounding picks the nearest pixel."""
    inputs, outputs, scale = stretch.inputs, stretch.outputs, np.float32(stretch.scale)
    default = "asymmetric" if context.opset < 11 else "half_pixel"
    mode, x = (
        context.attribute("coordinate_transformation_mode", default),
        np.arange(outputs, dtype="f"),
    )
    centers = (x + 0.5) / scale - 0.5
    places = {
        "align_corners": x * (inputs - 1) / max(outputs - 1, 1),
        "asymmetric": x / scale,
        "half_pixel": centers,
        "half_pixel_symmetric": centers + (inputs - outputs / scale) / 2,
        "pytorch_half_pixel": centers * (outputs > 1),
        "tf_half_pixel_for_nn": (x + 0.5) / scale,
    }
    expect_choice("coordinate_transformation_mode", mode, places)
    require(
        mode != "align_corners" or math.isclose(inputs * scale, outputs, rel_tol=1e-6),
        "the standard and ONNX Runtime disagree on align_corners with a scale that gives no whole "
        "size; export it with sizes",
    )
    return np.asarray(x if scale == 1 else places[mode])


def _nearest(context: NodeContext, places: Array, stretch: _Stretch) -> Array:
    early = "ceil" if stretch.scale < 1 else "floor"
    rounding = context.attribute(
        "nearest_mode", early if context.opset < 11 else "round_prefer_floor"
    )
    expect_choice("nearest_mode", rounding, _ROUNDINGS)
    return np.asarray(np.clip(_ROUNDINGS[rounding](places), 0, stretch.inputs - 1))


def _blending(context: NodeContext, mode: str, places: Array, size: int, shrink: float) -> Array:
    """The weight of each input in each output. Antialiasing widens the kernel by 1 / `shrink`."""
    reach = math.ceil(2 / shrink) + 1
    context.emit.reserve("float32", len(places), size + 2 * reach)
    matrix, rows = np.empty((len(places), size), np.float32), max(_BLOCK // (size + 2 * reach), 1)
    for start in range(0, len(places), rows):
        block = slice(start, start + rows)
        matrix[block] = _weights(context, mode, places[block], size, shrink, reach)
    return matrix


def _weights(
    context: NodeContext, mode: str, places: Array, size: int, shrink: float, reach: int
) -> Array:
    distance = np.abs(places[:, None] - np.arange(-reach, size + reach)) * shrink
    weights = np.maximum(1 - distance, 0)
    if mode == "cubic":
        a = context.attribute("cubic_coeff_a", -0.75)
        near, far = (
            np.polyval([a + 2, -a - 3, 0, 1], distance),
            np.polyval([1, -5, 8, -4], distance),
        )
        weights = np.select([distance <= 1, distance < 2], [near, a * far])
    inside = weights[:, reach:-reach].copy()
    if not context.attribute("exclude_outside", 0):
        inside[:, 0] += weights[:, :reach].sum(1)
        inside[:, -1] += weights[:, -reach:].sum(1)
    return np.asarray(inside / inside.sum(1, keepdims=True))


def _blend(context: NodeContext, matrix: Array, rows: Tensor) -> Tensor:
    filters = context.emit.constant(matrix, "float32")
    return context.emit(ops.FullyConnected(keep_dims=True), rows, filters)


RULES: dict[str, Rule] = {"Resize": resize, "Upsample": resize}
