"""The integer layers of an audio front end, with inputs of every magnitude."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.graphs import Sketch, random_values, variable


def of_any_size(rng, dtype, shape):
    """Each count of significant bits is as likely as the next."""
    bits, unsigned = np.iinfo(dtype).bits, f"u{dtype}"
    shifts = rng.integers(bits, size=shape).astype(unsigned)
    return (random_values(rng, unsigned, shape) >> shifts).astype(dtype)


def awkward_rows(rng, samples):
    """For `AutoScale`: silence, peaks at and around a power of two, and -32768 in each role."""
    rows = random_values(rng, "int16", (14, samples)) >> rng.integers(3, 14, (14, 1)).astype("i2")
    rows[:2], rows[2] = 0, np.arange(-samples, 0)
    rows[3:7] >>= 6
    rows[range(3, 7), [0, -1, samples // 2, -1]] = 255, -256, 256, -255
    rows[[1, 2, 7, 8, 9], [0, 0, 0, samples // 2, -1]] = -32768
    rows[8, 0], rows[10, -1] = 20000, 32767
    return rows


def awkward_squares(rng):
    """For `IntegerSqrt`: where the rounded root steps, and where it saturates."""
    roots = [
        1,
        2,
        255,
        46340,
        65535,
        65536,
        2**31,
        2**32 - 1,
        *rng.integers(2**32, size=8).tolist(),
    ]
    squares = [[n * n - 1, n * n, n * n + n, n * n + n + 1, n * n + 2 * n] for n in roots]
    return np.array(squares, np.uint64).astype(np.int64)


def loud_rows(rng, dtype, samples):
    """Noise, and square waves at full scale, which make a fixed-point FFT wrap."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    squares = [np.where(np.arange(samples) % n < n // 2, low, high) for n in (2, 4, 16)]
    signs = rng.choice([low, high], samples)
    return np.array([random_values(rng, dtype, (samples,)), signs, *squares], dtype)


def _transforms(rng):
    """Each radix, first and later; padding that ends in each leg, and within a point."""
    for dtype, length, samples in [
        *(("int16", 4, 4), ("int16", 16, 15), ("int16", 60, 60), ("int32", 240, 101)),
        *(("int16", 32, 32), ("int16", 64, 56), ("int16", 128, 70), ("int16", 256, 40)),
    ]:
        yield ops.RealFft(length), loud_rows(rng, dtype, samples)
    for dtype, length in [("int16", 48), ("int32", 20)]:
        bins = loud_rows(rng, dtype, length + 2).reshape(5, -1, 2)
        yield ops.RealFft(length, inverse=True), bins


def _frames(rng):
    """Windows that saturate and that cannot; frames on words and between them."""
    for shape, length, hop, shift, most in [
        ((66,), 38, 14, 12, 4096),
        ((1, 40), 17, 7, 12, 4096),
        ((3, 32), 32, 1, 15, 32767),
        ((20,), 6, 6, 9, 32767),
        ((2, 13), 6, 3, 0, 3),
    ]:
        window = rng.integers(most, size=length, endpoint=True).astype(np.int16)
        window[1:3] = most, -most * (most != 4096)
        signal = random_values(rng, "int16", shape)
        yield ops.WindowFrames(hop, shift), signal, Tensor.constant("window", window)


def _bands(rng):
    for shape in [(3, 21, 2), (2, 8, 2), (2,)]:
        yield ops.Energy(), random_values(rng, "int16", shape)
    weights = np.zeros((14, 19), np.int16)  # a band of each width from 0 to 13, up to each end
    for width, band in enumerate(weights):
        band[:width] = rng.integers(1, 32768, width)
        band[:] = np.roll(band, (19 - width) * (width % 3) // 2)
    corners = [0, 1, 2, 2, 3, 5, 8, 9, 16, 19]  # of triangles that add up to 4096
    triangles = [np.interp(np.arange(19) + 0.5, corners, 4096 * each) for each in np.eye(10)[1:-1]]
    for each in (weights, weights[3:6] * np.int16(-1), np.rint(triangles).astype(np.int16)):
        yield ops.FilterBank(), random_values(rng, "int32", (3, 19)), Tensor.constant("bank", each)


def _stages(rng):
    def words(*shape):
        return of_any_size(rng, "int32", shape)

    for library, samples in [("signal", 43), ("microfrontend", 32), ("microfrontend", 3)]:
        yield ops.AutoScale(library), awkward_rows(rng, samples)
    yield ops.IntegerSqrt(), awkward_squares(rng), np.zeros(16, np.int32)
    yield ops.IntegerSqrt(), of_any_size(rng, "int64", (4, 41)), np.array([0, 3, 31, -30], np.int32)
    yield ops.SpectralSubtraction((409, 983), (15975, 15401), 819), words(5, 13), words(13)
    wide = ops.SpectralSubtraction((2**31 - 1, 5), (9, 2**30), 2**29, 31, 0, clamps_noise=True)
    yield wide, words(3, 8), words(8)
    gains = Tensor.constant("gains", random_values(rng, "int16", (125,)))
    for shift in (0, 6, 32, 40):
        yield ops.Pcan(shift), words(4, 37), words(4, 37), gains
    for log in [(64, 3, 666), (5000, -2, 65535)]:
        yield ops.IntegerLog(*log), words(4, 37)
    table = Tensor.constant("table", random_values(rng, "int8", (30,)))
    yield ops.Gather(), table, rng.integers(30, size=(3, 11)).astype(np.int16)


def graphs_with_inputs(rng):
    for cases in (_transforms, _frames, _bands, _stages):
        for op, *operands in cases(rng):
            sketch, arrays = Sketch(), [each for each in operands if not isinstance(each, Tensor)]
            tensors = (
                each if isinstance(each, Tensor) else variable(each.shape, each.dtype.name)
                for each in operands
            )
            sketch.add(op, *tensors)
            yield sketch.graph(), arrays
