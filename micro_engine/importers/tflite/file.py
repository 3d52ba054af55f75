"""A .tflite file as plain records. Nothing after this module touches the flatbuffer."""

import inspect
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, Uint8Flags, Uint32Flags
from flatbuffers.table import Table

from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.graph.types import MAX_RANK

MAX_RECORDS = 1 << 16  # of tensors, operators or subgraphs
MAX_LIST = 1 << 20  # of the numbers in a shape, a list of scales or the like
MAX_ENTRIES = 1 << 24  # of the numbers and characters in all records together
_ENTRIES_PER_RECORD = 128  # the fixed charge for each record, beside its contents

_Record = TypeVar("_Record")

_BUILTIN_CODE_SLOT = 10  # where the fourth field of an OperatorCode is listed

# A table that stores no field, so that each reads as the schema's default.
_EMPTY_TABLE = (b"\x04\x00\x04\x00\x04\x00\x00\x00", 4)

# What the schema has gained since the `tflite` package was generated from it.
_LATER_NAMES = {
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
}
_SCALES_ELSEWHERE = {2: " with a scale for each block", 3: " with scales along several axes"}


class Level(NamedTuple):
    """Of a sparse tensor. A dense level has a size, and a sparse one the two lists of CSR."""

    dense_size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]


class LookupTable(NamedTuple):
    """As older TFLite Micro compresses a tensor, whose data is then indices into `values`."""

    bits: int
    values: memoryview | None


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
    encoding: Sparsity | LookupTable | None  # of its data

    @property
    def size(self) -> int:
        return math.prod(self.shape)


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
    known = {value: name for name, value in members.items() if not name.startswith("_")}
    return _LATER_NAMES.get(enum, {}) | known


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
    for metadata in _list(model.Metadata, model.MetadataLength()):
        if metadata.Name() == b"COMPRESSION_METADATA":
            subgraphs = _with_tables(subgraphs, buffers[metadata.Buffer()], buffers)
            break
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


def _with_tables(
    subgraphs: tuple[Subgraph, ...], metadata: memoryview | None, buffers: list[memoryview | None]
) -> tuple[Subgraph, ...]:
    """The metadata has a list for each subgraph, of a tensor, a buffer and a count of bits."""

    def listed(table: Any, slot: int) -> list[Any]:
        offset = table.Offset(slot)
        return _list(
            lambda index: Table(metadata, table.Indirect(table.Vector(offset) + 4 * index)),
            offset and table.VectorLen(offset),
        )

    root = Table(metadata, Table(metadata, 0).Indirect(0))
    require(root.GetSlot(4, 1, Uint32Flags) == 1, "its compression is of a later version than 1")
    changed, allowance = list(subgraphs), _Allowance()
    for number, compressed in enumerate(listed(root, 6)):
        tensors = list(subgraphs[number].tensors)
        for entry in map(allowance.spend, listed(compressed, 4)):
            index, buffer = (entry.GetSlot(slot, 0, Uint32Flags) for slot in (4, 6))
            table = LookupTable(entry.GetSlot(8, 0, Uint8Flags), buffers[buffer])
            tensors[index] = replace(tensors[index], encoding=table)
        changed[number] = replace(subgraphs[number], tensors=tuple(tensors))
    return tuple(changed)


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
    dtype = enum_names("TensorType").get(tensor.Type(), f"an unknown type (code {tensor.Type()})")
    details = quantization.DetailsType() if quantization else 0
    return FileTensor(
        name=_text(tensor.Name()),
        dtype=dtype.lower() + _SCALES_ELSEWHERE.get(details, ""),
        shape=shape,
        signature=_vector(tensor.ShapeSignatureAsNumpy()) or shape,
        scales=_vector(quantization.ScaleAsNumpy()) if quantization else (),
        zero_points=_vector(quantization.ZeroPointAsNumpy()) if quantization else (),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        data=buffers[tensor.Buffer()] if tensor.Buffer() else None,
        is_variable=tensor.IsVariable(),
        encoding=tensor.Sparsity() and _sparsity(tensor.Sparsity()),
    )


def _sparsity(stored: Any) -> Sparsity:
    lengths = stored.TraversalOrderLength(), stored.BlockMapLength(), stored.DimMetadataLength()
    require(max(lengths) <= 2 * MAX_RANK, "a sparse tensor has too many levels")
    levels = (
        Level(
            each.DenseSize(),
            _indices(each.ArraySegmentsType(), each.ArraySegments()) if each.Format() else None,
            _indices(each.ArrayIndicesType(), each.ArrayIndices()) if each.Format() else None,
        )
        for each in _list(stored.DimMetadata, stored.DimMetadataLength())
    )
    order, blocked = _vector(stored.TraversalOrderAsNumpy()), _vector(stored.BlockMapAsNumpy())
    return Sparsity(order, blocked, tuple(levels))


def _indices(kind: int, table: Any) -> Array:
    require(1 <= kind <= 3 and table, "a sparse tensor lacks its indices")
    reader = getattr(tflite, enum_names("SparseIndexVector")[kind])()
    reader.Init(table.Bytes, table.Pos)
    return np.asarray(reader.ValuesAsNumpy() if reader.ValuesLength() else np.zeros(0, np.int32))


def _operator(operator: Any, code: Any) -> FileOperator:
    number = _builtin_number(code)
    options: dict[str, Any] = {}
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        name = enum_names(union).get(getattr(operator, f"{union}Type")(), "NONE")
        if name != "NONE" and (table := getattr(operator, union)()):
            options |= _options(name, table.Bytes, table.Pos)
    custom = operator.CustomOptionsAsNumpy().tobytes() if operator.CustomOptionsLength() else b""
    return FileOperator(
        kind=enum_names("BuiltinOperator").get(
            number, f"an unknown builtin operator (code {number})"
        ),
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
