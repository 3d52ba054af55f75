"""Rules for TopK and NonMaxSuppression."""

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Padded, Rule
from micro_engine.ops.composite import expand, reshape
from micro_engine.ops.detection import columns, corners, is_used, pick


def top_k(context: NodeContext) -> Outputs:
    x, axis = context.input(0), context.axis(-1)
    count = context.scalar(1) if context.optional(1) else context.required("k", int)
    require(isinstance(count, int), "k must be an integer")
    context.ignore("sorted")  # they always are
    op = ops.TopK(int(count), smallest=not context.attribute("largest", 1))
    order = [*(other for other in range(x.type.rank) if other != axis), axis]
    results = context.emit.several(op, context.transpose(x, order))
    back = [order.index(each) for each in range(x.type.rank)]
    values, indices = (context.transpose(each, back) for each in results)
    return values, context.cast(indices, "int64")


def non_max_suppression(context: NodeContext) -> Tensor:
    """Rows of batch, class and box, as many as there can be. The unused ones come last, and hold
    indices that any Gather can take; `padding` sees to it that nothing of them is an output."""
    emit, boxes, scores = context.emit, context.input(0), context.input(1)
    most, iou, threshold = (context.scalar(i) if context.optional(i) else None for i in (2, 3, 4))
    require(isinstance(most, int) and most > 0, "max_output_boxes_per_class must be above 0")
    require(0 <= (iou or 0) <= 1, f"its IoU threshold is {iou}")
    require(
        boxes.shape[2:] == (4,) and boxes.dtype == scores.dtype == "float32",
        f"it cannot take the boxes {boxes.type} with the scores {scores.type}",
    )
    centered = context.attribute("center_point_box", 0)
    require(centered in (0, 1), f"center_point_box is {centered}")
    if centered:
        boxes = corners(emit, columns(emit, boxes, 0, 2), columns(emit, boxes, 2, 4))
    count = min(int(most or 0), boxes.shape[1])
    op = ops.NonMaxSuppression(
        count, float(iou or 0), None if threshold is None else float(threshold)
    )
    kept = reshape(emit, emit(op, boxes, scores), (-1,))

    # Ties keep their order, so ranking the flags moves the used places to the front.
    _, places = emit.several(ops.TopK(kept.type.size), context.cast(is_used(emit, kept), "uint8"))
    kept, classes = pick(emit, kept, places), scores.shape[1]
    lists = context.binary("floor_div", places, count)
    indices = (
        context.binary("floor_div", lists, classes),
        context.binary("floor_mod", lists, classes),
        context.binary("maximum", kept, 0),
    )
    rows = context.cast(emit(ops.Concatenate(), *(expand(emit, i, 1) for i in indices)), "int64")
    context.scope.notes.padded[rows] = Padded(0, is_used(emit, kept))
    return rows


RULES: dict[str, Rule] = {"NonMaxSuppression": non_max_suppression, "TopK": top_k}
