"""Checks of operands, and rules for output types, that many operators share."""

from collections.abc import Collection, Sequence

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Quantization, Shape, Tensor, TensorType

INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
COMPUTED = ("float32", *INTEGERS, "bool")  # the types that a tensor can have at run time
PORT_FLOATS = ("float16", "float64")  # further types of inputs and outputs, which only a Cast takes


def expect_inputs(inputs: Sequence[Tensor], *counts: int) -> None:
    require(
        len(inputs) in counts,
        f"it takes {' or '.join(map(str, counts))} inputs, and has {len(inputs)}",
    )


def expect_dtype(tensor: Tensor, *dtypes: str) -> None:
    require(
        tensor.dtype in dtypes,
        f"{tensor.name!r} is {tensor.dtype}, and only {' or '.join(dtypes)} is supported here",
    )


def expect_constant(tensor: Tensor) -> None:
    require(tensor.data is not None, f"{tensor.name!r} must be a constant")


def requantized(
    like: Tensor, shape: Shape, quantization: Quantization | None, dtype: str | None = None
) -> TensorType:
    """The output type of arithmetic on `like`: float, or with a quantisation of its own."""
    if like.dtype == "float32":
        return TensorType("float32", shape)
    require(quantization, "its output needs a quantisation")
    result = TensorType(dtype or like.dtype, shape, quantization)
    assert like.type.scale and result.scale  # each refuses unless it is quantised per tensor
    return result


def agree(first: Quantization | None, second: Quantization | None) -> bool:
    """Whether two quantisations are equal, apart from the rounding that exporters add to scales."""
    if not (first and second) or first.axis is not None or second.axis is not None:
        return first == second
    (one,), (other,) = first.scales, second.scales
    close = abs(one - other) <= min(1e-6 * max(one, 1), 1e-3 * one)
    return close and first.zero_points == second.zero_points


def moved(like: Tensor, shape: Shape, quantization: Quantization | None) -> TensorType:
    """The output type of an operator that keeps the dtype and the quantisation of `like`."""
    if like.data is None:
        expect_dtype(like, *COMPUTED)
    own = like.type.quantization
    require(not own or own.axis is None, f"{like.name!r} must be quantised as a whole")
    require(
        not (own and quantization) or agree(own, quantization),
        f"it cannot change the quantisation from {own} to {quantization}",
    )
    return TensorType(like.dtype, shape, quantization or own)


def prescribed(
    dtype: str, shape: Shape, own: Quantization, asked: Quantization | None
) -> TensorType:
    """The type of a result whose arithmetic allows only the quantisation `own`."""
    require(
        not asked
        or (
            asked.zero_points == own.zero_points and abs(asked.scales[0] / own.scales[0] - 1) < 1e-3
        ),
        f"its output must have {own}",
    )
    return TensorType(dtype, shape, asked or own)


def expect_alike(first: Tensor, *others: Tensor) -> None:
    """Refuse tensors that differ in dtype or in quantisation."""
    for other in others:
        expect_dtype(other, first.dtype)
        mine, theirs = first.type.quantization, other.type.quantization
        require(
            not (mine and theirs) or agree(mine, theirs),
            f"{first.name!r} has {mine}, but {other.name!r} has {theirs}",
        )


def expect_choice(what: str, choice: str, choices: Collection[str]) -> None:
    require(choice in choices, f"{what} {choice!r} is not one of {', '.join(choices)}")


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from 0. A negative one counts from the end."""
    require(-rank <= axis < rank, f"axis {axis} is outside a rank of {rank}")
    return axis % rank


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Error(f"the shapes {listed} do not broadcast") from None
