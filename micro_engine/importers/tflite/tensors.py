"""Translates a file's tensors to those of the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from micro_engine.errors import about, require
from micro_engine.graph import Port, Quantization, Shape, Tensor, TensorType
from micro_engine.graph.pinning import pin
from micro_engine.importers.tflite.file import File, FileTensor
from micro_engine.importers.tflite.unsigned import HELD_AS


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
    """int4 is widened to int8, and bfloat16 is kept as its bits in an int16."""
    dtype = {"int4": "int8", "bfloat16": "int16", **HELD_AS}.get(tensor.dtype, tensor.dtype)
    is_number = tensor.dtype not in ("bfloat16", *HELD_AS)
    held = replace(tensor, dtype=dtype, scales=tensor.scales if is_number else ())
    type_, data = variable(held).type, tensor.data or b""
    require(
        len(data) == (-(-type_.size // 2) if tensor.dtype == "int4" else type_.bytes),
        f"tensor {tensor.name!r} is {type_}, and the file holds {len(data)} bytes for it",
    )
    values = np.frombuffer(data, dtype).copy()
    if tensor.dtype == "int4":  # the low half of a byte comes first
        values = np.stack([values << 4, values], 1).ravel()[: type_.size] >> 4
    return Tensor(tensor.name, type_, values.reshape(type_.shape))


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
