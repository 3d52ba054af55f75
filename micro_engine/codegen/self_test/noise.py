"""The self-test's inputs. Its C makes the same values on the device."""

from typing import Literal, NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Tensor, TensorType

# A linear congruential generator modulo 2^32, with Numerical Recipes' constants. Its low bits are
# poor, so each element is made of the high ones.
MULTIPLIER, INCREMENT = 1_664_525, 1_013_904_223


class Noise(NamedTuple):
    """Element i is `(state >> shift) - offset`, times `scale`, after i + 1 steps from `seed`."""

    tensor: Tensor
    seed: int
    shift: int  # 32 if all are the same
    offset: int
    scale: float = 1

    @property
    def values(self) -> Array:
        type_ = self.tensor.type
        powers = np.cumprod(np.full(type_.size, MULTIPLIER, np.uint32), dtype=np.uint32)
        series = np.cumsum(np.concatenate([[1], powers[:-1]]), dtype=np.uint32)
        states = powers * np.uint32(self.seed) + series * np.uint32(INCREMENT)
        whole = (states.astype(np.int64) >> self.shift) - self.offset
        if type_.dtype == "float16":
            return whole.astype(np.uint16).view(np.float16).reshape(type_.shape)
        return np.asarray(whole * self.scale).astype(type_.dtype).reshape(type_.shape)


# In the order in which they are tried. A model may take the logarithm of an input, divide by it,
# or use it as an index.
Style = Literal["signed", "positive", "zero indices"]


def noise_for(graph: Graph, style: Style) -> tuple[Noise, ...]:
    return tuple(
        Noise(tensor, (index + 1) * 0x9E37_79B9 % 2**32, *_range(tensor.type, style))
        for index, (_, tensor) in enumerate(graph.inputs)
    )


def _range(type_: TensorType, style: Style) -> tuple[int, int, float]:
    """The shift, the offset and the scale."""
    if type_.dtype == "bool":
        return 31, 0, 1
    if type_.dtype == "float16":  # the bits of the numbers from 1/16 to 1
        return 20, -0x2C00, 1
    if type_.dtype in ("float32", "float64"):  # within 1 of zero, and exact
        return (16, 32768, 2**-15) if style == "signed" else (16, -1, 2**-16)
    limits = np.iinfo(type_.dtype)
    if limits.bits <= 16 and (style == "signed" or type_.zero_point == limits.max):
        return 32 - limits.bits, -limits.min, 1
    if limits.bits <= 16 and type_.quantization:  # above real zero
        bits = max((limits.max - type_.zero_point).bit_length() - 1, 0)
        return 32 - bits, -type_.zero_point - 1, 1
    return (32, 0, 1) if style == "zero indices" else (31, -1, 1)  # all 0, or else 1 and 2
