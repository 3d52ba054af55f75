"""Loops and branches. A subgraph has no state, and sees only what it is given as inputs."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from micro_engine.errors import Error, about, require
from micro_engine.graph import (
    Array,
    Draft,
    Emitter,
    Evaluator,
    Graph,
    Node,
    Port,
    Quantization,
    Tensor,
    TensorType,
    verify,
)
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.traits import Primitive, Traits

MAX_NESTING = 6  # of subgraphs within subgraphs
MAX_TURNS = 1 << 20  # iterations of a loop in `evaluate`; the generated C has no such limit

_Item = TypeVar("_Item")
Run = Callable[[Graph, Sequence[Array]], Sequence[Array]]  # a subgraph's results for its arguments


class ControlFlow(Primitive):
    """An operator that only decides which of its subgraphs run, and on what."""

    def execute(self, node: Node, run: Run, values: Sequence[Array]) -> Sequence[Array]:
        """The node's outputs for the inputs `values`. It calls `run` for each run of a subgraph."""
        raise NotImplementedError

    def work(self, node: Node) -> float:
        return math.inf

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        evaluator = cache(Evaluator)
        return tuple(self.execute(node, lambda graph, given: evaluator(graph)(*given), values))


@dataclass(frozen=True)
class While(ControlFlow):
    """A loop. Both graphs take all the node's inputs, and the body updates the first few.

    Those are carried between iterations, and are the node's outputs once the condition is false.
    """

    condition: Graph
    body: Graph

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        verdict = _results("condition", self.condition, inputs)
        require(len(verdict) == 1 and _is_flag(verdict[0]), "its condition must give one bool")
        carried = _results("body", self.body, inputs)
        require(len(carried) <= len(inputs), "its body has more outputs than inputs")
        for before, after in zip(inputs, carried, strict=False):
            require(
                before.type == after,
                f"its body takes {before.name!r} from {before.type} to {after}, and a loop must "
                "keep each shape, type and quantisation",
            )
        return carried

    def trimmed(self, node: Node, needed: Container[Tensor]) -> Node:
        """The loop without carried values that nothing needs, such as an LSTM's output sequence.

        A value that is a layer's output in the source model stays, for debugging.
        """
        carried, body = range(len(node.outputs)), Draft(list(self.body.nodes))
        live = {i for i in carried if node.outputs[i] in needed or node.outputs[i].source}
        live |= _inputs_read(self.condition, self.condition.nodes, self.condition.results)
        while True:
            outputs = tuple(self.body.outputs[i] for i in carried if i in live)
            results = [port.tensor for port in outputs]
            nodes = body.needed_for(results)
            if (read := _inputs_read(self.body, nodes, results)) <= live:
                break
            live |= read
        if len(outputs) == len(carried):
            return node

        def kept(items: Sequence[_Item]) -> tuple[_Item, ...]:
            return tuple(item for i, item in enumerate(items) if i in live or i not in carried)

        loop = While(
            replace(self.condition, inputs=kept(self.condition.inputs)),
            replace(self.body, inputs=kept(self.body.inputs), outputs=outputs, nodes=nodes),
        )
        return replace(node, op=loop, inputs=kept(node.inputs), outputs=kept(node.outputs))

    def traits(self, node: Node) -> Traits:
        entering = zip(node.inputs, self.condition.arguments, self.body.arguments, strict=True)
        carried = zip(self.body.arguments, self.body.results, node.outputs, strict=False)
        return Traits(ties=(*entering, *carried))

    def execute(self, node: Node, run: Run, values: Sequence[Array]) -> Sequence[Array]:
        carried, fixed = values[: len(node.outputs)], values[len(node.outputs) :]
        for _ in range(MAX_TURNS):
            if not run(self.condition, (*carried, *fixed))[0].item():
                return carried
            carried = run(self.body, (*carried, *fixed))
        raise Error(f"{node} has not ended after {MAX_TURNS} turns")


@dataclass(frozen=True)
class If(ControlFlow):
    """A branch. Inputs: one bool that picks a graph, then the arguments that both graphs take."""

    then: Graph
    otherwise: Graph

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        require(inputs and _is_flag(inputs[0].type), "its condition must be one bool")
        first = _results("first branch", self.then, inputs[1:])
        second = _results("second branch", self.otherwise, inputs[1:])
        require(
            first == second,
            f"one branch gives {', '.join(map(str, first))} and the other "
            f"{', '.join(map(str, second))}, and both must agree in shape, type and quantisation",
        )
        return first

    def traits(self, node: Node) -> Traits:
        entering = zip(node.inputs[1:], self.then.arguments, self.otherwise.arguments, strict=True)
        leaving = zip(self.then.results, self.otherwise.results, node.outputs, strict=True)
        return Traits(ties=(*entering, *leaving))

    def execute(self, node: Node, run: Run, values: Sequence[Array]) -> Sequence[Array]:
        return run(self.then if values[0].item() else self.otherwise, values[1:])


def subgraph(
    emit: Emitter, operands: Sequence[Tensor], write: Callable[..., Sequence[Tensor]]
) -> Graph:
    """The graph that `write(emitter, *inputs)` makes, for inputs of the operands' types."""
    inner, inputs = emit.child(), [Tensor(tensor.name, tensor.type) for tensor in operands]
    outputs = write(inner, *inputs)
    return Graph(
        emit.name,
        tuple(Port(tensor.name, tensor) for tensor in inputs),
        tuple(Port(tensor.name, tensor) for tensor in outputs),
        inner.draft.needed_for(outputs),
    )


def _inputs_read(graph: Graph, nodes: Sequence[Node], results: Sequence[Tensor]) -> set[int]:
    read = {*results, *(tensor for node in nodes for tensor in node.inputs)}
    return {index for index, port in enumerate(graph.inputs) if port.tensor in read}


def _is_flag(type_: TensorType) -> bool:
    return type_.dtype == "bool" and type_.size == 1


def _results(role: str, graph: Graph, arguments: Sequence[Tensor]) -> tuple[TensorType, ...]:
    with about(f"its {role}"):
        level = {graph}
        for _ in range(MAX_NESTING):
            level = {
                child for each in level for node in each.nodes for child in subgraphs(node).values()
            }
        require(not level, f"subgraphs are nested deeper than the limit of {MAX_NESTING}")
        require(not graph.states, "a subgraph cannot have state")
        require(
            [tensor.type for tensor in graph.arguments] == [tensor.type for tensor in arguments],
            f"it must take {', '.join(str(tensor.type) for tensor in arguments) or 'no inputs'}",
        )
        verify(graph)
    return tuple(tensor.type for tensor in graph.results)
