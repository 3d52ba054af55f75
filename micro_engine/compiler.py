"""The stages in order: import, passes, lowering, image, C."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from micro_engine import codegen
from micro_engine.dumps import PhaseDumps
from micro_engine.errors import about
from micro_engine.graph import Graph
from micro_engine.image import Image, TensorInfo, check_compatible, serialize
from micro_engine.limits import lower_within_limits
from micro_engine.loading import import_model
from micro_engine.options import Options
from micro_engine.passes import run_passes
from micro_engine.passes.small_weights import shrink_weights
from micro_engine.program import Program
from micro_engine.targets import find_target


@dataclass(frozen=True, eq=False)
class Model:
    """A compiled model. `save` writes its C library, and `Engine` runs it."""

    image: bytes = field(repr=False)
    _program: Program = field(repr=False)
    _graph: Graph = field(repr=False)  # what it computes: the graph as `load` gives it

    @property
    def name(self) -> str:
        return self._program.name

    @property
    def target(self) -> str:
        return self._program.target.name

    @property
    def arena_bytes(self) -> int:
        return self._program.arena_bytes

    @property
    def state_bytes(self) -> int:
        return self._program.state_bytes

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return Image(self.image).inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return Image(self.image).outputs

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the library: its sources under `folder/src`, and the image as `NAME.bin`."""
        codegen.write_folder(Path(folder), self.name, self._files)

    @cached_property
    def _files(self) -> codegen.Files:
        return codegen.generate(self._program, self.image)


def compile(model: str | os.PathLike[str] | Graph, **options: Any) -> Model:
    """Compile a model file or a graph. The keywords are those of docs/python.md."""
    chosen = Options.from_keywords(options)
    find_target(chosen.target)
    dumps = PhaseDumps(chosen.dump)
    graph = imported = import_model(model, chosen, dumps.add)
    name = codegen.validate_name(chosen.name or codegen.default_name(imported.name))
    with about(imported.name if isinstance(model, Graph) else os.fspath(model)):
        if chosen.weights:  # unlike a pass, this changes what the model computes
            graph = imported = shrink_weights(imported, chosen.weights)
            dumps.add(f"weights_as_{chosen.weights}", imported)
        for phase, graph in run_passes(imported, chosen):
            dumps.add(phase, graph)
        program = lower_within_limits(replace(graph, name=name), chosen)
        dumps.add("lowered", program)
        image = serialize(program, debug=chosen.debug)
        if chosen.compatible_with:
            check_compatible(program, Path(chosen.compatible_with))
    return Model(image, program, imported)
