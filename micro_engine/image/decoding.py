"""Every section of an image as plain data, with the lists and strings that records point to."""

from typing import Any

from micro_engine.image.layout import constant, enumerator, ffi
from micro_engine.image.reader import Image

_RECORDS = {
    "description": "me_description",
    "op_contexts": "me_op_context",
    "input_ops": "me_input_ops",
    "output_infos": "me_output_info",
    "kernel_infos": "me_kernel_info",
    "schedule": "me_instruction",
    "constants": None,
    "debug": "me_debug_info",
}
# By field: a list's element, and the fields whose sum is its length.
_LISTS = {
    "dims": ("int32_t", "rank"),
    "ports": ("me_port", "input_count", "output_count"),
    "nodes": ("uint8_t", "node_count"),
    "inputs": ("me_op_input", "input_count"),
    "outputs": ("me_op_output", "output_count"),
    "ops": ("uint16_t", "count"),
    "origins": ("me_origin", "origin_count"),
}
_STRINGS = {"name", "target", "me_debug_info.kernel"}
_ENUMS = {"type", "source", "region", "action"}  # the C enum of each field is me_<field>
_ABSENT = {"slot": "no_slot", "node": "no_node", "kernel": "no_kernel", "overwritten": "never"}


def decode(image: Image) -> dict[str, Any]:
    header = image.header
    sections = {}
    for name, struct in _RECORDS.items():
        if at := image.section_at(name):
            (head,) = image.read("me_section", at, 1)
            sections[name] = {
                "magic": head.magic.to_bytes(4, "little").decode("ascii", "replace"),
                "at": at,
                "bytes": head.bytes,
                "records": _records(image, struct, image.records(name, struct)) if struct else [],
            }
    return {
        "version": header.version,
        "bytes": header.bytes,
        "crc": header.crc,
        "sections": sections,
    }


def _records(image: Image, struct: str, records: list[Any]) -> list[Any]:
    if not struct.startswith("me_"):
        return [record[0] for record in records]
    fields = [name for name, _ in ffi().typeof(struct).fields if name != "reserved"]
    return [{name: _field(image, struct, each, name) for name in fields} for each in records]


def _field(image: Image, struct: str, record: Any, name: str) -> Any:
    value = getattr(record, name)
    if name in _STRINGS or f"{struct}.{name}" in _STRINGS:
        return image.text(value)
    if name in _LISTS:
        element, *counts = _LISTS[name]
        count = sum(getattr(record, each) for each in counts)
        return _records(image, element, image.read(element, value, count))
    if name in _ENUMS:
        return enumerator(f"me_{name}", value).lower().removeprefix(f"me_{name}_")
    if name == "signature":
        return "".join(f"{word:08x}" for word in value)
    return None if name in _ABSENT and value == constant(_ABSENT[name]) else value
