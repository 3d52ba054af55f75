"""What a file holds that cannot be compiled, and how to export it instead."""

from collections import defaultdict
from collections.abc import Container, Iterator

from micro_engine.errors import Error, about, require
from micro_engine.graph import Origin
from micro_engine.graph.types import DTYPES
from micro_engine.importers.tflite import unsigned
from micro_engine.importers.tflite.control import callees
from micro_engine.importers.tflite.cutting import layer_name
from micro_engine.importers.tflite.file import File, FileOperator, FileTensor, Subgraph

_NAMED_NODES = 3  # of each kind, in a message

_NPU_OPERATORS = ("ethos-u", "edgetpu-custom-op", "NeutronGraph")
_DATA_DEPENDENT_SHAPES = ("WHERE", "UNIQUE", "SEGMENT_SUM")
_DTYPES = (
    *DTYPES,
    *unsigned.HELD_AS,
    "int2",
    "int4",
    "uint4",
    "bfloat16",
    "complex64",
    "resource",
    "variant",
)

_CUT = "or end the model before it with --outputs"
_REMEDIES = {
    "npu": "The model was compiled for an NPU. Use the .tflite file that went into that compiler.",
    "flex": "This Flex operator needs TensorFlow itself. Export with only TFLITE_BUILTINS in "
    f"target_spec.supported_ops, define it in a --plugin, {_CUT}.",
    "custom": f"Define a custom operator in a --plugin, export the model without it, {_CUT}.",
    "shape": f"A shape depends on input data. Export the model with fixed sizes, {_CUT}.",
    "string": "Strings are not supported. Turn text into numbers outside the model.",
    "sparse": "Only constants can be sparse. Give the model a dense input.",
    "type": "Export the model with the types that docs/tflite.md lists.",
    "unsigned": "Only the Signal operators compute in uint32 and uint64. CAST such a tensor first.",
    "builtin": f"Build the model from those in docs/operators.md, {_CUT}.",
}


def origin_of(subgraph: Subgraph, number: int) -> Origin:
    return Origin(number, layer_name(subgraph, number))


def title(operator: FileOperator) -> str:
    return f"CUSTOM {operator.custom_name!r}" if operator.kind == "CUSTOM" else operator.kind


def faults(
    file: File, known: Container[str], enters_if: bool = True
) -> dict[tuple[str, str], list[Origin]]:
    """By title and cause, the nodes that cannot be compiled. The `known` titles have rules.

    A constant condition rules out a branch, so the converter checks each only as it enters it.
    """
    found: dict[tuple[str, str], dict[Origin, None]] = defaultdict(dict)
    for origin, subgraph, operator in _operators(file, enters_if):
        if fault := _fault(subgraph, operator, title(operator) in known):
            found[fault][origin] = None
    return {fault: list(origins) for fault, origins in found.items()}


def refuse(found: dict[tuple[str, str], list[Origin]]) -> None:
    lines = ["these operators are not supported:"]
    for (heading, _), nodes in found.items():
        more = f" and {len(nodes) - _NAMED_NODES} more" if nodes[_NAMED_NODES:] else ""
        lines.append(f"  {heading}: {', '.join(map(str, nodes[:_NAMED_NODES]))}{more}")
    if found:
        raise Error("\n".join([*lines, *dict.fromkeys(_REMEDIES[cause] for _, cause in found)]))


def expect_signed(port: FileTensor) -> None:
    require(
        port.dtype not in unsigned.HELD_AS,
        f"{port.name!r} is {port.dtype}, which no input or output can be; CAST it in the model",
    )


def _operators(file: File, enters_if: bool) -> Iterator[tuple[Origin, Subgraph, FileOperator]]:
    """Each reachable operator, with the first node of the main graph that reaches it."""
    main, seen = file.subgraphs[0], set()
    for number, first in enumerate(main.operators):
        origin, waiting = origin_of(main, number), [(main, first)]
        while waiting:
            subgraph, operator = waiting.pop()
            yield origin, subgraph, operator
            if operator.kind == "IF" and not enters_if:
                continue
            with about(f"{origin} ({first.kind})"):
                reached = [index for index in callees(file, operator) if index not in seen]
            seen.update(reached)
            for callee in (file.subgraphs[index] for index in reached):
                waiting += [(callee, each) for each in callee.operators]


def _fault(subgraph: Subgraph, operator: FileOperator, has_rule: bool) -> tuple[str, str] | None:
    heading, name = title(operator), operator.custom_name
    if operator.kind == "CUSTOM" and not has_rule:
        if name in _NPU_OPERATORS:
            return heading, "npu"
        return heading, "flex" if name.startswith("Flex") else "custom"
    tensors = [subgraph.tensors[i] for i in (*operator.inputs, *operator.outputs) if i >= 0]
    if any(tensor.dtype == "string" for tensor in tensors):
        return f"{heading} on strings", "string"
    if not has_rule:
        return heading, "shape" if operator.kind in _DATA_DEPENDENT_SHAPES else "builtin"
    sparse = (index for index in operator.inputs if index >= 0 and subgraph.tensors[index].encoding)
    if any(index in subgraph.inputs for index in sparse):
        return f"{heading} on a sparse input", "sparse"
    if others := [tensor.dtype for tensor in tensors if tensor.dtype not in _DTYPES]:
        return f"{heading} on {others[0]}", "type"
    if dtype := unsigned.unsupported(operator, tensors):
        return f"{heading} on {dtype}", "unsigned"
    return None
