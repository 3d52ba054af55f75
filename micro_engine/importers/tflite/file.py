"""A .tflite file as plain records. Nothing after this module touches the flatbuffer."""

import inspect
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from micro_engine.errors import Error, require

MAX_RECORDS = 1 << 16  # of tensors, operators or subgraphs
MAX_LIST = 1 << 20  # of the numbers in a shape, a list of scales or the like
MAX_ENTRIES = 1 << 24  # of the numbers and characters in all records together
_ENTRIES_PER_RECORD = 128  # the fixed charge for each record, beside its contents

_Record = TypeVar("_Record")

_BUILTIN_CODE_SLOT = 10  # where the fourth field of an OperatorCode is listed

# A table that stores no field, so that each reads as the schema's default.
_EMPTY_TABLE = (b"\x04\x00\x04\x00\x04\x00\x00\x00", 4)


@dataclass(frozen=True)
class FileTensor:
    name: str
    dtype: str  # the schema's name, in lower case
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for sizes that the exporter left open
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantized_axis: int
    data: memoryview | None
    is_variable: bool
    is_sparse: bool


@dataclass(frozen=True)
class FileOperator:
    kind: str  # a builtin's name, or "CUSTOM"
    custom_name: str
    inputs: tuple[int, ...]  # -1 for an optional input that is absent
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: dict[str, Any]  # those that the file stores, by their accessors' names
    custom_options: bytes


@dataclass(frozen=True)
class Subgraph:
    name: str
    tensors: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class File:
    subgraphs: tuple[Subgraph, ...]
    input_names: dict[int, str]  # what the signature calls tensors of the main subgraph
    output_names: dict[int, str]


class _Allowance:
    """Bounds what is read. Records can share lists, so a small file can unfold into gigabytes."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, record: _Record) -> _Record:
        self._spent += _ENTRIES_PER_RECORD + _entries(getattr(record, "__dict__", record))
        require(
            self._spent <= MAX_ENTRIES, f"its records exceed the limit of {MAX_ENTRIES} entries"
        )
        return record


def _entries(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_entries, value.values()))
    return len(value) if isinstance(value, tuple | str | bytes) else 0


def read_file(data: bytes) -> File:
    require(data[4:8] == b"TFL3", "it is not a .tflite file: bytes 4 to 7 are not 'TFL3'")
    try:
        return _file(tflite.Model.GetRootAs(data), memoryview(data))
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise Error("the file is cut short or damaged; export or copy it again") from error


@cache
def enum_names(enum: str) -> dict[int, str]:
    """The names of one of the schema's enumerations, by value."""
    members = vars(getattr(tflite, enum))
    return {value: name for name, value in members.items() if not name.startswith("_")}


@cache
def default_options(table: str) -> dict[str, Any]:
    return _options(table, *_EMPTY_TABLE)


def _file(model: Any, data: memoryview) -> File:
    codes = _list(model.OperatorCodes, model.OperatorCodesLength())
    buffers = [_buffer(buffer, data) for buffer in _list(model.Buffers, model.BuffersLength())]
    allowance = _Allowance()
    subgraphs = tuple(
        allowance.spend(_subgraph(subgraph, codes, buffers, allowance))
        for subgraph in _list(model.Subgraphs, model.SubgraphsLength())
    )
    require(subgraphs, "it holds no graph")
    for signature in _list(model.SignatureDefs, model.SignatureDefsLength()):
        if signature.SubgraphIndex() == 0:
            inputs = _list(signature.Inputs, signature.InputsLength())
            outputs = _list(signature.Outputs, signature.OutputsLength())
            return File(subgraphs, _names(inputs, allowance), _names(outputs, allowance))
    return File(subgraphs, {}, {})


def _buffer(buffer: Any, data: memoryview) -> memoryview | None:
    if buffer.Offset() > 1:  # stored after the flatbuffer
        return data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return memoryview(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _subgraph(
    subgraph: Any, codes: list[Any], buffers: list[memoryview | None], allowance: _Allowance
) -> Subgraph:
    tensors = tuple(
        allowance.spend(_tensor(t, buffers))
        for t in _list(subgraph.Tensors, subgraph.TensorsLength())
    )
    operators = tuple(
        allowance.spend(_operator(operator, codes[operator.OpcodeIndex()]))
        for operator in _list(subgraph.Operators, subgraph.OperatorsLength())
    )
    inputs, outputs = _vector(subgraph.InputsAsNumpy()), _vector(subgraph.OutputsAsNumpy())
    named = [*inputs, *outputs]
    for operator in operators:
        named += [*operator.outputs, *(index for index in operator.inputs if index != -1)]
        named += operator.intermediates
    require(all(0 <= index < len(tensors) for index in named), "it names a tensor that it lacks")
    return Subgraph(_text(subgraph.Name()), tensors, operators, inputs, outputs)


def _tensor(tensor: Any, buffers: list[memoryview | None]) -> FileTensor:
    quantization, shape = tensor.Quantization(), _vector(tensor.ShapeAsNumpy())
    return FileTensor(
        name=_text(tensor.Name()),
        dtype=enum_names("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower(),
        shape=shape,
        signature=_vector(tensor.ShapeSignatureAsNumpy()) or shape,
        scales=_vector(quantization.ScaleAsNumpy()) if quantization else (),
        zero_points=_vector(quantization.ZeroPointAsNumpy()) if quantization else (),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        data=buffers[tensor.Buffer()] if tensor.Buffer() else None,
        is_variable=tensor.IsVariable(),
        is_sparse=tensor.Sparsity() is not None,
    )


def _operator(operator: Any, code: Any) -> FileOperator:
    number = _builtin_number(code)
    options: dict[str, Any] = {}
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        name = enum_names(union).get(getattr(operator, f"{union}Type")(), "NONE")
        if name != "NONE" and (table := getattr(operator, union)()):
            options |= _options(name, table.Bytes, table.Pos)
    custom = operator.CustomOptionsAsNumpy().tobytes() if operator.CustomOptionsLength() else b""
    return FileOperator(
        kind=enum_names("BuiltinOperator").get(number, f"builtin operator {number}"),
        custom_name=_text(code.CustomCode()),
        inputs=_vector(operator.InputsAsNumpy()),
        outputs=_vector(operator.OutputsAsNumpy()),
        intermediates=_vector(operator.IntermediatesAsNumpy()),
        options=options,
        custom_options=custom,
    )


def _builtin_number(code: Any) -> int:
    """A file may set the old field, the new one or both. `BuiltinCode` can miss the new one."""
    return int(
        max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
    )


def _options(table: str, data: bytes, position: int) -> dict[str, Any]:
    reader = getattr(tflite, table)()
    reader.Init(data, position)
    return {
        name.removesuffix("AsNumpy"): _vector(get(reader)) if "AsNumpy" in name else get(reader)
        for name, get in _accessors(table).items()
    }


@cache
def _accessors(table: str) -> dict[str, Callable[[Any], Any]]:
    return {
        name: member
        for name, member in vars(getattr(tflite, table)).items()
        if inspect.isfunction(member) and member.__code__.co_argcount == 1
    }


def _list(item: Callable[[int], Any], length: int) -> list[Any]:
    require(length <= MAX_RECORDS, f"it lists {length} records, above the limit of {MAX_RECORDS}")
    return [item(index) for index in range(length)]


def _vector(array: Any) -> tuple[Any, ...]:
    """The accessors give 0 for a vector that is absent."""
    if not isinstance(array, np.ndarray):
        return ()
    require(len(array) <= MAX_LIST, f"a list in it is above the limit of {MAX_LIST} numbers")
    return tuple(array.tolist())


def _names(tensor_maps: list[Any], allowance: _Allowance) -> dict[int, str]:
    return {entry.TensorIndex(): allowance.spend(_text(entry.Name())) for entry in tensor_maps}


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
