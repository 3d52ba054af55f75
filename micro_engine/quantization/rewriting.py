"""Writes the graph that a plan describes, with a conversion wherever two element types meet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Origin, Port, State, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import stored_bounds
from micro_engine.quantization.element_types import FLOAT, Range
from micro_engine.quantization.planning import Plan
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.survey import Survey


class Layer(NamedTuple):
    """A node of the float graph, and what has become of its first output."""

    node: Node
    output: Tensor
    needed: Range  # the values that matter to its readers
    note: str | None  # why it stays float


def rewrite(survey: Survey, recipe: Recipe) -> tuple[Graph, list[Layer]]:
    graph, plan = survey.graph, Plan(survey, recipe)
    layers: list[Layer] = []
    kept = [plan.carried(state.current) for state in graph.states]
    given, wanted = (
        [*(plan.edge(port.tensor) for port in ports), *kept]
        for ports in (graph.inputs, graph.outputs)
    )
    return _Writer(plan, layers).graph(graph, given, wanted), layers


class _Writer:
    """Writes the quantised form of one graph or subgraph."""

    def __init__(self, plan: Plan, layers: list[Layer]) -> None:
        self.plan, self.layers = plan, layers
        self.nodes: list[Node] = []
        # The new tensors for each old one. The first is computed, and the others converted from it.
        self.forms: dict[Tensor, dict[ElementType, Tensor]] = {}
        self.origins: dict[Tensor, tuple[Origin, ...]] = {}

    def graph(
        self, graph: Graph, given: Sequence[ElementType], wanted: Sequence[ElementType]
    ) -> Graph:
        """`given` has the element types of the arguments, and `wanted` those of the results."""
        arguments = [
            element_type.applied_to(old)
            for old, element_type in zip(graph.arguments, given, strict=True)
        ]
        self.define(graph.arguments, arguments, ())
        for node in graph.nodes:
            self.add(node)
        results = [
            self.converted(element_type, old, ())
            for old, element_type in zip(graph.results, wanted, strict=True)
        ]
        states = zip(
            graph.states, arguments[len(graph.inputs) :], results[len(graph.outputs) :], strict=True
        )
        return replace(
            graph,
            inputs=tuple(map(Port, (port.name for port in graph.inputs), arguments)),
            outputs=tuple(map(Port, (port.name for port in graph.outputs), results)),
            nodes=tuple(self.nodes),
            states=tuple(
                State(now, later, _initial(old, ElementType.of(now.type)))
                for old, now, later in states
            ),
        )

    def add(self, node: Node) -> None:
        planned = self.holder(node) if subgraphs(node) else self.plan.integer.get(node, node)
        inputs = tuple(
            self.converted(ElementType.of(new.type), node.inputs[port], node.origins)
            if new.data is None
            else new
            for port, new in enumerate(planned.inputs)
        )
        if _is_idle_clamp(planned):
            outputs = inputs
        else:
            outputs = tuple(map(replace, planned.outputs))
            self.nodes.append(replace(planned, inputs=inputs, outputs=outputs))
        self.define(node.outputs, outputs, node.origins)
        note = self.plan.notes.get(node)
        if not subgraphs(node) and (note or node.outputs[0].dtype == "float32"):
            needed = self.plan.ranges.get(node.outputs[0], Range())
            self.layers.append(Layer(node, outputs[0], needed, note))

    def holder(self, node: Node) -> Node:
        """A loop or a branch, with its subgraphs rewritten."""
        op: Any = node.op
        inner = subgraphs(node)
        arguments = [*inner.values()][-1].arguments
        given = [self.plan.carried(tensor) for tensor in arguments]
        wanted = [self.plan.carried(tensor) for tensor in node.outputs]
        for key, graph in inner.items():
            results = [ElementType("bool")] if key == "condition" else wanted
            inner[key] = _Writer(self.plan, self.layers).graph(graph, given, results)
        flag = node.inputs[: len(node.inputs) - len(given)]
        operands = zip(given, node.inputs[len(flag) :], strict=True)
        outputs = zip(wanted, node.outputs, strict=True)
        return replace(
            node,
            op=replace(op, **inner),
            inputs=(*flag, *(_placed(element_type, old) for element_type, old in operands)),
            outputs=tuple(
                replace(old, type=element_type.type(old.shape)) for element_type, old in outputs
            ),
        )

    def define(
        self, olds: Sequence[Tensor], news: Sequence[Tensor], origins: tuple[Origin, ...]
    ) -> None:
        for old, new in zip(olds, news, strict=True):
            self.forms[old], self.origins[old] = {ElementType.of(new.type): new}, origins

    def converted(
        self, element_type: ElementType, old: Tensor, reader: tuple[Origin, ...]
    ) -> Tensor:
        """The value of `old` in that element type. Adds a conversion node if there is none yet."""
        if old.data is not None:
            return _placed(element_type, old)
        forms = self.forms[old]
        if element_type not in forms:
            op = ops.Dequantize() if element_type == FLOAT else ops.Quantize(element_type.dtype)
            name = f"{old.name}/{element_type.dtype}"
            forms[element_type] = Tensor(name, element_type.type(old.shape))
            source, origins = next(iter(forms.values())), reader or self.origins[old]
            self.nodes.append(Node(name, op, (source,), (forms[element_type],), origins[:1]))
        return forms[element_type]


def _placed(element_type: ElementType, tensor: Tensor) -> Tensor:
    return (
        tensor if element_type == ElementType.of(tensor.type) else element_type.applied_to(tensor)
    )


def _initial(state: State, element_type: ElementType) -> Array:
    return element_type.store(state.initial) if state.current.dtype == "float32" else state.initial


def _is_idle_clamp(node: Node) -> bool:
    """Whether the node is a clamp that does nothing, since its input saturates at those bounds."""
    if not (isinstance(node.op, ops.Relu) and node.output.type.quantization):
        return False
    type_ = node.output.type
    return node.inputs[0].type == type_ and stored_bounds(node.op.activation, type_) == type_.limits
