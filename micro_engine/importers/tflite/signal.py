"""Rules for the stages of a spectrum among TFLite Micro's Signal operators."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.ops.composite import expand, reshape, take
from micro_engine.ops.operands import expect_constant

MAX_BANDS = 1 << 12


@dataclass(frozen=True)
class _Window:
    shift: int


def window(context: NodeContext) -> Outputs:
    context.expect_dtypes("int16 int16", "int16")
    emit, signal, weights = context.emit, context.input(0), _vector(context, 1)
    length, shift = weights.shape[0], context.custom_options(_Window).shift
    require(signal.type.size % length == 0, f"the window {weights.type} does not fit {signal.type}")
    frames = emit(ops.WindowFrames(length, shift), reshape(emit, signal, (-1, length)), weights)
    return context.finish(ops.Reshape(signal.shape), frames)


def auto_scale(context: NodeContext) -> Outputs:
    context.expect_dtypes("int16", "int16 int32")
    return context.finish(ops.AutoScale("signal"), _vector(context, 0), ports=(0, 1))


@dataclass(frozen=True)
class _Fft:
    fft_length: int


def fft(inverse: bool, context: NodeContext) -> Outputs:
    """In the file, the parts of each bin take turns along the last axis."""
    emit, source = context.emit, context.input(0)
    context.expect_dtypes(source.dtype, source.dtype)
    length, outer = context.custom_options(_Fft).fft_length, source.shape[:-1]
    require(length > 0 and length % 2 == 0, f"its fft_length is {length}, and must be even")
    if not inverse:
        return context.finish(ops.Reshape((*outer, length + 2)), emit(ops.RealFft(length), source))
    require(
        source.shape[-1:] == (length + 2,),
        f"{source.type} does not hold the bins of an FFT of {length} points",
    )
    bins = reshape(emit, source, (*outer, length // 2 + 1, 2))
    return context.finish(ops.RealFft(length, inverse=True), bins)


@dataclass(frozen=True)
class _Energy:
    start_index: int
    end_index: int


def energy(context: NodeContext) -> Outputs:
    """TFLite Micro does not write the bins outside the range. Here they are 0."""
    context.expect_dtypes("int16", "uint32")
    emit, parts, options = context.emit, _vector(context, 0), context.custom_options(_Energy)
    start, end, bins = options.start_index, options.end_index, parts.shape[0] // 2
    require(0 <= start < end <= bins, f"the bins from {start} to {end} are not in {parts.type}")
    pairs = reshape(emit, take(emit, parts, {0: range(2 * start, 2 * end)}), (end - start, 2))
    if (start, end) == (0, bins):
        return context.finish(ops.Energy(), pairs)
    return context.finish(ops.Pad(((start, bins - end),)), emit(ops.Energy(), pairs))


@dataclass(frozen=True)
class _FilterBank:
    num_channels: int


def filter_bank(context: NodeContext) -> Outputs:
    """The file lists runs of bins. Each has weights for one band, and others for the next."""
    context.expect_dtypes("uint32" + " int16" * 5, "uint64")
    emit, energies = context.emit, _vector(context, 0)
    bands, bins = context.custom_options(_FilterBank).num_channels, energies.shape[0]
    falls, rises, *lists = (_constant(context, index) for index in range(1, 6))
    require(
        0 < bands < min(map(len, lists)),
        f"its num_channels is {bands}, and it lists {min(map(len, lists))} runs of bins",
    )
    require(bands <= MAX_BANDS, f"it has {bands} bands, above the limit of {MAX_BANDS:,}")
    emit.reserve("int32", bands + 2, bins)
    weights = np.zeros((bands + 2, bins), np.int32)
    for run, (first, at, width) in enumerate(np.stack([x[: bands + 1] for x in lists], 1).tolist()):
        require(
            min(first, at, width) >= 0 and at + width <= min(len(falls), len(rises)),
            f"run {run} of its bins has weights that are not in its tables",
        )
        both, inside = np.stack([each[at : at + width] for each in (falls, rises)]), bins - first
        # Zeros that round a run up may be past the end.
        require(inside >= 0 and not both[:, inside:].any(), f"run {run} is beyond the {bins} bins")
        weights[run : run + 2, first : first + width] += both[:, :inside]
    narrow = weights[1:-1].astype(np.int16)
    require(np.array_equal(narrow, weights[1:-1]), "the weights of a bin add up to more than int16")
    return context.finish(ops.FilterBank(), energies, emit.constant(narrow, "int16"))


def square_root(context: NodeContext) -> Outputs:
    context.expect_dtypes("uint64 int32", "uint32")
    return context.finish(ops.IntegerSqrt(), _vector(context, 0), context.input(1))


@dataclass(frozen=True)
class _Subtraction:
    num_channels: int
    smoothing: int
    alternate_smoothing: int
    one_minus_smoothing: int
    alternate_one_minus_smoothing: int
    min_signal_remaining: int
    spectral_subtraction_bits: int
    smoothing_bits: int
    clamping: bool | int


def spectral_subtraction(context: NodeContext) -> Outputs:
    context.expect_dtypes("uint32", "uint32 uint32")
    emit, bands, options = context.emit, _vector(context, 0), context.custom_options(_Subtraction)
    require(
        bands.shape == (options.num_channels,),
        f"its num_channels is {options.num_channels}, and its input is {bands.type}",
    )
    op = ops.SpectralSubtraction(
        (options.smoothing, options.alternate_smoothing),
        (options.one_minus_smoothing, options.alternate_one_minus_smoothing),
        options.min_signal_remaining,
        options.spectral_subtraction_bits,
        options.smoothing_bits,
        bool(options.clamping),
    )
    before = context.state("noise", "int32", bands.shape)
    results = emit.several(op, expand(emit, bands, 0), before)
    left, noise = (
        context.finish(ops.Reshape(bands.shape), each, ports=[port])[0]
        for port, each in enumerate(results)
    )
    context.keep("noise", noise)
    return left, noise


@dataclass(frozen=True)
class _Pcan:
    snr_shift: int


def pcan(context: NodeContext) -> Outputs:
    context.expect_dtypes("uint32 uint32 int16", "uint32")
    op = ops.Pcan(context.custom_options(_Pcan).snr_shift)
    return context.finish(op, *(_vector(context, index) for index in range(3)))


@dataclass(frozen=True)
class _Log:
    output_scale: int
    input_correction_bits: int


def log(context: NodeContext) -> Outputs:
    context.expect_dtypes("uint32", "int16")
    options = context.custom_options(_Log)
    bits = options.input_correction_bits
    require(bits >= 0, f"its input_correction_bits is {bits}, and must not be negative")
    logarithms = context.emit(ops.IntegerLog(options.output_scale, bits), _vector(context, 0))
    return context.alias(logarithms)


def _vector(context: NodeContext, index: int) -> Tensor:
    tensor = context.input(index)
    require(
        tensor.type.rank == 1 and tensor.type.size,
        f"{tensor.name!r} is {tensor.type}, and must have one axis that is not empty",
    )
    return tensor


def _constant(context: NodeContext, index: int) -> Array:
    expect_constant(context.input(index))
    return _vector(context, index).value


RULES: dict[str, Rule] = {
    "CUSTOM 'SignalEnergy'": energy,
    "CUSTOM 'SignalFftAutoScale'": auto_scale,
    "CUSTOM 'SignalFilterBank'": filter_bank,
    "CUSTOM 'SignalFilterBankLog'": log,
    "CUSTOM 'SignalFilterBankSpectralSubtraction'": spectral_subtraction,
    "CUSTOM 'SignalFilterBankSquareRoot'": square_root,
    "CUSTOM 'SignalIrfft'": partial(fft, True),
    "CUSTOM 'SignalPCAN'": pcan,
    "CUSTOM 'SignalRfft'": partial(fft, False),
    "CUSTOM 'SignalWindow'": window,
}
