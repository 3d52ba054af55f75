"""Takes a model's bytes out of C or C++ source, as `xxd -i` and its like write them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from micro_engine.errors import Error, about, require
from micro_engine.importers.c_source.arrays import Array, arrays
from micro_engine.importers.c_source.preprocessing import Source, as_text, preprocess

MAX_MODELS = 64  # in one file
MAX_MARKS = 1 << 21  # quotes, slashes, braces and hashes, each of which takes a step of Python

_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".ino", ".inc")
_SNIFFED = 1 << 12  # of a file's first bytes, which tell text from anything else

_INCLUDED_DATA = re.compile(
    rb'(?:=\s*+\{\s*+(?:include|embed)|INCBIN\s*+\([^()"]{0,128}+)\s*+"(\d+)"'
)
_EXTERN = re.compile(rb"\bextern\s[^;\[]{0,128}?(?:char|int8_t|byte)\b[^;\[]{0,128}?\b(\w++)\s*+\[")


class Embedded(NamedTuple):
    data: bytes
    name: str  # for the generated library


def embedded_model(
    path: Path, data: bytes, wanted: str | None, formats: Sequence[Callable[[bytes], bool]]
) -> Embedded | None:
    """The model in a file of C, or the one in its array `wanted`. None if the file is not C.

    `formats` know a model by its first bytes. A later one counts only if no earlier one is found.
    """
    if b"\0" in as_text(data[:_SNIFFED]):
        return None
    text = as_text(data)
    require(
        sum(map(text.count, b"\"'/{#")) <= MAX_MARKS,
        f"it is text with more than the limit of {MAX_MARKS:,} quotes, slashes, braces and hashes",
    )
    source = preprocess(text)
    if b"byte{" in source.code:
        source = source._replace(code=re.sub(rb"byte\{([^{}]{1,32})\}", rb"(\1)", source.code))
    for recognizes in formats:
        if found := list(islice(arrays(source, recognizes), MAX_MODELS + 1)):
            require(len(found) <= MAX_MODELS, f"it holds more than {MAX_MODELS} models")
            array = _choose(found, wanted)
            with about(f"the array {array.name!r}" if array.name else "its list of bytes"):
                return Embedded(array.read(), _library_name(wanted or path.stem))
    if path.suffix.lower() in _SUFFIXES or re.search(rb"\]\s*+[=;]", source.code):
        raise Error(f"it is C source without a model; {_whereabouts(path, source)}")
    return None


def _choose(found: Sequence[Array], wanted: str | None) -> Array:
    """Arrays of one name, in namespaces or in the branches of an #if, go by `NAME:LINE`."""
    found = list({(each.name, each.elements): each for each in found}.values())
    uses = Counter(each.name for each in found)
    labels = {
        f"{each.name}:{each.source.line(each.start)}" if uses[each.name] > 1 else each.name: each
        for each in found
    }
    if wanted is None and len(found) == 1:
        return found[0]
    listed = ", ".join(label or "one without a name" for label in labels)
    require(
        wanted is not None, f"it holds {len(found)} models: {listed}; pick one with --array NAME"
    )
    require(wanted in labels, f"--array {wanted!r} is none of its models, which are: {listed}")
    return labels[wanted or ""]


def _library_name(name: str) -> str:
    """Without what the generators add, so that `g_kws_model_data` is `kws` as `kws.tflite` is."""
    ending = r"(?<=.)([_.](model_data|data|tflite|onnx))+$"
    return re.sub(ending, "", name.partition(":")[0][:256].removeprefix("g_"))


def _whereabouts(path: Path, source: Source) -> str:
    """Which file to give in its place."""
    if included := _INCLUDED_DATA.search(source.code):
        name = source.strings[int(included[1])][:256].decode(errors="replace")
        return f"its bytes come from {name!r}, so give that file"
    if declared := _EXTERN.search(source.code):
        siblings = [path.with_suffix(suffix) for suffix in _SUFFIXES[:4] if suffix != path.suffix]
        beside = next((f", which may be {each}" for each in siblings if each.is_file()), "")
        name = declared[1][:256].decode()
        return f"it only declares {name!r}, so give the file that defines that array{beside}"
    return (
        "no array in it begins as a .tflite file does, with 'TFL3' in bytes 4 to 7. Give the file "
        "that holds the model's bytes. Code that another compiler generated, such as Edge "
        "Impulse's EON, has none: export the .tflite file"
    )
