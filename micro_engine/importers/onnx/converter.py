"""Walks a file's nodes and gives each to its rule."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, about, require
from micro_engine.graph import Draft, Emitter, Node, SourceOutput, Tensor
from micro_engine.importers.onnx import (
    attention,
    control,
    detection,
    dynamic,
    einsum,
    elementwise,
    fused,
    indexing,
    layers,
    loop,
    ml,
    movement,
    nchwc,
    normalization,
    padding,
    pooling,
    qonnx,
    quantized,
    recurrent,
    reductions,
    refusals,
    resize,
    sequences,
    shapes,
    spectra,
)
from micro_engine.importers.onnx.context import Named, NodeContext, Notes, Outputs, Rule
from micro_engine.importers.onnx.ml import labels
from micro_engine.importers.onnx.records import File, FileGraph, FileNode, Reference, Stored

_FAMILIES = (
    *(loop, sequences),
    *(dynamic, fused, nchwc, qonnx),
    ml,
    *(attention, control, detection, einsum, elementwise, indexing, layers, movement),
    *(normalization, pooling, quantized, recurrent, reductions, resize, shapes, spectra),
)
RULES: dict[str, Rule] = {kind: rule for family in _FAMILIES for kind, rule in family.RULES.items()}

# To any other operator, the integers of a quantised tensor are plain numbers.
_KEEP_QUANTIZATION = {*movement.RULES, *quantized.RULES, "MaxPool", "Resize", "Shape", "Size"}
# Only these may be given a sequence or an empty optional value.
_ON_SEQUENCES = {*sequences.RULES, "Identity", "Loop"}

MAX_NODES = 1 << 16  # counting a function's for each call of it
MAX_DEPTH = 32  # of functions and branches within each other


@dataclass(frozen=True)
class Scope:
    """The translation of the main graph, of a branch, or of one call of a function."""

    file: File
    graph: FileGraph
    tensors: dict[str, Tensor | None]  # None for an input that a function's caller leaves out
    is_updatable: bool = False
    notes: Notes = field(default_factory=Notes)
    outer: "Scope | None" = None  # around a branch
    arguments: Mapping[str, object] = field(default_factory=dict)  # a function's attributes
    withheld: dict[str, str] = field(default_factory=dict)  # outputs that a rule did not give
    depth: int = 0
    converted: Iterator[int] = field(default_factory=count)

    def run(self, draft: Draft, caller: Emitter | None = None) -> Outputs:
        require(self.depth <= MAX_DEPTH, f"graphs nest deeper than the limit of {MAX_DEPTH}")
        for number, node in self.graph.needed():
            self.convert(draft, number, node, caller)
        return [self.find(declared.name) for declared in self.graph.outputs]

    def convert(
        self, draft: Draft, number: int, node: FileNode, caller: Emitter | None = None
    ) -> None:
        require(next(self.converted) < MAX_NODES, f"it expands to over {MAX_NODES} nodes")
        own, first = node.origin(number), len(draft.nodes)
        emit = Emitter(draft, own.name, caller.origins if caller else (own,))
        with about(f"{own} ({node.kind})"), np.errstate(all="ignore"):
            results = self._apply(self._resolved(node), emit)
            padded = self.notes.padded
            padding.follow(padded, draft.nodes[first:])
            for port, name in enumerate(node.outputs):
                require(name not in self.tensors, f"{name!r} is defined twice")
                if name and port < len(results):
                    is_last = len(results) == 1 and len(draft.nodes) > first
                    source = None if caller else SourceOutput(number, port)
                    self.tensors[name] = _labelled(emit, results[port], name, source, is_last)
                    if named := self.notes.named.get(results[port]):
                        self.notes.named[self.find(name)] = named
                    if results[port] in padded:
                        padded[self.find(name)] = padded[results[port]]
                elif name:
                    self.withheld[name] = node.kind

    def find(self, name: str) -> Tensor:
        tensor = self._optional(name)
        require(tensor, f"{name!r} is an input that was left out")
        assert tensor is not None
        return tensor

    def constant(self, name: str, stored: Stored) -> Tensor:
        if stored not in self.notes.constants:
            tensor = self.notes.constants[stored] = Tensor.constant(name, stored.read())
            self.notes.stored_types[tensor] = stored.dtype
            if stored.names:
                self.notes.named[tensor] = Named("label", stored.names)
        return self.notes.constants[stored]

    def is_read(self, name: str) -> bool:
        return name in self.graph.read_names

    def call(self, graph: FileGraph, emit: Emitter, arguments: Outputs) -> Outputs:
        require(
            len(arguments) == len(graph.inputs),
            f"its subgraph takes {len(graph.inputs)} inputs, and is given {len(arguments)}",
        )
        require(next(self.converted) < MAX_NODES, f"it expands to over {MAX_NODES} nodes")
        refusals.refuse(refusals.unsupported(replace(self.file, main=graph), RULES, False))
        given = zip(graph.inputs, arguments, strict=True)
        tensors: dict[str, Tensor | None] = {declared.name: each for declared, each in given}
        inner = replace(self, graph=graph, tensors=tensors, outer=self, depth=self.depth + 1)
        results = inner.run(emit.draft, emit)
        require(self.notes.padded.keys().isdisjoint(results), padding.DEPENDS_ON_COUNT)
        return results

    def _optional(self, name: str) -> Tensor | None:
        if name in self.tensors or not name:
            return self.tensors.get(name)
        if name in self.graph.constants:
            self.tensors[name] = self.constant(name, self.graph.constants[name])
            return self.tensors[name]
        if self.outer:
            return self.outer._optional(name)
        if kind := self.withheld.get(name):
            raise Error(f"{name!r} is an optional output of {kind}, which is not supported")
        raise Error(f"no earlier node produces {name!r}")

    def _resolved(self, node: FileNode) -> FileNode:
        values = {
            name: self.arguments.get(value.name) if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
        }
        return replace(node, attributes={k: v for k, v in values.items() if v is not None})

    def _apply(self, node: FileNode, emit: Emitter) -> Outputs:
        context = NodeContext(
            emit, node, tuple(map(self._optional, node.inputs)), self.graph.opset, self
        )
        if node.kind not in RULES:
            require(node.kind in self.file.functions, "it is not supported")
            return self._call(self.file.functions[node.kind], context)
        require(
            node.kind in _ON_SEQUENCES or all(map(sequences.is_tensor, context.inputs)),
            "it takes tensors, and is given a sequence or an optional value",
        )
        padding.check_reader(context)
        nchwc.follow(context)
        named = labels.names_passed_on(context)
        if node.kind not in _KEEP_QUANTIZATION:
            context = context.on(
                *(tensor and context.cast(tensor, tensor.dtype) for tensor in context.inputs)
            )
        results = RULES[node.kind](context)
        results = [results] if isinstance(results, Tensor) else results
        self.notes.named.update(dict.fromkeys(results, named) if named else {})
        unknown = sorted(set(node.attributes) - context.attributes_read)
        require(not unknown, f"the attribute {', '.join(map(repr, unknown))} is not supported")
        if node.kind in movement.RULES and (stored := self.notes.dequantized.get(context.input(0))):
            moved = [t for t in results if t.data is not None and t.dtype == "float32"]
            self.notes.dequantized.update(dict.fromkeys(moved, stored))
        return results

    def _call(self, function: FileGraph, context: NodeContext) -> Outputs:
        inner = replace(
            self,
            graph=function,
            tensors={each.name: context.optional(i) for i, each in enumerate(function.inputs)},
            outer=None,
            arguments={**function.defaults, **context.node.attributes},
            depth=self.depth + 1,
        )
        return inner.run(context.emit.draft, context.emit)


def _labelled(
    emit: Emitter, tensor: Tensor, name: str, source: SourceOutput | None, is_last: bool
) -> Tensor:
    """`tensor` under the name and the source of a file node's output.

    With `is_last`, nothing reads the draft's last node yet, so its output can be relabelled in
    place. Otherwise a Reshape makes the labelled copy.
    """
    nodes: list[Node] = emit.draft.nodes
    if tensor.data is not None or not sequences.is_tensor(tensor):
        return tensor
    output = Tensor(name, tensor.type, source=source)
    if is_last and nodes[-1].outputs == (tensor,):
        nodes[-1] = replace(nodes[-1], outputs=(output,))
    else:
        nodes.append(Node(emit.name, ops.Reshape(tensor.shape), (tensor,), (output,), emit.origins))
    return output
