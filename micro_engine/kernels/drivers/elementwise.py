"""The driver of elementwise layers. Its microkernels see only contiguous runs of elements, so the
driver expands an operand that is broadcast into a small buffer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, Shape
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, bind
from micro_engine.kernels.layers.elementwise import Binary, ChannelPrelu, Elementwise, Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.parameters import encode
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE, EXPAND
from micro_engine.kernels.reference.striding import broadcast_strides
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES, c_code, c_function
from micro_engine.program import Rows, title_of, unique_name

_BUFFER_BYTES = 256, 1024  # the sizes to offer, for each operand that is expanded
_INLINE_BYTES = 64
_READ_BYTES = 16  # of a table, for each element, with the rest of its lines of flash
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
    constants = microkernel.constants()
    if constants is None:
        return
    operands: dict[str, Operand] = dict(zip("ab", layer.operands, strict=False))
    operands["constants"] = constants
    if any(tensor.type.size < layer.output.size for tensor in layer.operands):
        if len(set(layer.dtypes[:2])) == 1 and len(axes := _merged_axes(layer)) <= _OUTER_AXES + 2:
            counts = dict.fromkeys(_runs_per_call(layer, axes, room) for room in _BUFFER_BYTES)
            yield from (_broadcast(layer, microkernel, operands, axes, runs) for runs in counts)
    elif last_axis_rows(layer.node.output) == 1 and (
        microkernel.clamps or layer.activation == "none"
    ):
        yield _single_row(layer, microkernel, constants)
    else:
        yield _contiguous(layer, microkernel, operands)


def _single_row(layer: Elementwise, microkernel: Microkernel, constants: Array) -> Candidate:
    """Recurrent models have hundreds of these, so the kernel does nothing but the call. A few
    constants follow the length in the parameters, which saves the runtime an operand to find."""
    is_inline, code = constants.nbytes <= _INLINE_BYTES, microkernel.code
    values = {
        "b": len(layer.operands) - 1,
        "constants": len(layer.operands),
        "is_inline": is_inline,
    }
    name = unique_name(
        f"{_title(layer)}_{title_of(code.name).partition('_')[2]}", code.name, values
    )
    parameters = encode({"length": layer.output.size}) + constants.tobytes() * is_inline
    unread = max(constants.nbytes - _READ_BYTES * layer.output.size, 0)
    return Candidate(
        c_code("drivers/single_row", name, (code,), compute=code.name, **values),
        (*layer.operands, *[constants] * (not is_inline)),
        parameters + bytes(-len(parameters) % 4),
        round(microkernel.cycles),
        _rows(layer, 1),
        value_dependent=microkernel.value_dependent,
        refetched_bytes=-unread,  # so few elements read only a part of a table
    )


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


def _runs_per_call(layer: Elementwise, axes: list[_Axis], buffer_bytes: int) -> int:
    (runs, _), (run, steps) = axes[-2:]
    elements = min(runs * run, buffer_bytes // layer.input.element_bytes)
    if all(steps):  # a repeated run is expanded once for each block, which fewer calls must repay
        elements = min(elements, math.isqrt(runs * run * _CALL_CYCLES // _EXPANDING_CYCLES))
    count, whole = max(elements // run, 1), 16 // math.gcd(run, 16)
    return count // whole * whole or count  # microkernels are fastest on multiples of 16 elements


def _broadcast(
    layer: Elementwise,
    microkernel: Microkernel,
    operands: dict[str, Operand],
    axes: list[_Axis],
    runs_per_call: int,
) -> Candidate:
    """The last axis is a run, and the one before it a block. Within a block an operand is either
    contiguous, or one run that repeats, or has one element for each run."""
    *outer, (runs, run_strides), (run, steps) = axes
    size, element = layer.output.size, layer.input.element_bytes
    blocks, buffer_bytes = size // (runs * run), runs_per_call * run * element
    located, scratch_bytes, cycles = {}, 0, _CALL_CYCLES * blocks * -(-runs // runs_per_call)
    for index, (name, stride, step) in enumerate(zip("ab", run_strides, steps, strict=True)):
        is_expanded = not step or (not stride and runs_per_call > 1)
        data = layer.operands[index].data
        if data is not None and data.size == run and step and buffer_bytes <= _BUFFER_BYTES[0]:
            # A constant run is expanded at compile time, while that takes little flash.
            operands, is_expanded = {**operands, name: np.tile(data.ravel(), runs_per_call)}, False
        walk = [(count, strides[index] * element) for count, strides in outer[::-1]] or [(1, 0)]
        walk[-1] = 0, walk[-1][1]
        walk += [(0, 0)] * (_OUTER_AXES - len(walk))
        buffer = scratch_bytes if is_expanded else -1
        located[name] = BroadcastOperand(sum(walk, ()), stride * element, step, buffer)
        if is_expanded:
            scratch_bytes += -(-buffer_bytes // 4) * 4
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
    is_long = 2 * run * layer.input.element_bytes > _BUFFER_BYTES[0]
    return [*axes, (1, [1, 1])] if len(axes) == 1 or (is_long and not all(steps)) else axes


def _title(layer: Elementwise) -> str:
    """What replaces the first word of the microkernel's name."""
    return layer.function.partition("_")[0]


def _rows(layer: Elementwise, count: int, tile: int = 1) -> Rows:
    """A microkernel that takes several pixels at once does not write them in order."""
    whole = [tensor if tensor.type.size == layer.output.size else None for tensor in layer.operands]
    return matching_rows(count, whole, layer.node.output, block=tile, reads_first=tile == 1)


DRIVERS: Drivers = {(kind, Microkernel): elementwise for kind in (Binary, ChannelPrelu, Unary)}
