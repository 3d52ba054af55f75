"""Model files to graphs. Importers infer every shape and fold constants as they add nodes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from micro_engine.errors import Error, about, require
from micro_engine.graph import Graph, verify
from micro_engine.importers.cutting import cut
from micro_engine.importers.feedback import feed_back
from micro_engine.importers.json_graph import import_json, is_json
from micro_engine.importers.mistakes import mistaken_for_model
from micro_engine.importers.onnx import import_onnx, is_onnx
from micro_engine.importers.plugins import CustomOperators, custom_operators
from micro_engine.importers.tflite import import_tflite, is_tflite
from micro_engine.options import Options

MAX_FILE_BYTES = 1 << 28


Reader = Callable[[bytes, Path, Options, CustomOperators], Graph]


class Format(NamedTuple):
    suffix: str
    recognizes: Callable[[bytes], bool]
    read: Reader  # it heeds the options that `load` has


def _plain(read: Callable[[bytes, str, Options, CustomOperators], Graph]) -> Reader:
    """For a format that is one file, and whose layout is settled."""
    return lambda data, path, options, custom: feed_back(
        read(data, path.stem, options, custom), options.states
    )


FORMATS = (
    Format(".tflite", is_tflite, _plain(import_tflite)),
    Format(".onnx", is_onnx, lambda data, path, options, _: import_onnx(data, path, options)),
    Format(".json", is_json, _plain(import_json)),
)


def load(
    path: str | os.PathLike[str],
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    channels_last: bool = False,
    states: Mapping[str, str] | None = None,
) -> Graph:
    """Read a model file. Raises `Error` for one that cannot be compiled.

    `input_shapes` gives the shapes of inputs, by name, where the file leaves sizes open.
    `outputs` names the tensors at which to cut it, and `plugins` files that define operators.
    `channels_last` makes an ONNX model's inputs and outputs NHWC. `states` names, for some outputs,
    the input that each becomes on the next run.
    """
    options = Options(
        input_shapes=input_shapes or {},
        outputs=outputs,
        plugins=plugins,
        channels_last=channels_last,
        states=states or {},
    )
    return import_model(path, options)


def import_model(model: str | os.PathLike[str] | Graph, options: Options) -> Graph:
    require(
        isinstance(model, str | os.PathLike | Graph),
        f"a model is a path or a Graph, and this is of type {type(model).__name__}",
    )
    custom = custom_operators(options.plugins)
    with about(model.name if isinstance(model, Graph) else os.fspath(model)):
        if isinstance(model, Graph):
            graph = feed_back(cut(model, _keeping_states(options)), options.states)
        else:
            graph = read_graph(Path(model), read_model(Path(model)), options, custom)
        verify(graph)
    return graph


def read_graph(path: Path, data: bytes, options: Options, custom: CustomOperators) -> Graph:
    return find_format(path, data).read(data, path, _keeping_states(options), custom)


def _keeping_states(options: Options) -> Options:
    """A model that is cut still needs the outputs that it feeds back."""
    fed_back = [name for name in options.states if name not in options.outputs]
    return replace(options, outputs=[*options.outputs, *fed_back]) if options.outputs else options


def find_format(path: Path, data: bytes) -> Format:
    """The content decides. Failing that the suffix does, and its importer says what is wrong."""
    require(data, "the file is empty")
    if mistake := mistaken_for_model(data):
        raise Error(f"it is {mistake}")
    found = [each for each in FORMATS if each.recognizes(data)]
    found += [each for each in FORMATS if each.suffix == path.suffix.lower()]
    require(found, f"it is not a {' or '.join(each.suffix for each in FORMATS)} model")
    return found[0]


def read_model(path: Path, most_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}") from error
    require(len(data) <= most_bytes, f"it is above the limit of {most_bytes >> 20} MiB")
    return data
