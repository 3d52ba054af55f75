"""Whole firmware on QEMU's models of the boards."""

import json
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import micro_engine as me
from micro_engine.boards import load_board, shipped_boards
from micro_engine.boards.protocol import Mark
from tests.support import oracles
from tests.support.graphs import random_values
from tests.support.samples import classifier

pytestmark = pytest.mark.usefixtures("qemu")

EMULATED = [name for name in shipped_boards() if load_board(name).qemu_machine]
X = random_values(np.random.default_rng(0), "int8", (1, 6, 6, 4))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return classifier().save(tmp_path_factory.mktemp("boards") / "net.tflite")


def qemus(parent):
    return [each for each in parent.children(recursive=True) if "qemu" in each.name()]


@pytest.mark.parametrize("board", EMULATED)
def test_a_board_gives_the_oracles_outputs_and_reports_a_fault(path, board):
    ((right,),) = oracles.tflite_micro(path.read_bytes(), [[X]], 1)
    model = me.compile(path, target=load_board(board).target)
    with me.Engine(model, board=board, emulate=True) as engine:
        np.testing.assert_array_equal(engine(X), right)
        (info,) = model.outputs
        real = info.scale * (right - np.float64(info.zero_point))
        np.testing.assert_allclose(engine.dequantize(0, right), real, 1e-6)

        with pytest.raises(me.Error, match=f"{board} on QEMU: the firmware faulted at 0x"):
            engine._machine.read(0x3000_0000 if board == "microbit" else 0xF000_0000, 4)
        with pytest.raises(me.Error, match="closed after an earlier failure"):
            engine.run()
    assert not qemus(psutil.Process())


@pytest.mark.parametrize(
    ("board", "target"),
    [("microbit", "portable"), ("hifive1", "portable"), ("mps2-an386", "cortex-m0plus")],
)
def test_a_board_runs_plain_c_and_code_for_an_older_core(command, path, tmp_path, board, target):
    ((right,),) = oracles.tflite_micro(path.read_bytes(), [[X]], 1)
    np.save(tmp_path / "x.npy", X)
    flags = f"{path} --board {board} --target {target}"
    command(f"flash {flags} --build-only")
    command(f"run {flags} --emulate -i x.npy -o y.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["output_0"].ravel(), right.ravel())
    assert json.loads(command(f"profile {flags} --emulate --json"))["target"] == target


@pytest.mark.parametrize("board", ["microbit", "mps2-an386", "hifive1"])
def test_each_kind_of_timer_beats_during_a_call(path, board, monkeypatch):
    model = me.compile(path, target=load_board(board).target)
    with me.Engine(model, board=board, emulate=True) as engine:
        machine, heard = engine._machine, bytearray()
        receive = machine._line.receive

        def listen():
            heard.extend(data := receive())
            return data

        monkeypatch.setattr(machine._line, "receive", listen)
        count, deadline = load_board(board).ram.bytes // 10, time.monotonic() + 120
        info, real, stored = map(machine.allocate, (32, 4 * count, count))
        engine._call("me_get_output_info", 0, info)
        while heard.count(Mark.BEAT) < 2:
            assert time.monotonic() < deadline
            assert machine.call("me_quantize", info, real, stored, count) == 0


def test_the_engines_other_calls_work(summing):
    with me.Engine(summing, summing.image, board="mps2-an386", emulate=True) as engine:
        with pytest.raises(me.Error, match="ME_ERROR_INPUT_MISSING"):
            engine.run()
        engine([[1, 2]])
        assert engine([[1, 2]]).tolist() == [[12, 24]]
        engine.reset_state()
        engine.fill_input_buffer(0, [[5, 5]])
        while not engine.step():
            pass
        assert engine.get_output_data(0).tolist() == [[15, 25]]
        with pytest.raises(me.Error, match="more bytes of RAM are needed"):
            engine._machine.allocate(4 << 20)


def test_run_and_profile_take_a_board(command, model_file, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    board = "--board stm32f4-discovery --emulate"
    command(f"run {model_file} -i x.npy -o y.npz {board} --external-inputs")
    assert np.load(tmp_path / "y.npz")["output_0"].tolist() == [[11, 21], [12, 22]]
    profile = json.loads(command(f"profile {model_file} {board} --json"))
    assert profile["unit"] == "ticks of QEMU's timer" and "milliseconds" not in profile


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--board pico --emulate", "pico cannot be emulated"),
        ("--board pico --port x --emulate", "either a port or emulation"),
        ("--emulate", "needs a board"),
        ("--board pico --target cortex-m4 --port x", "pico cannot run code for cortex-m4"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(command, model_file, flags, message):
    assert message in command(f"profile {model_file} {flags}", status=2)


def test_running_on_a_board_needs_a_port_or_emulation(command, model_file):
    said = command(f"run {model_file} -i x.npy --board pico", status=2)
    assert "either a port or emulation" in said


def test_qemus_own_complaint_is_passed_on(summing, board_file):
    path = board_file("mps2-an386", ('= "mps2-an386"', '= "abacus"'))
    with pytest.raises(me.Error, match="(?s)QEMU has stopped.*unsupported machine"):
        me.Engine(summing, board=path, emulate=True)


def test_qemu_ends_when_python_is_killed(model_file, tmp_path):
    script = (
        "import sys, micro_engine as me\n"
        "model = me.compile(sys.argv[1], target='cortex-m4')\n"
        "engine = me.Engine(model, board='mps2-an386', emulate=True)\n"
        "print(flush=True); input()"
    )
    line, pipe = [sys.executable, "-c", script, tmp_path / model_file], subprocess.PIPE
    with subprocess.Popen(line, stdin=pipe, stdout=pipe) as python:
        python.stdout.readline()
        (qemu,) = qemus(psutil.Process(python.pid))
        python.kill()
    qemu.wait(timeout=60)
    assert not qemu.is_running()
