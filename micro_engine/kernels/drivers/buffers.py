"""The layouts of im2col buffer, and the panels of filters, that are worth trying for a layer.

Lowering weighs each one's speed against its size.
"""

from collections.abc import Iterator
from math import ceil

from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Im2colGemm

# A buffer holds at least one tile, so the first size stands for the smallest possible.
_SIZES = (0, 320, 640, 1280, 2560, 5120, 10240, 20480, 40960)
_MOST_WITHOUT_PANELS = 5120  # for each line; more pays only where every filling stages the weights
_MOST_LINES, _MOST_PARTS = 8, 32  # these only bound the search
_SEGMENT_BYTES = 40  # starting a segment takes about as long as copying this many
_LEAST_TILES = 3  # that a panel has to serve for each time that it is staged


def buffers(layer: Gemm, gemm: Im2colGemm) -> Iterator[Im2col]:
    """For each size the layout that copies least, with all filters at once and in panels."""
    smallest = Im2col(layer, gemm.tile, gemm.widening)
    layouts = sorted(_layouts(smallest), key=_copy_cost)
    # A depth-first run calls for one line at a time, and has little RAM.
    single_lines = [each for each in layouts if each.lines == 1]
    best = [
        next((each for each in among if each.bytes <= size), smallest)
        for among, sizes in ((layouts, _SIZES), (single_lines, _SIZES[:4]))
        for size in sizes
    ]
    for buffer in {(each.pixels, each.lines): each for each in best}.values():
        most = max(_MOST_WITHOUT_PANELS * buffer.lines, 4 * smallest.bytes)
        if isinstance(layer, FourBitGemm):  # which is in panels already
            if layer.panels > 1 or buffer.bytes <= most:
                yield buffer
            continue
        if buffer.bytes <= most:
            yield buffer
        if panel := _panel(buffer, gemm):
            yield Im2col(layer, buffer.pixels, gemm.widening, buffer.lines, panel)


def _layouts(smallest: Im2col) -> Iterator[Im2col]:
    """Each takes a line in fillings of about the same width."""
    layer, tile, widening, y = smallest.layer, smallest.pixels, smallest.widening, smallest.y
    line_tiles = ceil(smallest.line_pixels / tile)
    tile_bytes = max(Im2col(layer, 2 * tile, widening).bytes - smallest.bytes, 1)
    parts = {
        ceil(line_tiles / (1 + max(size - smallest.bytes, 0) // tile_bytes)) for size in _SIZES
    }
    heights = {1}
    # Where windows overlap vertically, several output lines can share one filling.
    if y.dilation == 1 and y.stride < y.taps and smallest.line_segments == 1:
        heights = {ceil(y.outputs / ceil(y.outputs / h)) for h in range(1, _MOST_LINES + 1)}
        parts |= set(range(1, min(line_tiles, _MOST_PARTS) + 1))
    for tiles in sorted({ceil(line_tiles / number) for number in parts}):
        yield from (Im2col(layer, tiles * tile, widening, lines) for lines in sorted(heights))


def _copy_cost(buffer: Im2col) -> int:
    return buffer.fillings * buffer.height * (buffer.input_pitch + _SEGMENT_BYTES)


def _panel(buffer: Im2col, gemm: Im2colGemm) -> int:
    """The filters that take about a quarter as much scratch as the buffer, or 0 for no panels."""
    layer = buffer.layer
    if not gemm.block or layer.groups > 1:
        return 0
    if buffer.pixels * buffer.lines < _LEAST_TILES * gemm.tile:
        return 0
    block_bytes = gemm.block * layer.taps * layer.depth * gemm.staged_widening
    least = max(buffer.bytes // 4 // block_bytes, 1) * gemm.block
    # Each panel has to have a whole block, so that its last block can step back within it.
    sizes = range(least, layer.filters, gemm.block)
    return next((size for size in sizes if not 0 < layer.filters % size < gemm.block), 0)
