"""The model's inputs and outputs: which they are, and their types and shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from micro_engine.errors import about, require
from micro_engine.graph import Port, Tensor, TensorType
from micro_engine.graph.graph import PortKey, port_keys
from micro_engine.importers.onnx.dtypes import HELD_AS
from micro_engine.importers.onnx.records import Declared, FileGraph
from micro_engine.importers.onnx.sequences import is_tensor
from micro_engine.ops.operands import COMPUTED, PORT_FLOATS
from micro_engine.spelling import find_tensor


def cut(graph: FileGraph, names: Sequence[str]) -> FileGraph:
    if not names:
        return graph
    known = [(name, name) for name in graph.names()]
    return replace(graph, outputs=tuple(Declared(find_tensor(n, known), None, None) for n in names))


def inputs(graph: FileGraph, given: Mapping[str, Sequence[int]]) -> tuple[Port, ...]:
    """The graph's inputs. An open batch is 1, and any other open size must be in `given`."""
    names = [each.name for each in graph.inputs]
    require(len(set(names)) == len(names), "two inputs have one name")
    for name in given:
        require(
            name in names, f"it has no input named {name!r}, only {', '.join(map(repr, names))}"
        )
    sizes: dict[int | str, int] = {}
    for name, _, shape in graph.inputs:
        if name in given and shape is not None:
            require(
                len(given[name]) == len(shape)
                and all(map(lambda size, stated: _fits(size, stated, sizes), given[name], shape)),
                f"input {name!r} cannot have the shape {list(given[name])}: the model is for "
                f"[{_pattern(shape)}]",
            )
    for _, _, shape in graph.inputs:
        for axis, size in enumerate(shape or ()):
            if isinstance(size, str) and size and (axis == 0 or "batch" in size.lower()):
                sizes.setdefault(size, 1)
    return tuple(_input(each, given.get(each.name), sizes) for each in graph.inputs)


def port_dtypes(graph: FileGraph) -> dict[PortKey, str]:
    """The inputs and outputs that are computed in float32 and have another type."""
    ports = (*graph.inputs, *graph.outputs)
    keys = port_keys(*([each.name for each in side] for side in (graph.inputs, graph.outputs)))
    return {k: str(p.dtype) for k, p in zip(keys, ports, strict=True) if p.dtype in PORT_FLOATS}


def _fits(size: int, stated: int | str, sizes: dict[int | str, int]) -> bool:
    """Whether `size` fits a stated size or symbol. A symbol's first size is kept in `sizes`."""
    if isinstance(stated, int):
        return size == stated
    return size > 0 and (not stated or sizes.setdefault(stated, size) == size)


def _pattern(shape: Sequence[int | str]) -> str:
    return ",".join(str(size or "N") for size in shape)


def _input(declared: Declared, given: Sequence[int] | None, sizes: Mapping[int | str, int]) -> Port:
    name, dtype, stated = declared
    _expect_computed("input", declared)
    if given is None:
        require(stated is not None, f"input {name!r} has no shape; give --input-shape {name}=...")
        given = [
            size if isinstance(size, int) else sizes.get(size, int(axis == 0))
            for axis, size in enumerate(stated or ())
        ]
        require(
            all(given),
            f"input {name!r} has sizes that are left open; give "
            f"--input-shape {name}={_pattern(stated or ())}",
        )
    with about(f"input {name!r}"):
        return Port(name, Tensor(name, TensorType(HELD_AS[str(dtype)], tuple(given))))


def _expect_computed(kind: str, declared: Declared) -> None:
    require(
        declared.dtype in (*COMPUTED, *PORT_FLOATS),
        f"{kind} {declared.name!r} has the type {declared.dtype}; export the model with one of "
        f"{', '.join((*COMPUTED, *PORT_FLOATS))}",
    )


def output_name(declared: Declared, tensor: Tensor) -> str:
    """An output's name. Refuses a tensor that is empty, or of another type than declared."""
    require(
        is_tensor(tensor),
        f"output {declared.name!r} is a sequence or an optional value; make it a tensor, as "
        "torch.stack does, or end the model before it with --outputs",
    )
    if declared.dtype:
        _expect_computed("output", declared)
    require(
        HELD_AS.get(declared.dtype or "") in (None, tensor.dtype) and tensor.type.size,
        f"output {declared.name!r} comes out as {tensor.type}, and must be "
        f"{declared.dtype or 'a tensor'} with some elements",
    )
    return declared.name
