"""What a file holds that cannot be compiled, and how to export it instead."""

from collections import defaultdict
from collections.abc import Container

from micro_engine.errors import Error
from micro_engine.graph import Origin
from micro_engine.importers.onnx import nchwc
from micro_engine.importers.onnx.records import File

_NAMED_NODES = 3  # of each kind, in a message

_CUT = "or end the model before it with --outputs"
_REMEDIES = {
    (nchwc.DOMAIN, "com.ms.internal."): nchwc.REMEDY,
    ("NonZero", "Unique", "Compress"): "A shape depends on input data. "
    f"Export the model with fixed sizes, {_CUT}.",
    ("com.microsoft.",): "Save the model without ONNX Runtime's graph optimisations.",
    ("",): f"Build the model from the operators in docs/onnx.md, {_CUT}.",
}


def unsupported(
    file: File, known: Container[str], enters_if: bool = True
) -> dict[str, list[Origin]]:
    """Each needed kind of node that is not `known`, with the main graph's nodes that reach it.

    A constant condition rules out a branch, so the importer checks each only as it enters it.
    """
    found: dict[str, dict[Origin, None]] = defaultdict(dict)
    called = set()
    for number, first in file.main.needed():
        waiting = [first]
        while waiting:
            node = waiting.pop()
            graphs = node.branches if enters_if or node.kind != "If" else []
            if node.kind not in known and node.kind not in file.functions:
                found[node.kind][first.origin(number)] = None
            elif node.kind not in known and node.kind not in called:
                called.add(node.kind)
                graphs.append(file.functions[node.kind])
            waiting += [each for graph in graphs for _, each in graph.needed()]
    return {kind: list(origins) for kind, origins in found.items()}


def refuse(found: dict[str, list[Origin]]) -> None:
    lines, remedies = ["these operators are not supported:"], []
    for kind, nodes in found.items():
        more = f" and {len(nodes) - _NAMED_NODES} more" if nodes[_NAMED_NODES:] else ""
        lines.append(f"  {kind}: {', '.join(map(str, nodes[:_NAMED_NODES]))}{more}")
        remedies += [text for parts, text in _REMEDIES.items() if any(p in kind for p in parts)][:1]
    if found:
        raise Error("\n".join([*lines, *dict.fromkeys(remedies)]))
