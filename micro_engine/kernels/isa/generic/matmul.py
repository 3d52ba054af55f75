"""Products of two activations in plain C, and the layouts that the other instruction sets share.

Integer rows and columns are widened to int16 and lie each in one piece, for dot products. Float
columns are interleaved in panels of a tile's width, for outer products.
"""

from collections.abc import Iterator
from dataclasses import astuple
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.matmul import MatMul, Vectors
from micro_engine.kernels.prototypes.matmul import MATMUL, PACK, MatMulMicrokernel, Packer
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.program import Code

_MAX_INT8_DEPTH = 1 << 15  # that many products of 9-bit factors fit an int32
# By the output's type: its name, a tile's size, and the cycles of a product and of an output.
_TILES = {
    "int8": ("s8", 2, 2, 3.3, 28),
    "int16": ("s16", 2, 2, 9.0, 45),
    "float32": ("f32", 4, 4, 4.0, 4),
}


def microkernels(layer: MatMul) -> Iterator[MatMulMicrokernel]:
    dtype, depth = layer.output.dtype, layer.depth
    if not (dtype == "float32" or widens(layer)) or (dtype == "int8" and depth > _MAX_INT8_DEPTH):
        return
    _, height, width, product_cycles, output_cycles = _TILES[dtype]
    height, width = min(height, layer.rows), min(width, layer.columns)
    left, right = (None, panels(layer, width)) if dtype == "float32" else widened(layer, depth)
    yield MatMulMicrokernel(
        code(layer, height, width, depth, "c"),
        layer.computed(width) * (depth * (product_cycles + 2 / height / width) + output_cycles),
        None if dtype == "float32" else partial(rescaling_words, layer),
        tile=height,
        remainder=code(layer, 1, width, depth, "c"),
        left=left,
        right=right,
        clamps=True,
    )


def widens(layer: MatMul) -> bool:
    """Whether the operands are quantised, and fit an int16 without their zero points."""
    is_offset = any(each.dtype == "int16" and each.type.zero_point for each in layer.node.inputs)
    return bool(layer.output.quantization) and not is_offset


def rescaling_words(layer: MatMul) -> Array:
    """The members of an `me_rescaling`."""
    return np.array(astuple(layer.rescaling), np.int32)


def code(layer: MatMul, height: int, width: int, pitch: int, suffix: str) -> Code:
    """`pitch` is the depth with its padding."""
    dtype, sizes = layer.output.dtype, {"height": height, "width": width, "pitch": pitch}
    title = f"matmul_{_TILES[dtype][0]}_{height}x{width}_k{layer.depth}_{suffix}"
    sizes |= {"columns": layer.columns, "stride": layer.all_columns}
    return c_function("generic/matmul", title, MATMUL, result=C_TYPES[dtype], **sizes)


def widened(layer: MatMul, pitch: int) -> tuple[Packer, Packer]:
    """Of the left and the right matrix."""
    left, right = (widen(vectors, pitch, "c") for vectors in (layer.left, layer.right))
    return Packer(left, 2 * pitch, 4.5), Packer(right, 2 * pitch * layer.columns, 4.5)


def widen(vectors: Vectors, pitch: int, suffix: str) -> Code:
    dtype, depth, step, depth_step = vectors
    title = f"pack_{'rows' if depth_step == 1 else 'columns'}_s16_k{depth}_{suffix}"
    sizes = {"depth": depth, "pitch": pitch, "step": step, "depth_step": depth_step}
    element = C_TYPES[dtype]
    return c_function("generic/pack_vectors", title, PACK, element=element, unrolled=4, **sizes)


def panels(layer: MatMul, width: int) -> Packer:
    _, depth, step, depth_step = layer.right
    sizes = {"depth": depth, "width": width, "step": step, "depth_step": depth_step}
    packer = c_function("generic/pack_panels", f"pack_f32_{width}_k{depth}_c", PACK, **sizes)
    return Packer(packer, 4 * depth * width * -(-layer.columns // width), 2.3 + 6 / width)
