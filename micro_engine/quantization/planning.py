"""Chooses each tensor's quantisation parameters, and which nodes become integer ones."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Graph, Node, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import activation_of, real_bounds
from micro_engine.ops.recurrent import GATE
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes
from micro_engine.quantization import rules
from micro_engine.quantization.calibration import Statistics
from micro_engine.quantization.element_types import FLOAT, Range
from micro_engine.quantization.groups import Group, find_groups, steering
from micro_engine.quantization.layers import integer_parameters
from micro_engine.quantization.ranges import needed_ranges, with_room_for_unseen
from micro_engine.quantization.rules import Role


class Plan:
    """The quantiser's decisions for one graph and its subgraphs.

    `integer` maps a float node to its integer form. That form's tensors are placeholders with the
    right types, which `rewriting` connects. `notes` says why a node stays float.
    """

    def __init__(
        self,
        graph: Graph,
        statistics: Statistics,
        *,
        dtype: str,
        io: str,
        edges: dict[Tensor, ElementType],
    ) -> None:
        """`edges` prescribes the element types of some inputs."""
        self._edges = edges
        self.ranges = needed_ranges(graph, statistics)
        self.integer: dict[Node, Node] = {}
        self.notes: dict[Node, str] = {}
        self._statistics, self._dtype, self._io = statistics, dtype, io
        self._groups = find_groups(graph)
        self._spans: dict[Group, Range] = {}
        self._prescribed: dict[Group, ElementType] = {}
        self._kept_float: dict[Group, str] = {}

        nodes = list(all_nodes(graph))
        for tensor, values in self.ranges.items():
            if tensor.data is None:
                self._widen(tensor, values)
        for node in nodes:
            if rules.is_embedding(node) and node.inputs[0] in self.ranges:
                self._widen(node.output, self.ranges[node.inputs[0]])  # rows no sample picked too
        for group, span in self._spans.items():
            if not math.isfinite(span.peak):
                self._kept_float[group] = "its values are not all finite"
        for node in nodes:
            self._constrain(node)
        for tensor, element_type in edges.items():
            seen = self._spans.get(self._group(tensor))
            if seen and element_type.dtype == dtype and seen.fits(element_type):
                self._prescribed[self._group(tensor)] = element_type
        for node in nodes:
            self._prescribe(node)
        for _, tensor in graph.outputs:
            if dtype == "int8" and tensor in statistics:
                self._widen(tensor, with_room_for_unseen(statistics[tensor]))

        # Arithmetic is decided first. Operators that only move or compare values become integer
        # ones where they touch integer arithmetic or an integer input or output of the model.
        ports = [port.tensor for port in (*graph.inputs, *graph.outputs) if io != "float32"]
        self._in_use = {self._group(tensor) for tensor in ports}
        exact = rules.around_suppression(nodes)
        nodes = [node for node in nodes if node not in exact]
        for node in filter(rules.signals, nodes):
            if rules.role_of(node) in (Role.COMPUTES, Role.FLOAT) and self._attempt(node):
                self._in_use.update(map(self._group, (*rules.signals(node), *node.outputs)))
        for node in filter(rules.signals, nodes):
            follows = rules.role_of(node) in (Role.PICKS, Role.SHARES, Role.READS)
            tensors = (*rules.signals(node), *node.outputs)
            if follows and self._in_use.intersection(map(self._group, tensors)):
                self._attempt(node)

    def carried(self, tensor: Tensor) -> ElementType:
        """The element type of a subgraph's argument or result, or of a state."""
        group = self._group(tensor)
        is_integer = group in self._in_use and group in self._spans
        if tensor.dtype != "float32" or not is_integer or group in self._kept_float:
            return ElementType.of(tensor.type)
        return self._shared(tensor)

    def edge(self, tensor: Tensor) -> ElementType:
        """The element type of an input or an output of the model."""
        if tensor.dtype != "float32" or self._io == "float32":
            return ElementType.of(tensor.type)
        return self._edges.get(tensor) or self._in(self._io, tensor)

    def _group(self, tensor: Tensor) -> Group:
        return self._groups.get(tensor) or frozenset([tensor])

    def _widen(self, tensor: Tensor, values: Range) -> None:
        group = self._group(tensor)
        self._spans[group] = self._spans.get(group, values) | values

    def _constrain(self, node: Node) -> None:
        """Record the groups that must stay float because of this node, each with the reason."""
        if isinstance(node.op, ops.While):
            for tensor in steering(node.op):
                if tensor.dtype == "float32":
                    self._kept_float[self._group(tensor)] = "it decides when a loop ends"
        if rules.function_of(node) in rules.POLES and (source := node.inputs[0]) in self.ranges:
            group = self._group(source)
            if group not in self._kept_float and self.ranges[source].low < self._step(source):
                note = f"a value is within a step of 0, where {rules.function_of(node)} is infinite"
                self._kept_float[group] = note
        if rules.role_of(node) in (Role.COMPUTES, Role.CONVERTS, Role.FLOAT):
            for tensor in node.outputs:
                if tensor.dtype == "float32" and tensor not in self.ranges:
                    self._kept_float[self._group(tensor)] = "no sample reaches all of its values"

    def _prescribe(self, node: Node) -> None:
        """Give a group the quantisation that this node needs, which saves a conversion."""
        group = self._group(node.outputs[-1])
        is_known = rules.role_of(node) is not Role.FLOAT
        if not is_known or group in self._kept_float or group not in self._spans:
            return
        if isinstance(node.op, ops.LstmCell):
            # The cell's scale is a power of two, with a spare bit: it may grow on a longer stream.
            bits = math.ceil(math.log2(max(self._spans[group].peak, 1))) + 1
            self._prescribed[group] = ElementType(
                "int16", Quantization.per_tensor(2.0 ** (bits - 15))
            )
            self._prescribed |= {
                self._group(terms): ElementType("int16", GATE) for terms in node.inputs[:2]
            }
        _, ceiling = real_bounds(activation_of(node))
        if self._spans[group].peak <= ceiling < math.inf:  # then saturation is the whole clamp
            self._prescribed.setdefault(
                group, self._spans[group].covering_type(self._dtype, ceiling)
            )
        with suppress(Error):  # an operator that lacks this type prescribes nothing
            element_type = rules.prescribed_type(node, self._dtype)
            if element_type and self._spans[group].fits(element_type):
                self._prescribed.setdefault(group, element_type)

    def _shared(self, tensor: Tensor) -> ElementType:
        group = self._group(tensor)
        span = self._spans.get(group) or self.ranges[tensor]
        return self._prescribed.get(group) or span.covering_type(self._dtype)

    def _step(self, tensor: Tensor) -> float:
        return self._shared(tensor).type().scale

    def _in(self, dtype: str, tensor: Tensor) -> ElementType:
        """The element type of the tensor's group if that has `dtype`, and else one of its own."""
        if self._group(tensor) not in self._kept_float and self._shared(tensor).dtype == dtype:
            return self._shared(tensor)
        return self.ranges[tensor].covering_type(dtype)

    def _attempt(self, node: Node) -> bool:
        if note := self._obstacle(node):
            self.notes[node] = note
            return False
        try:
            self.integer[node] = self._integer_form(node)
        except Error as error:
            self.notes[node] = f"it has no {self._dtype} form here, since {error}"
        return node in self.integer

    def _obstacle(self, node: Node) -> str | None:
        """Why the node must stay float, if it must."""
        role, signals = rules.role_of(node), rules.signals(node)
        if role is Role.FLOAT:
            return "it has no integer form"
        # A comparison, a log or an rsqrt stays float if its input does. Any other operator can
        # read a quantised copy of such an input.
        needs_exact = role is Role.READS or rules.function_of(node) in rules.POLES
        for tensor in (*node.outputs, *(signals if needs_exact else ())):
            if note := self._kept_float.get(self._group(tensor)):
                return note
        for tensor in (*signals, *(each for each in node.outputs if each.dtype == "float32")):
            if tensor not in self.ranges:
                return "no sample reaches it"
            if role in (Role.COMPUTES, Role.READS) and not math.isfinite(self.ranges[tensor].peak):
                return "its values are not all finite"
        return rules.HAZARDS.get(rules.function_of(node))

    def _integer_form(self, node: Node) -> Node:
        op: Any = node.op
        role, first, signals = rules.role_of(node), node.outputs[0], rules.signals(node)
        if role in (Role.PICKS, Role.SHARES):
            output = self._shared(first)
            input_types = dict.fromkeys(signals, output)
        else:
            input_types = {tensor: self._in(self._dtype, tensor) for tensor in signals}
            output = FLOAT if role is Role.READS else self._in(self._dtype, first)
            if fixed := rules.prescribed_type(node, self._dtype):
                require(self.ranges[first].fits(fixed), "its fixed scale cannot hold its values")
                output = fixed
        if isinstance(op, ops.LstmCell):
            input_types = dict.fromkeys(signals, ElementType("int16", GATE))
            input_types[node.inputs[2]] = self._shared(node.outputs[1])
            op = replace(op, dtype=output.dtype)
        inputs = [
            input_types[each].applied_to(each) if each in input_types else each
            for each in node.inputs
        ]
        if (fill := traits_of(node).fill_value) is not None:
            op = replace(op, value=int(output.store(np.array(fill))) if fill else None)
        if traits_of(node).has_filters:
            source = node.inputs[0]
            if self._shared(first).dtype == "int16" != self._dtype:
                output, op = self._shared(first), replace(op, dtype="int16")
            mean = source.value if source.data is not None else self._statistics[source].mean
            inputs[1:] = integer_parameters(node, inputs[0].type, output.type(), mean)
        types = op.infer(inputs, output.quantization)
        require(
            role is Role.READS or ElementType.of(types[0]) == output, "its output has another type"
        )
        outputs = (replace(old, type=new) for old, new in zip(node.outputs, types, strict=True))
        return replace(node, op=op, inputs=tuple(inputs), outputs=tuple(outputs))
