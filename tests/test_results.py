"""`me.profile`, `me.verify`, `me.inspect` and `me.flash` return what the commands print."""

import json
import shutil
from dataclasses import asdict
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from tests.cli.conftest import command  # noqa: F401 (a fixture)
from tests.support.commands import ROOT
from tests.support.graphs import Sketch, variable
from tests.support.libraries import DIGITS

SEVEN = np.load(ROOT / "examples/digits/seven.npy")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data.split()


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("profile d.tflite --chip stm32l4r5", lambda: me.profile("d.tflite", chip="stm32l4r5")),
        ("verify d.tflite --oracle numpy", lambda: me.verify("d.tflite", oracle="numpy")),
        ("inspect d.tflite", lambda: me.inspect("d.tflite")),
        ("inspect d.bin", lambda: me.inspect("d.bin")),
        (
            "flash d.tflite --board mps2-an386 --build-only",
            lambda: me.flash("d.tflite", "mps2-an386", build_only=True, ram_limit=None),
        ),
    ],
)
def test_text_and_html_say_what_the_command_prints(command, capsys, line, call):  # noqa: F811
    shutil.copy(DIGITS, "d.tflite")
    Path("d.bin").write_bytes(me.compile(DIGITS).image)
    printed, result = command(line), call()
    assert tuple(capsys.readouterr()) == ("", "")
    assert f"{result}\n" == printed
    assert Page(result._repr_html_()).words == printed.split()
    assert len(repr(result)) < 1000


def test_a_name_stays_text_in_a_notebook():
    sketch = Sketch()
    sketch.draft.add(ops.Relu(), [variable((4,), "float32")], name="<script>\x1b[2J")
    for result in (me.inspect(sketch.graph()), me.profile(sketch.graph())):
        assert "script" not in Page(result._repr_html_()).tags
        assert "\x1b" not in str(result) + result._repr_html_()


def test_a_compiled_model_stands_for_its_file_and_options():
    model = me.compile(DIGITS, target="cortex-m4")
    profile = me.profile(model, SEVEN, clock_hz=80e6)
    assert profile == me.profile(DIGITS, SEVEN, clock_hz=80e6, target="cortex-m4")
    assert profile.milliseconds == pytest.approx(profile.cost / 80e3)
    assert sum(layer.cost for layer in profile.layers) == profile.cost
    assert json.loads(json.dumps(asdict(profile)))["cost"] == profile.cost
    assert "<svg" in profile.page()
    assert me.inspect(model) == me.inspect(DIGITS)
    with pytest.raises(me.Error, match="already compiled"):
        me.profile(model, optimize="ram")
    with pytest.raises(me.Error, match="modelled with code for cortex-m0plus, not cortex-m4"):
        me.profile(model, chip="rp2040")


def test_a_file_that_has_changed_is_no_oracle_for_the_model_that_it_was(tmp_path):
    model = me.compile(shutil.copy(DIGITS, tmp_path))
    shutil.copy(DIGITS.with_name("digits_float32.tflite"), tmp_path / DIGITS.name)
    verification = me.verify(model, [SEVEN, SEVEN[0] // 2])
    assert (verification.passed, verification.samples) == (True, 2)
    assert "NumPy" in verification.oracle
    assert "has changed since it was compiled" in verification.notes[0]


def test_a_verification_that_failed_is_false(monkeypatch):
    sketch = Sketch()
    sketch.add(ops.Relu(), variable((40,), "float32"))
    assert me.verify(sketch.graph())
    monkeypatch.setattr(ops.Relu, "evaluate", lambda self, node, x: (x,))
    assert not (verification := me.verify(sketch.graph()))
    assert "first layer that differs" in verification.details[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: me.verify(DIGITS, 0), "samples is 0"),
        (lambda: me.verify(DIGITS, []), "there are no samples"),
        (lambda: me.verify(DIGITS, "data.npz"), "must be an array, a list or an iterator"),
        (lambda: me.verify(DIGITS, [SEVEN, SEVEN / 2]), "sample 1: input 0 .* quantise it"),
        (lambda: me.verify(me.load(DIGITS), oracle="litert"), "does not read a Graph"),
        (lambda: me.profile(DIGITS, SEVEN[0, 0]), "its shape is"),
        (lambda: me.profile(DIGITS, clock_hz="80MHz"), "must be a frequency"),
        (lambda: me.profile(DIGITS, taget="host"), "there is no option 'taget'"),
        (lambda: me.profile(DIGITS, chip=3), "chip is 3"),
        (lambda: me.profile(DIGITS, board="pico", ram_limit="48K"), "must be in bytes"),
        (lambda: me.inspect(3), "a model is a path or a Graph"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(me.Error, match=message):
        call()
