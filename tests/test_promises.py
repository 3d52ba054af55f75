"""What is public is kept for good, and so is what users have stored.

A line of stored/surface.txt may be added, never changed or removed. The other files there are
never written again: a new format version adds files beside them.
"""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import typer

import micro_engine as me
from micro_engine import ops
from micro_engine.boards.description import load_board
from micro_engine.cli import app
from micro_engine.image.decoding import decode
from micro_engine.image.layout import declarations
from micro_engine.image.reader import Image
from micro_engine.options import Options
from micro_engine.pipeline import catalog
from micro_engine.resources import runtime_files
from micro_engine.targets import TARGETS
from tests.support.graphs import assert_same

STORED = Path(__file__).parent / "stored"

# The members of these that docs/ names. Their others, and all of a Graph's, are private.
DOCUMENTED = {
    me.Graph: (),
    me.Error: (),
    me.Quantization: ("__init__", "per_tensor"),
    me.TensorType: ("__init__", "size", "scale", "zero_point"),
    me.CustomOperator: ("output_types", "compute", "parameters", "read_options"),
}
# Keywords that a function gained after its line was recorded. Each has a line of its own.
LATER_KEYWORDS = {
    "load": ("pipeline", "array", "input_values"),
    "inspect": ("array", "input_values"),
    "quantize": (
        "pipeline",
        "labels",
        "min_snr",
        "max_accuracy_drop",
        "keep",
        "weight_bits",
        "target",
        "hold_out",
        "array",
        "input_values",
    ),
}


def describe(name, member):
    if not callable(member):
        yield name
        return
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()]
    later = [p for p in bare if p.name in LATER_KEYWORDS.get(name, ())]
    assert all(p.kind == p.KEYWORD_ONLY and p.default is not p.empty for p in later)
    yield f"{name}{inspect.Signature([p for p in bare if p not in later])}"
    yield from (f"{name} keyword {p}" for p in later)


def python_surface():
    for name in me.__all__:
        value = getattr(me, name)
        if not inspect.isclass(value):
            yield from describe(name, value)
            continue
        yield name
        fields = (
            [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        public = [each for each in (*fields, *vars(value)) if not each.startswith("_")]
        called = ["__init__", "__call__"] * (not fields)
        for member in DOCUMENTED.get(value, [*public, *(c for c in called if c in vars(value))]):
            yield from describe(f"{name}.{member}", getattr(value, member, None))
    yield from (f"compile keyword {field.name}" for field in dataclasses.fields(Options))
    for name in ops.__all__:  # the builder's types, and those of JSON graphs
        yield f"operator {name}"
        for field in dataclasses.fields(getattr(ops, name)):
            default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
            yield f"operator {name}.{field.name}{default}"


def command_surface():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        yield from (f"command {name} {o}" for p in command.params for o in p.opts if o[0] == "-")
    yield from (f"target {name}" for name in TARGETS)


def pipeline_surface():
    for name, kinds in (catalog.BEFORE | catalog.AFTER).items():
        for choice, kind in kinds.items() if isinstance(kinds, Mapping) else [("", kinds)]:
            for field in dataclasses.fields(kind):
                default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
                yield f"step {name}{f' ({choice})' * bool(choice)} {field.name}{default}"


def c_surface():
    text = re.sub(r"/\*.*?\*/", "", declarations(runtime_files()["micro_engine.h"]), flags=re.S)
    text = re.sub(r"#define \w+_ \d+", "", text)  # a name that ends so is private
    text = re.sub(r"#define (\w+ \d+)", r"\1;", text)
    text = re.sub(
        r"(typedef struct me_engine) \{.*?\}|const void \*linked_image;.*?(?=\})",
        "",
        text,
        flags=re.S,
    )
    yield from (
        f"C {' '.join(part.split())}"
        for part in re.split(r"[;{}]|,\s*(?=ME_)", text)
        if part.strip()
    )


def surface():
    return sorted({*python_surface(), *command_surface(), *pipeline_surface(), *c_surface()})


def test_the_public_surface_is_the_recorded_one():
    assert surface() == (STORED / "surface.txt").read_text().splitlines()


def test_a_stored_graph_gives_its_recorded_outputs():
    recorded = np.load(STORED / "graph_v1.npz")
    with me.Engine(me.compile(STORED / "graph_v1.json")) as engine:
        for x, right in zip(recorded["input_0"], recorded["output_0"], strict=True):
            np.testing.assert_array_equal(engine(x), right)


@pytest.mark.parametrize(
    ("file", "pipeline"),
    [("pipeline_v1_model.json", STORED / "pipeline_v1.toml"), ("graph_v1_pipeline.json", None)],
)
def test_a_stored_pipeline_gives_its_recorded_outputs(file, pipeline):
    recorded, graph = np.load(STORED / "pipeline_v1.npz"), me.load(STORED / file, pipeline=pipeline)
    assert [each.labels for each in graph.answers[:2]] == [("loud",), tuple("abcdef")]
    with me.Engine(me.compile(graph)) as engine:
        for run, inputs in enumerate(zip(*(recorded[f"input_{n}"] for n in range(4)), strict=True)):
            for index, output in enumerate(engine(*inputs)):
                assert_same(output, recorded[f"output_{index}"][run])
    assert f"output_{index + 1}" not in recorded


def test_a_stored_forest_gives_its_recorded_labels_and_probabilities():
    recorded, graph = (
        np.load(STORED / "graph_v1_trees.npz"),
        me.load(STORED / "graph_v1_trees.json"),
    )
    assert [each.labels for each in graph.answers] == [("fall", "run", "walk")] * 2
    with me.Engine(me.compile(graph)) as engine:
        for index, output in enumerate(engine(recorded["input_0"])):
            np.testing.assert_array_equal(output, recorded[f"output_{index}"], strict=True)


@pytest.mark.parametrize(
    ("file", "sections", "is_split"), [("image_v1.bin", 8, False), ("image_v1_split.bin", 7, True)]
)
def test_a_stored_image_opens_in_python_and_in_c(file, sections, is_split):
    data = (STORED / file).read_bytes()
    image = Image(data)
    assert [(info.dtype, info.shape) for info in image.inputs] == [("int8", (1, 8, 8, 1))]
    assert len(decode(image)["sections"]) == sections
    assert bool(image.description.fast_arena_bytes) == is_split
    with me.Engine(me.compile(STORED / "graph_v1.json")) as engine:
        address = engine._machine.allocate(len(data))
        engine._machine.write(address, data)
        assert engine._machine.call("me_verify_image", address, len(data)) == 0


def test_a_stored_board_file_opens():
    board = load_board(STORED / "board_v1.toml")
    assert (board.target, board.clock_hz, board.uart.baud) == ("cortex-m4", 168_000_000, 460_800)
