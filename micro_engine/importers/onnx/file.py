"""Reads the protobuf and its external data. No other module of the importer needs `onnx`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, TensorType
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers.onnx.dtypes import HELD_AS, dtype_name
from micro_engine.importers.onnx.records import (
    Declared,
    File,
    FileGraph,
    FileNode,
    Reference,
    Stored,
)

OPSETS = range(7, 30)
MAX_NODES = 1 << 16
MAX_EXTERNAL_BYTES = 1 << 28  # of all tensors together

_STANDARD = ("", "ai.onnx")
# The opset from which each of these is as in the first of `OPSETS`.
_UNCHANGED_SINCE = {"Identity": 1, "Concat": 4, "Reshape": 5, "Cast": 6}
_NAME_SCOPES = "pkg.torch.onnx.name_scopes"


def parse(data: bytes, folder: Path) -> File:
    """`folder` is where external data must lie."""
    try:
        model = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise Error("it is damaged or cut short, or not an ONNX model") from error
    require(model.graph.output, "it holds no graph with outputs")
    reader = _Reader(folder.resolve())
    opset = OPSETS[0] if _is_classical_of_old_opset(model) else _opset(model.opset_import, None)
    functions = {
        _kind(each.domain, each.name, each.overload): reader.function(each, opset)
        for each in model.functions
    }
    return File(reader.graph(model.graph, opset), functions)


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _module(node: onnx.NodeProto) -> str:
    """The innermost module in PyTorch's list, such as `['', 'block', 'block.fc', 'linear']`."""
    scopes = (each.value for each in node.metadata_props if each.key == _NAME_SCOPES)
    names: list[str] = re.findall(r"'([^']*)'", _text(next(scopes, "")))
    return names[-2] if names[1:] else ""


def _kind(domain: str, name: str, overload: str) -> str:
    prefix = "" if domain in _STANDARD else f"{_text(domain)}."
    return prefix + _text(name) + (f":{_text(overload)}" if overload else "")


def _is_classical_of_old_opset(model: onnx.ModelProto) -> bool:
    """skl2onnx and onnxmltools state the lowest standard opset that a model needs, or none."""
    version = next((each.version for each in model.opset_import if each.domain in _STANDARD), 1)
    standard = [node.op_type for node in model.graph.node if node.domain in _STANDARD]
    return (
        version < OPSETS[0]
        and any(node.domain == "ai.onnx.ml" for node in model.graph.node)
        and all(_UNCHANGED_SINCE.get(kind, OPSETS[0]) <= version for kind in standard)
    )


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int | None) -> int:
    version = next((each.version for each in imports if each.domain in _STANDARD), default)
    require(version is not None, "it names no opset, so it is damaged or cut short")
    require(
        version in OPSETS,
        f"it has opset {version}; export it with one from {OPSETS[0]} to {OPSETS[-1]}",
    )
    assert version is not None
    return version


def _indices(shape: tuple[int, ...]) -> Array:
    return np.arange(TensorType("int64", shape).size, dtype=np.int64).reshape(shape)


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor, kind = value.type.tensor_type, value.type.WhichOneof("value")
    if kind != "tensor_type":
        return Declared(_text(value.name), kind and kind.removesuffix("_type"), None)
    sizes = tuple(
        size.dim_value if size.dim_value > 0 else _text(size.dim_param) for size in tensor.shape.dim
    )
    dtype = dtype_name(tensor.elem_type) if tensor.elem_type else None
    return Declared(_text(value.name), dtype, sizes if tensor.HasField("shape") else None)


@dataclass
class _Reader:
    folder: Path
    nodes: int = 0
    external_bytes: int = 0
    expanded_bytes: int = 0  # of sparse tensors

    def graph(self, graph: onnx.GraphProto, opset: int) -> FileGraph:
        constants = {_text(tensor.name): self._stored(tensor) for tensor in graph.initializer}
        constants |= {
            _text(each.values.name): self._sparse(each) for each in graph.sparse_initializer
        }
        return FileGraph(
            tuple(each for each in map(_declared, graph.input) if each.name not in constants),
            tuple(map(_declared, graph.output)),
            tuple(self._node(node, opset) for node in graph.node),
            opset,
            constants,
        )

    def function(self, function: onnx.FunctionProto, opset: int) -> FileGraph:
        opset = _opset(function.opset_import, opset)
        return FileGraph(
            tuple(Declared(_text(name), None, None) for name in function.input),
            tuple(Declared(_text(name), None, None) for name in function.output),
            tuple(self._node(node, opset) for node in function.node),
            opset,
            defaults={each.name: self._value(each, opset) for each in function.attribute_proto},
        )

    def _node(self, node: onnx.NodeProto, opset: int) -> FileNode:
        self.nodes += 1
        require(self.nodes <= MAX_NODES, f"it has more than the limit of {MAX_NODES} nodes")
        return FileNode(
            _kind(node.domain, node.op_type, node.overload),
            _text(node.name),
            tuple(map(_text, node.input)),
            tuple(map(_text, node.output)),
            {_text(each.name): self._value(each, opset) for each in node.attribute},
            _module(node),
        )

    def _value(self, attribute: onnx.AttributeProto, opset: int) -> object:
        """An attribute's value. An unsupported type gives a bare object, which any rule refuses."""
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        values: dict[int, Any] = {
            attribute.INT: lambda: attribute.i,
            attribute.FLOAT: lambda: attribute.f,
            attribute.STRING: lambda: _text(attribute.s),
            attribute.INTS: lambda: tuple(attribute.ints),
            attribute.FLOATS: lambda: tuple(attribute.floats),
            attribute.STRINGS: lambda: tuple(map(_text, attribute.strings)),
            attribute.TENSOR: lambda: self._stored(attribute.t),
            attribute.SPARSE_TENSOR: lambda: self._sparse(attribute.sparse_tensor),
            attribute.GRAPH: lambda: self.graph(attribute.g, opset),
        }
        return values.get(attribute.type, object)()

    def _stored(self, tensor: onnx.TensorProto) -> Stored:
        dtype, shape = dtype_name(tensor.data_type), tuple(tensor.dims)
        if dtype == "string" and min(shape, default=1) > 0:
            names = tuple(map(_text, tensor.string_data))
            require(len(names) == math.prod(shape), f"{_text(tensor.name)!r} lacks some strings")
            return Stored(dtype, shape, partial(_indices, shape), names)
        return Stored(dtype, shape, partial(self._read, tensor))

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Stored:
        dtype = dtype_name(tensor.values.data_type)
        return Stored(dtype, tuple(tensor.dims), partial(self._expand, tensor))

    def _expand(self, tensor: onnx.SparseTensorProto) -> Array:
        """Each value has an index into the flat tensor, or a row of coordinates."""
        values, indices = self._read(tensor.values), self._read(tensor.indices)
        with about(f"sparse tensor {_text(tensor.values.name)!r}"):
            type_ = TensorType(values.dtype.name, tuple(tensor.dims))
            self.expanded_bytes += type_.bytes
            check_constant_bytes(self.expanded_bytes)
            limits = type_.shape if indices.ndim == 2 else (type_.size,)
            require(
                values.ndim == 1
                and indices.dtype == np.int64
                and indices.shape in (values.shape, (len(values), type_.rank))
                and ((indices >= 0) & (indices < limits)).all(),
                f"its indices do not fit {type_}",
            )
        dense = np.zeros(limits, values.dtype)
        dense[tuple(indices.reshape(len(values), len(limits)).T)] = values
        return dense.reshape(type_.shape)

    def _read(self, tensor: onnx.TensorProto) -> Array:
        dtype = dtype_name(tensor.data_type)
        with about(f"tensor {_text(tensor.name)!r}"):
            require(dtype in HELD_AS, f"its type {dtype} is not supported")
            type_ = TensorType(HELD_AS[dtype], tuple(tensor.dims))
            if tensor.data_location == tensor.EXTERNAL:
                raw = self._external(tensor)
                tensor = onnx.TensorProto(
                    dims=type_.shape, data_type=tensor.data_type, raw_data=raw
                )
            try:
                values = onnx.numpy_helper.to_array(tensor)
            except ValueError as error:
                raise Error(f"the file does not hold the data of {type_}") from error
        with np.errstate(all="ignore"):
            return values.astype(type_.dtype)

    def _external(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: _text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", math.prod(tensor.dims) * itemsize))
            path = (self.folder / location).resolve()
            require(
                path.is_relative_to(self.folder),
                f"its data is in {location!r}, which is outside the model's folder",
            )
            require(
                path.is_file(), f"its data is in {location!r}, which is missing beside the model"
            )
            require(
                min(offset, length) >= 0 and offset + length <= path.stat().st_size,
                f"its data runs past the end of {location!r}, which may be cut short",
            )
            self.external_bytes += length
            require(
                self.external_bytes <= MAX_EXTERNAL_BYTES,
                f"the external data is above the limit of {MAX_EXTERNAL_BYTES >> 20} MiB",
            )
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except (OSError, ValueError, RuntimeError) as error:  # the last: a symlink loop
            raise Error(f"cannot read its data in {location!r}: {error}") from error
