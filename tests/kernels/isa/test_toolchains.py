"""Every kind of kernel through the compilers and assemblers that users have.

The Cortex-M55 has the candidates of the other Thumb instruction sets too.
"""

import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from micro_engine import codegen
from micro_engine.program import Call, Frame, Program, title_of, with_needs
from micro_engine.runners import qemu
from micro_engine.runners.helium.decoding import decode, is_new, split
from micro_engine.runners.helium.encodings import Group
from micro_engine.targets import TARGETS
from micro_engine.toolchain import Compiler, load_elf
from tests.support.commands import need, run
from tests.support.forcing import Bench, force
from tests.support.libraries import WARNINGS
from tests.support.nodes import GROUPS, nodes

M55 = TARGETS["cortex-m55"]
GCC = "arm-none-eabi-gcc"
COMPILERS = (GCC,), ("clang", "--target=arm-none-eabi", "-ffreestanding")


@cache
def every_candidate():
    pairs = (pair for group in GROUPS for pair in nodes(group))
    smallest_first = sorted(pairs, key=lambda pair: pair[0].outputs[0].type.size)
    return [each for pair in smallest_first for each in force(*pair, M55)]


@cache
def each_kind():
    """For each piece of code, but for its sizes, the smallest layer that needs it."""
    found = {}
    for forced in every_candidate():
        for piece in with_needs([forced.step.kernel]):
            title = title_of(piece.name) or piece.name
            found.setdefault(re.sub(r"(?<![sfu\d])\d+", "", title), forced)
    return list({id(each): each for each in found.values()}.values())


def write(candidates, folder, target=M55):
    frames = (
        Frame(""),
        Frame("main", tuple(Call.whole(each.step) for each in candidates)),
        Frame(""),
    )
    for name, text in codegen.generate(
        Program("model", target, (), (), (), *frames, {}, {}), b""
    ).items():
        (folder / Path(name).name).write_bytes(text)


@pytest.mark.parametrize("abi", ["hard", "soft"])
def test_each_kind_builds_without_a_warning(abi, tmp_path):
    write(each_kind(), tmp_path)
    flags = "-mcpu=cortex-m55", f"-mfloat-abi={abi}", "-std=c99", *WARNINGS, "-c"
    flags += ("-DME_ALLOW_FALLBACK",) * (abi == "soft")
    for compiler in COMPILERS:
        run(*compiler, *flags, "model_kernels.c", "model_loops.S", cwd=tmp_path)


def test_both_assemblers_give_every_microkernel_the_same_vector_instructions(tmp_path):
    """They are free to choose the lengths of others, and so the distances of loops.

    Reordering changes no instruction and takes long, so it is left to the test above.
    """
    write(every_candidate(), tmp_path, replace(M55, core=replace(M55.core, pipeline=None)))
    found = []
    for compiler in COMPILERS:
        run(*compiler, "-mcpu=cortex-m55", "-mfloat-abi=hard", "-c", "model_loops.S", cwd=tmp_path)
        run("arm-none-eabi-ld", "-e0", "model_loops.o", "-o", "loops.elf", cwd=tmp_path)
        parts = sorted(load_elf(tmp_path / "loops.elf").thumb_code)  # without the literal pools
        words = (word for _, code in parts for _, word in split(code) if is_new(word))
        found.append([hex(word) for word in words if decode(word).group != Group.LOOP])
    assert len(found[0]) > 10_000
    assert [pair for pair in zip(*found, strict=True) if pair[0] != pair[1]][:5] == []


def test_each_kind_is_right_in_a_build_without_helium_and_the_fpu(monkeypatch):
    need("qemu-system-arm")
    command = shutil.which(GCC), "-mcpu=cortex-m55", "-mfloat-abi=soft", "-std=c99", "-O1"
    compiler = Compiler(command, ("-nostartfiles", "-Wl,--fatal-warnings"), ".elf")
    monkeypatch.setattr(qemu, "cross_compiler", lambda core, entry: compiler)
    found = [each for each in each_kind() if re.search("helium|vfp", each.step.kernel.name)]
    assert len(found) > 80
    with Bench(M55, found) as bench:
        for forced in found:
            bench.check(forced)
