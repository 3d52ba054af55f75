"""The RAM and the flash that a model adds to a firmware."""

from micro_engine.codegen import generate
from micro_engine.errors import require
from micro_engine.program import Program
from micro_engine.progress import progress
from micro_engine.resources import render
from micro_engine.toolchain import build, cross_compiler, load_elf

ENGINE_BYTES = 96  # sizeof(me_engine), with 32-bit pointers


def ram_bytes(program: Program) -> int:
    return program.arena_bytes + program.state_bytes + ENGINE_BYTES + (program.stack_bytes or 0)


@progress("Measuring the flash")
def flash_bytes(program: Program, image: bytes) -> int:
    """The flash of the image and all code that a run links, measured on a Clang -O2 build."""
    core = program.target.core
    require(core, "flash can be measured only for a --target that names a core")
    assert core is not None
    files = generate(program, image)
    caller = {"me_footprint.c": render("runner/footprint.c", name=program.name).encode()}
    elf = load_elf(build(cross_compiler(core, "me_footprint", keep_all=False), files | caller))
    return elf.flash_bytes
