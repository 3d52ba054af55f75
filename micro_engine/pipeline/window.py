"""The step `window`: a model sees the latest rows of a stream, of which each run brings a few."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Graph, Tensor, TensorType
from micro_engine.ops.composite import reshape, take
from micro_engine.pipeline.splicing import Inlet, Splice
from micro_engine.pipeline.step import Before, Timing


def slide(splice: Splice, new: Tensor, rows: int, first_row: Array) -> Tensor:
    """The latest `rows` rows, which end with `new`. Before the stream, each is `first_row`."""
    kept = rows - new.shape[0]
    if not kept:
        return new
    initial = np.broadcast_to(first_row, (kept, *new.shape[1:]))
    old = splice.state("history", initial, new.type.quantization)
    joined = splice.emit(ops.Concatenate(0), old, new)
    splice.keep(old, take(splice.emit, joined, {0: range(rows - kept, rows)}))
    return joined


@dataclass(frozen=True, kw_only=True)
class Window(Before):
    hop: int
    channels: int | None = None
    layout: Literal["channels_last", "channels_first"] = "channels_last"
    sample_rate: float = 0  # rows a second

    def attach(self, inlet: Inlet) -> Graph:
        require(0 <= self.sample_rate <= 1e9, f"sample_rate is {self.sample_rate}")
        _, channels = self._shape(inlet.whole)
        rows = inlet.type.size // channels
        require(
            not inlet.hops or self.hop * channels == inlet.type.size,
            f"hop is {self.hop}, and --hop gives the model {inlet.type}; leave --hop out",
        )
        require(
            0 < self.hop <= rows,
            f"hop is {self.hop}, and the model's input {inlet.type} has {rows} rows of {channels}"
            f"{self._advice(inlet.type)}",
        )
        hoisted = inlet.hoist((rows, channels), (1, 0) if self.layout == "channels_first" else ())
        type_ = replace(inlet.type, shape=(1, self.hop, channels))
        new = inlet.open(type_, "rows", sample_rate=self.sample_rate)
        zeros = inlet.emit.constant([type_.zero_point] * channels, type_.dtype, type_.quantization)
        new = hoisted(inlet.emit, reshape(inlet.emit, new, type_.shape[1:]))
        return inlet.deliver(slide(inlet, new, rows, hoisted(inlet.emit, zeros).value))

    def timing(self, wanted: TensorType) -> Timing:
        rows, _ = self._shape(wanted)
        return Timing.of(wanted, rows, self.hop, is_last=self.layout == "channels_first")

    def _advice(self, wanted: TensorType) -> str:
        has_two = sum(size > 1 for size in wanted.shape) == 2
        return '; see the key layout, for "channels_first"' * (
            has_two and self.layout == "channels_last"
        )

    def _shape(self, wanted: TensorType) -> tuple[int, int]:
        """The rows and the channels. An input with one long axis has one channel, unless told."""
        sizes = [size for size in wanted.shape if size > 1]
        require(len(sizes) <= 2, f"the model's input {wanted} has more axes than rows and channels")
        own = sizes[self.layout == "channels_last"] if len(sizes) == 2 else None
        channels = (own or 1) if self.channels is None else self.channels
        require(
            channels > 0 and own in (None, channels) and wanted.size % channels == 0,
            f"it gives [rows, {channels}], and the model's input is {wanted}{self._advice(wanted)}",
        )
        return wanted.size // channels, channels
