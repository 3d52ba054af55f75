"""Translates model files to graphs, node by node.

An importer infers every shape and folds constants as it adds nodes. Rewrites of the finished graph
are passes, which `loading.py` runs.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from micro_engine.errors import Error, require
from micro_engine.importers.c_source import embedded_model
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


class Contents(NamedTuple):
    """The model in a file."""

    format: Format
    data: bytes
    name: str | None = None  # if it was an array in C source, what to call it


def find_model(path: Path, data: bytes, array: str | None = None) -> Contents:
    """The content decides. Failing that the suffix does, and its importer says what is wrong."""
    require(data, "the file is empty")
    if mistake := mistaken_for_model(data):
        raise Error(f"it is {mistake}")
    is_plain = is_tflite(data) or is_onnx(data) or re.match(rb'\s*+\{\s*+"', data)
    if not is_plain and (embedded := embedded_model(path, data, array, (is_tflite, _begins_onnx))):
        return Contents(next(each for each in FORMATS if each.recognizes(embedded.data)), *embedded)
    found = [each for each in FORMATS if each.recognizes(data)]
    found += [each for each in FORMATS if each.suffix == path.suffix.lower()]
    require(found, f"it is not a {' or '.join(each.suffix for each in FORMATS)} model")
    require(array is None, "--array picks a model in C source, and this file is not that")
    return Contents(found[0], data)


def _begins_onnx(data: bytes) -> bool:
    """Among arrays of any kind, the field after the version has to be a model's too."""
    return is_onnx(data) and len(data) > 2 and data[2] in b"\x12\x1a\x22\x28\x32\x3a"


def read_model(path: Path, most_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size if path.is_file() else most_bytes  # a pipe tells none
            data = file.read(min(size, most_bytes) + 1)  # this allocates all that it asks for
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}") from error
    require(len(data) <= most_bytes, f"it is above the limit of {most_bytes >> 20} MiB")
    return data
