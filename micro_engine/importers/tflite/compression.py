"""Expands the constants that TFLite Micro's compression tool writes."""

from collections.abc import Iterator

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Array, TensorType
from micro_engine.importers.tflite.file import LookupTable

MAX_HUFFMAN_STEPS = 1 << 22  # for a model; each is a step of Python

_HEADER_BYTES = 16
_PER_TENSOR = 15  # in place of the axis along which each index has its own table
_DAMAGED = "its compressed data is cut short or damaged; compress the model again"


def decode(packed: bytes, ancillary: bytes, type_: TensorType, steps: Iterator[int]) -> Array:
    """A result of TFLM_DECODE. `ancillary` is a header that names the method, and then tables.

    `steps` counts the work on Huffman codes, over all of a model's tensors.
    """
    require(len(ancillary) >= _HEADER_BYTES, _DAMAGED)
    method, version, _, _, method_version, parameter, stride = ancillary[:7]
    require(method <= 2, f"its method of compression is number {method}, which is a custom one")
    require(version == method_version == 1, "its compression is of a later version than 1")
    tables = ancillary[_HEADER_BYTES:]
    if method == 1:
        return _huffman(packed, tables, parameter, type_, steps)
    values = np.frombuffer(tables, type_.dtype, len(tables) // type_.element_bytes)
    if method == 2:
        return _unprune(packed, values, type_)
    require(stride, _DAMAGED)
    axis = _table_axis(parameter >> 4, len(values) // stride, type_)
    return _look_up(packed, parameter & 7, values, stride, axis, type_)


def _table_axis(stated: int, tables: int, type_: TensorType) -> int | None:
    """Older files state no axis, which reads as 0. They have a table for each scale."""
    if stated == _PER_TENSOR or (stated == 0 and tables == 1):
        return None
    require(stated < type_.rank, _DAMAGED)
    quantized = type_.quantization and type_.quantization.axis
    if stated or not quantized or tables != type_.shape[quantized]:
        return stated
    require(
        tables != type_.shape[0],
        "releases of TFLite Micro read its tables along different axes; use the uncompressed model",
    )
    return quantized


def look_up_by_scales(packed: bytes, table: LookupTable, type_: TensorType) -> Array:
    """A tensor that the model's metadata lists as compressed. It has a table for each scale."""
    data, found = table.values or b"", type_.quantization
    values = np.frombuffer(data, type_.dtype, len(data) // type_.element_bytes)
    stride = len(values) // (len(found.scales) if found else 1)
    return _look_up(packed, table.bits, values, stride, found.axis if found else None, type_)


def _look_up(
    packed: bytes, bits: int, values: Array, stride: int, axis: int | None, type_: TensorType
) -> Array:
    """Each element is an index of so many `bits` into a table. Along `axis`, each has its own."""
    require(0 < bits < 8 and 8 * len(packed) >= bits * type_.size, _DAMAGED)
    fields = np.unpackbits(np.frombuffer(packed, np.uint8), count=bits * type_.size)
    indices = (np.packbits(fields.reshape(-1, bits), 1) >> (8 - bits)).reshape(type_.shape)
    starts: Array = np.zeros((), np.int32)
    if axis is not None:
        starts = np.arange(type_.shape[axis]).reshape(-1, *[1] * (type_.rank - 1 - axis)) * stride
    require(indices.max(initial=0) < stride <= len(values) - starts.max(initial=0), _DAMAGED)
    return np.asarray(values[starts + indices])


def _unprune(mask: bytes, values: Array, type_: TensorType) -> Array:
    """A bit for each element says whether it is the next of `values`, or the zero point."""
    require(8 * len(mask) >= type_.size, _DAMAGED)
    is_kept = np.unpackbits(np.frombuffer(mask, np.uint8), count=type_.size).astype(bool)
    require(is_kept.sum() <= len(values), _DAMAGED)
    dense = np.zeros(type_.shape, type_.dtype)
    if found := type_.quantization:
        trailing = 0 if found.axis is None else type_.rank - 1 - found.axis
        dense[...] = np.reshape(found.zero_points, (-1, *[1] * trailing)[: type_.rank])
    dense[is_kept.reshape(type_.shape)] = values[: is_kept.sum()]
    return dense


def _huffman(
    packed: bytes, tables: bytes, parameter: int, type_: TensorType, steps: Iterator[int]
) -> Array:
    """An entry has a flag, a count of bits and a value. With the flag, those are the bits that the
    code takes and its symbol. Without, they are the next table's bits less one, and its offset."""
    require(type_.dtype in ("int8", "int16"), f"Huffman codes cannot stand for {type_.dtype}")
    width = 4 if parameter & 1 else 2
    entries = np.frombuffer(tables, f"<u{width}", len(tables) // width).tolist()
    shift, first = 8 * width - 5, (parameter >> 4) + 1
    symbols, position, table, bits, stream = list[int](), 0, 0, first, packed + bytes(4)
    while next(steps) < MAX_HUFFMAN_STEPS:
        if len(symbols) == type_.size:
            require(position <= 8 * len(packed), _DAMAGED)
            return np.array(symbols, np.int64).astype(type_.dtype).reshape(type_.shape)
        window = int.from_bytes(stream[position >> 3 : (position >> 3) + 4])
        table += window >> (32 - (position & 7) - bits) & ((1 << bits) - 1)
        require(table < len(entries) and position <= 8 * len(packed), _DAMAGED)
        count, value = entries[table] >> shift, entries[table] & ((1 << shift) - 1)
        if count >= 16:
            symbols.append(value)
            position, table, bits = position + min(count - 16, bits), 0, first
        else:
            position, table, bits = position + bits, table + value, count + 1
    raise Error(
        f"its Huffman codes take over {MAX_HUFFMAN_STEPS:,} steps; use the uncompressed model"
    )
