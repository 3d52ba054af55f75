"""The type of a tensor's elements."""

from typing import NamedTuple

import numpy as np

from micro_engine.graph.graph import Tensor
from micro_engine.graph.types import Array, Quantization, Shape, TensorType


class ElementType(NamedTuple):
    """A tensor's type without its shape: the dtype, with a scale and a zero point if it has any."""

    dtype: str
    quantization: Quantization | None = None

    @classmethod
    def of(cls, type_: TensorType) -> "ElementType":
        return cls(type_.dtype, type_.quantization)

    def type(self, shape: Shape = ()) -> TensorType:
        return TensorType(self.dtype, shape, self.quantization)

    def store(self, real: Array) -> Array:
        """Quantise `real`, rounding to nearest and saturating. A float type leaves it as it is."""
        if not self.quantization:
            return real
        type_ = self.type()
        steps = np.rint(np.asarray(real, np.float64) / type_.scale) + type_.zero_point
        return np.asarray(np.clip(steps, *type_.limits)).astype(self.dtype)

    def applied_to(self, tensor: Tensor) -> Tensor:
        """A copy of `tensor` with this element type. A constant's values are quantised."""
        data = None if tensor.data is None else self.store(tensor.value)
        return Tensor(tensor.name, self.type(tensor.shape), data)
