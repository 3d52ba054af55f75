"""Rules for the steps that prepare a classical model's features: scalers, imputers and encoders."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.ml import scores
from micro_engine.importers.onnx.ml.labels import as_names
from micro_engine.importers.onnx.ml.tree_builder import TreeBuilder
from micro_engine.importers.onnx.records import Stored
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice, expect_dtype

_EXACT_INTEGERS = 1 << 24  # float32 holds all below this


def _by_feature(x: Tensor, name: str, values: Sequence[float]) -> Array:
    """One value for all features, or one for each."""
    require(
        x.shape and len(values) in (1, x.shape[-1]), f"attribute {name!r} does not fit {x.type}"
    )
    return np.array(values)


def scaler(context: NodeContext) -> Tensor:
    x = context.cast(context.input(0), "float32")
    for function, name, idle in (("sub", "offset", 0), ("mul", "scale", 1)):
        values = _by_feature(x, name, context.listed(name, float, ()))
        x = x if (values == idle).all() else context.binary(function, x, values)
    return x


def normalizer(context: NodeContext) -> Tensor:
    """Divides each row by its norm, unless that is 0."""
    norm, emit = context.attribute("norm", "MAX"), context.emit
    expect_choice("norm", norm, ("MAX", "L1", "L2"))
    producer = emit.draft.producer(context.input(0))
    if norm == "L1" and producer and producer.op == ops.Softmax():  # as after a logistic regression
        return context.input(0)
    x = scores.feature_rows(context)
    sizes = x if norm == "MAX" else emit(ops.Unary("abs" if norm == "L1" else "square"), x)
    size = emit(ops.Reduce("max" if norm == "MAX" else "sum", (1,), True), sizes)
    size = emit(ops.Unary("sqrt"), size) if norm == "L2" else size
    size = emit(ops.Select(), context.binary("equal", size, 0), emit.constant(1, "float32"), size)
    return composite.reshape(emit, context.binary("div", x, size), context.input(0).shape)


def binarizer(context: NodeContext) -> Tensor:
    x = context.input(0)
    is_above = context.binary(
        "greater", context.cast(x, "float32"), context.attribute("threshold", 0.0)
    )
    return context.cast(is_above, x.dtype)


def imputer(context: NodeContext) -> Tensor:
    x = context.input(0)
    expect_dtype(x, "float32", "int64")
    kind, type_ = ("float", float) if x.dtype == "float32" else ("int64", int)
    context.ignore("replaced_value_float", "replaced_value_int64")  # that of the other type is idle
    missing = context.attribute(f"replaced_value_{kind}", type_(0))
    name = f"imputed_value_{kind}s"
    values = context.emit.constant(_by_feature(x, name, context.listed(name, type_, ())), x.dtype)
    is_missing = (
        context.binary("not_equal", x, x)
        if math.isnan(missing)
        else context.binary("equal", x, missing)
    )
    return context.emit(ops.Select(), is_missing, values, x)


def pick_columns(context: NodeContext) -> Tensor:
    """ArrayFeatureExtractor. The indices count as a list, and a vector as one row."""
    x, emit = context.input(0), context.emit
    require(x.shape, "its input is a scalar")
    x = composite.expand(emit, x, 0) if x.type.rank == 1 else x
    op, indices = ops.Gather(x.type.rank - 1), emit(ops.Reshape((-1,)), context.input(1))
    op.infer([x, indices], None)
    if indices.data is not None and indices.type.size and (np.diff(indices.value) == 1).all():
        return composite.take(emit, x, {op.axis: range(indices.value[0], indices.value[-1] + 1)})
    return emit(op, x, indices)


def join_columns(context: NodeContext) -> Tensor:
    """FeatureVectorizer."""
    parts = [scores.feature_rows(context.on(each)) for each in context.all_inputs()]
    sizes = tuple(each.shape[1] for each in parts)
    require(context.listed("inputdimensions", int, sizes) == sizes, "it would cut or pad an input")
    return context.emit(ops.Concatenate(1), *parts)


def one_hot_encoder(context: NodeContext) -> Tensor:
    """Without `zeros`, a value of no category ends the run with a status, as a bad index does."""
    categories, emit = context.listed("cats_int64s", int, ()), context.emit
    require(categories, "its categories must be numbers; turn text into numbers outside the model")
    x = composite.expand(emit, context.cast(context.input(0), "int64"), -1)
    marks = context.cast(context.binary("equal", x, np.array(categories)), "float32")
    if context.attribute("zeros", 1):
        return marks
    index = context.binary(
        "sub", context.cast(emit(ops.Reduce("max", (-1,), True), marks), "int32"), 1
    )
    return context.binary("mul", marks, emit(ops.Gather(), emit.constant([1], "float32"), index))


def _entries(context: NodeContext, role: str) -> tuple[str, Sequence[Any]]:
    """A LabelEncoder's keys or values: their type, and the list."""
    for suffix, dtype, type_ in (
        ("int64s", "int64", int),
        ("floats", "float32", float),
        ("strings", "string", str),
    ):
        if values := context.listed(f"{role}_{suffix}", type_, ()):
            return dtype, values
    if stored := context.given(f"{role}_tensor", Stored):
        held = stored.read().ravel()
        return ("string", stored.names) if stored.names else (held.dtype.name, held.tolist())
    raise Error(f"it has no {role}")


def label_encoder(context: NodeContext) -> Tensor:
    """A decision tree finds each element among the keys, so an encoder can merge into the tree
    before it, as in an isolation forest."""
    x, emit = context.input(0), context.emit
    (key_type, keys), (dtype, values) = _entries(context, "keys"), _entries(context, "values")
    require(len(keys) == len(values), "its keys and values differ in number")
    defaults: dict[str, Any] = {
        "float32": context.attribute("default_float", -0.0),
        "string": context.attribute("default_string", "_Unused"),
    }
    default = defaults.get(dtype, context.attribute("default_int64", -1))
    if stored := context.given("default_tensor", Stored):
        require(
            math.prod(stored.shape) == 1 and bool(stored.names) == (dtype == "string"),
            "its default is not one value",
        )
        default = stored.names[0] if stored.names else stored.read().item()
    named = context.scope.notes.named.get(x)
    require((key_type == "string") == bool(named), f"its keys do not fit {x.name!r}")
    table = dict(zip(keys, values, strict=True))
    if named:
        table = {index: table.get(name, default) for index, name in enumerate(named.names)}
    require(
        x.dtype == key_type == "float32"
        or all(isinstance(key, int) and abs(key) < _EXACT_INTEGERS for key in table),
        f"its keys must be floats for floats, or else integers below {_EXACT_INTEGERS:,}",
    )

    # A leaf holds a float itself, and the index of any other value.
    indices = {value: at for at, value in enumerate(dict.fromkeys([*table.values(), default]))}
    builder = TreeBuilder()
    leaves = {
        value: builder.leaf(value if dtype == "float32" else at) for value, at in indices.items()
    }
    if_nan = next((value for key, value in table.items() if math.isnan(key)), default)
    root = builder.lookup(
        0, {key: leaves[value] for key, value in table.items()}, leaves[default], leaves[if_nan]
    )
    column = context.cast(composite.reshape(emit, x, (x.type.size, 1)), "float32")
    found = composite.reshape(emit, builder.add_to(emit, column, [root], [0], 1), x.shape)
    if dtype == "string":
        return as_names(context, context.cast(found, "int64"), tuple(indices))
    if dtype == "float32":
        return found
    return emit(ops.Gather(), emit.constant(list(indices), dtype), context.cast(found, "int32"))


RULES: dict[str, Rule] = {
    "ArrayFeatureExtractor": pick_columns,
    "Binarizer": binarizer,
    "FeatureVectorizer": join_columns,
    "Imputer": imputer,
    "LabelEncoder": label_encoder,
    "Normalizer": normalizer,
    "OneHotEncoder": one_hot_encoder,
    "Scaler": scaler,
}
