"""The macros by which a model's header describes its inputs and outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.codegen.names import comment, macro_names, string_literal
from micro_engine.graph import Answer, Port, Sensor, TensorType
from micro_engine.kernels.source import C_TYPES

_MEANINGS = {
    "audio": "the next samples of mono PCM",
    "rows": "the next rows of the stream",
    "hops": "the next rows of the stream",
    "trigger": "1 in the run that detects",
    "classes": "best first",
    "scores": "of those classes",
    "boxes": "x0, y0, x1, y1, score and class, best first",
    "count": "of those boxes",
    "label": "an index into the labels",
    "by_class": "a score for each of the labels",
}


@dataclass(frozen=True)
class Interface:
    """What the header says beyond the program's own types."""

    sensors: tuple[Sensor, ...] = ()
    answers: tuple[Answer, ...] = ()
    is_updatable: bool = False  # another image may have other scales, so they get no macros
    period: int = 1  # that of the graph


@dataclass(frozen=True)
class PortView:
    description: str
    prefixes: tuple[str, ...]  # its position, and its name where it has a usable one
    macros: dict[str, object]
    labels: tuple[str, ...]  # as C strings


def port_views(
    ports: Sequence[Port], roles: Sequence[Sensor | Answer], has_scales: bool
) -> Iterator[PortView]:
    words = macro_names([port.name for port in ports])
    for index, ((name, tensor), word) in enumerate(zip(ports, words, strict=True)):
        role = next((each for each in roles if each.port == name), None)
        macros = {"INDEX": index} | _of_type(tensor.type, has_scales)
        labels = role.labels if isinstance(role, Answer) else ()
        if labels:
            macros["LABEL_COUNT"] = len(labels)
        if isinstance(role, Sensor) and (rate := role.sample_rate):
            macros["SAMPLE_RATE"] = int(rate) if rate == int(rate) else _float(rate)
        yield PortView(
            comment(f'"{name}", {tensor.type}{f": {_meaning(role)}" if role else ""}'),
            (str(index), word) if word else (str(index),),
            macros,
            tuple(map(string_literal, labels)),
        )


def _of_type(type_: TensorType, has_scales: bool) -> dict[str, object]:
    macros: dict[str, object] = {
        "TYPE": C_TYPES[type_.dtype],
        "ELEMENTS": type_.size,
        "BYTES": type_.bytes,
        "RANK": type_.rank,
    }
    macros |= {f"DIM_{axis}": size for axis, size in enumerate(type_.shape)}
    if has_scales:
        macros["SCALE"] = _float(type_.scale if type_.quantization else 0)
        macros["ZERO_POINT"] = f"({point})" if (point := type_.zero_point) < 0 else point
    return macros


def _float(value: float) -> str:
    """The shortest C constant that is exactly this float32."""
    return f"{np.float32(value)!s}f"


def _meaning(role: Sensor | Answer) -> str:
    if isinstance(role, Sensor) and role.kind == "frame":
        return f"a frame of {role.format}"
    return (
        "a clip of mono PCM" if isinstance(role, Sensor) and role.is_clip else _MEANINGS[role.kind]
    )
