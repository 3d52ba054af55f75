"""What `inspect` says of a model or of an image."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from micro_engine.display import Block, Displayed, Table


@dataclass(frozen=True)
class TensorReport:
    name: str
    dtype: str
    shape: tuple[int, ...]
    scales: tuple[float | None, ...]  # None for one that is not finite
    zero_points: tuple[int, ...]
    weight_bytes: int  # 0 unless it is a constant


@dataclass(frozen=True)
class LayerReport:
    index: int | None  # in the source model: the `op` of me_get_op_output_data
    name: str
    operator: str
    inputs: tuple[TensorReport, ...]
    outputs: tuple[TensorReport, ...]
    macs: int
    weight_bytes: int
    label: str = ""  # the name that the model's author gave it, without what an exporter added


@dataclass(frozen=True)
class ModelReport(Displayed):
    inputs: tuple[TensorReport, ...]
    outputs: tuple[TensorReport, ...]
    layers: tuple[LayerReport, ...] = field(repr=False)
    macs: int
    weight_bytes: int  # a constant that layers share counts once
    unsupported: dict[str, list[int]]  # layer indices, by unsupported operator type
    refusal: str | None  # why it cannot be imported

    def _blocks(self) -> Iterator[Block]:
        for kind, ports in (("input", self.inputs), ("output", self.outputs)):
            for index, port in enumerate(ports):
                line = f"{kind} {index} {port.name!r}: {_types([port])}  {_quantization(port)}"
                yield line.rstrip()
        yield ""
        yield Table(
            (
                ">op",
                "operator",
                "reads",
                "writes",
                "quantisation",
                ">MACs",
                ">weight bytes",
                "name",
            ),
            [
                (
                    "" if layer.index is None else layer.index,
                    layer.operator,
                    _types(tensor for tensor in layer.inputs if not tensor.weight_bytes),
                    _types(layer.outputs),
                    "; ".join(map(_quantization, layer.outputs)),
                    f"{layer.macs:,}",
                    f"{layer.weight_bytes:,}",
                    layer.name,
                )
                for layer in self.layers
            ],
        )
        yield ""
        yield f"{self.macs:,} MACs, {self.weight_bytes:,} bytes of weights"
        if self.refusal:
            yield f"\nIt cannot be compiled: {self.refusal}"


@dataclass(frozen=True)
class ImageReport(Displayed):
    version: int
    bytes: int
    crc: int
    sections: dict[str, dict[str, Any]] = field(repr=False)  # as docs/image-format.md has them

    def _blocks(self) -> Iterator[Block]:
        yield f"image of format {self.version}, {self.bytes:,} bytes, CRC {self.crc:08x}"
        for name, section in self.sections.items():
            yield f"\n{name} ({section['magic']}): {section['bytes']:,} bytes at {section['at']}"
            yield from _records(section["records"], "  ")


def _types(tensors: Iterable[TensorReport]) -> str:
    return " ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors)


def _quantization(tensor: TensorReport) -> str:
    match tensor.scales, tensor.zero_points:
        case [float(scale)], [zero_point]:
            return f"scale {scale:.6g}, zero point {zero_point}"
    return f"{len(tensor.scales)} scales" if tensor.scales else ""


def _records(records: list[dict[str, Any]], prefix: str) -> Iterator[str]:
    for index, record in enumerate(records):
        nested = {
            name: value
            for name, value in record.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        }
        fields = (f"{name}={value!r}" for name, value in record.items() if name not in nested)
        yield f"{prefix}{index}: {' '.join(fields)}"
        for name, inner in nested.items():
            yield from _records(inner, f"      {name.removesuffix('s')} ")
