"""Rules for the Signal operators that only hold samples back from one run to the next.

Where TFLite Micro's output is not yet valid it leaves that unwritten. Here it has the latest
samples, with zeros or copies of the first frame before them.
"""

from dataclasses import dataclass

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.ops.composite import reshape, take, tile

MAX_ADDED_FRAMES = 256  # in one run of SignalOverlapAdd, since each takes nodes of its own


@dataclass(frozen=True)
class _Delay:
    delay_length: int


def delay(context: NodeContext) -> Outputs:
    context.expect_dtypes("int16", "int16")
    signal, length = _samples(context), context.custom_options(_Delay).delay_length
    require(length >= 0, f"its delay_length is {length}, and must not be negative")
    joined = _after_history(context, signal, length)
    return context.alias(_part(context.emit, joined, 0, signal.shape[-1]))


@dataclass(frozen=True)
class _Framer:
    frame_size: int
    frame_step: int
    prefill: bool | int


def framer(context: NodeContext) -> Outputs:
    """Without `prefill`, the first frame starts with the stream, and needs some whole steps."""
    context.expect_dtypes("int16", "int16 bool")
    emit, signal, options = context.emit, _samples(context), context.custom_options(_Framer)
    size, step = options.frame_size, options.frame_step
    require(
        0 < step <= size and signal.shape[-1] % step == 0,
        f"its frame_step is {step}, and must divide the {signal.shape[-1]} samples of a run and be "
        f"at most its frame_size, {size}",
    )
    history = size - step if options.prefill else (size - 1) // step * step
    emit.reserve("int16", size)
    joined = _after_history(context, signal, history)
    frames = emit(ops.WindowFrames(step), joined, emit.constant(np.ones(size), "int16"))
    waits = 0 if options.prefill else -(-history // signal.shape[-1])
    return *context.alias(frames), *context.alias(is_due(context, waits, 1), 1)


@dataclass(frozen=True)
class _Stacker:
    num_channels: int
    stacker_left_context: int
    stacker_right_context: int
    stacker_step: int


def stacker(context: NodeContext) -> Outputs:
    """The first frame also stands for those before it."""
    context.expect_dtypes("int16", "int16 bool")
    emit, frame, options = context.emit, _samples(context), context.custom_options(_Stacker)
    left, right = options.stacker_left_context, options.stacker_right_context
    channels, step = options.num_channels, options.stacker_step
    require(
        frame.shape == (channels,),
        f"its num_channels is {channels}, and its input is {frame.type}",
    )
    require(
        min(left, right) >= 0 and 0 < step <= left + right + 1,
        f"it cannot step by {step} with {left} frames on the left and {right} on the right",
    )
    stack = frame
    if kept := (left + right) * channels:
        before = context.state("history", "int16", (kept,), frame.type.quantization)
        is_started = context.state("started", "bool", ())
        before = emit(ops.Select(), is_started, before, tile(emit, frame, [left + right]))
        stack = emit(ops.Concatenate(0), before, frame)
        context.keep("history", _part(emit, stack, channels, kept))
        context.keep("started", emit.constant(True, "bool"))
    return *context.alias(stack), *context.alias(is_due(context, right, step), 1)


@dataclass(frozen=True)
class _OverlapAdd:
    frame_step: int


def overlap_add(context: NodeContext) -> Outputs:
    emit, frames = context.emit, _samples(context)
    dtype = "float32" if frames.dtype == "float32" else "int16"
    context.expect_dtypes(dtype, dtype)
    require(frames.type.rank >= 2, f"{frames.type} has no axis of frames")
    (*outer, count, size), step = frames.shape, context.custom_options(_OverlapAdd).frame_step
    require(0 < step <= size, f"its frame_step is {step}, and its frames have {size} samples")
    require(
        count <= MAX_ADDED_FRAMES,
        f"it adds {count} frames in a run, above the limit of {MAX_ADDED_FRAMES}",
    )
    if step == size:
        return context.finish(ops.Reshape((*outer, count * size)), frames)
    pending, finished = context.state("pending", dtype, (*outer, size - step)), []
    padding = ops.Pad((*[(0, 0)] * len(outer), (0, step)))
    for number in range(count):
        frame = take(emit, frames, {len(outer): range(number, number + 1)})
        total = _sum(emit, emit(padding, pending), reshape(emit, frame, (*outer, size)))
        finished.append(_part(emit, total, 0, step))
        pending = _part(emit, total, step, size - step)
    context.keep("pending", pending)
    return context.alias(emit(ops.Concatenate(-1), *finished) if count > 1 else finished[0])


def _sum(emit: Emitter, first: Tensor, second: Tensor) -> Tensor:
    """That of int16 saturates."""
    if first.dtype == "float32":
        return emit(ops.Binary("add"), first, second)
    total = emit(ops.Binary("add"), *(emit(ops.Cast("int32"), each) for each in (first, second)))
    for function, limit in (("maximum", -32768), ("minimum", 32767)):
        total = emit(ops.Binary(function), total, emit.constant(limit))
    return emit(ops.Cast("int16"), total)


def _samples(context: NodeContext) -> Tensor:
    tensor = context.input(0)
    require(
        tensor.shape and tensor.type.size, f"{tensor.name!r} is {tensor.type}, and has no samples"
    )
    return tensor


def _part(emit: Emitter, tensor: Tensor, start: int, count: int) -> Tensor:
    return take(emit, tensor, {tensor.type.rank - 1: range(start, start + count)})


def _after_history(context: NodeContext, signal: Tensor, length: int) -> Tensor:
    """`signal` with the `length` samples that came before it."""
    if not length:
        return signal
    shape = (*signal.shape[:-1], length)
    history = context.state("history", signal.dtype, shape, signal.type.quantization)
    joined = context.emit(ops.Concatenate(-1), history, signal)
    context.keep("history", _part(context.emit, joined, signal.shape[-1], length))
    return joined


def is_due(context: NodeContext, waits: int, period: int) -> Tensor:
    """False in the first `waits` runs, and then true in every `period`th."""
    emit = context.emit
    if not waits and period == 1:
        return emit.constant(True, "bool")
    runs = context.state("runs", "int32", ())
    due = emit(ops.Binary("equal"), runs, emit.constant(waits))
    counted = emit(ops.Binary("add"), runs, emit.constant(1))
    context.keep("runs", emit(ops.Select(), due, emit.constant(waits - period + 1), counted))
    return due


RULES: dict[str, Rule] = {
    "CUSTOM 'SignalDelay'": delay,
    "CUSTOM 'SignalFramer'": framer,
    "CUSTOM 'SignalOverlapAdd'": overlap_add,
    "CUSTOM 'SignalStacker'": stacker,
}
