"""The types that flash may hold a float layer's weights in."""

from enum import Enum

import numpy as np

from micro_engine.kernels.layers.layer import Layer


class Storage(Enum):
    """Each value is the tensor's type. bfloat16 is held as bits in an int16."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "int16"
    INT8 = "int8"

    @classmethod
    def of(cls, layer: Layer) -> "Storage | None":
        """None unless the layer is float and has one of these. It may have quantised int16."""
        dtype, is_quantized = layer.dtypes[1], bool(layer.node.inputs[1].type.quantization)
        is_known = layer.input.dtype == "float32" and is_quantized == (dtype == "int8")
        return cls(dtype) if is_known else None

    @property
    def bytes(self) -> int:
        return np.dtype(self.value).itemsize

    @property
    def kind(self) -> str:
        """For the names of functions. It is empty for float32."""
        return self.name.lower() * (self is not Storage.FLOAT32)

    @property
    def c_type(self) -> str:
        """Of a weight's bits."""
        return {"float32": "float", "float16": "int16_t", "int16": "uint16_t"}.get(
            self.value, "int8_t"
        )

    def step_bytes(self, filters: int) -> int:
        """Of one weight for each of `filters`, in whole words."""
        return -(-filters * self.bytes // 4) * 4
