"""Which layers the SMLAD microkernels accept, and their weights as `gemm_loop` reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.dsp import requantize
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import OVERLAID_BITS, Tile
from micro_engine.kernels.isa.thumb.dsp.requantize import Constants, Epilogue
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.packing import as_bytes, block_steps, pack_blocks, panel_blocks

SHUFFLE = np.array([0, 2, 1, 3])  # the order in which two SXTB16 leave the bytes of a word


@dataclass(frozen=True)
class Variant:
    """One choice of epilogue, and of plain or overlaid weights."""

    layer: Gemm
    epilogue: Epilogue
    overlaid: bool

    @property
    def value_dependent(self) -> bool:
        return self.overlaid or self.epilogue.value_dependent

    def tile(self, pixels: int, most_filters: int) -> Tile:
        stored = min(self.layer.group_filters, most_filters)
        filters = stored + stored % 2
        return Tile(pixels, filters, stored, self.overlaid, self.epilogue, self.layer.has_nine_bits)

    def pack(self, tile: Tile, order: Array, panel: int) -> Array | None:
        """`order` has the k for each halfword of input in turn, or -1 for a weight of zero."""
        layer, panels = self.layer, []
        header = layer.output_pixel_bytes, layer.requantization.zero_point
        for blocks in panel_blocks(layer.filters, tile.filters, panel):
            if not (both := self.constants(blocks)):
                return None
            if (weights := self.weights(blocks, order)) is None:
                return None
            steps = as_bytes(block_steps(blocks) * tile.output_bytes)
            panels.append(pack_blocks(header, both[0], weights, both[1], steps))
        return np.concatenate(panels)

    def weights(self, blocks: Array, order: Array) -> Array | None:
        """The bytes of each block's steps, or None if they cannot be overlaid."""
        a, b = (self._bytes[filters].astype(int) for filters in (blocks[:, 0::2], blocks[:, 1::2]))
        halves = (256 * b + (a if self.overlaid else a & 255))[:, :, order.reshape(-1, 2)]
        return as_bytes(halves.swapaxes(1, 2), "<i2") if halves.min() >= -(1 << 15) else None

    def constants(self, blocks: Array) -> tuple[Array, Array] | None:
        """The bytes of each block's first values and of its epilogue's pairs, if they are valid."""
        if not (constants := self._constants):
            return None
        initial, pairs = constants.initial[blocks], constants.pairs[blocks]
        if self.overlaid:
            fits = self.layer.requantization.stays_within(constants.initial, 32 - OVERLAID_BITS)
            if not fits[blocks[:, 1::2]].all():
                return None
            initial[:, 1::2] = (initial[:, 1::2] << OVERLAID_BITS) + initial[:, 0::2]
            pairs[:, 1::2, 1] <<= OVERLAID_BITS * isinstance(self.epilogue, requantize.Fitted)
        if self.layer.has_nine_bits:
            factors = -self.layer.requantization.weight_zero_points[blocks]
            if self.overlaid:
                factors[:, 1::2] = (factors[:, 1::2] << OVERLAID_BITS) + factors[:, 0::2]
            initial = np.hstack([initial, factors])
        return as_bytes(initial), as_bytes(pairs)

    @cached_property
    def _bytes(self) -> Array:
        """Each filter's weights, and then a weight of zero."""
        requant = self.layer.requantization
        return requant.stored(np.pad(requant.filters, ((0, 0), (0, 1))))

    @cached_property
    def _constants(self) -> Constants | None:
        spare = OVERLAID_BITS * self.overlaid
        return self.epilogue.constants(self.layer.requantization, spare=spare)


def variants(layer: Gemm) -> list[Variant]:
    """Best first. There are none for a layer that these microkernels do not accept."""
    epilogues: Sequence[Epilogue] = []
    if layer.takes_int8_to("int8") and not (layer.is_depthwise and layer.channels >= 4):
        epilogues = requantize.epilogues(layer.requantization)
    elif layer.takes_int8_to("int32"):
        epilogues = [requantize.ToInt32()]
    elif layer.takes_int8_to("int16") or layer.dtypes[1:] == ("int8", "int16"):
        is_centred = layer.input.dtype == "int8" or layer.input.zero_point == 0
        epilogues = requantize.int16_epilogues(layer) if is_centred else []
    ways = (True, False) if layer.input.dtype == "int8" else (False,)
    return [Variant(layer, epilogue, overlaid) for epilogue in epilogues for overlaid in ways]
