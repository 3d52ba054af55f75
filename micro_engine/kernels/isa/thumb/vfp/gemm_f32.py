"""Float GEMM: each input is multiplied by the weights of a block of filters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import gemm_loop, staging
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant
from micro_engine.kernels.isa.thumb.gemm_loop import OUTPUT, PIXELS, WEIGHTS
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Registers, Unit
from micro_engine.kernels.isa.thumb.vfp.weights import pack, packed_bytes
from micro_engine.kernels.layers.im2col import GemmShape, Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm, Microkernel
from micro_engine.kernels.source import Lines, RegisterMap
from micro_engine.ops.activation import Bounds
from micro_engine.program import Code

_LOOP_CYCLES = 6
_LEAST_UNROLLED = 2  # single steps would be about 10% slower than four
_MOST_SMALL, _SMALL_TILES = 1024, ((1, 4), (1, 5), (1, 6))  # weights, and the tiles for so few


def microkernels(layer: Gemm, unit: Unit) -> Iterator[Microkernel | Im2colGemm]:
    filters, storage = layer.group_filters, Storage.of(layer)
    if not storage or filters < unit.lanes:
        return
    if layer.is_depthwise and layer.groups > 1:  # `window_f32` is far better at it
        return
    least = Im2col(layer, pixels=1)

    def best(tiles: Iterable[tuple[int, int]], unrolled: int) -> _Tile:
        sizes = [(min(p, layer.pixels), min(width, filters // unit.lanes)) for p, width in tiles]
        # A step's weights fill whole words, so other widths would waste flash.
        sizes = [size for size in sizes if size[1] * unit.lanes * storage.bytes % 4 == 0] or sizes
        found = (_Tile(unit, *size, storage, layer.real_bounds, unrolled) for size in sizes)
        return min(found, key=lambda tile: tile.cycles(least.shape, least.line_pixels))

    yield from _with_tile(least, best(unit.tiles, unit.unrolled))
    # A small layer's code runs only a few times, so fetching it can take longer than running it.
    if unit.fits_cache and layer.pixels == 1 and layer.node.inputs[1].type.size <= _MOST_SMALL:
        yield from _with_tile(least, best(_SMALL_TILES, 1))


def _with_tile(least: Im2col, tile: "_Tile") -> Iterator[Microkernel | Im2colGemm]:
    layer, unit, filters = least.layer, tile.unit, least.layer.group_filters
    lines = layer.groups * layer.pixels // least.line_pixels
    cycles = lines * tile.cycles(least.shape, least.line_pixels)
    packed = partial(pack, layer, tile.filters, layer.groups)
    copying = staging.copying(packed_bytes(layer, filters, tile.filters), layer.groups)

    def on_buffer(buffer: Im2col) -> Iterator[BufferedMicrokernel]:
        code = _code(tile, buffer.shape, buffer.has_remainder(tile.pixels))
        yield BufferedMicrokernel(code, cycles, packed, tile=tile.pixels, staging=copying)

    if layer.is_pointwise:
        code = _code(tile, least.shape, True)
        yield Microkernel(code, cycles, packed, tile=tile.pixels, staging=copying, has_pitch=True)
    else:
        copy_cycles = unit.add_cycles / unit.lanes / FLOAT
        yield Im2colGemm(on_buffer, tile.pixels, unit.copy, unit.fill, copy_cycles, has_pitch=True)


@dataclass(frozen=True)
class _Tile:
    """A `gemm_loop.Tile`."""

    unit: Unit
    pixels: int
    width: int  # the registers of one pixel's accumulators
    storage: Storage
    bounds: Bounds
    unrolled: int
    sharing: int = 1  # the neighbouring pixels that one pointer reaches
    pixel_step: int = 0  # from one's input to the next one's

    step_bytes = FLOAT

    @property
    def saves_vectors(self) -> bool:
        """The first half of the registers is the caller's to save."""
        used = self.unit.step_registers(self.pixels, self.width) + self.pixels * self.width
        return used > len(self.unit.registers) // 2

    @property
    def usable(self) -> Registers:
        return self.unit.registers[: len(self.unit.registers) // (1 if self.saves_vectors else 2)]

    @property
    def filters(self) -> int:
        return self.width * self.unit.lanes

    @property
    def output_bytes(self) -> int:
        return self.filters * FLOAT

    def cycles(self, shape: GemmShape, count: int) -> float:
        def block(pixels: int) -> float:
            step = self.unit.step_cycles(pixels, self.width)
            step += _LOOP_CYCLES * (1 / self.unrolled - 1 / self.unit.unrolled)
            step += self.width * self.unit.convert_cycles[self.storage]
            return shape.segments * shape.length / FLOAT * step + 7 * pixels * self.width + 10

        each = count // self.pixels * block(self.pixels) + count % self.pixels * block(1)
        return -(-shape.outputs // self.output_bytes) * each

    def registers(self) -> RegisterMap:
        each = "pixel" if self.sharing == 1 else f"{self.sharing} pixels"
        yield PIXELS[: self._pointers(self.pixels)], "pixel", f"the next input of each {each}"
        yield (
            self.usable[-self.pixels * self.width :],
            "acc",
            "accumulators, pixel by pixel",
        )

    def prepare(self, stack: Stack) -> Lines:
        yield f"adds {WEIGHTS}, #4"

    def point(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
        return gemm_loop.point_at_neighbours(
            self._pointers(pixels), shape._replace(step=self.sharing * shape.step)
        )

    def start(self, pixels: int) -> Lines:
        return self.unit.start(self._accumulators(pixels), self.storage)

    def steps(self, pixels: int, offsets: Sequence[int], advance: int, partial: bool) -> Lines:
        places = (divmod(pixel, self.sharing) for pixel in range(pixels))
        addresses = [(PIXELS[pointer], index * self.pixel_step) for pointer, index in places]
        yield from self.unit.gemm_steps(
            self._accumulators(pixels), addresses, offsets, self.storage
        )
        yield from gemm_loop.advance_pixels(self._pointers(pixels), advance)

    def convert(self, pixels: int, stack: Stack) -> Lines:
        yield from self.unit.finish(self._accumulators(pixels), self.storage)
        yield from self.unit.activate(
            self.usable[-pixels * self.width :], self.bounds, self.usable[:2]
        )

    def store(self, pixels: int, shape: GemmShape) -> Lines:
        first, *others = self._accumulators(pixels)
        for pixel, accumulators in enumerate(others, 1):
            yield from add_constant("r0", OUTPUT, pixel * shape.output_step)
            yield from self.unit.store(accumulators, "r0")
        yield from self.unit.store(first, OUTPUT)

    def _pointers(self, pixels: int) -> int:
        return -(-pixels // self.sharing)

    def _accumulators(self, pixels: int) -> list[Registers]:
        last = self.usable[-pixels * self.width :]
        return [last[start : start + self.width] for start in range(0, len(last), self.width)]


@cache
def _code(tile: _Tile, shape: GemmShape, remainder: bool) -> Code:
    unit, k = tile.unit, shape.segments * shape.length // FLOAT
    types = "_".join(filter(None, ("f32", tile.storage.kind)))
    title = f"gemm_{types}_{tile.pixels}x{tile.filters}_k{k}_{unit.name}"
    # Fewer pointers make an iteration cheaper, which pays for the shorter one that fits the cache.
    if shape.segments == 1 or k > tile.unrolled:  # else one run of offsets spans the segments
        sharing = 1 + (gemm_loop.MAX_OFFSET - FLOAT * tile.unrolled) // shape.step
        tile = replace(tile, sharing=min(sharing, tile.pixels), pixel_step=shape.step)

    def write(unrolled: int, remainder: bool = False) -> Code:
        return gemm_loop.gemm_function(title, replace(tile, unrolled=unrolled), shape, remainder)

    fitting = unrolling_that_fits(write, tile.unrolled) if unit.fits_cache else tile.unrolled
    code = write(max(fitting, min(_LEAST_UNROLLED, tile.unrolled)), remainder)
    sizes = {name: size // FLOAT for name, size in shape._asdict().items()}
    sizes |= {"segments": shape.segments, "block": tile.filters}
    return unit.with_fallback(code, "gemm_f32", tile.bounds, tile.storage.kind, **sizes)
