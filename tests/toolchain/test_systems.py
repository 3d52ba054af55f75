"""The host's library for Windows and for macOS, cross-built with the commands that run there."""

import hashlib
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine.ops.custom import definitions_apart
from micro_engine.resources import render, runtime_files
from micro_engine.toolchain import build, compilers, host_compiler
from tests.support.commands import need, run
from tests.support.libraries import DIGITS

X = np.random.default_rng(0).normal(size=(1, 8, 8, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    """A float network, and a plug-in that needs the maths library and probes the stack."""
    with definitions_apart():

        class Greedy(me.CustomOperator):
            helpers = "#include <math.h>"
            source = """
                volatile float large[4096];
                for (int i = 0; i < 64; i++) large[64 * i] = tanhf(input0[i]);
                for (int i = 0; i < 64; i++) output0[i] = large[64 * i];
            """

            def output_types(self, inputs, quantization):
                return inputs

            def compute(self, values, inputs, outputs):
                return [np.tanh(values[0])]

        graph = me.load(DIGITS.with_name("digits_float32.tflite"))
        builder = me.GraphBuilder.from_graph(graph).set_input("Greedy", graph.inputs[0].name)
        graph = builder.set_output([graph.nodes[-1].name, "Greedy"]).build()
        return me.compile(graph, name="net", target="host")


def library_files(model):
    return model._files | {"me_runner.c": render("runner/runner.c", name="net").encode()}


def functions_that_python_calls():
    headers = runtime_files()["micro_engine.h"] + render("runner/runner.h")
    return set(re.findall(r"^\w[\w *]*\b(me_\w+)\(", headers, re.MULTILINE))


def compiler_on(system, monkeypatch):
    """What `host_compiler` gives there, where no other compiler is installed."""
    zig = compilers._zig()
    with monkeypatch.context() as patch:
        patch.setattr(compilers, "_zig", lambda: zig)
        patch.setattr(sys, "platform", system)
        return host_compiler()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Wine runs the host's instructions")
def test_the_dll_loads_under_wine_and_gives_the_hosts_outputs(model, tmp_path, monkeypatch):
    need("wine", "wineserver", "llvm-readobj")
    compiler = compiler_on("win32", monkeypatch)
    shutil.copy(build(compiler, library_files(model)), tmp_path / "model.dll")
    tables = run("llvm-readobj", "--coff-exports", "--coff-imports", tmp_path / "model.dll")
    names = set(re.findall(r"Name: (\S+)", tables))
    assert functions_that_python_calls() <= names
    assert {name for name in names if name.endswith(".dll")} == {"ucrtbase.dll"}

    flags = ("-nostdlib", "-rtlib=compiler-rt", "-lkernel32")
    source = {"main.c": Path(__file__).with_name("dll_runner.c").read_bytes()}
    headers = {name: data for name, data in model._files.items() if name.endswith(".h")}
    linker = replace(compiler, link_flags=flags, suffix=".exe", files={})
    shutil.copy(build(linker, headers | source), tmp_path / "main.exe")
    X.tofile(tmp_path / "input.bin")
    prefix = tmp_path / "wine"
    environment = os.environ | {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "winedbg.exe,winemenubuilder.exe,mscoree,mshtml=",
    }
    try:
        run("wine", "main.exe", cwd=tmp_path, env=environment, timeout=300)
    finally:
        subprocess.run(["wineserver", "-k"], env=environment)
        shutil.rmtree(prefix, ignore_errors=True)  # 700 MB

    with me.Engine(model) as engine:
        scores = engine(X)[0].ravel()
    outputs = np.fromfile(tmp_path / "output.bin", np.float32)
    np.testing.assert_array_equal(outputs[: scores.size], scores)
    np.testing.assert_allclose(outputs[scores.size :], np.tanh(X).ravel(), 1e-6)


@pytest.fixture(scope="module")
def dylib(model):
    need("llvm-nm", "llvm-objdump")
    return build(compilers.unix_compiler("aarch64-macos"), library_files(model))


def test_the_macos_library_exports_the_interface_and_needs_only_the_system(dylib):
    def symbols(*flags):
        return set(run("llvm-nm", "--just-symbol-name", *flags, dylib).split())

    assert re.search(r"ARM64 .* DYLIB", run("llvm-objdump", "--macho", "--private-header", dylib))
    wanted = {f"_{name}" for name in functions_that_python_calls()}
    assert wanted <= symbols("--defined-only", "--extern-only")
    ours = {"_memcpy", "_memmove", "_memset", "_tanhf"}
    compilers_own = {"_bzero", "___stack_chk_fail", "___stack_chk_guard", "dyld_stub_binder"}
    assert symbols("--undefined-only") <= ours | compilers_own
    used = run("llvm-objdump", "--macho", "--dylibs-used", dylib)
    assert re.findall(r"^\t(/\S+)", used, re.MULTILINE) == ["/usr/lib/libSystem.B.dylib"]


def test_the_macos_library_fuses_no_multiplication_with_an_addition(dylib):
    mnemonics = set(re.findall(r"\t(f\w+)", run("llvm-objdump", "-d", dylib)))
    assert "fmul" in mnemonics
    assert not mnemonics & {"fmadd", "fmsub", "fnmadd", "fnmsub", "fmla", "fmls"}


def test_the_macos_library_is_still_signed_in_the_cache(dylib):
    """On arm64, macOS kills a process that maps a page whose hash is not in the signature."""
    commands = run("llvm-objdump", "--macho", "--private-headers", dylib)
    found = re.search(r"LC_CODE_SIGNATURE.*?dataoff (\d+)\s+datasize (\d+)", commands, re.DOTALL)
    (start, size), data = map(int, found.groups()), dylib.read_bytes()
    assert start + size == len(data)
    directory = data[data.index(bytes.fromhex("fade0c02"), start) :]  # the CodeDirectory
    hashes_at, pages, signed_bytes, page_bits = struct.unpack_from(">16xI8x2I3xB", directory)
    assert signed_bytes == start
    for page in range(pages):
        contents = data[:start][page << page_bits : (page + 1) << page_bits]
        assert directory[hashes_at + 32 * page :][:32] == hashlib.sha256(contents).digest()


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_mac_without_xcodes_tools_takes_ziglang(tmp_path, monkeypatch, has_tools):
    if shutil.which("cc") != "/usr/bin/cc":
        pytest.skip("needs cc where macOS has it")
    (tmp_path / "xcode-select").write_text(f"#!/bin/sh\nexit {0 if has_tools else 2}\n")
    (tmp_path / "xcode-select").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CC", raising=False)
    program = compiler_on("darwin", monkeypatch).command[0]
    assert Path(program).name == ("cc" if has_tools else "zig")
