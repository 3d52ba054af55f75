import json
import subprocess
import sys
from pathlib import Path

import pytest

import micro_engine as me
from micro_engine.targets import TARGETS
from tests.support.samples import classifier, with_unknown_operator


@pytest.fixture(autouse=True)
def model(tmp_path):
    with_unknown_operator(classifier()).save(tmp_path / "odd.tflite")
    return classifier().save(tmp_path / "net.tflite")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def test_compile_prints_the_sizes_and_the_calls(command, model):
    printed, compiled = (
        command("compile net.tflite -o out --name kws"),
        me.compile(model, name="kws"),
    )
    assert Path("out/kws.bin").read_bytes() == compiled.image
    assert f"{compiled.arena_bytes:,} bytes of RAM" in printed
    assert f"{len(compiled.image):,} bytes of flash" in printed
    assert "kws_init(&engine" in printed
    assert "--target is faster" in printed
    assert "faster" not in command("compile net.tflite -o out --target cortex-m4")


def test_another_process_writes_the_same_bytes_with_no_compiler_and_no_extras(command):
    line = "compile net.tflite --target cortex-m4 -o"
    command(f"{line} here")
    absent = "import sys; sys.modules.update(onnx=None, unicorn=None, ziglang=None)"
    script = f"{absent}; from micro_engine.cli import main; main()"
    environment = {"PATH": "", "PYTHONPATH": str(Path(me.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-c", script, *line.split(), "there"], check=True, env=environment
    )
    assert contents("here") == contents("there")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.tflite", "absent.tflite: cannot read it"),
        ("out", "out: cannot read it"),
        ("empty.tflite", "the file is empty"),
        ("short.tflite", "cut short or damaged"),
        ("pointer.tflite", "git lfs pull"),
        ("out/net.bin", "it is not a .tflite or"),
        ("odd.tflite --name net", "CUSTOM 'Mystery': node 0 'side', node 7 'end'"),
        ("net.tflite --target z80", "choose one of host"),
        ("net.tflite --name 2x", "must be a C identifier"),
        ("net.tflite --optimize size", "size"),
        ("net.tflite --input-shape 1,2", "must look like"),
        ("net.tflite --outputs stem,summ", "the nearest is 'sum'"),
        ("net.tflite --outputs stem --compatible-with out/net.bin", "cannot run it"),
        ("net.tflite --plugin absent.py", "absent.py: there is no such file"),
        ("net.tflite --dump net.tflite", "cannot write net.tflite"),
        ("net.tflite --name mine", "not written by micro-engine"),
    ],
)
def test_a_failed_compile_says_why_and_leaves_the_folder_alone(command, model, arguments, message):
    Path("empty.tflite").touch()
    Path("short.tflite").write_bytes(model.read_bytes()[:900])
    Path("pointer.tflite").write_text("version https://git-lfs.github.com/spec/v1\n")
    command("compile net.tflite -o out")
    Path("out/src/mine.c").write_text("int mine;")
    before = contents("out")
    assert message in command(f"compile {arguments} -o out", 2)
    assert contents("out") == before


def test_a_new_compile_removes_its_own_stale_files_alone(command):
    command("compile net.tflite -o fresh")
    for name in ("net", "other"):
        command(f"compile net.tflite -o out --target cortex-m4 --name {name}")
    others = {path: data for path, data in contents("out").items() if "other" in path.name}
    Path("out/src/net_notes.c").write_bytes(b"mine")
    command("compile net.tflite -o out")
    assert contents("out") == contents("fresh") | others | {Path("src/net_notes.c"): b"mine"}


def test_the_content_decides_a_files_format(command, model):
    model.rename("net.json")
    assert "Wrote net" in command("compile net.json -o out")


def test_targets_lists_them_all(command):
    targets, _boards, chips = command("targets").split("\n\n")
    assert {"stm32l4r5", "stm32f407", "nrf52840", "rp2040"} <= set(chips.split())
    assert [line.split()[0] for line in targets.splitlines()[1:]] == list(TARGETS)


def test_json_gives_a_script_the_sizes_and_costs(command):
    found = json.loads(command("compile net.tflite -o out --target cortex-m4 --json"))
    header, profile = (
        Path("out/src/net.h").read_text(),
        me.profile("net.tflite", target="cortex-m4"),
    )
    for kind in ("arena", "state", "stack", "image"):
        assert f"#define NET_{kind.upper()}_BYTES {found[f'{kind}_bytes']}" in header
    assert (found["ram_bytes"], found["flash_bytes"]) == (profile.ram, profile.flash)
    assert found["macs"] == me.inspect("net.tflite").macs
    assert 0.5 < found["estimated_cycles"] / profile.cost < 2
    assert [each["dtype"] for each in found["inputs"]] == ["int8"]

    portable = json.loads(command("compile net.tflite -o out --json"))
    assert (portable["flash_bytes"], portable["estimated_cycles"]) == (None, None)
