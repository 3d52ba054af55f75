"""Which custom operators one call may use: the program's own, and those of its plug-in files.

A plug-in file is run for each call that names it. A module that it imports is run only once in a
process, so that module's operators are remembered here. They serve whoever holds a name from the
module: this plug-in on its next run, another plug-in, or the program once it imports it too.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from micro_engine.errors import about, require
from micro_engine.ops.custom import (
    DEFINED,
    PROGRAMS_OWN,
    CustomOperator,
    definitions_apart,
    users_code,
)
from micro_engine.options import PathLike

CustomOperators = Mapping[str, type[CustomOperator]]  # by name

_PLUGIN = "micro_engine_plugin:"  # starts the module name of a plug-in file

# The modules that a plug-in was the first to import, and the operators that they defined.
_plugin_imports: set[str] = set()
_imported_operators: list[type[CustomOperator]] = []


def custom_operators(plugins: Sequence[PathLike] = ()) -> CustomOperators:
    """Runs `plugins`. Where names clash, the last plug-in wins and the program loses."""
    shared = _imported_into(_program_namespaces()) if _imported_operators else []
    loaded = [kind for path in plugins for kind in _run_plugin(Path(path))]
    defined = PROGRAMS_OWN | DEFINED.get()  # these differ while a plug-in file runs
    return {kind.__name__: kind for kind in (*shared, *defined.values(), *loaded)}


def _run_plugin(path: Path) -> list[type[CustomOperator]]:
    """The operators that a Python file imports, and then those that it defines."""
    module = ModuleType(f"{_PLUGIN}{path.absolute()}")
    module.__file__ = str(path)
    with about(str(path)):
        require(path.is_file(), "there is no such file")
        sys.modules[module.__name__] = module  # where its annotations are looked up
        before = set(sys.modules)
        try:
            with definitions_apart() as defined, users_code("loading it"):
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        finally:  # the imports of a plug-in that fails stay loaded too
            imports = set(sys.modules) - before
            _plugin_imports.update(imports)
            _imported_operators.extend(k for k in defined.values() if k.__module__ in imports)
        operators = [
            *_imported_into([vars(module)]),
            *filter(_is_operator, vars(module).values()),
            *defined.values(),
        ]
        require(operators, "it defines no subclass of micro_engine.CustomOperator")
    return operators


def _is_operator(value: object) -> bool:
    return isinstance(value, type) and CustomOperator in value.__mro__[1:]


def _imported_into(namespaces: Iterable[Mapping[str, Any]]) -> list[type[CustomOperator]]:
    """The operators of the modules that `namespaces` import, directly or through one another."""
    candidates = [*DEFINED.get().values(), *_imported_operators]
    unseen = _plugin_imports | {kind.__module__ for kind in candidates}
    pending = list(namespaces)
    while pending:
        found = unseen.intersection(map(_module_of, list(pending.pop().values())))
        unseen -= found
        pending += [vars(sys.modules[name]) for name in found if name in sys.modules]
    return [kind for kind in candidates if kind.__module__ not in unseen]


def _module_of(value: Any) -> str | None:
    """The module that an import statement took `value` from, if it tells."""
    if type(value) is ModuleType:
        return vars(value).get("__name__")
    return str(value.__module__) if type(value) in (type, FunctionType) else None


def _program_namespaces() -> Iterator[Mapping[str, Any]]:
    """Where the program's import statements bind names: its modules, and running functions."""
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and not (name in _plugin_imports or name.startswith(_PLUGIN)):
            yield vars(module)
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield from (frame.f_globals, frame.f_locals)
