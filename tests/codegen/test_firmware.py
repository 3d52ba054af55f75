"""The library under users' compilers and flags, run on QEMU's Cortex-M4."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.support.commands import run
from tests.support.graphs import Sketch, kernel_names, random_inputs
from tests.support.libraries import DIGITS, WARNINGS, residual_block, running_sum, sources, weights

FIRMWARE = Path(__file__).parent / "firmware"
GCC = "arm-none-eabi-gcc"
SOFT, HARD = "-mfloat-abi=soft -DME_ALLOW_FALLBACK", "-mfloat-abi=hard -mfpu=fpv4-sp-d16"
M55 = {"target": "cortex-m55"}
ALIGNED_C = {"target": "portable", "aligned_access": True}
SECTIONS = "-DME_IMAGE_SECTION=.weights -DME_KERNEL_SECTION=.fast -DME_ARENA_SECTION=.roomy"


def save_models(folder, **options):
    rng, cases = np.random.default_rng(0), ""
    graphs = {"digits": me.load(DIGITS), "block": odd_block(), "sum": running_sum()}
    for name, graph in graphs.items():
        me.compile(graph, name=name, target="cortex-m4", self_test=True, **options).save(folder)
        (given,) = random_inputs(rng, graph)
        for kind, array in (("in", given), ("out", *Evaluator(graph)(given))):
            values = ",".join(map(str, array.tobytes()))
            cases += f"static ME_ALIGNED const uint8_t {name}_{kind}[] = {{{values}}};\n"
    (folder / "cases.h").write_text(cases)
    return folder


def odd_block():
    """`residual_block`, with layers after it that take most stack, and that have odd channels."""
    graph, sketch = residual_block(), Sketch()
    y = sketch.add(ops.Pad(((0, 0), (0, 9), (0, 13), (0, 8))), graph.outputs[0].tensor)
    y = sketch.add(ops.Conv2D(padding="same"), y, weights(3, 16, 3, 3, 16), scale=0.3)
    y = sketch.add(ops.Binary("mul"), y, y, scale=2)
    y = sketch.add(ops.Conv2D(), y, weights(4, 7, 1, 1, 16), scale=1)
    y = sketch.add(ops.Conv2D(), y, weights(5, 7, 2, 2, 1), scale=0.5)
    sketch.add(ops.MaxPool2D((2, 2)), y)
    following = sketch.graph()
    return replace(graph, nodes=graph.nodes + following.nodes, outputs=following.outputs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_models(tmp_path_factory.mktemp("firmware"))


def build_and_run(folder, compiler, flags, libc="c", succeeds=True):
    flags = ["-mcpu=cortex-m4", "-mthumb", *flags.split()]
    libraries = [run(GCC, *flags, f"-print-file-name=lib{n}.a").strip() for n in (libc, "gcc")]
    linker = GCC, *flags, *WARNINGS, "-nostdlib", "-Wl,--gc-sections,--fatal-warnings"
    if compiler == "clang":
        flags += ["--target=arm-none-eabi", "-ffreestanding", "-fshort-enums"]
        linker = "ld.lld", "--gc-sections", "--fatal-warnings"
    files = FIRMWARE / "main.c", *sources(folder)
    run(compiler, "-std=c99", *WARNINGS, *flags, "-I.", "-Isrc", "-c", *files, cwd=folder)
    objects = [f"{file.stem}.o" for file in files]
    run(*linker, "-T", FIRMWARE / "link.ld", *objects, *libraries, cwd=folder)
    machine = "-M", "mps2-an386", "-display", "none", "-nic", "none", "-semihosting"
    run("qemu-system-arm", *machine, "-kernel", folder / "a.out", timeout=60, succeeds=succeeds)


@pytest.mark.parametrize("compiler", [GCC, "clang"])
@pytest.mark.parametrize(
    "flags", [f"-O0 {HARD}", f"-O2 -fno-omit-frame-pointer {SOFT}", f"-O2 -flto {HARD}"]
)
def test_it_builds_cleanly_and_computes_the_right_bytes(folder, compiler, flags):
    build_and_run(folder, compiler, flags)


@pytest.mark.parametrize("compiler", [GCC, "clang"])
def test_macros_place_the_image_the_kernels_and_the_arena(folder, compiler):
    build_and_run(folder, compiler, f"-Os {SOFT} {SECTIONS}")
    with (folder / "a.out").open("rb") as file:
        elf = ELFFile(file)
        homes = {
            symbol.name: elf.get_section(symbol["st_shndx"]).name
            for symbol in elf.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_OBJECT") and symbol["st_size"]
        }
    model = me.compile(DIGITS, target="cortex-m4")
    assert {homes[name] for name in kernel_names(model)} == {".fast"}
    loops = re.findall(r"ME_FUNCTION (\w+)\n", (folder / "src/digits_loops.S").read_text())[1:]
    assert {homes[f"digits_{name}"] for name in loops} == {".fast"}
    assert homes["digits_image"] == ".weights"
    assert (homes["arena"], homes["me_run"]) == (".roomy", ".text")


@pytest.mark.parametrize(
    "compiler", [(GCC, "-mcpu=cortex-m0plus"), (GCC, "-mcpu=cortex-m3"), ("gcc",)]
)
def test_for_the_wrong_core_the_only_error_is_a_clear_one(folder, compiler):
    run(*compiler, "-c", "src/digits_loops.S", cwd=folder)
    complaint = run(*compiler, "-c", "src/digits_kernels.c", cwd=folder, succeeds=False)
    (error,) = re.findall(r": error: (.*)", complaint)
    assert "digits was compiled for cortex-m4" in error


def test_assembly_names_its_own_core_and_links_with_either_float_abi(folder):
    run(GCC, "-c", "src/digits_loops.S", "-o", "plain.o", cwd=folder)
    for abi in (SOFT, HARD):
        flags = "-mcpu=cortex-m4", *abi.split(), "-nostdlib", "-r", "-Wl,--fatal-warnings"
        run(GCC, *flags, "src/digits_kernels.c", "plain.o", cwd=folder)


@pytest.mark.parametrize(
    "compiler", [(GCC,), ("clang", "--target=arm-none-eabi", "-ffreestanding")]
)
def test_compilers_that_do_not_know_the_m85_build_for_its_architecture(tmp_path, compiler):
    me.compile(DIGITS, name="digits", target="cortex-m85").save(tmp_path)
    flags = "-march=armv8.1-m.main+mve.fp", "-mthumb", "-mfloat-abi=hard"
    run(*compiler, "-std=c99", *WARNINGS, *flags, "-Isrc", "-c", *sources(tmp_path), cwd=tmp_path)
    assert "_helium" in run("arm-none-eabi-nm", "--undefined-only", tmp_path / "digits_kernels.o")


def test_aligned_access_runs_where_unaligned_accesses_trap(folder, tmp_path):
    """The full newlib's memcpy makes such accesses itself, so this links its small variant."""
    flags = f"-O2 {HARD} -mno-unaligned-access -DTRAP_UNALIGNED"
    build_and_run(save_models(tmp_path, aligned_access=True), GCC, flags, "c_nano")
    build_and_run(folder, GCC, f"{flags} -DME_ALLOW_UNALIGNED", "c_nano", succeeds=False)


@pytest.mark.parametrize(
    ("model", "options", "flags", "warning", "define"),
    [
        (DIGITS, {}, "-mcpu=cortex-m4 -mno-unaligned-access", "--aligned-access", "UNALIGNED"),
        (DIGITS, {"aligned_access": True}, "-mcpu=cortex-m4", "-mno-unaligned", "UNALIGNED"),
        (DIGITS, ALIGNED_C, "-mcpu=cortex-m4", "-mno-unaligned", "UNALIGNED"),
        (running_sum(), {}, "-mcpu=cortex-m4 -mfloat-abi=soft", "lacks the FPU", "FALLBACK"),
        (DIGITS, M55, "-mcpu=cortex-m55 -mfloat-abi=soft", "lacks Helium,", "FALLBACK"),
        (DIGITS, M55, "-mcpu=cortex-m55+nomve -mfloat-abi=hard", "lacks Helium,", "FALLBACK"),
        (running_sum(), M55, "-mcpu=cortex-m55+nomve.fp -mfloat-abi=hard", "floats", "FALLBACK"),
    ],
)
def test_a_build_that_would_fault_or_crawl_warns_until_a_define_allows_it(
    tmp_path, model, options, flags, warning, define
):
    me.compile(model, name="m", **{"target": "cortex-m4"} | options).save(tmp_path)
    command = GCC, *flags.split(), "-Wall", "-fsyntax-only", tmp_path / "src/m_kernels.c"
    (given,) = re.findall(r"warning: #warning (.*)", run(*command))
    assert warning in given
    assert f"define ME_ALLOW_{define}" in given
    assert run(*command, *WARNINGS, f"-DME_ALLOW_{define}") == ""


@pytest.mark.parametrize(
    ("machine", "cause"), [("msp430", "int of at least 32"), ("armeb-none-eabi", "little-endian")]
)
def test_a_chip_on_which_the_c_would_be_wrong_is_an_error(folder, machine, cause):
    command = "clang", f"--target={machine}", "-ffreestanding", "-E", "src/micro_engine.c"
    assert cause in run(*command, cwd=folder, succeeds=False)
