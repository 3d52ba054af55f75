"""A graph under construction. Importers and passes add their nodes through it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph.evaluation import evaluate_node
from micro_engine.graph.graph import BuiltIn, Node, Operator, Origin, SourceOutput, Tensor
from micro_engine.graph.types import Quantization
from micro_engine.graph.verifier import check_constant_bytes

# Limits on constant folding, for one node and for a whole model, in elements touched or in
# multiply-accumulates. A node past either limit is computed at run time.
MAX_NODE_FOLDING = 1 << 25
MAX_TOTAL_FOLDING = 1 << 28


@dataclass
class Draft:
    nodes: list[Node] = field(default_factory=list)
    parent: "Draft | None" = (
        None  # for a subgraph: the enclosing draft, whose folding limit applies
    )
    _folded: float = 0
    _reserved_bytes: int = 0  # of the constants that are larger than what they were made from

    def add(
        self,
        op: Operator,
        inputs: Sequence[Tensor],
        *,
        name: str,
        origins: tuple[Origin, ...] = (),
        quantization: Quantization | None = None,
        labels: Sequence[tuple[str, SourceOutput | None]] = (),
    ) -> tuple[Tensor, ...]:
        """Infer the outputs' types and append the node, or fold it if its inputs are constant.

        `labels` gives each output's name, and the output of the source model that it is.
        """
        types = op.infer(inputs, quantization)
        labels = labels or [
            (f"{name}:{port}" if port else name, None) for port in range(len(types))
        ]
        outputs = tuple(
            Tensor(label, type_, source=source)
            for type_, (label, source) in zip(types, labels, strict=True)
        )
        node = Node(name, op, tuple(inputs), outputs, origins)
        if not any(type_.size for type_ in types):
            values = tuple(np.empty(type_.shape, type_.dtype) for type_ in types)
        elif all(tensor.data is not None for tensor in inputs) and self._afford(_work(node)):
            self.reserve(_growth(node))
            values = evaluate_node(node, [tensor.value for tensor in inputs])
        else:
            self.nodes.append(node)
            return outputs
        return tuple(replace(out, data=value) for out, value in zip(outputs, values, strict=True))

    def producer(self, tensor: Tensor) -> Node | None:
        return next((node for node in reversed(self.nodes) if tensor in node.outputs), None)

    def needed_for(self, results: Iterable[Tensor]) -> tuple[Node, ...]:
        """The nodes on which `results` depend, each trimmed of the outputs that go unread."""
        needed, kept = set(results), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                if isinstance(node.op, BuiltIn):
                    node = node.op.trimmed(node, needed)
                kept.append(node)
                needed.update(node.inputs)
        return tuple(kept[::-1])

    def reserve(self, size: int) -> None:
        if self.parent:
            self.parent.reserve(size)
        else:
            self._reserved_bytes += size
            check_constant_bytes(self._reserved_bytes)

    def _afford(self, work: float) -> bool:
        if self.parent:
            return self.parent._afford(work)
        if work > min(MAX_NODE_FOLDING, MAX_TOTAL_FOLDING - self._folded):
            return False
        self._folded += work
        return True


def _work(node: Node) -> float:
    """What folding the node would cost, in the unit of `MAX_NODE_FOLDING`."""
    touched = sum(tensor.type.size for tensor in (*node.inputs, *node.outputs))
    return max(touched, node.op.work(node)) if isinstance(node.op, BuiltIn) else touched


def _growth(node: Node) -> int:
    """The bytes of the node's results if it expands its inputs, as a broadcast does, and else 0."""
    given, made = (sum(t.type.size for t in each) for each in (node.inputs, node.outputs))
    return sum(tensor.type.bytes for tensor in node.outputs) if made > given else 0


@dataclass(frozen=True)
class Emitter:
    """Adds the nodes into which one node of a source model decomposes."""

    draft: Draft
    name: str
    origins: tuple[Origin, ...] = ()

    def __call__(
        self, op: Operator, *inputs: Tensor, quantization: Quantization | None = None
    ) -> Tensor:
        (output,) = self.several(op, *inputs, quantization=quantization)
        return output

    def several(
        self, op: Operator, *inputs: Tensor, quantization: Quantization | None = None
    ) -> tuple[Tensor, ...]:
        name = f"{self.name}/{type(op).__name__}"
        return self.draft.add(
            op, inputs, name=name, origins=self.origins, quantization=quantization
        )

    def constant(
        self, value: object, dtype: str = "int32", quantization: Quantization | None = None
    ) -> Tensor:
        return Tensor.constant(f"{self.name}/constant", np.asarray(value, dtype), quantization)

    def reserve(self, dtype: str, *shape: int) -> None:
        """Comes before a constant is made whose size a file only states, such as a table.

        It refuses the model if all such constants together would pass the limit.
        """
        require(min(shape, default=0) >= 0, f"{dtype}{list(shape)} has a negative size")
        self.draft.reserve(math.prod(shape) * np.dtype(dtype).itemsize)

    def child(self) -> "Emitter":
        """An emitter for a subgraph of the same source node."""
        return replace(self, draft=Draft(parent=self.draft))
