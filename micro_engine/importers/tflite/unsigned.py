"""uint32 and uint64 tensors, which the Signal operators pass to each other.

A graph holds their bits in an int32 or an int64. So only the operators listed here may meet one:
any other would take those bits for a signed number.
"""

from collections.abc import Sequence

from micro_engine.importers.tflite.file import FileOperator, FileTensor

HELD_AS = {"uint32": "int32", "uint64": "int64"}

_MOVES = ("CONCATENATION", "EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE")
# Their rules check the type of each operand.
_SIGNAL = (
    *("SignalEnergy", "SignalFilterBank", "SignalFilterBankSquareRoot", "SignalFilterBankLog"),
    *("SignalFilterBankSpectralSubtraction", "SignalPCAN"),
)


def unsupported(operator: FileOperator, tensors: Sequence[FileTensor]) -> str | None:
    """The unsigned type among the operator's inputs and outputs that it cannot take, if any."""
    dtypes = [tensor.dtype for tensor in tensors]
    found = next((dtype for dtype in dtypes if dtype in HELD_AS), None)
    if operator.kind in _MOVES and found:
        others = [] if operator.kind == "CONCATENATION" else dtypes[1:-1]
        data = dtypes if operator.kind == "CONCATENATION" else [dtypes[0], dtypes[-1]]
        return None if set(data) == {found} and HELD_AS.keys().isdisjoint(others) else found
    if operator.kind == "CAST":  # between uint64 and float, the sign bit would matter
        return "uint64" if "uint64" in dtypes and any("float" in each for each in dtypes) else None
    return None if operator.kind == "CUSTOM" and operator.custom_name in _SIGNAL else found
