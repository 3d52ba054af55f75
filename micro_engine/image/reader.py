"""Reads an image back."""

import zlib
from dataclasses import dataclass
from typing import Any

from micro_engine.errors import Error, require
from micro_engine.graph import Origin
from micro_engine.image.layout import constant, enumerator, ffi, sizeof, unpack


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model. `scale` is 0 if it is not quantised."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    scale: float
    zero_point: int


class Image:
    """Records come as cffi structs, with the fields that `micro_engine_image.h` gives them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        require(is_image(data), "it is not a micro-engine image")
        require(len(data) >= sizeof("me_image_header"), "the image is cut short")
        (self.header,) = self.read("me_image_header", 0, 1)
        require(
            self.header.version == constant("image_version"),
            f"the image has format {self.header.version}, and this micro-engine reads "
            f"format {constant('image_version')}",
        )
        require(self.header.bytes <= len(data), "the image is cut short")
        covered = data[ffi().offsetof("me_image_header", "sections") : self.header.bytes]
        require(zlib.crc32(covered) == self.header.crc, "the image is damaged: its CRC is wrong")
        descriptions = self.records("description", "me_description")
        require(len(descriptions) == 1, "the image is damaged: it has no description")
        self.description = descriptions[0]

    def section_at(self, name: str) -> int:
        """The section's offset in the image, or 0 if it is absent."""
        return int(self.header.sections[constant(f"section_{name}")])

    def records(self, section: str, struct: str) -> list[Any]:
        if not (at := self.section_at(section)):
            return []
        (head,) = self.read("me_section", at, 1)
        return self.read(struct, at + sizeof("me_section"), head.count)

    def text(self, at: int) -> str:
        return self.data[at : self.data.find(b"\0", at)].decode(errors="replace")

    def dims(self, record: Any) -> tuple[int, ...]:
        return tuple(size[0] for size in self.read("int32_t", record.dims, record.rank))

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._ports()[: self.description.input_count]

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._ports()[self.description.input_count :]

    @property
    def origins(self) -> tuple[Origin, ...]:
        """The source nodes that the debug section names, if there is one."""
        return tuple(
            Origin(origin.node, self.text(origin.name))
            for info in self.records("debug", "me_debug_info")
            for origin in self.read("me_origin", info.origins, info.origin_count)
        )

    def _ports(self) -> tuple[TensorInfo, ...]:
        count = self.description.input_count + self.description.output_count
        return tuple(
            TensorInfo(
                self.text(port.name),
                dtype_name(port.type),
                self.dims(port),
                port.bytes,
                port.scale,
                port.zero_point,
            )
            for port in self.read("me_port", self.description.ports, count)
        )

    def read(self, struct: str, at: int, count: int) -> list[Any]:
        try:
            return unpack(struct, self.data, at, count)
        except ValueError as error:
            raise Error(f"the image is damaged: {error}") from error


def is_image(data: bytes) -> bool:
    return data[:4] == constant("image_magic").to_bytes(4, "little")


def dtype_name(code: int) -> str:
    return enumerator("me_type", code).removeprefix("ME_TYPE_").lower()
