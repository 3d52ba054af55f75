"""Declares a file's float16 and float64 tensors as float32, in which they are computed."""

from dataclasses import replace
from itertools import starmap

import numpy as np

from micro_engine.graph.graph import PortKey, port_keys
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers.tflite.file import File, FileTensor, Subgraph
from micro_engine.importers.tflite.tensors import stored_values
from micro_engine.ops.operands import PORT_FLOATS

_DECODERS = ("DENSIFY", "DEQUANTIZE")


def port_dtypes(file: File) -> dict[PortKey, str]:
    """The types of the inputs and outputs that `in_float32` changes."""
    main = file.subgraphs[0]
    keys = port_keys(
        [file.input_names.get(index, main.tensors[index].name) for index in main.inputs],
        [file.output_names.get(index, main.tensors[index].name) for index in main.outputs],
    )
    dtypes = [main.tensors[index].dtype for index in (*main.inputs, *main.outputs)]
    return {key: dtype for key, dtype in zip(keys, dtypes, strict=True) if dtype in PORT_FLOATS}


def in_float32(file: File) -> File:
    """Float16 weights that are only decoded stay as they are, and so stay small in flash."""
    changed = [_changed(subgraph) for subgraph in file.subgraphs]
    pairs = list(zip(file.subgraphs, changed, strict=True))
    constants = [g.tensors[index] for g, indices in pairs for index in indices]
    check_constant_bytes(sum(4 * abs(each.size) for each in constants if each.data))
    return replace(file, subgraphs=tuple(starmap(_rewritten, pairs)))


def _rewritten(subgraph: Subgraph, changed: set[int]) -> Subgraph:
    """A DEQUANTIZE of what is now float32 becomes a CAST, which does nothing."""
    tensors = (_widened(t) if i in changed else t for i, t in enumerate(subgraph.tensors))
    operators = (
        replace(op, kind="CAST") if op.kind == "DEQUANTIZE" and changed & {*op.inputs} else op
        for op in subgraph.operators
    )
    return replace(subgraph, tensors=tuple(tensors), operators=tuple(operators))


def _changed(subgraph: Subgraph) -> set[int]:
    dtypes = {i: t.dtype for i, t in enumerate(subgraph.tensors) if t.dtype in PORT_FLOATS}
    casts = (index for op in subgraph.operators if op.kind == "CAST" for index in op.outputs)
    if dtypes.keys().isdisjoint((*subgraph.inputs, *subgraph.outputs, *casts)):
        return {index for index, dtype in dtypes.items() if dtype == "float64"}
    others = [op for op in subgraph.operators if op.kind not in _DECODERS]
    changed = {*subgraph.inputs, *subgraph.outputs}
    changed.update(index for op in others for index in (*op.inputs, *op.outputs))
    changed.update(index for index, dtype in dtypes.items() if dtype == "float64")
    return changed & dtypes.keys()


def _widened(tensor: FileTensor) -> FileTensor:
    if not tensor.data:
        return replace(tensor, dtype="float32")
    with np.errstate(over="ignore", invalid="ignore"):
        values = stored_values(tensor).astype(np.float32)
    return replace(tensor, dtype="float32", data=memoryview(values.tobytes()), encoding=None)
