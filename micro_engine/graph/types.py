"""Element types, shapes and quantisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from micro_engine.errors import Error, require

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

# Only constant weights, inputs and outputs can be float16, and only the last two float64.
DTYPES = ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
MAX_RANK = 8
MAX_TENSOR_BYTES = 1 << 28


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), for a whole tensor or for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    def __post_init__(self) -> None:
        require(
            np.ndim(self.scales) == np.ndim(self.zero_points) == 1,
            "a quantisation takes a list of scales and a list of zero points, "
            "and Quantization.per_tensor one of each",
        )
        require(not np.mod(self.zero_points, 1).any(), "a zero point is not a whole number")
        # Model files hold float32 scales, and integer results depend on their every bit.
        with np.errstate(over="ignore"):
            scales = np.asarray(self.scales, np.float32)
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_points", tuple(int(point) for point in self.zero_points))
        require(
            np.isfinite(scales).all() and (scales >= 0).all(),
            "a quantisation scale is negative or not finite",
        )
        require(
            len(self.scales) == len(self.zero_points) > 0,
            f"{len(self.scales)} scales come with {len(self.zero_points)} zero points",
        )
        require(len(self.scales) == 1 or self.axis is not None, "several scales need an axis")
        if len(self.scales) == 1:
            object.__setattr__(self, "axis", None)

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> "Quantization":
        return cls((scale,), (zero_point,))

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"
        return f"{len(self.scales)} scales along axis {self.axis}"


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: Shape
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        require(self.dtype in DTYPES, f"{self.dtype} is not one of {', '.join(DTYPES)}")
        require(self.rank <= MAX_RANK, f"rank {self.rank} is above the limit of {MAX_RANK}")
        require(min(self.shape, default=0) >= 0, f"{self} has a negative size")
        require(
            self.bytes <= MAX_TENSOR_BYTES,
            f"{self} is above the limit of {MAX_TENSOR_BYTES >> 20} MiB for a tensor",
        )
        if self.quantization:
            self._check(self.quantization)

    def _check(self, quantization: Quantization) -> None:
        require(np.dtype(self.dtype).kind in "iu", f"{self} cannot be quantised")
        low, high = self.limits
        require(
            low <= min(quantization.zero_points) and max(quantization.zero_points) <= high,
            f"a zero point is outside the range of {self.dtype}",
        )
        axis = quantization.axis
        require(
            axis is None
            or (0 <= axis < self.rank and self.shape[axis] == len(quantization.scales)),
            f"{self} cannot have {quantization}",
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        return self.size * self.element_bytes

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def scale(self) -> float:
        """The scale of a tensor that is quantised as a whole."""
        return self._per_tensor().scales[0]

    @property
    def zero_point(self) -> int:
        """The stored value that stands for 0."""
        return self._per_tensor().zero_points[0] if self.quantization else 0

    def _per_tensor(self) -> Quantization:
        found = self.quantization
        if found and found.axis is None and found.scales[0] > 0:
            return found
        raise Error(
            f"{self} needs one positive scale and one zero point, and has {found or 'none'}"
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
