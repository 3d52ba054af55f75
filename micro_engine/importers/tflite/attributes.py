"""The attributes of a TensorFlow operator that a file holds as a Flex or a custom one."""

from collections.abc import Iterator
from itertools import islice

from flatbuffers import flexbuffers

from micro_engine.errors import Error
from micro_engine.importers.tflite.file import FileOperator

Attribute = str | tuple[int, ...]

_MOST = 256  # of attributes, of the numbers in one, and of a message's fields


def attributes(operator: FileOperator) -> dict[str, Attribute]:
    """Those that are strings or lists of integers."""
    try:
        root = flexbuffers.GetRoot(operator.custom_options)
        if operator.custom_name.startswith("Flex"):  # its name, and its NodeDef
            return dict(_of_node(root.AsVector[1].AsStringBytes))
        return dict(_of_map(root.AsMap))
    except Exception as error:  # the library raises many kinds for damaged data
        raise Error("its attributes are damaged") from error


def _of_map(stored: flexbuffers.Map) -> Iterator[tuple[str, Attribute]]:
    for index in range(min(len(stored), _MOST)):
        name, value = stored.Keys[index].AsKey, stored.Values[index]
        if value.IsString:
            yield name, value.AsString
        elif value.IsVector or value.IsTypedVector:
            items = value.AsVector if value.IsVector else value.AsTypedVector
            yield name, tuple(items[at].AsInt for at in range(min(len(items), _MOST)))


def _of_node(node: bytes) -> Iterator[tuple[str, Attribute]]:
    """Field 5 of the protobuf has a key and a value. A value's field 2 is a string, and its field 1
    a list, whose field 3 has integers."""
    for entry in (dict(_fields(each)) for number, each in _fields(node) if number == 5):
        value = dict(_fields(entry[2]))
        if 2 in value:
            yield entry[1].decode(), value[2].decode()
        elif 1 in value:
            packed = iter(dict(_fields(value[1])).get(3, b"")[:_MOST])
            yield entry[1].decode(), tuple(_varint(first, packed) for first in packed)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the bytes of each field that has a length."""
    stream = iter(message)
    for first in islice(stream, _MOST):
        number, kind = divmod(_varint(first, stream), 8)
        size = {1: 8, 5: 4}.get(kind) or _varint(next(stream), stream)
        data = bytes(islice(stream, size if kind else 0))
        if kind == 2:
            yield number, data


def _varint(byte: int, rest: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
        byte = next(rest)
    raise ValueError("a varint is too long")
