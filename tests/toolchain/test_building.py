import ctypes
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import micro_engine as me
from micro_engine.runners.host import Host
from micro_engine.toolchain import build, host_compiler
from tests.support.commands import need
from tests.support.libraries import running_sum

FILES = {
    "src/value.h": b"#define VALUE 1\n",
    "src/outer.h": b'#include "value.h"\n',
    "src/a.c": b'#include "outer.h"\nint a(void) { return VALUE; }\n',
    "src/b.c": b"int b(void) { return 0; }\n",
}


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """With an empty cache, a function that gives the compiler's calls since it was last asked."""
    need("cc")
    log, compiler = tmp_path / "log", tmp_path / "logging-cc"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec cc "$@"\n')
    compiler.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("MICRO_ENGINE_CACHE", str(tmp_path / "cache"))
    with log.open() as file:
        yield file.readlines


def test_a_second_run_does_not_build_again(calls):
    me.Engine(me.compile(running_sum())).close()
    assert calls()
    me.Engine(me.compile(running_sum())).close()
    assert not calls()


def test_a_changed_header_rebuilds_only_what_includes_it(calls):
    assert ctypes.CDLL(build(host_compiler(), FILES)).a() == 1
    calls()
    changed = FILES | {"src/value.h": b"#define VALUE 2\n"}
    assert ctypes.CDLL(build(host_compiler(), changed)).a() == 2
    assert not any("b.c" in call for call in calls())


def test_other_flags_give_another_build(calls, monkeypatch):
    files, compiler = {"a.c": b"int a(void) { return VALUE; }\n"}, host_compiler().command[0]
    for value in (1, 2):
        monkeypatch.setenv("CC", f"{compiler} -DVALUE={value}")
        assert ctypes.CDLL(build(host_compiler(), files)).a() == value


def test_a_failed_build_is_reported_and_not_cached(calls, tmp_path):
    with pytest.raises(me.Error, match="no good"):
        build(host_compiler(), {"a.c": b"#error no good\n"})
    assert not list((tmp_path / "cache").iterdir())


def test_builds_at_once_share_a_cache_whose_path_has_spaces(tmp_path, monkeypatch):
    monkeypatch.setenv("MICRO_ENGINE_CACHE", str(tmp_path / "my cache"))
    with ThreadPoolExecutor(3) as pool:
        (library,) = set(pool.map(lambda _: build(host_compiler(), FILES), range(3)))
    assert ctypes.CDLL(library).a() == 1
    assert not list((tmp_path / "my cache").glob("building-*"))


def test_a_compiler_that_is_killed_while_writing_leaves_no_entry(calls, tmp_path):
    script = '#!/bin/sh\nfor last; do :; done\necho half > "$last"\nkill -9 $$\n'
    (tmp_path / "logging-cc").write_text(script)
    with pytest.raises(me.Error, match="compiler failed"):
        build(host_compiler(), FILES)
    assert not list((tmp_path / "cache").iterdir())


def test_an_entry_that_another_process_holds_open_is_used(calls, monkeypatch):
    def refuse(source, entry):
        shutil.copy(source, entry)
        raise PermissionError

    monkeypatch.setattr(Path, "replace", refuse)
    assert ctypes.CDLL(build(host_compiler(), FILES)).a() == 1


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "flipped": flip_a_bit,
    "missing": Path.unlink,
    "a folder": lambda path: (path.unlink(), (path / "inner").mkdir(parents=True)),
    "a file for its folder": lambda path: (shutil.rmtree(path.parent), path.parent.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.so", "*.*o"], ids=["library", "objects too"])
def test_a_damaged_entry_is_built_again(calls, tmp_path, damage, pattern):
    whole = build(host_compiler(), FILES).read_bytes()
    for path in list((tmp_path / "cache").rglob(pattern)):
        DAMAGE[damage](path)
    calls()
    assert build(host_compiler(), FILES).read_bytes() == whole
    assert len(calls()) == (1 if pattern == "*.so" else 3)
    build(host_compiler(), FILES)
    assert not calls()


@pytest.mark.parametrize(
    ("cc", "message"),
    [
        ('cc "-O1', "CC is 'cc \"-O1', which cannot be split into words: no closing quotation"),
        ("cc \\", "cannot be split into words"),
        ("''", "CC names '', which was not found"),
        ("true", "wrote no output; CC must name a C compiler"),
        ("./text", "cannot start the C compiler .*text: Exec format error"),
    ],
)
def test_a_bad_cc_is_refused(calls, tmp_path, monkeypatch, cc, message):
    (tmp_path / "text").write_text("no program")
    (tmp_path / "text").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", cc)
    with pytest.raises(me.Error, match=message):
        me.Engine(me.compile(running_sum()))


@pytest.mark.parametrize("cc", ["./logging-cc", "env cc -O1"])
def test_cc_may_be_a_relative_path_or_have_a_wrapper(calls, tmp_path, monkeypatch, cc):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", cc)
    assert ctypes.CDLL(build(host_compiler(), FILES)).a() == 1


def test_a_library_that_cannot_be_loaded_is_refused():
    with pytest.raises(me.Error, match="cannot be loaded: .*absent"):
        Host({"a.c": b"extern int absent; int a(void) { return absent; }\n"})
