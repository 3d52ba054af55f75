"""The C runtime and the templates that ship with the package."""

from functools import cache
from pathlib import Path

import jinja2

# A wheel holds both folders inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "c_runtime").is_dir() else _PACKAGE.parent

RUNTIME = _HOME / "c_runtime"
TEMPLATES = _HOME / "codegen_templates"

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)


def render(template: str, /, **values: object) -> str:
    return _ENVIRONMENT.get_template(f"{template}.jinja").render(values)


@cache
def macro(template: str, name: str) -> object:
    """A macro of one template, to hand to others."""
    return getattr(_ENVIRONMENT.get_template(f"{template}.jinja").module, name)


def cmake_dir() -> Path:
    """The folder in which CMake's `find_package(micro_engine)` finds `micro_engine_add_model`."""
    return TEMPLATES / "cmake"


@cache
def runtime_files() -> dict[str, str]:
    """The text of each source and header of the runtime, by name."""
    return {path.name: path.read_text("utf-8") for path in sorted(RUNTIME.glob("*.[ch]"))}
