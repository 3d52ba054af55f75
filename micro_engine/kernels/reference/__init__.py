"""Plain C99 for every operator and type, so that every model runs on every target."""

from collections.abc import Callable, Iterable

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.reference import (
    arithmetic,
    convolution,
    frame,
    indexing,
    microfrontend,
    movement,
    normalization,
    pooling,
    ranking,
    recurrent,
    reduction,
    resize,
    softmax,
    spectrum,
    unary,
)
from micro_engine.ops.normalization import FusedNormalization

# While and If have no kernels: lowering writes their graphs as frames.
KERNELS: dict[type, Callable[[Node], Iterable[Candidate]]] = {
    ops.Add: arithmetic.binary,
    ops.AutoScale: microfrontend.auto_scale,
    ops.AveragePool2D: pooling.pool,
    ops.Binary: arithmetic.binary,
    ops.BroadcastTo: movement.strided,
    ops.Bucketize: unary.bucketize,
    ops.Cast: unary.cast,
    ops.Concatenate: movement.concatenate,
    ops.ConnectedRegions: ranking.connected_regions,
    ops.Conv2D: convolution.convolution,
    ops.CumulativeSum: reduction.cumulative_sum,
    ops.Dequantize: unary.unary,
    ops.Energy: spectrum.energy,
    ops.FilterBank: spectrum.filter_bank,
    ops.FullyConnected: convolution.dense,
    FusedNormalization: normalization.normalize,
    ops.Gather: indexing.gather,
    ops.IntegerLog: microfrontend.band_stage,
    ops.IntegerSqrt: microfrontend.band_stage,
    ops.L2Normalize: softmax.l2_normalize,
    ops.LogSoftmax: softmax.log_softmax,
    ops.Lookup: unary.unary,
    ops.LstmCell: recurrent.lstm_cell,
    ops.MatMul: convolution.matmul,
    ops.MaxPool2D: pooling.pool,
    ops.NonMaxSuppression: ranking.non_max_suppression,
    ops.Pad: movement.pad,
    ops.Pcan: microfrontend.band_stage,
    ops.Quantize: unary.unary,
    ops.RealFft: spectrum.real_fft,
    ops.ReadFrame: frame.read_frame,
    ops.Reduce: reduction.reduce,
    ops.Relu: unary.unary,
    ops.Reshape: movement.reshape,
    ops.Resize: resize.resize,
    ops.Select: arithmetic.select,
    ops.Slice: movement.strided,
    ops.Softmax: softmax.softmax,
    ops.SpectralSubtraction: microfrontend.band_stage,
    ops.TopK: ranking.top_k,
    ops.Transpose: movement.strided,
    ops.Unary: unary.unary,
    ops.UpdateSlice: indexing.update_slice,
    ops.VariantLstmCell: recurrent.variant_lstm_cell,
    ops.WindowFrames: spectrum.window_frames,
}
