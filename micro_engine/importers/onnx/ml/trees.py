"""Rules for tree ensembles."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.ml import scores
from micro_engine.importers.onnx.ml.labels import class_labels, label_at
from micro_engine.importers.onnx.ml.tree_builder import TreeBuilder
from micro_engine.importers.onnx.records import Stored
from micro_engine.ops.operands import expect_choice
from micro_engine.ops.trees import MAX_NODES

# In the order in which TreeEnsemble numbers them.
_MODES = tuple(f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
_MISSING = "nodes_missing_value_tracks_true"


class _Test(NamedTuple):
    """A branch of the file. A child is another's index, or the builder's reference to a leaf."""

    mode: str
    feature: int
    values: Sequence[float]  # its threshold, or the members of its set
    if_true: int
    if_false: int
    nan_is_true: bool


def _column(
    context: NodeContext, name: str, type_: type, length: int | None = None
) -> Sequence[Any]:
    """A list attribute, which may be a tensor of that name, or of that name and _as_tensor."""
    context.ignore(name)
    given = context.node.attributes.get(name)
    stored = given if isinstance(given, Stored) else context.given(f"{name}_as_tensor", Stored)
    values = stored.read().ravel().tolist() if stored else context.listed(name, type_, ())
    require(len(values) <= 8 * MAX_NODES, f"attribute {name!r} has over {8 * MAX_NODES:,} values")
    require(not values or isinstance(values[0], type_), f"attribute {name!r} has the wrong type")
    require(length in (None, len(values)), f"attribute {name!r} must have {length} values")
    return values


def _nan_is_true(context: NodeContext, count: int) -> Sequence[int]:
    context.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    require(0 < count <= MAX_NODES, f"it has {count:,} nodes, and the limit is {MAX_NODES:,}")
    return (
        _column(context, _MISSING, int, count) if _column(context, _MISSING, int) else [0] * count
    )


def _built(builder: TreeBuilder, tests: Mapping[int, _Test], roots: Sequence[int]) -> Iterator[int]:
    """The builder's reference for each root."""
    done: dict[int, int] = {}
    for root in roots:
        path = {root: None} if root >= 0 and root not in done else {}  # an ordered set
        while path:
            test = tests[index := next(reversed(path))]
            children = test.if_true, test.if_false
            if missing := [each for each in children if each >= 0 and each not in done]:
                require(missing[0] not in path, "a tree has a cycle")
                path[missing[0]] = None
            else:
                done[index] = _split(builder, test, *(done.get(each, each) for each in children))
                path.popitem()
        yield done.get(root, root)


def _split(builder: TreeBuilder, test: _Test, true: int, false: int) -> int:
    """Every comparison with a NaN is false, but for NEQ."""
    expect_choice("the mode", test.mode, _MODES)
    mode, feature = test.mode.removeprefix("BRANCH_"), test.feature
    if_nan = true if test.nan_is_true or mode == "NEQ" else false
    if mode in ("EQ", "MEMBER", "NEQ"):
        equal, unequal = (false, true) if mode == "NEQ" else (true, false)
        return builder.lookup(feature, dict.fromkeys(test.values, equal), unequal, if_nan)
    (bound,) = test.values
    low, high = (true, false) if mode in ("LEQ", "LT") or isnan(bound) else (false, true)
    compare = builder.at_most if mode in ("LEQ", "GT") else builder.below
    return compare(feature, bound, low, high, if_nan)


def _sums(context: NodeContext, prefix: str, outputs: int) -> tuple[Tensor, int]:
    """The sums of the leaves whose attributes open with `prefix`, and the number of trees."""
    modes = _column(context, "nodes_modes", str)
    nan_is_true = _nan_is_true(context, len(modes))
    trees, nodes, features, trues, falses = (
        _column(context, f"nodes_{name}ids", int, len(modes))
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    thresholds = _column(context, "nodes_values", float, len(modes))
    numbers = {key: number for number, key in enumerate(zip(trees, nodes, strict=True))}
    require(len(numbers) == len(modes), "two nodes of a tree have one id")

    def number_of(tree: int, node: int) -> int:
        if (tree, node) not in numbers:
            raise Error(f"tree {tree} has no node {node}")
        return numbers[tree, node]

    weights = _column(context, f"{prefix}_weights", float)
    places = (
        _column(context, f"{prefix}_{name}ids", int, len(weights)) for name in ("tree", "node", "")
    )
    added: dict[int, dict[int, float]] = defaultdict(dict)  # by node, and then by output
    used: dict[int, set[int]] = defaultdict(set)  # the outputs of each tree
    for tree, node, output, weight in zip(*places, weights, strict=True):
        require(0 <= output < outputs, f"a leaf adds to output {output} of {outputs}")
        leaf = added[number_of(tree, node)]
        # skl2onnx writes the leaves of `decision_leaf` once for each class, and means them once.
        is_repeat = (prefix, outputs, weight) == ("target", 1, leaf.get(output))
        require(output not in leaf or is_repeat, "a leaf has two weights for one output")
        leaf[output] = weight
        used[tree].add(output)

    # A boosted tree adds to one output alone, so its leaves need just one value each.
    width = 1 if all(len(each) == 1 for each in used.values()) else outputs
    columns = {
        tree: min(used[tree], default=0) if width == 1 else 0 for tree in dict.fromkeys(trees)
    }
    context.emit.reserve("float32", modes.count("LEAF"), width)
    builder = TreeBuilder()

    def child(tree: int, node: int) -> int:
        number = number_of(tree, node)
        if modes[number] != "LEAF":
            return number
        return builder.leaf(*(added[number].get(columns[tree] + at, 0) for at in range(width)))

    tests = {
        at: _Test(
            mode,
            features[at],
            [thresholds[at]],
            child(tree, trues[at]),
            child(tree, falses[at]),
            bool(nan_is_true[at]),
        )
        for at, (mode, tree) in enumerate(zip(modes, trees, strict=True))
        if mode != "LEAF"
    }
    firsts = dict(zip(reversed(trees), reversed(nodes), strict=True))  # a tree's root comes first
    roots = list(_built(builder, tests, [child(tree, firsts[tree]) for tree in columns]))
    rows = scores.feature_rows(context)
    return builder.add_to(context.emit, rows, roots, list(columns.values()), outputs), len(roots)


def _with_base(context: NodeContext, sums: Tensor) -> Tensor:
    if not any(_column(context, "base_values", float)):
        return sums
    return context.binary(
        "add", sums, np.array(_column(context, "base_values", float, sums.shape[1]))
    )


def regressor(context: NodeContext) -> Tensor:
    aggregate = context.attribute("aggregate_function", "SUM")
    expect_choice("aggregate_function", aggregate, ("SUM", "AVERAGE"))
    targets = context.required("n_targets", int)
    require(
        targets == len(set(_column(context, "target_ids", int))),
        f"its trees do not serve all {targets} targets, as when onnxmltools converts an XGBoost "
        "model with several; export a model for each target",
    )
    sums, count = _sums(context, "target", targets)
    sums = context.binary("div", sums, count) if aggregate == "AVERAGE" else sums
    return scores.transformed(context, _with_base(context, sums), scores.transform_of(context))


def classifier(context: NodeContext) -> Outputs:
    """Exporters give two classes just one sum. It stands at index 0, and is the second's score."""
    labels = class_labels(context, "classlabels_int64s")
    used = set(_column(context, "class_ids", int))
    if len(labels) != 2 or len(used) != 1:
        transform = scores.transform_of(context)
        raw = _with_base(context, _sums(context, "class", len(labels))[0])
    else:
        transform = scores.transform_of(context, "NONE", "LOGISTIC")
        score = _with_base(context, _sums(context, "class", 1)[0])
        # A forest's sum is a probability, and a boosted one is a logit.
        is_probability = transform == "NONE" and min(_column(context, "class_weights", float)) >= 0
        raw = scores.both_signs(context, score, total=int(is_probability))
    label = label_at(context, scores.greatest(context, raw), labels)
    return label, scores.transformed(context, raw, transform)


def ensemble(context: NodeContext) -> Tensor:
    """The one operator that replaces the other two in version 5 of the domain."""
    modes, outputs = _column(context, "nodes_modes", int), context.required("n_targets", int)
    nan_is_true, builder = _nan_is_true(context, len(modes)), TreeBuilder()
    weights = _column(context, "leaf_weights", float)
    targets = _column(context, "leaf_targetids", int, len(weights))
    require(
        all(0 <= each < outputs for each in targets), f"a leaf adds to none of {outputs} outputs"
    )
    context.emit.reserve("float32", len(weights), outputs)

    def child(index: int, is_leaf: int) -> int:
        require(
            0 <= index < len(weights if is_leaf else modes), f"there is no node or leaf {index}"
        )
        if not is_leaf:
            return index
        return builder.leaf(
            *(weights[index] if at == targets[index] else 0 for at in range(outputs))
        )

    features, *links = (
        _column(context, f"nodes_{name}", int, len(modes))
        for name in ("featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    )
    thresholds = _column(context, "nodes_splits", float, len(modes))
    members = iter(_column(context, "membership_values", float))  # a NaN ends each set
    tests = []
    for at, number in enumerate(modes):
        mode = dict(enumerate(_MODES)).get(number, str(number))
        is_set = mode == "BRANCH_MEMBER"
        values = (
            list(takewhile(lambda each: not isnan(each), members)) if is_set else [thresholds[at]]
        )
        children = child(links[0][at], links[1][at]), child(links[2][at], links[3][at])
        tests.append(_Test(mode, features[at], values, *children, bool(nan_is_true[at])))
    roots = [child(root, is_leaf=False) for root in _column(context, "tree_roots", int)]
    require(roots, "it has no trees")
    roots, rows = list(_built(builder, dict(enumerate(tests)), roots)), scores.feature_rows(context)
    sums = builder.add_to(context.emit, rows, roots, [0] * len(roots), outputs)
    aggregate, transform = (
        context.attribute("aggregate_function", 1),
        context.attribute("post_transform", 0),
    )
    require(aggregate in (0, 1), "its aggregate_function must be the average or the sum")
    require(
        0 <= transform < len(scores.TRANSFORMS),
        f"its post_transform must be one of {', '.join(scores.TRANSFORMS)}",
    )
    sums = sums if aggregate else context.binary("div", sums, len(roots))
    return scores.transformed(context, sums, scores.TRANSFORMS[transform])


RULES: dict[str, Rule] = {
    "TreeEnsemble": ensemble,
    "TreeEnsembleClassifier": classifier,
    "TreeEnsembleRegressor": regressor,
}
