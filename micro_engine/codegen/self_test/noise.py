"""The self-test's inputs. Its C makes the same values on the device."""

from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Tensor

# A linear congruential generator modulo 2^32, with Numerical Recipes' constants. Its low bits are
# poor, so each element is made of the high ones.
MULTIPLIER, INCREMENT = 1_664_525, 1_013_904_223


class Noise(NamedTuple):
    """Element i is `(state >> shift) - offset`, times `scale`, after i + 1 steps from `seed`."""

    tensor: Tensor
    seed: int
    shift: int  # 32 for an input that is all zeros
    offset: int
    scale: float = 1

    @property
    def values(self) -> Array:
        type_ = self.tensor.type
        powers = np.cumprod(np.full(type_.size, MULTIPLIER, np.uint32), dtype=np.uint32)
        series = np.cumsum(np.concatenate([[1], powers[:-1]]), dtype=np.uint32)
        states = powers * np.uint32(self.seed) + series * np.uint32(INCREMENT)
        whole = (states.astype(np.int64) >> self.shift) - self.offset
        return np.asarray(whole * self.scale).astype(type_.dtype).reshape(type_.shape)


def noise_for(graph: Graph, is_signed: bool) -> tuple[Noise, ...]:
    """Small integers take all their values. Floats lie within 1 of zero, and need no rounding.
    Wider integers may be indices or counts, and are zeros."""
    kinds: dict[str, tuple[int, int, float]] = {
        "bool": (31, 0, 1),
        "uint8": (24, 0, 1),
        "int8": (24, 128, 1),
        "int16": (16, 32768, 1),
        "float32": (16, 32768, 2**-15) if is_signed else (16, -1, 2**-16),
    }
    return tuple(
        Noise(tensor, (index + 1) * 0x9E37_79B9 % 2**32, *kinds.get(tensor.dtype, (32, 0, 1)))
        for index, (_, tensor) in enumerate(graph.inputs)
    )
