"""Translates a file's tensors to those of the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from micro_engine.errors import about, require
from micro_engine.graph import Array, Port, Quantization, Shape, Tensor, TensorType
from micro_engine.graph.pinning import pin
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers.tflite import compression, sparsity
from micro_engine.importers.tflite.file import File, FileTensor, LookupTable
from micro_engine.importers.tflite.unsigned import HELD_AS

_PER_BYTE = {"int2": 4, "int4": 2, "uint4": 2}


def quantization_of(tensor: FileTensor) -> Quantization | None:
    if not tensor.scales or not tensor.dtype.startswith(("int", "uint")) or tensor.dtype in HELD_AS:
        return None
    points = tensor.zero_points or (0,)
    points *= len(tensor.scales) if len(points) == 1 else 1
    # Some exporters give a bias the quantised axis of its filters.
    axis = 0 if len(tensor.shape) == 1 else tensor.quantized_axis
    with about(f"tensor {tensor.name!r}"):
        return Quantization(tensor.scales, points, axis)


def variable(tensor: FileTensor, shape: Shape | None = None) -> Tensor:
    """A tensor without data, with the type that the file states."""
    quantization = quantization_of(tensor)
    with about(f"tensor {tensor.name!r}"):
        shape = tensor.shape if shape is None else shape
        return Tensor(tensor.name, TensorType(tensor.dtype, shape, quantization))


def constant(tensor: FileTensor) -> Tensor:
    """Integers of 2 or 4 bits are widened to int8, and bfloat16 is kept as its bits in an int16."""
    type_, values = _held(tensor), stored_values(tensor)
    if tensor.dtype == "uint4" and (own := type_.quantization):  # so that they stay two to a byte
        moved = replace(own, zero_points=tuple(point - 8 for point in own.zero_points))
        type_, values = replace(type_, quantization=moved), values - 8
    return Tensor(tensor.name, type_, values)


def stored_values(tensor: FileTensor) -> Array:
    """A constant's elements, expanded if they are sparse or compressed."""
    type_, data, encoding = _held(tensor), tensor.data or b"", tensor.encoding
    per_byte = _PER_BYTE.get(tensor.dtype, 1)

    def elements(count: int) -> Array:
        require(
            len(data) == -(-count // per_byte) * type_.element_bytes,
            f"tensor {tensor.name!r} is {type_}, and the file holds {len(data)} bytes for it",
        )
        if per_byte == 1:
            return np.frombuffer(data, type_.dtype).copy()
        bits, packed = 8 // per_byte, np.frombuffer(data, "u1" if tensor.dtype[0] == "u" else "i1")
        parts = [packed << (8 - end) >> (8 - bits) for end in range(bits, 9, bits)]
        return np.stack(parts, 1).ravel()[:count].astype(np.int8)  # the low bits come first

    if not encoding:
        return elements(type_.size).reshape(type_.shape)
    check_constant_bytes(type_.bytes)
    with about(f"tensor {tensor.name!r}"):
        if isinstance(encoding, LookupTable):
            return compression.look_up_by_scales(bytes(data), encoding, type_)
        places = sparsity.places(encoding, type_.shape, len(data) * per_byte)
    dense = np.zeros(type_.size, type_.dtype)
    dense[places] = elements(len(places))
    return dense.reshape(type_.shape)


def _held(tensor: FileTensor) -> TensorType:
    held = {**dict.fromkeys(_PER_BYTE, "int8"), "bfloat16": "int16", **HELD_AS}
    scales = () if tensor.dtype in ("bfloat16", *HELD_AS) else tensor.scales
    return variable(replace(tensor, dtype=held.get(tensor.dtype, tensor.dtype), scales=scales)).type


def model_inputs(
    file: File, shapes: Mapping[str, Sequence[int]], values: Mapping[str, npt.ArrayLike]
) -> tuple[Port, ...]:
    """A key of `shapes` or `values` is an input's name in the signature or as a tensor."""
    main, ports, unused = file.subgraphs[0], [], dict(shapes)
    for index in main.inputs:
        stored = main.tensors[index]
        name = file.input_names.get(index, stored.name)
        given = unused.pop(name if name in unused else stored.name, None)
        ports.append((stored, name, given))
    names = ", ".join(repr(name) for _, name, _ in ports)
    require(not unused, f"it has no input named {next(iter(unused), '')!r}, only {names}")
    public = {stored.name: name for stored, name, _ in ports} | {n: n for _, n, _ in ports}
    inputs = [Port(name, _model_input(stored, name, given)) for stored, name, given in ports]
    return pin(inputs, {public.get(name, name): value for name, value in values.items()})


def _model_input(tensor: FileTensor, name: str, given: Sequence[int] | None) -> Tensor:
    """An open batch is 1. Any other open size must be given, unless the file suggests one."""
    signature = tensor.signature if len(tensor.signature) == len(tensor.shape) else tensor.shape
    pattern = ",".join("N" if size < 0 else str(size) for size in signature)
    if given is None:
        sizes = zip(signature[1:], tensor.shape[1:], strict=True)
        require(
            all(stated >= 0 or stored > 1 for stated, stored in sizes),
            f"input {name!r} has sizes that are left open; give --input-shape {name}={pattern}",
        )
        return variable(tensor, tuple(1 if size < 0 else size for size in tensor.shape))
    require(
        len(given) == len(signature)
        and all(
            size > 0 and stated in (-1, size) for size, stated in zip(given, signature, strict=True)
        ),
        f"input {name!r} cannot have the shape {list(given)}: the model is for [{pattern}]",
    )
    return variable(tensor, tuple(given))
