"""What all audio steps share: the history of samples and of frames, and the model's layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Graph, Tensor, TensorType
from micro_engine.ops.composite import reshape
from micro_engine.pipeline.padding import Padding, after_history, padded
from micro_engine.pipeline.splicing import Inlet
from micro_engine.pipeline.step import Before, Timing
from micro_engine.pipeline.window import slide

Layout = Literal["frames_first", "features_first"]

MAX_SAMPLES = 1 << 24  # of one run


@dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """One library's way from samples to features."""

    sample_rate: float
    length: int  # of a frame, in samples
    hop: int
    features: int  # of a frame
    layout: Layout = "frames_first"  # the library's own
    # From the int16 [samples] of some whole frames to [frames, features], in the element type of
    # the model's input: see `Inlet.stored`.
    of_signal: Callable[[Inlet, Tensor], Tensor]
    # The rest of the work, if a frame's features depend on all the frames that the model sees.
    # `of_signal` then gives whatever rows this takes.
    of_all_frames: Callable[[Inlet, Tensor], Tensor] | None = None
    paddings: tuple[Padding, ...] = ()  # of a clip, innermost first. A stream has none.


@dataclass(frozen=True, kw_only=True)
class AudioStep(Before):
    """A run takes the next samples of a stream, or else a whole clip as training did."""

    frames_per_run: int | None = None
    samples: int | None = None  # of a clip
    layout: Layout | None = None

    def front_end(self) -> FrontEnd:
        raise NotImplementedError

    def attach(self, inlet: Inlet) -> Graph:
        front_end, emit = self.front_end(), inlet.emit
        _, layout = self._fit(front_end, inlet.whole)
        frames = inlet.type.size // front_end.features
        if inlet.hops:
            require(self.samples is None, "--streaming takes a stream, and samples is for clips")
            require(
                not front_end.of_all_frames,
                'under --streaming no run has all the frames; set top_db = "none" and a fixed ref',
            )
        if inlet.hops or inlet.has_state:
            require(
                (self.frames_per_run or frames) * front_end.features == inlet.type.size,
                f"frames_per_run is {self.frames_per_run}, and a model with state takes all of "
                f"its input {inlet.type} in each run",
            )
        order = (1, 0) if layout == "features_first" else ()
        hoisted = inlet.hoist((frames, front_end.features), order)
        if clip := self._clip_samples(
            front_end, frames, is_streaming=inlet.has_state or bool(inlet.hops)
        ):
            inlet.has_memory = False
            signal = _open(inlet, front_end, clip)
            for padding in front_end.paddings:
                signal = padded(emit, signal, padding)
        else:
            new = frames if self.frames_per_run is None else self.frames_per_run
            require(
                0 < new <= frames,
                f"frames_per_run is {new}, and the model's input {inlet.type} has {frames} frames",
            )
            signal = _open(inlet, front_end, new * front_end.hop)
            history = max(front_end.length - front_end.hop, 0)
            signal = after_history(inlet, signal, history)

        def of_signal(inlet: Inlet, signal: Tensor) -> Tensor:
            rows = front_end.of_signal(inlet, signal)
            return rows if front_end.of_all_frames else hoisted(inlet.emit, rows)

        rows = of_signal(inlet, signal)
        if rows.shape[0] < frames:
            rows = slide(inlet, rows, frames, _of_silence(inlet, front_end, of_signal))
        if front_end.of_all_frames:
            rows = hoisted(emit, front_end.of_all_frames(inlet, rows))
        return inlet.deliver(rows)

    def timing(self, wanted: TensorType) -> Timing:
        frames, layout = self._fit(self.front_end(), wanted)
        return Timing.of(wanted, frames, self.frames_per_run, is_last=layout == "features_first")

    def _fit(self, front_end: FrontEnd, wanted: TensorType) -> tuple[int, Layout]:
        """The frames in the model's input, and its layout. Where both fit, the library's holds."""
        features, sizes = front_end.features, [size for size in wanted.shape if size > 1]
        frames = wanted.size // features
        shapes: dict[Layout, list[int]] = {
            "frames_first": [frames, features],
            "features_first": [features, frames],
        }
        layouts = [self.layout] if self.layout else [front_end.layout, *shapes]
        fitting = [each for each in layouts if len(sizes) <= 1 or sizes == shapes[each]]
        given = f"{features}, frames" if layouts[0] == "features_first" else f"frames, {features}"
        require(
            fitting and wanted.size % features == 0,
            f"it gives [{given}], and the model's input is {wanted}",
        )
        return frames, fitting[0]

    def _clip_samples(self, front_end: FrontEnd, frames: int, is_streaming: bool) -> int:
        """0 for a stream. A library that pads its clips can be matched only on whole clips.

        Clips of several lengths have as many frames. The default is a whole number of hops.
        """
        hop, added = front_end.hop, sum(each.before + each.after for each in front_end.paddings)
        if self.samples is None and (
            is_streaming or frames == 1 or self.frames_per_run is not None or not added
        ):
            return 0
        require(
            self.frames_per_run is None, "give samples for clips, or frames_per_run for a stream"
        )
        most = frames * hop + front_end.length - added - 1
        require(most > 0, f"its padding alone gives more than the model's {frames} frames")
        least = max(most - hop + 1, 1)
        samples = (most - most % hop or most) if self.samples is None else self.samples
        require(
            least <= samples <= most,
            f"samples is {samples}, and the model's {frames} frames take {least} to {most}",
        )
        return samples


def _open(inlet: Inlet, front_end: FrontEnd, samples: int) -> Tensor:
    require(
        samples <= MAX_SAMPLES, f"a run takes {samples} samples, above the limit of {MAX_SAMPLES}"
    )
    details = {"sample_rate": float(front_end.sample_rate), "is_clip": not inlet.has_memory}
    pcm = inlet.open(TensorType("int16", (1, samples)), "audio", **details)
    return reshape(inlet.emit, pcm, (samples,))


def _of_silence(
    inlet: Inlet, front_end: FrontEnd, of_signal: Callable[[Inlet, Tensor], Tensor]
) -> Array:
    """The row of a frame of zeros. All its operands are constants, so it is worked out here."""
    inlet.has_memory = False
    row = of_signal(inlet, inlet.emit.constant(np.zeros(front_end.length), "int16")).value
    inlet.has_memory = True
    return row
