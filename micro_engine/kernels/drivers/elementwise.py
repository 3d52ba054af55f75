"""The driver of elementwise layers. Its microkernels see only contiguous runs of elements, so the
driver expands an operand that is broadcast into a small buffer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Shape
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, bind
from micro_engine.kernels.layers.elementwise import Binary, ChannelPrelu, Elementwise, Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE, EXPAND
from micro_engine.kernels.reference.striding import broadcast_strides
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.program import Rows

_BUFFER_BYTES = 256  # at most, for each operand that is expanded
_OUTER_AXES = 3
_CALL_CYCLES = 70  # of the driver's loop and the microkernel's entry
_EXPANDING_CYCLES = 3  # for each element

_Axis = tuple[int, list[int]]  # a size, and each operand's stride in elements


@dataclass(frozen=True)
class BroadcastOperand:
    """Where the driver finds an operand. The output is blocks, and a block is runs."""

    blocks: tuple[int, ...]  # the offset of each, as `me_walk` takes it
    run_stride: int  # in bytes
    step: int  # from one element of a run to the next: 1, or 0
    buffer: int  # where in the scratch it is expanded, or -1 if it is read where it lies


def elementwise(layer: Elementwise, microkernel: Microkernel) -> Iterator[Candidate]:
    constants = microkernel.pack() if microkernel.pack else np.zeros(1, np.int8)
    if constants is None:
        return
    operands: dict[str, Operand] = dict(zip("ab", layer.operands, strict=False))
    operands["constants"] = constants
    if all(tensor.type.size == layer.output.size for tensor in layer.operands):
        yield _contiguous(layer, microkernel, operands)
    elif len(set(layer.dtypes[:2])) == 1 and len(axes := _merged_axes(layer)) <= _OUTER_AXES + 2:
        yield _broadcast(layer, microkernel, operands, axes)


def _contiguous(
    layer: Elementwise, microkernel: Microkernel, operands: dict[str, Operand]
) -> Candidate:
    rows = _rows(layer, last_axis_rows(layer.node.output), microkernel.tile)
    parameters = {"length": layer.output.size // rows.count}
    for name, tensor in zip("ab", layer.operands, strict=False):
        parameters[f"{name}_row_bytes"] = tensor.type.bytes // rows.count
    template = "binary" if len(layer.operands) == 2 else "unary"
    functions = {"compute": (ELEMENTWISE, microkernel.code)}
    return bind(
        template, layer, microkernel, functions, operands, parameters, rows, 0, 0, _title(layer)
    )


def _broadcast(
    layer: Elementwise, microkernel: Microkernel, operands: dict[str, Operand], axes: list[_Axis]
) -> Candidate:
    """The last axis is a run, and the one before it a block. Within a block an operand is either
    contiguous, or one run that repeats, or has one element for each run."""
    *outer, (runs, run_strides), (run, steps) = axes
    size, element = layer.output.size, layer.input.element_bytes
    blocks = size // (runs * run)
    if all(steps):  # the buffer is filled once for each block, so a larger one saves only calls
        elements = math.sqrt(runs * run * _CALL_CYCLES / _EXPANDING_CYCLES)
    else:
        elements = runs * run
    runs_per_call = max(int(min(elements, _BUFFER_BYTES // element)) // run, 1)
    whole_tiles = 16 // math.gcd(run, 16)  # microkernels are fastest on multiples of 16 elements
    runs_per_call = runs_per_call // whole_tiles * whole_tiles or runs_per_call

    located, scratch_bytes, cycles = {}, 0, _CALL_CYCLES * blocks * -(-runs // runs_per_call)
    for index, (name, stride, step) in enumerate(zip("ab", run_strides, steps, strict=True)):
        is_expanded = not step or (not stride and runs_per_call > 1)
        walk = [(count, strides[index] * element) for count, strides in outer[::-1]] or [(1, 0)]
        walk[-1] = 0, walk[-1][1]
        walk += [(0, 0)] * (_OUTER_AXES - len(walk))
        buffer = scratch_bytes if is_expanded else -1
        located[name] = BroadcastOperand(sum(walk, ()), stride * element, step, buffer)
        if is_expanded:
            scratch_bytes += -(-runs_per_call * run * element // 4) * 4
            cycles += _EXPANDING_CYCLES * (blocks * runs_per_call * run if step else size)

    row = max(run, layer.output.shape[-1])
    parameters = {"runs_per_row": row // run, "runs_per_block": runs}
    parameters |= {"runs_per_call": runs_per_call, "run": run}
    parameters["output_run_bytes"] = run * layer.output.element_bytes
    title = f"expand_x{8 * element}_c"
    expand = c_function("generic/expand", title, EXPAND, element=C_TYPES[layer.input.dtype])
    return bind(
        "broadcast",
        layer,
        microkernel,
        {"compute": (ELEMENTWISE, microkernel.code), "expand": (EXPAND, expand)},
        operands,
        {**parameters, **located},
        _rows(layer, size // row),
        cycles,
        scratch_bytes,
        _title(layer),
    )


def _merged_axes(layer: Elementwise) -> list[_Axis]:
    """The fewest axes that describe both operands, but at least two, outermost first.

    An element that repeats for too long to share the buffer with another is seen as a run of one.
    """
    shape: Shape = layer.output.shape
    strides = [broadcast_strides(tensor.shape, shape) for tensor in layer.operands]
    axes: list[_Axis] = []
    for size, *inner in zip(shape, *strides, strict=True):
        if axes and axes[-1][1] == [size * stride for stride in inner]:
            axes[-1] = axes[-1][0] * size, inner
        elif size != 1:
            axes.append((size, inner))
    run, steps = axes[-1]
    is_long = 2 * run * layer.input.element_bytes > _BUFFER_BYTES
    return [*axes, (1, [1, 1])] if len(axes) == 1 or (is_long and not all(steps)) else axes


def _title(layer: Elementwise) -> str:
    """What replaces the first word of the microkernel's name."""
    return layer.function.partition("_")[0]


def _rows(layer: Elementwise, count: int, tile: int = 1) -> Rows:
    """A microkernel that takes several pixels at once does not write them in order."""
    whole = [tensor if tensor.type.size == layer.output.size else None for tensor in layer.operands]
    return matching_rows(count, whole, layer.node.output, block=tile, reads_first=tile == 1)


DRIVERS: Drivers = {(kind, Microkernel): elementwise for kind in (Binary, ChannelPrelu, Unary)}
