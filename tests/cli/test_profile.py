import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import micro_engine
from micro_engine.dumps.as_json import as_json


@pytest.fixture(autouse=True)
def digits(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/digits/digits.tflite", tmp_path)


@pytest.mark.parametrize("optimize", ["speed", "ram", "flash"])
def test_layers_add_up_to_the_total(command, optimize):
    line = f"profile digits.tflite --json --target=cortex-m4 --clock=80MHz --optimize={optimize}"
    report = json.loads(command(line))
    layers = report["layers"]
    assert report["unit"] == "modelled cycles"
    assert sum(layer["cost"] for layer in layers) == report["cost"]
    assert report["milliseconds"] == pytest.approx(report["cost"] / 80_000)
    assert all(layer["cost"] > layer["macs"] / 2 for layer in layers)  # SMLAD does two a cycle
    assert report["longest_step"] <= max(layer["cost"] for layer in layers)
    assert max(layer["live_ram"] for layer in layers) < report["ram"] < report["flash"]


def test_layers_have_their_source_names_and_macs(command):
    source = json.loads(command("inspect digits.tflite --json"))["layers"]
    for layer in json.loads(command("profile digits.tflite --json"))["layers"]:
        original = source[layer["index"]]
        assert (layer["name"], layer["macs"]) == (original["name"], original["macs"])


def test_counts_repeat_exactly(command):
    line = "profile digits.tflite --target=rv32imc"
    assert command(line) == command(line)


@pytest.mark.parametrize("core", ["m55", "m85"])
def test_a_core_with_helium_has_cycles_and_times_without_qemu(command, monkeypatch, core):
    """The M4 has no Helium, which does up to 16 products in two cycles."""
    monkeypatch.setenv("PATH", "")
    helium, m4 = (
        json.loads(command(f"profile digits.tflite --json --clock=1MHz --target=cortex-{each}"))
        for each in (core, "m4")
    )
    macs = sum(layer["macs"] for layer in helium["layers"])
    assert helium["unit"] == "modelled cycles"
    assert helium["milliseconds"] == pytest.approx(helium["cost"] / 1000)
    assert macs / 8 < helium["cost"] < m4["cost"]
    assert macs / 16 < helium["instructions"] < m4["instructions"]


def test_the_table_ends_in_totals(command):
    table = command("profile digits.tflite --target=cortex-m0plus --clock=48MHz")
    assert all(word in table for word in ("per MAC", "live RAM", "longest step", " ms", "flash"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--clock=80", "such as 80MHz"), ("--clock=1MHz --target=rv32imc", "needs cycles")],
)
def test_a_clock_that_means_nothing_is_refused(command, flags, cause):
    assert cause in command(f"profile digits.tflite {flags}", status=2)


def profiled(command, flags):
    return json.loads(command(f"profile digits.tflite --json {flags}"))


def test_a_chip_adds_waits_to_the_same_code(command):
    plain, chip = profiled(command, "--target=cortex-m4"), profiled(command, "--chip=stm32l4r5")
    assert (chip["target"], chip["chip"], plain["waits"]) == ("cortex-m4", "stm32l4r5", 0)
    for without, with_ in zip([plain, *plain["layers"]], [chip, *chip["layers"]], strict=True):
        assert with_["cost"] - with_["waits"] == without["cost"]
        assert 0 < with_["instructions"] == without["instructions"] < without["cost"]
        assert with_["milliseconds"] == pytest.approx(with_["cost"] / 120_000)
    assert chip["flash"] == plain["flash"]
    assert sum(layer["waits"] for layer in chip["layers"]) == chip["waits"]
    weights = json.loads(command("inspect digits.tflite --json"))["weight_bytes"]
    assert chip["waits"] > weights / 8 * 5  # each is read at least once


def test_a_slower_clock_needs_fewer_wait_states(command):
    slow, middle, fast = (
        profiled(command, f"--chip=stm32f407 --clock={mhz}MHz") for mhz in (30, 60, 168)
    )
    assert 0 == slow["waits"] < middle["waits"] < fast["waits"]
    assert middle["milliseconds"] == pytest.approx(middle["cost"] / 60_000)


def test_a_board_implies_its_chip_and_its_clock(command, tmp_path):
    assert profiled(command, "--board=pico") == profiled(command, "--chip=rp2040")
    board = Path(micro_engine.__file__).parent / "boards/shipped/nucleo-l4r5zi.toml"
    (tmp_path / "slow.toml").write_text(board.read_text().replace("120_000_000", "80_000_000"))
    assert profiled(command, "--board=slow.toml") == profiled(
        command, "--chip=STM32L4R5 --clock=80MHz"
    )


def test_portable_c_is_modelled_on_the_core_of_a_board(command):
    plain, tuned = (
        profiled(command, f"--board=nrf52840-dk {flag}") for flag in ("--target=portable", "")
    )
    assert (plain["target"], plain["unit"]) == ("portable", tuned["unit"])
    assert plain["cost"] > tuned["cost"] and plain["waits"] > 0


def test_a_board_whose_chip_has_no_model_says_that_waits_are_left_out(command):
    table = command("profile digits.tflite --board=mps2-an386")
    assert "on cortex-m4 at 25 MHz" in table and "not counted" in table


def test_the_table_and_the_page_show_waiting_and_milliseconds(command, tmp_path):
    report = profiled(command, "--chip=nrf52840")
    rows = command("profile digits.tflite --chip=nrf52840 --html=page.html").splitlines()[1:]
    page = (tmp_path / "page.html").read_text("utf-8")
    for row, layer in zip(rows, report["layers"], strict=False):
        for figure in (f"{layer['waits']:,}", f"{layer['cost'] / 64_000:.3f}"):
            assert figure in row.split() and f"<td>{figure}</td>" in page


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--chip=stm32", "no chip 'stm32'; choose one of stm32l4r5, "),
        ("--chip=rp2040 --target=cortex-m4", "for cortex-m0plus, not cortex-m4"),
        ("--chip=rp2040 --target=m0", "no target 'm0'"),
        ("--board=pico --target=host", "for cortex-m0plus, not host"),
        ("--chip=stm32f407 --board=nrf52840-dk", "not the chip of nrf52840-dk"),
        ("--chip=rp2040 --board=pico --port=x", "does not go with --port"),
    ],
)
def test_a_chip_that_does_not_fit_is_refused(command, flags, cause):
    assert cause in command(f"profile digits.tflite {flags}", status=2)


def test_the_m7_and_m33_have_cycles_and_times_without_other_programs(command, monkeypatch):
    """The M7 issues at most two instructions in a cycle, and the M33's model one."""
    monkeypatch.setenv("PATH", "")
    m7, m33 = (profiled(command, f"--target=cortex-{core} --clock=1MHz") for core in ("m7", "m33"))
    assert m7["unit"] == m33["unit"] == "modelled cycles"
    assert m7["instructions"] / 2 < m7["cost"] < m7["instructions"]
    assert m33["instructions"] < m33["cost"] == pytest.approx(1000 * m33["milliseconds"])


def test_a_json_graph_without_origins_has_operators_and_macs(command, tmp_path):
    builder = micro_engine.GraphBuilder("net", (1, 6), "float32")
    builder.add_op("weights", "Constant", value=np.ones((4, 6), np.float32))
    builder.add_op("head", "FullyConnected").set_inputs(["Input", "weights"])
    stored = json.loads(as_json(builder.set_output("head").build()))
    del stored["graph"]["nodes"][0]["origins"]
    (tmp_path / "net.json").write_text(json.dumps(stored))
    (layer,) = json.loads(command("profile net.json --json"))["layers"]
    assert (layer["label"], layer["operator"], layer["macs"]) == ("head", "FullyConnected", 24)
