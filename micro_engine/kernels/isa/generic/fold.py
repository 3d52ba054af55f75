"""Reductions over neighbouring axes in plain C, with a few results at a time in registers."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.reduction import Fold
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.reference.reduction import first_rival
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.program import Code

TYPE_NAMES = {"int8": "s8", "uint8": "u8", "int16": "s16", "float32": "f32"}
_LOADS = 8  # in one turn of the loop, at most


def microkernels(layer: Fold) -> Iterator[RowwiseMicrokernel]:
    source, adds = layer.input, layer.function in ("sum", "mean")
    if source.dtype not in TYPE_NAMES or layer.function == "prod":
        return
    group = _group(layer)
    results = layer.rows * -(-layer.width // group) * group
    cycles = results * (layer.count * (3.2 if adds else 5.5) + (25 if adds else 10))
    yield RowwiseMicrokernel(code(layer, "c"), cycles, partial(constants, layer))


def is_rescaled(layer: Fold) -> bool:
    return layer.function in ("sum", "mean") and layer.input.dtype != "float32"


def constants(layer: Fold) -> Array:
    """For a quantised sum: the accumulator's first value, then the members of `me_rescaling`."""
    if not is_rescaled(layer):
        return np.zeros(1, np.int32)
    result = layer.op.rescaling(layer.input, layer.output)
    return np.array([-layer.input.zero_point * layer.count, *astuple(result)]).astype(np.int32)


def _group(layer: Fold) -> int:
    most = 2 if layer.function.startswith("arg") else 8 if layer.input.dtype == "float32" else 4
    return -(-layer.width // -(-layer.width // most))


def code(layer: Fold, suffix: str) -> Code:
    dtype, function, group = layer.input.dtype, layer.function, _group(layer)
    unrolled = _LOADS // group
    return c_function(
        "generic/fold",
        f"{function}_{TYPE_NAMES[dtype]}_{layer.count}x{layer.width}_{suffix}",
        ROWWISE,
        element=C_TYPES[dtype],
        result=C_TYPES[layer.output.dtype],
        total="float" if dtype == "float32" else "int32_t",
        function=function,
        better={"max": ">", "min": "<"}.get(function[-3:], ""),
        rival=first_rival(layer.op, layer.input),
        is_rescaled=is_rescaled(layer),
        count=layer.count,
        width=layer.width,
        group=group,
        unrolled=unrolled,
        straight=1 + (layer.count - 1) % unrolled,
    )
