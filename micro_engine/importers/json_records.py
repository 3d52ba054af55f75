"""The JSON format's only definition: each record is an object with these members."""

from dataclasses import dataclass
from typing import Any

from micro_engine.graph import Answer, Quantization, Sensor

FORMAT = "micro-engine graph"
VERSION = 1


@dataclass(frozen=True)
class TensorRecord:
    name: str
    dtype: str
    shape: tuple[int, ...]
    quantization: Quantization | None = None
    data: str | None = None  # a constant's elements: row-major, little-endian, in Base64
    source: tuple[int, int] | None = None  # node and port in the source model


@dataclass(frozen=True)
class NodeRecord:
    name: str
    op: str
    attributes: dict[str, Any]  # with {"float": "inf"} and {"graph": ...} for what JSON lacks
    inputs: tuple[int, ...]  # here and below, tensors go by their index
    outputs: tuple[int, ...]
    origins: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True)
class StateRecord:
    current: int
    next: int
    initial: str  # like a constant's data


@dataclass(frozen=True)
class GraphRecord:
    name: str
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]
    nodes: tuple[NodeRecord, ...]
    tensors: tuple[TensorRecord, ...]
    states: tuple[StateRecord, ...] = ()
    source_outputs: tuple[int, ...] = ()
    sensors: tuple[Sensor, ...] = ()  # these two are written only for a graph that has a pipeline
    answers: tuple[Answer, ...] = ()
    period: int | None = None  # written only if it is above 1
