"""Writes dumps: one file on request, or all three for each phase of a compile."""

import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from micro_engine.dumps.as_json import as_json
from micro_engine.dumps.as_text import as_text
from micro_engine.dumps.programs import as_graph
from micro_engine.errors import require
from micro_engine.graph import Graph
from micro_engine.graph.attributes import subgraphs
from micro_engine.program import Program
from micro_engine.writing import write_file, writing

_NEEDS_ONNX = "needs an extra: pip install 'micro-engine[onnx]'"
_INDEX = ".micro-engine-dumps"  # lists a compile's files, so that the next removes just those


def _as_onnx(graph: Graph) -> bytes:
    require(importlib.util.find_spec("onnx"), f"writing .onnx {_NEEDS_ONNX}")
    from micro_engine.dumps.as_onnx import as_onnx

    return as_onnx(graph)


_WRITERS: dict[str, Callable[[Graph], bytes]] = {
    ".txt": as_text,
    ".json": as_json,
    ".onnx": _as_onnx,
}


def dump(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write `.txt` for people, `.json` for `load`, or `.onnx` for a viewer."""
    path = Path(path)
    require(isinstance(graph, Graph), "dump takes a Graph, such as the result of load")
    require(path.suffix.lower() in _WRITERS, f"{path} must end in {' or '.join(_WRITERS)}")
    write_file(path, _WRITERS[path.suffix.lower()](graph))


class PhaseDumps:
    """Dumps the graph after each phase, if `folder` or MICRO_ENGINE_DUMP names a folder."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        chosen = folder or os.environ.get("MICRO_ENGINE_DUMP")
        self._folder = Path(chosen) if chosen else None
        self._suffixes = list(_WRITERS)
        self._phases = 0

    def add(self, phase: str, subject: Graph | Program) -> None:
        if not self._folder:
            return
        with writing(self._folder):
            if not self._phases:
                self._begin(self._folder)
            root = subject if isinstance(subject, Graph) else as_graph(subject)
            for stem, graph in _with_subgraphs(f"{self._phases:02}_{phase}", root):
                for name in (stem + suffix for suffix in self._suffixes):
                    with (self._folder / _INDEX).open("a") as index:
                        print(name, file=index)
                    dump(graph, self._folder / name)
        self._phases += 1

    def _begin(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        index = folder / _INDEX
        stale = {_INDEX, *index.read_text().split()} if index.exists() else set()
        for path in folder.iterdir():
            if path.name in stale:
                path.unlink()
        if not importlib.util.find_spec("onnx"):
            self._suffixes.remove(".onnx")
            logging.getLogger("micro_engine").warning("note: dumping .onnx too %s", _NEEDS_ONNX)


def _with_subgraphs(stem: str, graph: Graph) -> Iterator[tuple[str, Graph]]:
    yield stem, graph
    for position, node in enumerate(graph.nodes):
        for name, subgraph in subgraphs(node).items():
            yield from _with_subgraphs(f"{stem}.{position}_{name}", subgraph)
