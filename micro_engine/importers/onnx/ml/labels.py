"""Class labels. Text is held as an index into a list of names, and a ZipMap as its tensor.

The names follow those tensors to the model's outputs, and from there reach the C header.
"""

from collections.abc import Sequence

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Answer, Port, Tensor
from micro_engine.importers.onnx.context import Named, NodeContext, Notes, Rule

Labels = tuple[int, ...] | tuple[str, ...]

# These move the elements of their first input, or for Concat of all, without looking at them.
_MOVES = (
    *("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose"),
    *("Unsqueeze", "ai.onnx.ml.ArrayFeatureExtractor"),
)
_READS_NAMES = ("Shape", "Size", "ai.onnx.ml.LabelEncoder")


def class_labels(context: NodeContext, integers: str) -> Labels:
    """Those in the attribute `integers`, or else in classlabels_strings."""
    numbers, names = (
        context.listed(integers, int, ()),
        context.listed("classlabels_strings", str, ()),
    )
    require(bool(numbers) != bool(names), f"it needs either {integers} or classlabels_strings")
    return numbers or names


def label_at(context: NodeContext, index: Tensor, labels: Labels) -> Tensor:
    """The int64 label of each row, from the `index` of its class."""
    if isinstance(labels[0], str):
        return as_names(context, context.cast(index, "int64"), tuple(map(str, labels)))
    if labels == tuple(range(len(labels))):
        return context.cast(index, "int64")
    table = context.emit.constant(labels, "int64")
    return context.emit(ops.Gather(), table, index)


def as_names(context: NodeContext, indices: Tensor, names: tuple[str, ...]) -> Tensor:
    context.scope.notes.named[indices] = Named("label", names)
    return indices


def zip_map(context: NodeContext) -> Tensor:
    scores, labels = context.input(0), class_labels(context, "classlabels_int64s")
    require(
        scores.dtype == "float32" and scores.shape[-1:] == (len(labels),) and scores.type.rank <= 2,
        f"its {len(labels)} labels do not fit {scores.type}",
    )
    rows = context.emit(ops.Reshape((-1, len(labels))), scores)
    context.scope.notes.named[rows] = Named("by_class", tuple(map(str, labels)))
    return rows


def names_passed_on(context: NodeContext) -> Named | None:
    """The names that a node's results take from its inputs. Refuses one that would compute on the
    indices that stand for text."""
    kind, found = context.node.kind, [context.scope.notes.named.get(x) for x in context.inputs if x]
    if not any(found) or kind in _READS_NAMES:
        return None
    data = found if kind == "Concat" else found[:1]
    require(
        kind in _MOVES and len(set(data)) == 1 and not any(found[len(data) :]),
        "it takes text or a ZipMap, and those can only be passed on to an output",
    )
    return found[0]


def answers(notes: Notes, outputs: Sequence[Port]) -> tuple[Answer, ...]:
    return tuple(Answer(name, *notes.named[x]) for name, x in outputs if x in notes.named)


RULES: dict[str, Rule] = {"ZipMap": zip_map}
