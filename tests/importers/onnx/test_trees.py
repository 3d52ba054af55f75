"""Every kind of split and of table in ai.onnx.ml, on values at the edges, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, kinds, onnx_runtime

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
VALUES = np.float32([-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 1, 1.0000001, 2, 3e38, np.inf, np.nan])
ML = {"domain": "ai.onnx.ml"}


def save(net, folder, *outputs, version=3):
    model = net.model(*outputs)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", version))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def check(net, folder, *outputs, version=3):
    path = save(net, folder, *outputs, version=version)
    graph = me.load(path)
    expected = onnx_runtime(path, net.samples)
    for found, right in zip(Evaluator(graph)(*net.samples.values()), expected, strict=True):
        np.testing.assert_array_equal(found, right, strict=True)
    return graph


def with_input(values):
    net = Net()
    x = net.input(*values.shape, dtype=values.dtype.name)
    net.samples[x] = values
    return net, x


def stump(net, x, mode="LEQ", threshold=0.0, weights=(1.0, 2.0), **changes):
    attributes = {
        "nodes_treeids": [4, 4, 4],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"],
        "nodes_values": [float(threshold), 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [4, 4],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": list(weights),
        "n_targets": 1,
    }
    return net.TreeEnsembleRegressor(x, **attributes | changes, **ML)


@pytest.mark.parametrize("tracks_true", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_a_split(mode, tracks_true, tmp_path):
    net, x = with_input(VALUES[:, None])
    tracks = {"nodes_missing_value_tracks_true": [tracks_true, 0, 0]}
    check(net, tmp_path, *(stump(net, x, mode, each, **tracks) for each in VALUES))


def test_an_average_with_a_base(tmp_path):
    net, x = with_input(np.float32([[-3], [0], [5]]))
    two = {"nodes_treeids": [4, 4, 4, 2], "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF", "LEAF"]}
    two |= {
        f"nodes_{key}ids": values
        for key, values in (
            ("node", [0, 1, 2, 0]),
            ("feature", [0] * 4),
            ("truenode", [1, 0, 0, 0]),
            ("falsenode", [2, 0, 0, 0]),
        )
    }
    two |= {
        "nodes_values": [0.0] * 4,
        "target_treeids": [4, 4, 2],
        "target_nodeids": [1, 2, 0],
        "target_ids": [0] * 3,
    }
    check(
        net,
        tmp_path,
        stump(
            net, x, weights=(1.0, 2.0, 8.0), aggregate_function="AVERAGE", base_values=[0.25], **two
        ),
    )


@pytest.mark.parametrize("aggregate", [0, 1])
def test_the_operator_of_version_5(aggregate, tmp_path):
    net, x = with_input(np.stack([VALUES, VALUES[::-1]], 1))
    result = net.TreeEnsemble(
        x,
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=[0, 2],
        nodes_modes=from_array(np.uint8([6, 1, 3])),
        nodes_featureids=[0, 1, 1],
        nodes_splits=from_array(np.float32([0, 1, -2])),
        nodes_missing_value_tracks_true=[0, 1, 0],
        membership_values=from_array(np.float32([2, 1, np.nan])),
        nodes_truenodeids=[0, 1, 3],
        nodes_trueleafs=[1, 1, 1],
        nodes_falsenodeids=[1, 2, 4],
        nodes_falseleafs=[0, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=from_array(np.float32([1, 2, 4, 8, 16])),
        **ML,
    )
    check(net, tmp_path, result, version=5)


def test_two_classes_that_both_have_weights_keep_their_own_sums(tmp_path):
    """As CatBoost writes them. ONNX Runtime would give the second class the first one's sum."""
    net, x = with_input(np.float32([[-1], [1]]))
    stump(net, x)
    nodes = {a.name: onnx.helper.get_attribute_value(a) for a in net.nodes.pop().attribute}
    outputs = net.TreeEnsembleClassifier(
        x,
        outputs=2,
        **{name: value for name, value in nodes.items() if name.startswith("nodes_")},
        class_treeids=[4] * 4,
        class_nodeids=[1, 1, 2, 2],
        class_ids=[0, 1, 0, 1],
        class_weights=[2.0, -2.0, -1.0, 1.0],
        base_values=[-0.5, 0.5],
        classlabels_int64s=[3, 7],
        **ML,
    )
    labels, scores = Evaluator(me.load(save(net, tmp_path, *outputs)))(net.samples[x])
    assert (labels.tolist(), scores.tolist()) == ([3, 7], [[1.5, -1.5], [-1.5, 1.5]])


def test_label_encoders(tmp_path):
    net, x = with_input(VALUES.reshape(3, 4))
    keys = {"keys_floats": [2.0, -np.inf, 0.0, np.nan]}
    numbers = net.LabelEncoder(x, **keys, values_int64s=[5, 1 << 40, -3, 9], **ML)
    floats = net.LabelEncoder(numbers, keys_int64s=[-1, 9], values_floats=[0.5, 3.0], **ML)
    names = net.LabelEncoder(x, **keys, values_strings=["a", "b", "a", "c"], **ML)
    back = net.LabelEncoder(names, keys_strings=["a", "_Unused"], values_int64s=[1, 2], **ML)
    check(net, tmp_path, numbers, floats, back, version=4)


def test_a_tree_is_not_walked_twice_to_fold_what_follows_it(tmp_path):
    net, x = with_input(VALUES[:, None])
    leaf = stump(net, x)
    assert kinds(check(net, tmp_path, net.Neg(leaf))) == ["TreeEnsemble"]
    assert kinds(check(net, tmp_path, net.Neg(leaf), leaf)) == ["TreeEnsemble", "Unary"]


def test_only_sums_in_the_trees_order_are_joined(tmp_path):
    net, x = with_input(VALUES[:, None])
    a, b, c = (stump(net, x, "LT", at, (size, 0.1)) for at, size in enumerate((1e8, -1e8, 1.0)))
    assert kinds(check(net, tmp_path, net.Add(net.Add(a, b), c))) == ["TreeEnsemble"]
    assert kinds(check(net, tmp_path, net.Add(a, net.Add(b, c)))).count("TreeEnsemble") == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "tree 4 has no node 7"),
        ({"nodes_nodeids": [0, 1, 1]}, "have one id"),
        ({"nodes_featureids": [1, 0, 0]}, "not among the 1 of its input"),
        ({"nodes_featureids": [1 << 32, 0, 0]}, "out of range"),
        ({"nodes_values": [0.0]}, "must have 3 values"),
        ({"target_nodeids": [1, 1]}, "two weights"),
        ({"aggregate_function": "MAX"}, "not one of SUM, AVERAGE"),
        ({"post_transform": "PROBIT"}, "not one of NONE"),
    ],
)
def test_a_broken_ensemble_is_refused(changes, message, tmp_path):
    net, x = with_input(VALUES[:, None])
    with pytest.raises(me.Error, match=message):
        me.load(save(net, tmp_path, stump(net, x, **changes)))


@pytest.mark.parametrize(("opset", "is_read"), [(4, False), (5, True)])
def test_an_old_opset_is_read_if_its_operators_have_not_changed_since(opset, is_read, tmp_path):
    """skl2onnx states opset 5 for trees and a Reshape, which before took its shape otherwise."""
    net, x = with_input(VALUES[:, None])
    net.opset, output = opset, net.Reshape(stump(net, x), [-1])
    if is_read:
        check(net, tmp_path, output)
    else:
        with pytest.raises(me.Error, match="it has opset 4"):
            me.load(save(net, tmp_path, output))
