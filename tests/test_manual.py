"""The README and docs/ as a new user follows them. Every model that they name is an example's."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest

import micro_engine as me
from micro_engine.cli import main
from tests.support.commands import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
DIGITS = ROOT / "examples/digits"

# These need hardware, or a file that only the reader has. Other tests cover their commands.
BEYOND_REACH = re.compile(r"--port|flash |\.onnx|\.cc|\.csv|calibration|--plugin")


def pages_with(pattern):
    found = [(page, re.findall(pattern, page.read_text("utf-8"), re.M | re.S)) for page in PAGES]
    return [
        pytest.param(blocks, id=str(page.relative_to(ROOT))) for page, blocks in found if blocks
    ]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("model", "kws", "vww", "retrained"):
        shutil.copy(DIGITS / "digits.tflite", tmp_path / f"{name}.tflite")
    shutil.copy(DIGITS / "samples.npz", tmp_path)
    shutil.copy(DIGITS / "digits_float32.tflite", tmp_path / "net.onnx")  # its content decides
    (tmp_path / "clips").mkdir()
    shutil.copy(DIGITS / "seven.npy", tmp_path / "clips")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "commands", pages_with(r"^    (?:python3 [^\n]*&& )?micro-engine (.*?[^\\])$")
)
def test_commands_succeed(commands, clone, capsys):
    for command in (each for each in commands if not BEYOND_REACH.search(each)):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(command.replace("\\\n", " "), comments=True))
        assert stopped.value.code == 0, (command, capsys.readouterr().err)


@pytest.mark.parametrize("snippets", pages_with(r"^```python\n(.*?)^```"))
def test_python_snippets_run(snippets, clone):
    known = {
        "me": me,
        "x": np.load(DIGITS / "seven.npy"),
        "samples": np.random.default_rng(0).random((4, 8, 8, 1), np.float32),
        "weights": np.ones((4, 3, 3, 4), np.float32),
        "bias": np.zeros(4, np.float32),
        "int8_weights": np.ones((3, 16), np.int8),
    }
    for snippet in (each for each in snippets if "torch" not in each):
        exec(snippet, known)


@pytest.mark.parametrize("snippets", pages_with(r'^```c\n(#include "\w+\.h".*?)^```'))
def test_c_snippets_compile(snippets, clone):
    for snippet in snippets:
        name = re.match(r'#include "(\w+)', snippet)[1]
        if (pipeline := clone / f"examples/{name}/{name}.toml").exists():
            me.compile(pipeline.with_suffix(".tflite"), pipeline=pipeline).save("library")
        else:
            me.compile("model.tflite", name=name).save("library")
        (clone / "snippet.c").write_text(snippet)
        run("gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-Ilibrary/src", "-c", "snippet.c")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_first_command_ends_as_the_readme_says(clone):
    readme = PAGES[0].read_text("utf-8")
    arguments = re.search(r"&& micro-engine (.*)", readme)[1].split()
    (ending,) = re.findall(r"ends in `(.*?)`", readme)
    assert run(sys.executable, "-m", "micro_engine", *arguments).rstrip().endswith(ending)


def test_ci_calls_the_readmes_test_command():
    (command,) = re.findall(r"^    (.*pytest.*)", PAGES[0].read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci/run").read_text("utf-8")
