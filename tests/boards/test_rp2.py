"""The Picos' UF2 files on rp2040js and rp2350js, from the boot ROM on, behind a serial port."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from tests.support import oracles
from tests.support.commands import need
from tests.support.graphs import random_values
from tests.support.samples import accumulator, classifier

tty = pytest.importorskip("tty")

EMULATORS = Path(__file__).parent / "rp2"
X = random_values(np.random.default_rng(0), "int8", (1, 6, 6, 4))
WINBOND, ISSI = 0xEF, 0x9D


@pytest.fixture
def booted(tmp_path, patient):
    need("node")
    if not (EMULATORS / "node_modules").is_dir():
        pytest.skip("needs `npm install --prefix tests/boards/rp2`")

    @contextmanager
    def boot(model, board, maker=WINBOND, status2=0, has_quad=True, **options):
        """An Engine on the board, and what its start-up has set."""
        flashed = me.flash(model, board, output=tmp_path, drive=tmp_path, **options)
        flash = json.dumps({"maker": maker, "status2": status2, "hasQuad": has_quad})
        chip = "rp2350" if board == "pico2" else "rp2040"
        line = ["node", EMULATORS / "board.js", chip, tmp_path / "firmware.uf2", flash]
        master, slave = os.openpty()
        tty.setraw(slave)
        with subprocess.Popen(line, stdin=master, stdout=master, stderr=subprocess.PIPE) as node:
            try:
                set_up = json.loads(node.stderr.readline())
                assert "hung" not in set_up
                with me.Engine(flashed.model, board=board, port=os.ttyname(slave)) as engine:
                    yield engine, set_up
            finally:
                node.kill()
                os.close(master)
                os.close(slave)

    return boot


# rp2350js lacks the DSP extension's SIMD instructions, which the Cortex-M33's int8 kernels use.
@pytest.mark.parametrize(("board", "target"), [("pico", "cortex-m0plus"), ("pico2", "cortex-m3")])
def test_a_pico_gives_the_oracles_outputs(booted, tmp_path, board, target):
    path = classifier().save(tmp_path / "net.tflite")
    ((right,),) = oracles.tflite_micro(path.read_bytes(), [[X]], 1)
    with booted(path, board, target=target) as (engine, _):
        np.testing.assert_array_equal(engine(X), right)


def test_the_pico_2_has_its_fpu_on(booted):
    with booted(accumulator(), "pico2") as (engine, _):
        assert engine([[1.5, 2]]).tolist() == [[11.5, 22]]


def test_the_pico_sets_up_quad_reads_its_clock_and_its_timer(booted):
    with booted(accumulator(), "pico", status2=0x40) as (engine, set_up):
        assert (set_up["lines"], set_up["divider"], set_up["status2"]) == (4, 2, 0x42)
        assert 0x06 not in set_up["commands"]  # Write Enable, which any lasting change needs
        assert set_up["hertz"] == 125_000_000
        assert set_up["baud"] == pytest.approx(115_200, rel=0.005)
        engine._machine.call("memset", engine._machine.allocate(8000), 0, 8000)
        assert 2000 < engine._machine.cycles < 80_000  # SysTick counts the core's clock


@pytest.mark.parametrize(
    ("flash", "lines"),
    [({"maker": ISSI, "status2": 2}, 4), ({"maker": ISSI}, 1), ({"has_quad": False}, 1)],
    ids=["another maker's, enabled", "another maker's, not enabled", "no quad reads"],
)
def test_a_clone_with_other_flash_boots(booted, flash, lines):
    with booted(accumulator(), "pico", **flash) as (engine, set_up):
        assert engine([[1, 2]]).tolist() == [[11, 22]]
        assert set_up["lines"] == lines
        assert flash.get("maker") != ISSI or not {0x35, 0x50, 0x31} & set(set_up["commands"])


def test_a_board_file_without_quad_keeps_slow_plain_reads(booted, board_file):
    board = board_file("pico", (", quad = true", ""))
    with booted(accumulator(), board) as (engine, set_up):
        assert engine([[1, 2]]).tolist() == [[11, 22]]
        assert (set_up["lines"], set_up["divider"]) == (1, 4)
        assert set(set_up["commands"]) <= {0x00, 0x03, 0xFF}  # the boot ROM's
    assert me.profile(accumulator(), board=board).chip == "rp2040-spi"
    assert me.profile(accumulator(), board="pico").chip == "rp2040"
