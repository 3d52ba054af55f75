"""Rules for linear models."""

from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.ml import scores
from micro_engine.importers.onnx.ml.labels import class_labels, label_at


def _scores(context: NodeContext, count: int) -> Tensor:
    x = scores.feature_rows(context)
    require(count > 0, f"it has {count} targets")
    weights = scores.floats(context, "coefficients", count, x.shape[1])
    return scores.dense(
        context, x, weights, scores.floats(context, "intercepts", count, optional=True)
    )


def classifier(context: NodeContext) -> Outputs:
    context.ignore("multi_class")  # `post_transform` says all that follows from it
    labels = class_labels(context, "classlabels_ints")
    raw = _scores(context, len(labels))
    label = label_at(context, scores.greatest(context, raw), labels)
    return label, scores.transformed(context, raw, scores.transform_of(context))


def regressor(context: NodeContext) -> Tensor:
    raw = _scores(context, context.attribute("targets", 1))
    return scores.transformed(context, raw, scores.transform_of(context))


RULES: dict[str, Rule] = {"LinearClassifier": classifier, "LinearRegressor": regressor}
