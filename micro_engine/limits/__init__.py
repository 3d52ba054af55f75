"""A program's RAM and flash footprint, and the search for the fastest program that fits."""

from micro_engine.limits.footprint import flash_bytes, ram_bytes
from micro_engine.limits.search import lower_within_limits

__all__ = ["flash_bytes", "lower_within_limits", "ram_bytes"]
