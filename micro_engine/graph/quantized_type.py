"""The element type of a quantised tensor."""

from typing import NamedTuple

from micro_engine.graph.types import Quantization


class QuantizedType(NamedTuple):
    """An integer type with its scales and zero points."""

    dtype: str
    quantization: Quantization
