"""Checks the values of keys. Each function gives back the value that holds."""

from dataclasses import fields
from typing import Any, Literal, TypeVar

from micro_engine.errors import require
from micro_engine.ops.spectrum import MAX_FFT_LENGTH
from micro_engine.pipeline.audio import MAX_SAMPLES

Off = Literal["none"] | None  # TOML has no None

MAX_BANDS = 1024
MAX_SAMPLE_RATE = 1_000_000
MAX_POWER = 8  # that of the largest bin of the longest FFT is still a finite float
LEAST_NORMAL, HUGE = 1e-37, 1e30  # within the range of float32

_Number = TypeVar("_Number", int, float)


def within(key: str, value: _Number, least: float, most: float) -> _Number:
    require(
        least <= value <= most, f"{key} is {value}, and must be from {least:.10g} to {most:.10g}"
    )
    return value


def length(key: str, value: int | None, default: int = 0, most: int = MAX_FFT_LENGTH) -> int:
    """Of a frame, a window or an FFT."""
    return within(key, default if value is None else value, 1, most)


def hop(key: str, value: int | None, default: int = 0) -> int:
    return length(key, value, default, MAX_SAMPLES)


def optional(key: str, value: float | Off) -> float | None:
    return None if value is None or isinstance(value, str) else within(key, value, 0, HUGE)


def band(keys: tuple[str, str], low: float, high: float, most: float) -> tuple[float, float]:
    """The lowest and the highest frequency of a mel scale."""
    low, high = within(keys[0], low, 0, most), within(keys[1], high, 0, most)
    require(high - low >= 1, f"{keys[1]} is {high}, and must be at least 1 Hz above {keys[0]}")
    return low, high


def changed(step: Any) -> set[str]:
    """The keys whose values are not their defaults."""
    return {field.name for field in fields(step) if getattr(step, field.name) != field.default}


def refuse_unused(step: Any, keys: tuple[str, ...], reason: str) -> None:
    for key in keys:
        require(key not in changed(step), f"{key} has no effect with {reason}")
