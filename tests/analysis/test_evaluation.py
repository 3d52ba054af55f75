"""Most models here pass their input on, so a test chooses their scores."""

import importlib.util
import json
import re
from dataclasses import asdict
from functools import cache

import numpy as np
import pytest
from sklearn import metrics

import micro_engine as me
from tests.support.commands import ROOT

RNG = np.random.default_rng


def graph(width, kind="Reshape", dtype="float32", quantization=None, **attributes):
    builder = me.GraphBuilder("net", (1, width), dtype, quantization)
    builder.add_op("out", kind, **attributes or {"shape": (1, width)}).set_inputs(["Input"])
    return builder.set_output("out").build()


@cache
def echo(width, scale=None):
    quantized = {"dtype": "int8", "quantization": me.Quantization.per_tensor(scale or 1)}
    return me.compile(graph(width, **quantized if scale else {}), target="host")


def test_classes_are_scored_as_scikit_learn_scores_them():
    scores, labels = RNG(0).normal(size=(200, 4)), RNG(1).integers(0, 3, 200)
    result = me.evaluate({"float": echo(4), "int8": echo(4, 0.5)}, scores, labels)
    assert (result.task, result.support) == ("classes", (*np.bincount(labels), 0))
    for model, seen in zip(result.models, (scores, np.round(scores * 2)), strict=True):
        answers = seen.argmax(1)
        assert model.accuracy == metrics.accuracy_score(labels, answers)
        assert np.array_equal(model.confusion, metrics.confusion_matrix(labels, answers))
        recall = metrics.recall_score(labels, answers, labels=range(3), average=None)
        assert model.recall == (*recall, None)
    assert result.notes[0] == "no sample is of these classes: 3"


def test_saturation_and_its_ties_get_notes():
    scores = [[70.0, 90, 0, 0], [90.0, 70, 0, 0], [0.0, 0, 1, 0], [0.0, 0, 1, 0]]
    result = me.evaluate(echo(4, 0.5), np.array(scores), [1, 0, 2, 3])
    assert result.models[0].accuracy == 0.5
    assert "4 of 16 values are outside -64 to 63.5" in str(result)
    assert "in 2 of 4 samples, classes share" in str(result) and "25.00% to 75.00%" in str(result)


def test_nan_is_never_a_right_answer():
    result = me.evaluate(echo(4), np.array([[np.nan, 0, 0, 0], [1, 0, 0, 0]]), [0, 0])
    (model,) = result.models
    assert (model.accuracy, model.recall[0], model.confusion[0]) == (0.5, 0.5, (1, 0, 0, 0))
    assert "1 of 2 samples give NaN" in str(result)
    values = np.array([[np.nan], [1.0]])
    assert me.evaluate(echo(1), values, [0, 1], task="anomaly").models[0].auc is None
    result = me.evaluate(echo(1), values, [0.5, 1])
    assert result.models[0].mae == (None,)
    assert json.dumps(asdict(result), allow_nan=False) and not re.search(r"\bnan\b", result.page())


@pytest.mark.parametrize(
    ("change", "names", "task", "threshold"),
    [
        (lambda x: x, (0, 1), "classes", 0),
        (lambda x: 1 / (1 + np.exp(-x)), ("cat", "dog"), "classes", 0.5),
        (np.exp, (0, 1), "anomaly", None),
        (lambda x: x, ("Normal", "anomaly"), "anomaly", None),
    ],
)
def test_one_score_with_many_ties_has_scikit_learns_auc(change, names, task, threshold):
    truth = RNG(0).integers(0, 2, 200)
    scores = change(np.round(RNG(1).normal(size=200) + truth - 0.5))
    result = me.evaluate(echo(1), scores[:, None], np.array(names)[truth])
    assert result.task == task
    assert result.models[0].auc == pytest.approx(metrics.roc_auc_score(truth, scores))
    right = None if threshold is None else metrics.accuracy_score(truth, scores > threshold)
    assert result.models[0].accuracy == right
    given = me.evaluate(echo(1), scores[:, None], np.array(names)[truth], threshold=0.8)
    assert given.models[0].accuracy == metrics.accuracy_score(truth, scores > 0.8)


def test_a_sigmoid_is_a_classifier_whatever_its_classes_are_called():
    model = graph(1, "Unary", function="logistic")
    result = me.evaluate(model, np.array([[-1.0], [2.0]]), ["anomaly", "normal"])
    assert (result.task, result.models[0].accuracy, result.models[0].auc) == ("classes", 1, 1)


def test_a_regression_has_scikit_learns_errors():
    values, labels = RNG(0).normal(size=(2, 50, 4)) * [1, 10, 100, 1000]
    result = me.evaluate(echo(4), values, labels)
    (model,), each = result.models, {"multioutput": "raw_values"}
    assert model.mae == pytest.approx(metrics.mean_absolute_error(labels, values, **each))
    assert model.rmse == pytest.approx(metrics.root_mean_squared_error(labels, values, **each))
    assert f"{metrics.root_mean_squared_error(labels, values):.4g}" in str(result)
    assert result.page().count("<circle") == labels.size
    assert me.evaluate(echo(1), np.array([[1.0], [2], [4]]), [1, 2, 7]).models[0].mae == (1,)


@pytest.mark.parametrize("mean", [0, 2])
def test_an_autoencoder_is_scored_against_what_its_pipeline_gives_it(mean):
    values, truth = RNG(0).normal(size=(60, 4)), RNG(1).integers(0, 2, 60)
    pipeline = {"before": [{"step": "normalize", "mean": mean}]} if mean else None
    model = graph(4, "Unary", function="abs")
    result = me.evaluate(model, values + mean, truth, pipeline=pipeline)
    errors = np.square(np.abs(values) - values).mean(1)
    assert result.models[0].auc == pytest.approx(metrics.roc_auc_score(truth, errors))


def test_a_saved_pipeline_hides_what_an_autoencoder_reconstructs(tmp_path):
    me.dump(graph(4), path := tmp_path / "net.json")
    me.dump(me.load(path, pipeline={"before": [{"step": "normalize", "mean": 2}]}), path)
    with pytest.raises(me.Error, match="give the model and its --pipeline apart"):
        me.evaluate(path, np.ones((2, 4)), [0, 1], task="anomaly")


def test_a_model_may_give_the_class_itself():
    model = me.compile(graph(4, "Reduce", function="argmax", axes=(1,)), target="host")
    result = me.evaluate([model, echo(4)], np.eye(4)[[3, 1, 1]], np.eye(4)[[3, 1, 0]])
    assert result.models[0].confusion == result.models[1].confusion
    assert result.models[0].recall == (0, 1, None, 1)
    with pytest.raises(me.Error, match="2 names of classes .* and the model has 4"):
        me.evaluate(model, np.eye(4)[:2], ["a", "c"])


def test_whole_numbers_mean_the_same_to_every_model():
    stored, models = np.int8([[2], [4], [9]]), [echo(1), echo(1, 0.5)]
    result = me.evaluate(models, stored, stored / 2)
    assert [(each.name, each.mae) for each in result.models] == [
        ("net (1)", (0,)),
        ("net (2)", (0,)),
    ]
    with pytest.raises(me.Error, match="whole numbers for different real values"):
        me.evaluate(models, stored.astype(int), stored / 2)


def test_state_carries_on_with_a_note_unless_it_is_reset():
    builder = me.GraphBuilder("sum", (1, 1))
    builder.add_op("total", "State", value=np.zeros((1, 1))).set_inputs(["Add"])
    model = me.compile(builder.set_inputs("Add", ["Input", "total"]).set_output("Add").build())
    carried = me.evaluate(model, np.full((3, 1), 0.5), [0.5, 1, 1.5])
    assert carried.models[0].mae == (0,) and "--reset-state" in str(carried)
    fresh = me.evaluate(model, np.full((3, 1), 0.5), [0.5] * 3, reset_state=True)
    assert fresh.models[0].mae == (0,) and "--reset-state" not in str(fresh)


def test_a_thousand_classes_fit_a_terminal():
    labels = np.arange(1000)
    answers = np.where(labels == 700, 3, labels)
    result = me.evaluate(echo(1000), np.eye(1000, dtype=np.float32)[answers], labels)
    lines = [line.split() for line in str(result).splitlines()]
    assert len(lines) < 40 and ["700", "1", "0.0%"] in lines and ["700", "3", "1"] in lines
    assert len(result.page()) < 200_000 and len(repr(result)) < 1000


def test_names_stay_text():
    name = "</title><script>[/red]\x1b[2J\n"
    result = me.evaluate({name: echo(1)}, np.array([[0.0], [1.0]]), ["0", name])
    for text in (result.page(), result._repr_html_()):
        assert "<script" not in text and "&lt;script&gt;[/red]\\x1b[2J\\n" in text
    assert "\x1b" not in str(result) + result.page()


def test_costs_are_those_of_a_profile_and_need_its_extra(monkeypatch):
    data = np.load(ROOT / "examples/digits/samples.npz")
    model = me.compile(ROOT / "examples/digits/digits.tflite", target="cortex-m4")
    (found,) = me.evaluate(model, data["image"], data["labels"], chip="stm32l4r5").models
    profile = me.profile(model, data["image"][0], chip="stm32l4r5")
    for member in ("target", "chip", "unit", "cost", "milliseconds", "ram", "flash"):
        assert getattr(found, member) == getattr(profile, member)
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda m: None if m == "unicorn" else find(m))
    result = me.evaluate(model, data["image"], data["labels"])
    assert (result.models[0].accuracy, result.models[0].cost) == (1, None)
    assert "micro-engine[emulate]" in str(result)


def test_labels_that_may_count_from_one_get_a_note():
    result = me.evaluate(echo(4), np.eye(4)[:2], [1, 2], task="classes")
    assert "if the labels count from 1, give --classes 1..4" in str(result)
    result = me.evaluate(echo(4), np.eye(4)[:2], [1, 2], classes=range(1, 5))
    assert result.models[0].accuracy == 1 and "not as their positions" in str(result)


@pytest.mark.parametrize(
    ("width", "labels", "keywords", "message"),
    [
        (4, [0, 1], {}, "labels: it has 2 labels for 3 samples"),
        (4, [0, 1, 7], {}, "the label 7.*the task is taken to be classes"),
        (4, [0.5, 1, 2], {}, "a label has 1 value, and the output has 4"),
        (4, [[1, 1, 0, 0]] * 3, {}, "only one class"),
        (4, [0, 1, 2], {"threshold": 1}, "a model that gives one score"),
        (4, [0, 1, 2], {"classes": "abcd"}, "must list their names"),
        (1, [0, 0, 0], {"task": "anomaly"}, "both normal and anomalous"),
        (1, [1, -1, 1], {"task": "anomaly"}, "which of the labels .* is the normal one"),
        (1, ["a", "b", "a"], {"task": "regression"}, "needs numbers"),
        (1, [0, 1, 0], {"task": "ranking"}, "must be classes, regression or anomaly"),
        (1, [0, 1, 0], {"clock_hz": 1e6}, "--clock needs a --chip"),
    ],
)
def test_what_does_not_fit_is_refused(width, labels, keywords, message):
    with pytest.raises(me.Error, match=message):
        me.evaluate(echo(width), np.zeros((3, width)), labels, **keywords)
