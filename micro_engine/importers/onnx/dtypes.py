"""ONNX's element types, and the graph's types in which they are held."""

from micro_engine.errors import require
from micro_engine.ops.operands import COMPUTED

# In the order of TensorProto.DataType.
_NAMES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string"),
    *("bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4"),
    *("float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
)

_FLOATS = dict.fromkeys(("float16", "bfloat16", "float64"), "float32")
_WIDENED = dict.fromkeys(("int2", "uint2", "int4", "uint4"), "int8")
_WIDENED |= {"uint16": "int32", "uint32": "int64"}
HELD_AS = {dtype: dtype for dtype in COMPUTED} | _FLOATS | _WIDENED  # for constants


def dtype_name(number: int) -> str:
    return _NAMES[number] if 0 <= number < len(_NAMES) else f"an unknown type (code {number})"


def computed_as(number: int) -> str:
    """The type of a result. Every float is computed in float32."""
    dtype = dtype_name(number)
    require(dtype in COMPUTED or dtype in _FLOATS, f"results of type {dtype} are not supported")
    return HELD_AS[dtype]
