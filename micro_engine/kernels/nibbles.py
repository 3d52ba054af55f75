"""The four-bit form of any microkernel's panels, which an `Unpacker` turns back as it stages them.

A panel in that form opens with its size in bytes, and the rest of it is runs:

    uint16 copied, uint16 expanded     both count words
    `copied` words, which stay as they are: headers, biases, multipliers
    `expanded` words of nibbles, which become twice as many words

The runs are found in the bytes that the microkernel has packed, wherever the unpacker can give
those back exactly. So nothing here knows a layout, and no value can be lost.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.microkernel import STAGE, Microkernel, Staging, Unpacker
from micro_engine.kernels.packing import as_bytes
from micro_engine.kernels.source import c_function
from micro_engine.program import title_of

_Microkernel = TypeVar("_Microkernel", bound=Microkernel)
_LEAST_RUN_WORDS = 4  # before packing; a shorter run would save no more than its counts take
_MOST_WORDS = 0xFFF0  # that a count can hold, in whole units of any unpacker
_PANEL_CYCLES = 60  # for the calls


def unpacked_when_staged(layer: FourBitGemm, microkernel: _Microkernel) -> _Microkernel:
    """The same microkernel, with its panels in their four-bit form."""
    unpacker, size, own = microkernel.unpacker, microkernel.panel_bytes, microkernel.staging
    assert unpacker and microkernel.pack
    cycles = layer.panels * (_PANEL_CYCLES + size * unpacker.cycles)
    staging = Staging(unpacker.code, size, cycles, is_needed=True)
    if own and own.is_needed:
        # The panel is unpacked to the end of the room, and widened from there to its start. The
        # writes move faster than the reads, so `at` leaves them one step apart at the very end.
        at = own.bytes - size + own.step_bytes
        title = f"unpack_{title_of(own.code.name)}"
        names = {"unpack": unpacker.code.name, "widen": own.code.name}
        code = c_function(
            "generic/unpack_and_widen", title, STAGE, unpacker.code, own.code, at=at, **names
        )
        staging = Staging(code, at + size, cycles + own.cycles, is_needed=True)
    pack = partial(_pack, microkernel.pack, layer.panels, size, unpacker)
    return replace(microkernel, pack=pack, staging=staging)


def _pack(
    pack: Callable[[], Array | None], count: int, panel_bytes: int, unpacker: Unpacker
) -> Array | None:
    if (packed := pack()) is None:
        return None
    assert packed.nbytes == count * panel_bytes, "a microkernel misstates its panel's size"
    return narrow(packed.view(np.uint8).reshape(count, -1), unpacker)


def narrow(panels: Array, unpacker: Unpacker) -> Array:
    """Rows of bytes in their four-bit form. Empty runs fill them up to one size."""
    bodies = [_runs(panel, unpacker) for panel in panels]
    narrowed = np.zeros((len(bodies), 4 + max(map(len, bodies))), np.uint8)
    narrowed[:, :4] = as_bytes([narrowed.shape[1]])
    for row, body in zip(narrowed, bodies, strict=True):
        row[4 : 4 + len(body)] = body
    return narrowed.ravel()


def _runs(panel: Array, unpacker: Unpacker) -> Array:
    lanes = panel.view(f"<u{unpacker.lane_bytes}")
    nibbles = (lanes + int.from_bytes(b"\x08" * unpacker.lane_bytes)).view(np.uint8)
    fits = (nibbles < 16).reshape(-1, 4).all(1)
    edges = np.flatnonzero(np.diff(fits, prepend=False, append=False)).reshape(-1, 2)
    spans = [
        (start, min(end - start, _MOST_WORDS))
        for first, end in edges[edges[:, 1] - edges[:, 0] >= _LEAST_RUN_WORDS].tolist()
        for start in range(first, end, _MOST_WORDS)
    ]
    unit, done, parts = unpacker.unit_bytes // 2, 0, []  # the words that a unit expands to
    spans = [(start, words - words % unit) for start, words in spans if words >= unit]
    for start, words in [*spans, (len(fits), 0)]:
        while done < start + words:
            copied = min(start - done, _MOST_WORDS)
            middle = done + copied
            end = middle + words * (middle == start)
            low, high = (
                nibbles[4 * middle : 4 * end].reshape(-1, 2, unpacker.unit_bytes).swapaxes(0, 1)
            )
            parts += [
                as_bytes([[copied, (end - middle) // 2]], "<u2")[0],
                panel[4 * done : 4 * middle],
                (low | high << 4).ravel() ^ 0x88 * unpacker.is_signed,
            ]
            done = end
    return np.concatenate(parts)
