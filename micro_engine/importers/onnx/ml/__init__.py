"""Rules for the domain ai.onnx.ml, in which skl2onnx and onnxmltools write classical models."""

from micro_engine.importers.onnx.context import Rule
from micro_engine.importers.onnx.ml import features, labels, linear, svm, trees

RULES: dict[str, Rule] = {
    f"ai.onnx.ml.{kind}": rule
    for family in (features, labels, linear, svm, trees)
    for kind, rule in family.RULES.items()
}
