"""Rules for top-k, non-maximum suppression, and SSD's post-processing. Unused rows are zeros."""

import math
from dataclasses import dataclass, replace

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.ops.composite import expand, reshape
from micro_engine.ops.detection import (
    binary,
    columns,
    count_used,
    decode_offsets,
    is_used,
    just_below,
    masked,
    pick,
    real,
    stored_threshold,
)
from micro_engine.ops.fixed_point import single
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.ranking import SCORE_TYPES
from micro_engine.ops.traits import dequantizes

POST_PROCESS = "TFLite_Detection_PostProcess"
MAX_ROWS = 1 << 16  # of the outputs of a suppression


def top_k(context: NodeContext) -> Outputs:
    require(len(context.declared) == 2, "it must have 2 outputs")
    if context.input(1).dtype == "int16":
        wide = context.emit(ops.Cast("int32"), context.input(1))
        context = replace(context, inputs=(context.input(0), wide))
    op, dtype = ops.TopK(context.integer(1)), context.declared[1].dtype
    if dtype == "int32":
        return context.finish(op, context.input(0), ports=(0, 1))
    values, indices = context.finish(op, context.input(0), ports=(0, None))
    return values, *context.finish(ops.Cast(dtype), indices, ports=[1])


def basic_classifier(context: NodeContext) -> Outputs:
    """Gives whether the scores of some classes reach their thresholds, and those scores."""
    context.expect_dtypes("int32 int32 int32", "bool int32")
    scores, targets, thresholds = (
        context.emit(ops.Cast("int32"), t) if t.type.quantization else t for t in context.present()
    )
    require(
        scores.type.rank == targets.type.rank == 1 and targets.shape == thresholds.shape,
        "it takes a list of scores, a list of classes, and a threshold for each of those",
    )
    picked = context.emit(ops.Gather(), scores, targets)
    is_detected = context.finish(ops.Binary("greater_equal"), picked, thresholds)
    return *is_detected, *context.alias(picked, 1)


def non_max_suppression(context: NodeContext) -> Outputs:
    """V4 gives indices and their count. V5 takes a sigma, and gives the scores between those."""
    emit, boxes, scores = context.emit, context.input(0), context.input(1)
    has_scores = context.operator.kind.endswith("V5")
    require(len(context.declared) == 2 + has_scores, f"it must have {2 + has_scores} outputs")
    count, iou, threshold = context.integer(2), _number(context, 3), _number(context, 4)
    require(
        not (has_scores and _number(context, 5)),
        "soft suppression is not supported; export it with a soft_nms_sigma of 0",
    )
    require(count <= MAX_ROWS, f"it keeps {count} boxes, above the limit of {MAX_ROWS:,}")
    require(0 <= iou <= 1, f"its IoU threshold is {iou}")
    expect_dtype(scores, "float32")
    # Here an overlap that equals the threshold suppresses a box too, even one of 0.
    op = ops.NonMaxSuppression(count, just_below(iou) if iou else -1.0, threshold)
    kept = emit(op, expand(emit, boxes, 0), reshape(emit, scores, (1, 1, *scores.shape)))
    kept = reshape(emit, kept, (count,))
    used = is_used(emit, kept)
    rows = [kept, pick(emit, scores, kept)] if has_scores else [kept]
    results = [masked(emit, each, used) for each in rows]
    return _results(context, *results, reshape(emit, count_used(emit, used), ()))


def _number(context: NodeContext, index: int) -> float:
    tensor = context.input(index)
    expect_constant(tensor)
    expect_dtype(tensor, "float32")
    require(tensor.type.size == 1, f"{tensor.name!r} must hold one number")
    return float(tensor.value.item())


def _results(context: NodeContext, *tensors: Tensor) -> Outputs:
    return tuple(context.alias(tensor, port)[0] for port, tensor in enumerate(tensors))


@dataclass(frozen=True)
class PostProcess:
    """The options of TFLite_Detection_PostProcess."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool | int = False

    def __post_init__(self) -> None:
        require(
            min(self.max_detections, self.max_classes_per_detection) > 0 and self.rows <= MAX_ROWS,
            f"max_detections times max_classes_per_detection must be 1 to {MAX_ROWS:,}",
        )
        require(0 < self.nms_iou_threshold <= 1, f"its IoU threshold is {self.nms_iou_threshold}")
        require(not math.isnan(self.nms_score_threshold), "its score threshold is not a number")
        require(
            all(0 < single(each) < math.inf for each in self.scales), "its scales must be positive"
        )

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    @property
    def group(self) -> int:
        """The rows of one kept box."""
        return 1 if self.use_regular_nms else self.max_classes_per_detection

    @property
    def scales(self) -> tuple[float, ...]:
        return self.y_scale, self.x_scale, self.h_scale, self.w_scale

    def suppress(self, emit: Emitter, boxes: Tensor, scores: Tensor, count: int) -> Tensor:
        """The kept boxes [lists, count], for scores [lists, boxes]."""
        threshold = stored_threshold(scores.type, just_below(self.nms_score_threshold))
        op = ops.NonMaxSuppression(count, self.nms_iou_threshold, threshold)
        return reshape(emit, emit(op, boxes, expand(emit, scores, 0)), (scores.shape[0], count))


def detection_post_process(context: NodeContext) -> Outputs:
    """Outputs: boxes, classes, scores and the count. Quantised scores are compared as stored."""
    emit, options = context.emit, context.custom_options(PostProcess)
    offsets, scores, anchors = _stored(context, 0), _stored(context, 1), context.input(2)
    require(len(context.declared) == 4, "it must have 4 outputs")
    require(
        offsets.type.rank == scores.type.rank == 3
        and offsets.shape[0] == 1
        and offsets.shape[:2] == scores.shape[:2]
        and offsets.shape[2] >= 4
        and anchors.shape == (offsets.shape[1], 4),
        f"the boxes {offsets.type}, scores {scores.type} and anchors {anchors.type} do not fit",
    )
    count, width = scores.shape[1:]
    require(
        options.num_classes > 0 and width - options.num_classes in (0, 1),
        f"it has {options.num_classes} classes, and {width} scores for each box",
    )
    offsets = real(emit, columns(emit, offsets, 0, 4))
    boxes = decode_offsets(emit, offsets, real(emit, anchors), options.scales)
    scores = reshape(emit, columns(emit, scores, width - options.num_classes, width), (count, -1))
    choose = _by_class if options.use_regular_nms else _by_best_class
    kept, classes, best = choose(emit, options, boxes, scores)

    # Each kept box has a row for each of its classes, in a group of a fixed size.
    used, (detections, each) = is_used(emit, kept), best.shape
    corners = reshape(emit, pick(emit, boxes, kept, axis=1), (detections, 1, 4))
    group, results = options.group, []
    for table in (emit(ops.BroadcastTo((detections, each, 4)), corners), classes, best):
        rows, values = masked(emit, real(emit, table), used), table.shape[2:]
        amounts = (
            (0, options.rows // group - detections),
            (0, group - each),
            *[(0, 0)] * len(values),
        )
        rows = emit(ops.Pad(amounts), rows) if any(map(any, amounts)) else rows
        results.append(reshape(emit, rows, (1, options.rows, *values)))
    return _results(context, *results, real(emit, count_used(emit, used)))


def _stored(context: NodeContext, index: int) -> Tensor:
    """An input, from before the DEQUANTIZE that converters put ahead of this operator."""
    node = context.draft.producer(context.input(index))
    is_behind = node and dequantizes(node) and node.inputs[0].dtype in SCORE_TYPES
    tensor = node.inputs[0] if node and is_behind else context.input(index)
    require(tensor.dtype == "float32" or tensor.type.scale, f"{tensor.name!r} has no scale")
    return tensor


def _by_best_class(emit: Emitter, options: PostProcess, boxes: Tensor, scores: Tensor) -> Outputs:
    """The fast form. It gives the kept boxes [n], and their best classes and scores [n, k]."""
    greatest = emit(ops.Reduce("max", (1,), skips_nan=True), scores)
    kept = options.suppress(emit, boxes, expand(emit, greatest, 0), options.max_detections)
    kept = reshape(emit, kept, (options.max_detections,))
    k = min(options.max_classes_per_detection, options.num_classes)
    best, classes = emit.several(ops.TopK(k), pick(emit, scores, kept))
    return kept, classes, best


def _by_class(emit: Emitter, options: PostProcess, boxes: Tensor, scores: Tensor) -> Outputs:
    """The regular form: each class is suppressed alone, and the best of them all are kept."""
    each = min(options.detections_per_class, options.max_detections, scores.shape[0])
    lists = emit(ops.Transpose((1, 0)), scores)
    kept = options.suppress(emit, boxes, lists, each)
    found = real(emit, emit(ops.Gather(1, 1, from_end=True), lists, kept))
    found = reshape(emit, masked(emit, found, is_used(emit, kept), -FLOAT_MAX), (-1,))
    best_of_all = ops.TopK(min(options.max_detections, found.type.size), threshold=-FLOAT_MAX)
    best, places = emit.several(best_of_all, found)
    kept = masked(emit, pick(emit, reshape(emit, kept, (-1,)), places), is_used(emit, places), -1)
    return kept, expand(emit, binary(emit, "floor_div", places, each), 1), expand(emit, best, 1)


RULES: dict[str, Rule] = {
    "CUSTOM 'BasicClassifier'": basic_classifier,
    f"CUSTOM {POST_PROCESS!r}": detection_post_process,
    "NON_MAX_SUPPRESSION_V4": non_max_suppression,
    "NON_MAX_SUPPRESSION_V5": non_max_suppression,
    "TOPK_V2": top_k,
}
