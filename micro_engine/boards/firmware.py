"""Builds a board's whole firmware: start-up code, the monitor and a model."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from micro_engine.boards import protocol, rp2040
from micro_engine.boards.board import Board
from micro_engine.boards.chips import find_chip
from micro_engine.codegen import Files
from micro_engine.compiler import Model, Source, compile_if_needed
from micro_engine.errors import about, require
from micro_engine.limits.footprint import ENGINE_BYTES
from micro_engine.options import Options
from micro_engine.resources import render
from micro_engine.targets import TARGETS
from micro_engine.toolchain import build, cross_compiler, load_elf

# Upper bounds on the firmware's memory beyond the model's. Tests check them for every board.
_MONITOR_STACK_BYTES = 384  # with an interrupt's frame
_ENGINE_EXTRA_BYTES = 320  # what an Engine allocates: guards, results and padding
_RAM_RESERVE = _MONITOR_STACK_BYTES + _ENGINE_EXTRA_BYTES + 320
_FLASH_RESERVE = 16 * 1024

# A core with one of these instruction sets runs the microkernels of the older Arm cores too.
_ALSO_RUNS = {"armv7m": ("armv6m",), "dsp": ("armv6m", "armv7m")}


@dataclass(frozen=True)
class Firmware:
    name: str
    board: Board
    elf: Path
    image: bytes  # for the start of the board's flash
    ram_bytes: int


def compile_for(board: Board | None, model: Source | Model, options: dict[str, Any]) -> Model:
    """Compile for `board` if one is given, else for the target, whose default here is the host."""
    if board is None or isinstance(model, Model):
        return compile_if_needed(model, options, target="host")
    Options.from_keywords(options)  # refuses a wrong one before it is used here
    options = compile_options(board, options)
    with about(f"for {board.name}"):
        return compile_if_needed(model, options)


def compile_options(board: Board, options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with the board's core as the default target and limits capped to its memory."""
    room = {
        "ram_limit": max(board.ram.bytes - _RAM_RESERVE, 0),
        "flash_limit": max(board.flash.bytes - _FLASH_RESERVE, 0),
    }
    target = options.get("target", board.target)
    if target in TARGETS:
        check_target(target, board)
        if not TARGETS[target].core:
            del room["flash_limit"]  # only a core's flash can be measured while compiling
    given = {key: value for key, value in options.items() if value is not None}
    limits = {key: min(most, given.get(key, most)) for key, most in room.items()}
    return options | limits | {"target": target}


def check_target(target: str, board: Board) -> None:
    needed, offered = (set(TARGETS[name].instruction_sets) for name in (target, board.target))
    offered.update(TARGETS["portable"].instruction_sets, *(_ALSO_RUNS.get(s, ()) for s in offered))
    require(
        target != "host" and needed <= offered,
        f"{board.name} cannot run code for {target}; compile for {board.target} or portable",
    )


def fingerprint(model: Model) -> bytes:
    """A hash of the generated files. It changes with the model's weights, plan or kernels."""
    digests = (hashlib.sha256(data).digest() for _, data in sorted(model._files.items()))
    return hashlib.sha256(b"".join(digests)).digest()[: protocol.FINGERPRINT_BYTES]


def build_firmware(model: Model, board: Board) -> Firmware:
    check_target(model.target, board)
    compiler = cross_compiler(board.core, "me_core_reset", keep_all=False)
    path = build(compiler, model._files | firmware_sources(model, board))
    elf = load_elf(path)
    image = bytearray()
    for address, data in sorted(segment for segment in elf.segments if segment[1]):
        require(
            address == board.flash.start + len(image),
            f"the firmware's C has a section of its own at {address:#x}, which cannot be placed",
        )
        image += data

    ram = elf.symbols["me_free_start"] - board.ram.start + ENGINE_BYTES + _ENGINE_EXTRA_BYTES
    ram += model.arena_bytes + model.state_bytes
    if not model._program.has_input_slots:
        ram += sum(info.bytes + 8 for info in model.inputs)
    with about(f"{model.name} does not fit {board.name}"):
        for kind, size, region in (("flash", len(image), board.flash), ("RAM", ram, board.ram)):
            require(
                size <= region.bytes,
                f"the firmware needs {size:,} bytes of {kind}, and the board has {region.bytes:,}; "
                f"a lower {kind.lower()} limit makes the compiler look for a smaller plan",
            )
    return Firmware(model.name, board, path, bytes(image), ram)


def firmware_sources(model: Model, board: Board) -> Files:
    """The sources beside the model's library. Templates take only numbers from the board file."""
    chip, stack_bytes = find_chip(board), (model._program.stack_bytes or 0) + _MONITOR_STACK_BYTES
    values = chip.settings(board) | {
        "board": board,
        "chip": chip,
        "name": model.name,
        "protocol": protocol,
        "fingerprint": fingerprint(model),
        "stack_bytes": -(-stack_bytes // 16) * 16,
    }
    if board.chip == "rp2040":
        values["boot_block"] = rp2040.boot_block(board)
    templates = {
        "me_firmware.h": "firmware/firmware.h",
        "me_link.ld": "firmware/link.ld",
        "me_core.c": f"firmware/cores/{board.core.architecture}.c",
        "me_monitor.c": "firmware/monitor.c",
        "me_runner.c": "runner/runner.c",
    }
    if chip.template:
        templates["me_chip.c"] = f"firmware/chips/{chip.template}.c"
    rendered = {file: render(name, **values).encode() for file, name in templates.items()}
    return {"me_chip.c": board.chip_source} | rendered
