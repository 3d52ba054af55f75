"""Translates model files to graphs, node by node.

An importer infers every shape and folds constants as it adds nodes. Rewrites of the finished graph
are passes, which `loading.py` runs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from micro_engine.errors import Error, require
from micro_engine.importers.json_graph import import_json, is_json
from micro_engine.importers.mistakes import mistaken_for_model
from micro_engine.importers.onnx import import_onnx, is_onnx
from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.tflite import import_tflite, is_tflite
from micro_engine.importers.translation import Translation
from micro_engine.options import Options

MAX_FILE_BYTES = 1 << 28


class Format(NamedTuple):
    suffix: str
    recognizes: Callable[[bytes], bool]
    translate: Callable[[bytes, Path, Options, CustomOperators], Translation]


FORMATS = (
    Format(".tflite", is_tflite, import_tflite),
    Format(".onnx", is_onnx, import_onnx),
    Format(".json", is_json, import_json),
)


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
            size = path.stat().st_size if path.is_file() else most_bytes  # a pipe tells none
            data = file.read(min(size, most_bytes) + 1)  # this allocates all that it asks for
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}") from error
    require(len(data) <= most_bytes, f"it is above the limit of {most_bytes >> 20} MiB")
    return data
