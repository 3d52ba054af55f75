"""Models of scikit-learn, XGBoost and LightGBM, against ONNX Runtime and their own libraries."""

import sys

import numpy as np
import onnx
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import assert_close, kinds, onnx_runtime, run_compiled
from tests.support.classical import NAMES, data, export

CLASSIFIERS = {
    "forest": lambda: ensemble.RandomForestClassifier(10),
    "shallow forest": lambda: ensemble.ExtraTreesClassifier(5, max_depth=3),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=4),
    "bagging": lambda: ensemble.BaggingClassifier(n_estimators=3, max_features=4),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=3),
    "lightgbm": lambda: LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1),
    "logistic": lambda: make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ),
    "linear svm": svm.LinearSVC,
    "svm": svm.SVC,
    "svm with probabilities": lambda: svm.SVC(probability=True),
    "narrow svm": lambda: svm.SVC(gamma=3, C=1000),
    "cubic svm": lambda: svm.SVC(kernel="poly", coef0=1),
    "quartic svm": lambda: svm.NuSVC(kernel="poly", degree=4),
    "sigmoid svm": lambda: svm.SVC(kernel="sigmoid", probability=True),
    "svm without a kernel": lambda: svm.SVC(kernel="linear"),
    "mlp": lambda: MLPClassifier((8,), max_iter=20),
    "bayes": GaussianNB,
}
OTHERS = {
    "forest": lambda: ensemble.RandomForestRegressor(4),
    "boosting": lambda: ensemble.HistGradientBoostingRegressor(max_iter=4),
    "xgboost": lambda: XGBRegressor(n_estimators=4, n_jobs=1),
    "lightgbm": lambda: LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1),
    "linear": linear_model.Ridge,
    "svm": svm.SVR,
    "neighbours": lambda: KNeighborsClassifier(3),
    "one-class svm": svm.OneClassSVM,
    "binarizer": preprocessing.Binarizer,
    "max norm": lambda: preprocessing.Normalizer("max"),
    "l2 norm": preprocessing.Normalizer,
    "l1 norm": lambda: preprocessing.Normalizer("l1"),
}


def held(value):
    """ONNX Runtime's output as the compiler holds it."""
    if isinstance(value, list):
        return np.float32([list(row.values()) for row in value])
    return np.searchsorted(NAMES, value.astype(str)) if value.dtype == object else value


def check(path, x, tolerance=1e-4):
    """The graph for the last 60 rows at once, when it has matched ONNX Runtime."""
    graph, rows = me.load(path, input_shapes={"X": (60, x.shape[1])}), x[-60:]
    expected = list(map(held, onnx_runtime(path, {"X": rows})))
    assert_close(Evaluator(graph)(rows), expected, tolerance)
    return graph


@pytest.mark.parametrize("labels", [np.array([3, 7]), NAMES], ids=["two numbers", "four names"])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_classifier(kind, labels, tmp_path):
    (x, y), estimator = data(len(labels)), CLASSIFIERS[kind]()
    graph = check(export(estimator, x, labels[y], tmp_path / "m.onnx"), x)
    found = Evaluator(graph)(x[-60:])[0]
    names = {each.port: each.labels for each in graph.answers}.get(graph.outputs[0].name)
    assert (np.array(names)[found] if names else found).tolist() == estimator.predict(
        x[-60:]
    ).tolist()


@pytest.mark.parametrize("kind", OTHERS)
def test_a_model_of_another_kind(kind, tmp_path):
    x, y = data(3)
    check(export(OTHERS[kind](), x, y, tmp_path / "m.onnx"), x)


def test_neighbours_by_one_operator(tmp_path):
    x, y = data(3)
    graph = check(export(KNeighborsClassifier(3), x, y, tmp_path / "m.onnx", optim="cdist"), x)
    assert "While" not in kinds(graph)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda: XGBClassifier(n_estimators=4, n_jobs=1),
        lambda: LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1),
        lambda: ensemble.HistGradientBoostingClassifier(max_iter=4),
        lambda: make_pipeline(
            SimpleImputer(),
            preprocessing.RobustScaler(),
            SelectKBest(k=4),
            PCA(3, whiten=True),
            linear_model.LogisticRegression(),
        ),
    ],
)
def test_missing_values(make, classes, tmp_path):
    (x, y), estimator = data(classes), make()
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    graph = check(export(estimator, x, y, tmp_path / "m.onnx"), x)
    np.testing.assert_allclose(
        Evaluator(graph)(x[-60:])[1], estimator.predict_proba(x[-60:]), atol=1e-5
    )


def test_a_forest_has_onnx_runtimes_bits(tmp_path):
    x, y = data(3)
    path = export(
        ensemble.RandomForestClassifier(9, max_depth=4), x, y, tmp_path / "m.onnx", zipmap=False
    )
    _, found = run_compiled(path, x, input_shapes={"X": x.shape})
    assert found.tobytes() == onnx_runtime(path, {"X": x})[1].tobytes()


def test_the_c_gives_an_svms_probabilities(tmp_path):
    (x, y), estimator = data(4), svm.SVC(probability=True)
    path = export(estimator, x, y, tmp_path / "m.onnx")
    _, found = run_compiled(path, x, input_shapes={"X": x.shape})
    np.testing.assert_allclose(found, estimator.predict_proba(x), atol=1e-4)


def test_an_svm_keeps_its_precision_far_from_the_origin(tmp_path):
    (x, y), estimator = data(2), svm.SVR()
    path = export(estimator, x + 3000, y, tmp_path / "m.onnx")
    (found,) = Evaluator(me.load(path, input_shapes={"X": x.shape}))(x + 3000)
    np.testing.assert_allclose(found[:, 0], estimator.predict(x + 3000), atol=1e-4)


def test_an_isolation_forest_becomes_one_ensemble(tmp_path):
    (x, _), estimator = data(2), ensemble.IsolationForest(n_estimators=12, max_samples=32)
    graph = check(export(estimator, x, None, tmp_path / "m.onnx"), x, 1e-6)
    assert kinds(graph).count("TreeEnsemble") == 1 and len(graph.nodes) < 12
    assert Evaluator(graph)(x[-60:])[0].ravel().tolist() == estimator.predict(x[-60:]).tolist()


def test_leaf_numbers_that_are_written_once_for_each_class_count_once(tmp_path):
    (x, y), estimator = data(3), ensemble.RandomForestClassifier(2)
    graph = check(export(estimator, x, y, tmp_path / "m.onnx", decision_leaf=True, zipmap=False), x)
    assert Evaluator(graph)(x[-60:])[2].tolist() == estimator.apply(x[-60:]).tolist()


@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder])
def test_categories(encoder, tmp_path):
    x, y = data(3)
    x = np.c_[(y * 7 + x[:, 0] * 2).astype(np.int64) % 5 * 3, (x * 9).astype(np.int64)]
    columns = ColumnTransformer([("kind", encoder(), [0])], remainder="passthrough")
    estimator = make_pipeline(columns, linear_model.LogisticRegression())
    graph = check(export(estimator, x, y, tmp_path / "m.onnx"), x)
    if encoder is preprocessing.OneHotEncoder:
        with pytest.raises(me.Error, match="out of range"):
            Evaluator(graph)(x[-60:] + 1)


def test_targets_that_the_exporter_has_lost_are_refused(tmp_path):
    x, y = data(3)
    path = export(XGBRegressor(n_estimators=2, n_jobs=1), x, np.c_[y, -y], tmp_path / "m.onnx")
    with pytest.raises(me.Error, match="do not serve all 2 targets"):
        me.load(path)


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    x, y = data(4)
    path = tmp_path_factory.mktemp("named") / "m.onnx"
    return export(ensemble.RandomForestClassifier(5), x, NAMES[y], path), x[:40], NAMES[y[:40]]


def test_labels_reach_the_header_and_a_saved_graph(named, tmp_path):
    me.dump(me.load(named[0]), tmp_path / "m.json")
    me.compile(tmp_path / "m.json", name="m").save(tmp_path)
    listed = '{ \\\n    "fall", \\\n    "idle \\042x\\042", \\\n    "run*/", \\\n    "walk", \\\n}'
    for output in (0, 1):
        assert f"#define M_OUTPUT_{output}_LABELS {listed}" in (tmp_path / "src/m.h").read_text()


def test_the_commands_use_the_labels(named, command, tmp_path):
    path, x, labels = named
    np.save(tmp_path / "x.npy", x[:1])
    assert f"({labels[0]})" in command(f"run {path} --input x.npy")
    assert me.verify(path).oracle == "ONNX Runtime" and me.verify(path)
    assert me.inspect(path).weight_bytes > 1000
    found = me.evaluate(path, x, labels)
    assert found.classes == tuple(NAMES) and found.models[0].accuracy > 0.9
    ranked = me.load(path, pipeline={"after": [{"step": "top_k", "output": 1}]})
    assert ranked.answers[-2].labels == tuple(NAMES)


def test_evaluate_takes_labels_that_do_not_count_from_zero(tmp_path):
    (x, y), estimator = data(3), linear_model.LogisticRegression()
    labels = np.array([-1, 1, 2])[y]
    found = me.evaluate(export(estimator, x, labels, tmp_path / "m.onnx"), x, labels)
    assert found.classes == ("-1", "1", "2")
    assert found.models[0].accuracy == estimator.score(x, labels)


def test_nothing_computes_on_text(named, tmp_path):
    model = onnx.load(named[0])
    model.graph.node.append(onnx.helper.make_node("Cast", ["output_label"], ["number"], to=1))
    model.graph.output.add().name = "number"
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(me.Error, match="takes text"):
        me.load(tmp_path / "m.onnx")


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's caps are Linux's")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["shallow forest", "svm with probabilities", "logistic"])
def test_a_damaged_model_compiles_or_is_refused(kind, tmp_path):
    from benchmarks.fuzzing import fuzz

    x, y = data(3)
    path = export(CLASSIFIERS[kind](), x[:100], NAMES[y[:100]], tmp_path / "m.onnx")
    cases = list(fuzz([path], range(30), tmp_path / "failed"))
    assert {case.outcome for case in cases} == {"compiled", "refused"}, cases
