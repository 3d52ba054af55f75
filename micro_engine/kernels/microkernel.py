"""The contract between microkernels and drivers.

A microkernel's file has a function `microkernels(layer)`, whose annotation names the kind of layer.
It yields nothing for a layer that it does not accept, and else one of these records for each
variant. The kind of layer and the record's class together choose the driver. The C types of their
functions are in `prototypes`.

A microkernel's cycles are counted from its instructions, by its core's timing tables.
"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.source import Prototype
from micro_engine.program import Code

STAGE = Prototype(
    "me_stage_fn",
    "void *staged, const void *panel",
    "Copies a panel of packed weights to scratch, in the form that the microkernel reads.",
)

# The code of a driver's loop over panels. A GEMM that leaves room in the cache for this and for its
# `STAGE` function does not have to be fetched again for each panel.
PANEL_LOOP_BYTES = 130


class Staging(NamedTuple):
    """How a panel of packed weights gets to scratch, where reading it again costs no waiting.

    A panel has the weights of some filters, and opens with its size in bytes.
    """

    code: Code  # a `STAGE` function
    bytes: int  # of scratch, for the largest panel
    cycles: float  # an estimate for all panels
    is_needed: bool = False  # it widens or transforms them, so they cannot be read from flash
    step_bytes: int = 0  # the most that it writes before it has read all that they are made of


class Unpacker(NamedTuple):
    """A `STAGE` function for panels in the four-bit form of `kernels/nibbles.py`."""

    code: Code
    cycles: float  # for each byte that it writes
    unit_bytes: int = 4  # the low nibbles of so many bytes come first, and then their high ones
    lane_bytes: int = 1  # with 2, a negative weight borrows from the byte above it
    is_signed: bool = False  # a nibble is in two's complement, and not its weight plus 8


@dataclass(frozen=True)
class Microkernel:
    """An inner loop, made for one layer, that reads its input where the driver points it."""

    code: Code
    cycles: float  # an estimate of all its calls for the layer
    pack: Callable[[], Array | None] | None = None  # None from it: not valid for these values
    _: KW_ONLY
    tile: int = 1  # the pixels that it computes at once
    value_dependent: bool = False  # as for a `Candidate`
    staging: Staging | None = None  # unless it is needed, the driver also tries without it
    clamps: bool = False  # it applies the activation itself. If not, it saturates to int8.
    has_pitch: bool = False  # a GEMM whose pixels of output are `Gemm.output_pixel_bytes` apart
    is_compact: bool = False  # as for a `Candidate`
    packed_bytes: int = 0  # of what `pack` gives; with 0, the driver estimates them
    # With these two, a GEMM whose `pack` gives `Gemm.panels` panels also takes four-bit weights.
    unpacker: Unpacker | None = None
    panel_bytes: int = 0

    def constants(self) -> Array | None:
        """Packed now, for an operand that a driver always passes. None if they are not valid."""
        return self.pack() if self.pack else np.zeros(1, np.int8)


@dataclass(frozen=True, kw_only=True)
class LineMicrokernel(Microkernel):
    """A `LINE` function for a depthwise window that is three lines high."""

    contiguous: Code | None = None  # a faster one, for lines that follow each other in memory


@dataclass(frozen=True, kw_only=True)
class BufferedMicrokernel(Microkernel):
    """A `GEMM` function that reads one layout of the im2col buffer."""

    counts_tiles: bool = False  # its `count` is in whole tiles, not in pixels
    remainder: Code | None = None  # then, the function for pixels that do not fill a tile
    spare_bytes: int = 0  # of scratch beyond the buffer, which it reads or uses


@dataclass(frozen=True, kw_only=True)
class WinogradMicrokernel(BufferedMicrokernel):
    """It reads the im2col buffer's segments only after `transform`, and computes whole tiles."""

    transform: Code
    transformed_bytes: int  # of one segment of one tile; a tile's segments follow each other
    transform_cycles: float  # likewise


@dataclass(frozen=True, kw_only=True)
class Gemv(Microkernel):
    """A `GEMV` function. Its `pack` depends on the weights alone, so layers with the same weights
    and different scales, as the steps of an unrolled RNN are, share one copy of them."""

    pack_constants: Callable[[], Array | None]  # biases and requantisation
    constant_bytes: int  # an estimate
    layout: str = ""  # a name, if its `pack` differs from that of the target's other GEMVs


@dataclass(frozen=True, kw_only=True)
class FourBitGemv(Gemv):
    """One that multiplies nibbles as they come from flash, so it needs no scratch."""


class Im2colGemm(NamedTuple):
    """A GEMM whose input is first copied to an im2col buffer. The driver proposes the layouts."""

    microkernels: Callable[[Im2col], Iterable[BufferedMicrokernel]]
    tile: int  # the buffer holds a multiple of this many pixels
    copy: Code
    fill: Code | None
    copy_cycles: float  # for each byte of input
    widening: int = 1  # the bytes of the buffer for each byte of input
    is_paired: bool = False  # `copy` puts two pixels in each word, and writes the padding too
    block: int = 0  # if its filters may be split into panels, each has a multiple of this many
    staged_widening: int = 1  # the bytes of a staged panel for each byte of weights
    has_pitch: bool = False  # as for a `Microkernel`


@dataclass(frozen=True, kw_only=True)
class IndirectGemm(Microkernel):
    """A `GEMM` function for three or six pixels, whose inputs `gather` finds through pointers."""

    gather: Code
    remainder: Code | None  # if `tile` is six, the function for up to three pixels
    buffer_words: int
    load_cycles: int  # the core's, by which the driver estimates its own work


AnyMicrokernel = Microkernel | Im2colGemm
