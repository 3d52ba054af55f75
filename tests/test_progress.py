import io
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pytest
from rich.progress import Progress

import micro_engine as me
from micro_engine import progress as module
from micro_engine.progress import progress, tracked
from tests.support.libraries import DIGITS

FLOAT_DIGITS = DIGITS.with_name("digits_float32.tflite")


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "50%" in text:
            self.has_text.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def capable(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def test_work_that_lasts_is_drawn_without_its_help_and_then_cleared(monkeypatch):
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)
    with (
        redirect_stderr(Terminal()) as terminal,
        redirect_stdout(terminal),
        pytest.raises(ZeroDivisionError),
        tracked([1, 0], "Waiting") as items,
    ):
        for each in items:
            assert each or terminal.has_text.wait(60)
            assert sys.stdout is sys.stderr is terminal  # the caller's code may use them
            _ = 1 / each
    assert "Waiting" in terminal.getvalue()
    assert "\x1b[1A" not in terminal.getvalue()  # no line above is touched
    last = terminal.getvalue().rpartition("50%")[2]
    assert "\x1b[2K" in last and "\x1b[?25h" in last  # the line is erased, and the cursor is back


@pytest.mark.parametrize(("stream", "quiet"), [(Terminal, 600), (io.StringIO, 0)])
def test_quick_work_and_a_file_get_nothing(monkeypatch, stream, quiet):
    monkeypatch.setattr(module, "QUIET_SECONDS", quiet)
    with redirect_stderr(stream()) as written, progress("Waiting") as report:
        report(0.5)
    assert written.getvalue() == ""


@pytest.mark.parametrize(
    ("work", "bars"),
    [
        (lambda: me.load(DIGITS), {"Reading the model"}),
        (lambda: me.compile(DIGITS), {"Compiling", "Choosing kernels"}),
        (lambda: me.Engine(me.compile(DIGITS)).close(), {"Building the C"}),
        (lambda: me.quantize(FLOAT_DIGITS, np.ones((3, 8, 8, 1))), {"Quantising", "Calibrating"}),
        (lambda: me.profile(DIGITS, target="cortex-m4"), {"Profiling", "Running"}),
        (lambda: me.verify(DIGITS, oracle="numpy"), {"Verifying", "Running the reference"}),
    ],
)
def test_each_kind_of_long_work_has_a_bar(monkeypatch, work, bars):
    opened, add_task = set(), Progress.add_task

    def record(self, description, **keywords):
        opened.add(description)
        return add_task(self, description, **keywords)

    monkeypatch.setattr(Progress, "add_task", record)
    with redirect_stderr(Terminal()):
        work()
    assert bars <= opened
