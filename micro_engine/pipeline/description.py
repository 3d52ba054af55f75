"""Reads a pipeline from TOML, from a mapping of the same form, or from a microWakeWord manifest."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from micro_engine.errors import Error, about, require
from micro_engine.importers.catalog import construct
from micro_engine.pipeline.catalog import AFTER, BEFORE, CHOOSERS
from micro_engine.pipeline.files import read_text
from micro_engine.pipeline.step import After, Before
from micro_engine.spelling import nearest

VERSION = 1
MAX_STEPS = 64  # on each side

_Step = TypeVar("_Step", Before, After)


@dataclass(frozen=True)
class Listed(Generic[_Step]):
    name: str
    place: str  # for messages
    step: _Step


@dataclass(frozen=True)
class Pipeline:
    title: str
    before: tuple[Listed[Before], ...]
    after: tuple[Listed[After], ...]
    folder: Path  # from which the paths in its steps count


def read_pipeline(source: str | os.PathLike[str] | Mapping[str, Any]) -> Pipeline:
    title = "pipeline" if isinstance(source, Mapping) else os.fspath(source)
    with about(title):
        document = source if isinstance(source, Mapping) else _read(Path(source))
        known = ("before", "after", "version")
        for key in document:
            require(key in known, f"it has no key {key!r}{nearest(str(key), known)}")
        version = document.get("version", VERSION)
        require(
            version == VERSION,
            f"it has format version {version!r}, and this micro-engine reads {VERSION}",
        )
        before, after = _steps(document, "before", BEFORE), _steps(document, "after", AFTER)
        require(before or after, "it has no [[before]] or [[after]] steps")
    return Pipeline(title, before, after, Path() if source is document else Path(title).parent)


def _read(path: Path) -> Mapping[str, Any]:
    text, is_json = read_text(path), path.suffix.lower() == ".json"
    try:
        return _from_manifest(json.loads(text)) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid {'JSON' if is_json else 'TOML'}: {error}") from error


def _from_manifest(manifest: object) -> dict[str, Any]:
    """Version 1 of ESPHome's format has a step of 20 ms, and another name for the window."""
    match manifest:
        case {"type": "micro", "micro": {"probability_cutoff": cutoff, **given}, **rest}:
            version, micro = rest.get("version"), dict(given)
            require(version in (1, 2), f"the manifest's version is {version!r}, and must be 1 or 2")
            if version == 1:
                window = micro.get("sliding_window_average_size")
                micro = {"feature_step_size": 20, "sliding_window_size": window}
            for key in ("feature_step_size", "sliding_window_size"):
                require(micro.get(key) is not None, f"the manifest lacks {key}")
            features = {"like": "micro_wake_word", "hop_ms": micro["feature_step_size"]}
            trigger = {"cutoff": cutoff, "window": micro["sliding_window_size"]}
            return {
                "before": [{"step": "microfrontend", **features}],
                "after": [{"step": "trigger", **trigger, "label": rest.get("wake_word", "")}],
            }
    raise Error('it is JSON, but not a microWakeWord manifest with "micro": {"probability_cutoff"}')


def _steps(
    document: Mapping[str, Any],
    side: str,
    known: Mapping[str, type[_Step] | Mapping[str, type[_Step]]],
) -> tuple[Listed[_Step], ...]:
    tables = document.get(side, ())
    require(
        isinstance(tables, Sequence) and all(isinstance(each, Mapping) for each in tables),
        f"{side} must be a list of steps, each under [[{side}]] with two pairs of brackets",
    )
    require(len(tables) <= MAX_STEPS, f"it has more than the limit of {MAX_STEPS} steps")
    steps = []
    for number, table in enumerate(tables, 1):
        keys = dict(table)
        with about(f"[[{side}]] {number}"):
            name = keys.get("step")
            is_misplaced = isinstance(name, str) and name in {*BEFORE, *AFTER} - {*known}
            require(not is_misplaced, f"the step {name!r} belongs on the model's other side")
            kind = known[_choose(keys, "step", known)]
        place = f"[[{side}]] {number}, {name}"
        with about(place):
            if isinstance(kind, Mapping):
                kind = kind[_choose(keys, CHOOSERS[side], kind)]
            _refuse_other_rate(keys, kind)
            steps.append(Listed(str(name), place, construct(kind, keys, noun="key")))
    return tuple(steps)


def _refuse_other_rate(keys: Mapping[str, Any], kind: type) -> None:
    """librosa calls it `sr`, and the key that is nearest by its letters is another one."""
    require(
        not ("sample_rate" in keys and hasattr(kind, "sr")),
        "it has no key 'sample_rate'; librosa's is 'sr'",
    )


def _choose(keys: dict[str, Any], key: str, known: Mapping[str, object]) -> str:
    """Takes `key` out of `keys`."""
    require(key in keys, f"it needs the key {key!r}, one of {', '.join(known)}")
    name = str(keys.pop(key))
    require(name in known, f"there is no {key} {name!r}{nearest(name, known)}")
    return name
