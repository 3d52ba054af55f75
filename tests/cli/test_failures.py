"""What can go wrong around a command: the disk, the memory, the pipe, a plug-in that exits."""

import errno
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import micro_engine as me
from tests.support.libraries import DIGITS
from tests.support.tflite_files import TfliteFile

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")

SEVEN = DIGITS.with_name("seven.npy")


def spawn(line, **streams):
    """A shell's line, in which `me` is the command, with its output buffered as it is for users."""
    script = f'me() {{ "{sys.executable}" -m micro_engine "$@"; }}; {line}'
    environment = {key: text for key, text in os.environ.items() if key != "PYTHONUNBUFFERED"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(["sh", "-c", script], env=environment, text=True, **streams)


@linux
@pytest.mark.parametrize("arguments", ["targets", "--help"])
def test_full_standard_output_is_one_line_of_error(arguments):
    done = spawn(f"me {arguments} >/dev/full")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "No space left on device" in line) == (2, True)


@linux
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_refusal_keeps_its_status_without_standard_error(redirection):
    done = spawn(f"me inspect absent.tflite {redirection}")
    assert (done.returncode, done.stdout) == (2, "")


@posix
def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = spawn(f'me inspect "{DIGITS}" --json', stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.fixture
def small_disk():
    """A function after which no file can grow past 100 bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def run(action, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            return action(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return run


@pytest.mark.parametrize(
    "line",
    [
        f"run {DIGITS} -i {SEVEN} -o kept.json",
        f"profile {DIGITS} --target host --html kept.json",
        f"quantize {DIGITS.with_name('digits_float32.tflite')} --calibration x.npy -o kept.json",
        f"flash {DIGITS} --board mps2-an386 --build-only -o .",
    ],
    ids=["run", "profile", "quantize", "flash"],
)
def test_a_full_disk_leaves_an_earlier_output_as_it_was(command, tmp_path, small_disk, line):
    np.save("x.npy", np.ones(me.compile(DIGITS).inputs[0].shape, np.float32))
    command(line)  # fills the build cache
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert re.search(r"cannot write \S+: File too large", small_disk(command, line, 2))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "line",
    [
        f"run {DIGITS} -i {SEVEN}",
        f"compile {DIGITS} -o library",
        f"compile {DIGITS} -o library --dump dumps",
    ],
    ids=["cache", "library", "dumps"],
)
def test_a_full_disk_is_refused(command, tmp_path, monkeypatch, small_disk, line):
    monkeypatch.setenv("MICRO_ENGINE_CACHE", str(tmp_path / "cache"))
    assert "File too large" in small_disk(command, line, 2)


def test_a_full_folder_for_temporary_files_is_refused(command, monkeypatch):
    def fail(suffix=None, prefix=None, dir=None, make=tempfile.mkdtemp):
        if dir is None:  # the build cache is on another disk
            raise OSError(errno.ENOSPC, "No space left on device")
        return make(suffix, prefix, dir)

    monkeypatch.setattr(tempfile, "mkdtemp", fail)
    assert "folder for temporary files" in command(f"verify {DIGITS}", 2)


@posix
def test_an_output_keeps_its_mode_and_a_link_stays_a_link(command, tmp_path):
    (tmp_path / "private.npz").touch(0o600)
    (tmp_path / "link.npz").symlink_to("elsewhere.npz")
    for name in ("private", "link"):
        command(f"run {DIGITS} -i {SEVEN} -o {name}.npz")
    assert (tmp_path / "private.npz").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "elsewhere.npz").read_bytes() == (tmp_path / "private.npz").read_bytes()


def test_running_out_of_memory_is_refused(command, monkeypatch):
    monkeypatch.setattr("micro_engine.compiler.serialize", lambda *_, **__: np.empty(1 << 58))
    assert "ran out of memory" in command(f"compile {DIGITS} -o library", 2)


PLUGIN = """
import dataclasses, sys
import micro_engine as me

def at(place):
    if place == {place!r}:
        sys.exit(0)

at("import")

class Same(me.CustomOperator):
    source = "output0[0] = input0[0];"
    size: "at('annotation') or int" = dataclasses.field(default_factory=lambda: at("default") or 1)

    def __post_init__(self):
        at("__post_init__")

    @property
    def helpers(self):
        return at("helpers") or ""

    @classmethod
    def read_options(cls, data):
        return at("read_options") or {{}}

    def output_types(self, inputs, quantization):
        return at("output_types") or inputs

    def compute(self, values, inputs, outputs):
        return at("compute") or values

    def parameters(self, inputs, outputs):
        return at("parameters") or {{}}

    def request_scratch(self, inputs, outputs):
        return at("request_scratch") or 0
"""
PLACES = "import annotation default __post_init__ read_options output_types compute parameters"


@pytest.mark.parametrize("place", [*PLACES.split(), "request_scratch", "helpers"])
def test_a_plugin_that_exits_is_refused(command, tmp_path, place):
    file = TfliteFile()
    for source in (file.input((1,), "float32"), file.constant(np.float32([1]))):  # one is folded
        file.operator("CUSTOM", [source], [file.output((1,), "float32")], custom="Same")
    model, plugin = file.save(tmp_path / "same.tflite"), tmp_path / "same.py"
    plugin.write_text(PLUGIN.format(place=place))
    assert "exit" in command("compile same.tflite --plugin same.py -o library", 2).lower()
    assert not (tmp_path / "library").exists()
    if place == "helpers":  # no method of the interface, so only the command guards against it
        return
    with pytest.raises(me.Error, match=r"failed at .*SystemExit"):
        me.compile(model, plugins=[plugin])
