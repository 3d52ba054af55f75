"""Pads a clip or a run of audio, with no second copy in RAM and no table of its length in flash."""

from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Emitter, Tensor
from micro_engine.ops.composite import pad_from_inside, reshape, take
from micro_engine.pipeline.splicing import Splice
from micro_engine.pipeline.window import slide

_LINE_SAMPLES = range(512, 31, -1)
_LEAST_PADDED_SAMPLES = 4096


class Padding(NamedTuple):
    """Samples that a library puts around a clip."""

    before: int
    after: int
    mode: str = "constant"  # as NumPy names it; "constant" gives zeros


def padded(emit: Emitter, clip: Tensor, padding: Padding) -> Tensor:
    """The two ends are slices of the clip, unless it is so short that they repeat it."""
    (before, after, mode), (size,) = padding, clip.shape
    if not (before or after):
        return clip
    if mode != "constant" and not 0 < min(before, after) <= max(before, after) < size - 1:
        return pad_from_inside(emit, clip, [(before, after)], mode)
    ends = _ends(emit, clip, padding)
    signal, start = _among_zeros(emit, clip, before, after)
    for end, place in zip(ends, (start - before, start + size), strict=False):
        signal = emit(ops.UpdateSlice(0), signal, end, emit.constant(place))
    return take(emit, signal, {0: range(start - before, start + size + after)})


def after_history(splice: Splice, new: Tensor, kept: int) -> Tensor:
    """The last `kept` samples of the runs before, and then the `new` ones.

    A sliding state would hold a copy of all new samples, so many of them are padded in place.
    """
    emit, (size,) = splice.emit, new.shape
    if size < max(_LEAST_PADDED_SAMPLES, kept) or not kept:
        return slide(splice, new, kept + size, np.zeros((), np.int16))
    # It is kept backwards. A forward slice is a view, which would keep all samples until the end.
    history = splice.state("history", np.zeros(kept, np.int16))
    splice.keep(history, take(emit, new, {0: range(size - 1, size - 1 - kept, -1)}))
    signal, start = _among_zeros(emit, new, kept, 0)
    earlier = take(emit, history, {0: range(kept - 1, -1, -1)})
    signal = emit(ops.UpdateSlice(0), signal, earlier, emit.constant(start - kept))
    return take(emit, signal, {0: range(start - kept, start + size)})


def _ends(emit: Emitter, clip: Tensor, padding: Padding) -> list[Tensor]:
    (before, after, mode), (size,) = padding, clip.shape
    ranges = {
        "constant": (),
        "reflect": (range(before, 0, -1), range(size - 2, size - 2 - after, -1)),
        "symmetric": (range(before - 1, -1, -1), range(size - 1, size - 1 - after, -1)),
        "wrap": (range(size - before, size), range(after)),
        "edge": (range(1), range(size - 1, size)),
    }
    ends = [take(emit, clip, {0: each}) for each in ranges[mode]]
    if mode == "edge":
        pairs = zip((before, after), ends, strict=True)
        return [emit(ops.BroadcastTo((count,)), end) for count, end in pairs]
    return ends


def _among_zeros(emit: Emitter, clip: Tensor, before: int, after: int) -> tuple[Tensor, int]:
    """The clip with at least so many zeros around it, and the index at which it starts.

    It is padded as whole lines, since the result can then overlap it. The zeros beyond `before`
    must be an even number, so that the slice which drops them needs no copy.
    """
    (size,) = clip.shape
    line = next((n for n in _LINE_SAMPLES if size % n == 0 and -before % n % 2 == 0), 0)
    if not line:
        return emit(ops.Pad(((before, after),)), clip), before
    amounts = -(-before // line), -(-after // line)
    lines = emit(ops.Pad((amounts, (0, 0))), reshape(emit, clip, (size // line, line)))
    return reshape(emit, lines, (lines.type.size,)), amounts[0] * line
