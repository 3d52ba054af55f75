import os
import re
import sys
from dataclasses import replace

import pytest

import micro_engine as me
from micro_engine.codegen import generate
from tests.support.commands import ROOT, run
from tests.support.libraries import DIGITS, WARNINGS, contents, residual_block, running_sum, sources


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    me.compile(DIGITS).save(folder)
    me.compile(residual_block(), name="block").save(folder)
    me.compile(running_sum(), name="sum").save(folder)
    keyword = ROOT / "examples/keyword/keyword.toml"
    me.compile(keyword.with_suffix(".tflite"), pipeline=keyword).save(folder)
    return folder


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_builds_without_warnings_variables_or_libc(folder, compiler, tmp_path):
    flags = "-std=c99", "-O2", "-fno-pic", "-fno-stack-protector", *WARNINGS
    run(compiler, *flags, "-r", "-nostdlib", *sources(folder), "-o", tmp_path / "all.o")
    symbols = [line.split()[:2] for line in run("nm", "-P", tmp_path / "all.o").splitlines()]
    assert {name for name, kind in symbols if kind == "U"} <= {"memcpy", "memmove", "memset"}
    assert not [name for name, kind in symbols if kind in "bBdDC"]
    public = [name for name, kind in symbols if kind in "TR"]
    assert all(name.startswith(("me_", "digits_", "block_", "sum_", "keyword_")) for name in public)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_its_headers_compile_as_cpp(folder, compiler):
    headers = sorted(folder.glob("src/*.h"))
    program = "".join(f'#include "{header}"\n' for header in headers)
    program += "ME_ARENA uint8_t arena[DIGITS_ARENA_BYTES];\n"
    program += "me_status start(me_engine *e) { return digits_init(e, arena, 8, 0, 0); }\n"
    assembly = run(compiler, "-std=c++11", *WARNINGS, "-S", "-o-", "-xc++", "-", input=program)
    assert re.search(r"\bdigits_init\b", assembly)  # not mangled


@pytest.mark.parametrize(
    "change", [("VERSION ", "VERSION 9"), ("REVISION_ ", "REVISION_ -"), ("REVISION_ ", "OLD ")]
)
def test_a_header_refuses_another_version_of_the_runtime_or_an_earlier_revision(change, tmp_path):
    me.compile(DIGITS).save(tmp_path)
    runtime = tmp_path / "src/micro_engine.h"
    runtime.write_text(runtime.read_text().replace(*(f"RUNTIME_{each}" for each in change)))
    complaint = run("gcc", "-fsyntax-only", tmp_path / "src/digits.c", succeeds=False)
    assert "different versions of micro-engine" in complaint


def test_the_same_input_gives_the_same_bytes_in_any_process(tmp_path):
    for seed in "12":
        command = "compile", DIGITS, "--target=cortex-m4", "--debug", "-o", tmp_path / seed
        environment = os.environ | {"PYTHONHASHSEED": seed}
        run(sys.executable, "-m", "micro_engine", *command, env=environment)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") != {}


@pytest.mark.parametrize(("bound", "found"), [(None, []), (264, [b"264"])])
def test_the_header_gives_the_stack_where_a_bound_is_known(bound, found):
    model = me.compile(DIGITS)
    header = generate(replace(model._program, stack_bytes=bound), model.image)["src/digits.h"]
    assert re.findall(rb"#define DIGITS_STACK_BYTES (\w+)", header) == found
