"""The stages in order: import, passes, lowering, image, C."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from micro_engine import codegen
from micro_engine.codegen.ports import Interface
from micro_engine.codegen.self_test import SelfTest, plan_self_test
from micro_engine.dumps import PhaseDumps
from micro_engine.errors import about, require
from micro_engine.graph import Graph
from micro_engine.image import Image, TensorInfo, check_compatible, serialize
from micro_engine.limits import lower_within_limits
from micro_engine.loading import ModelFile, import_model
from micro_engine.options import LOWERING_OPTIONS, Options
from micro_engine.passes import run_passes
from micro_engine.passes.small_weights import shrink_weights
from micro_engine.program import Program
from micro_engine.progress import progress
from micro_engine.targets import find_target

Source = str | os.PathLike[str] | Graph

ALREADY_COMPILED = "a Model is already compiled, and takes no options; give its file or graph"


@dataclass(frozen=True, eq=False)
class Model:
    """A compiled model. `save` writes its C library, and `Engine` runs it."""

    image: bytes = field(repr=False)
    _program: Program = field(repr=False)
    _graph: Graph = field(repr=False)  # what it computes: the graph as `load` gives it
    _options: Options = field(repr=False)
    _source: ModelFile | None = field(repr=False)  # None if it was compiled from a Graph
    _self_test: SelfTest | None = field(repr=False)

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
    def fast_arena_bytes(self) -> int:
        """The part of `arena_bytes` that `fast_ram` has set apart."""
        return self._program.fast_arena_bytes

    @property
    def state_bytes(self) -> int:
        return self._program.state_bytes

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return Image(self.image).inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return Image(self.image).outputs

    @progress("Writing the library")
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the library: its sources under `folder/src`, and the image as `NAME.bin`."""
        codegen.write_folder(Path(folder), self.name, self._files)

    @property
    def _file(self) -> Path | None:
        """The file that it was compiled from, unless that has changed since."""
        return self._source.path if self._source and self._source.is_unchanged else None

    @cached_property
    def _files(self) -> codegen.Files:
        graph = self._graph
        interface = Interface(graph.sensors, graph.answers, self._options.updatable, graph.period)
        return codegen.generate(self._program, self.image, self._self_test, interface)


@progress("Compiling")
def compile(model: Source, **options: Any) -> Model:
    """Compile a model file or a graph. The keywords are those of docs/python.md."""
    chosen = Options.from_keywords(options)
    find_target(chosen.target)
    dumps = PhaseDumps(chosen.dump)
    source = ModelFile.at(model) if isinstance(model, str | os.PathLike) else None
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
        self_test = plan_self_test(graph, program, Image(image)) if chosen.self_test else None
    return Model(image, program, imported, chosen, source, self_test)


def compile_if_needed(model: Source | Model, options: Mapping[str, Any], **defaults: Any) -> Model:
    if isinstance(model, Model):
        require(not options, ALREADY_COMPILED)
        return model
    return compile(model, **defaults | dict(options))


def compile_for_debugging(model: Model) -> Model:
    """The same graph with the same kernels to choose from, and every layer's output kept."""
    kept = {name: getattr(model._options, name) for name in LOWERING_OPTIONS}
    return compile(model._graph, name=model.name, debug=True, **kept)
