"""Chooses each tensor's type and quantisation parameters, and which nodes become integer ones."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Node, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import activation_of, real_bounds
from micro_engine.ops.recurrent import GATE
from micro_engine.ops.traits import traits_of
from micro_engine.quantization import rules
from micro_engine.quantization.element_types import FLOAT
from micro_engine.quantization.groups import Group, steering
from micro_engine.quantization.recipe import Recipe, coarsest, finest
from micro_engine.quantization.rules import Role
from micro_engine.quantization.survey import Survey


class Plan:
    """A recipe worked out for one graph and its subgraphs.

    A node that computes has the recipe's precision, if it can. The nodes that only move or compare
    values follow their neighbours: a group is as fine as both its writers and its readers need.

    `integer` maps a float node to its integer form. That form's tensors are placeholders with the
    right types, which `rewriting` connects. `notes` says why a node stays float.
    """

    def __init__(self, survey: Survey, recipe: Recipe) -> None:
        self.ranges = survey.ranges
        self.integer: dict[Node, Node] = {}
        self.notes = {node: reason for node, reason in recipe.reasons.items() if reason}
        self._survey, self._recipe, self._group = survey, recipe, survey.group
        self._spans = survey.whole.shared
        self._prescribed: dict[tuple[Group, str], ElementType] = {}
        self._dtypes: dict[Group, str] = {}
        self._apart = set(map(self._group, recipe.apart))
        self._kept_float = {
            group: "its values are not all finite"
            for group, span in self._spans.items()
            if not math.isfinite(span.peak)
        }
        for node in survey.nodes:
            self._constrain(node)
        for tensor, element_type in recipe.edges.items():
            if (seen := self._spans.get(self._group(tensor))) and seen.fits(element_type):
                self._prescribed[self._group(tensor), element_type.dtype] = element_type
        nodes = [node for node in survey.nodes if survey.signals[node] and node not in survey.exact]
        computing = (node for node in nodes if survey.roles[node] in (Role.COMPUTES, Role.FLOAT))
        asked = {node: dtype for node in computing if (dtype := recipe.dtype_of(node)) != "float32"}
        for node in survey.nodes:
            if survey.roles[node] is not Role.FLOAT and recipe.dtype_of(node) != "float32":
                self._prescribe(node, recipe.dtype_of(node))
        # The first attempt tells which nodes have an integer form. That settles each group's type,
        # and with it the parameters that the second attempt gives them.
        granted = {node: dtype for node, dtype in asked.items() if self._attempt(node, dtype)}
        self._dtypes = self._group_dtypes(granted)
        for node, dtype in granted.items():
            self._attempt(node, dtype)
        for node in nodes:
            if survey.roles[node] in (Role.PICKS, Role.SHARES, Role.READS):
                is_reader = survey.roles[node] is Role.READS
                tensors = survey.signals[node] if is_reader else node.outputs
                dtype = coarsest(self._dtypes.get(self._group(t), "float32") for t in tensors)
                if dtype != "float32":
                    self._attempt(node, dtype)

    def carried(self, tensor: Tensor) -> ElementType:
        """The element type of a subgraph's argument or result, or of a state."""
        group = self._group(tensor)
        dtype = self._dtypes.get(group, "float32")
        if dtype == "float32" or group not in self._spans or group in self._kept_float:
            return ElementType.of(tensor.type)
        return self._in(dtype, tensor)

    def edge(self, tensor: Tensor) -> ElementType:
        """The element type of an input or an output of the model."""
        if tensor.dtype != "float32" or self._recipe.io == "float32":
            return ElementType.of(tensor.type)
        return self._recipe.edges.get(tensor) or self._in(self._recipe.io, tensor)

    def _constrain(self, node: Node) -> None:
        """Record the groups that must stay float because of this node, each with the reason."""
        if isinstance(node.op, ops.While):
            for tensor in steering(node.op):
                if tensor.dtype == "float32":
                    self._kept_float[self._group(tensor)] = "it decides when a loop ends"
        function, dtype = rules.function_of(node), self._recipe.dtype_of(node)
        if function in rules.POLES and (source := node.inputs[0]) in self.ranges:
            group = self._group(source)
            is_open = dtype != "float32" and group not in self._kept_float
            if is_open and self.ranges[source].low < self._in(dtype, source).type().scale:
                note = f"a value is within a step of 0, where {function} is infinite"
                self._kept_float[group] = note
        if self._survey.roles[node] in (Role.COMPUTES, Role.CONVERTS, Role.FLOAT):
            for tensor in node.outputs:
                if tensor.dtype == "float32" and tensor not in self.ranges:
                    self._kept_float[self._group(tensor)] = "no sample reaches all of its values"

    def _prescribe(self, node: Node, dtype: str) -> None:
        """Give a group the quantisation that this node needs, which saves a conversion."""
        group = self._group(node.outputs[-1])
        if group in self._kept_float or group not in self._spans:
            return
        span = self._spans[group]
        if isinstance(node.op, ops.LstmCell) and node.outputs[1] in self.ranges:
            self._prescribed[group, "int16"] = self._cell(node)
            for terms in node.inputs[:2]:
                self._prescribed[self._group(terms), "int16"] = ElementType("int16", GATE)
        _, ceiling = real_bounds(activation_of(node))
        if span.peak <= ceiling < math.inf:  # then saturation is the whole clamp
            covered = self._survey.extents(dtype, self._recipe).shared[group]
            covered = replace(covered, high=min(covered.high, ceiling))
            self._prescribed.setdefault((group, dtype), covered.covering_type(dtype, ceiling))
        with suppress(Error):  # an operator that lacks this type prescribes nothing
            if (element_type := rules.prescribed_type(node, dtype)) and span.fits(element_type):
                self._prescribed.setdefault((group, dtype), element_type)

    def _cell(self, node: Node) -> ElementType:
        """An LSTM's cell has a power of two for a scale, and a spare bit for longer streams."""
        cell, group = node.outputs[1], self._group(node.outputs[1])
        own = self.ranges[cell] | self.ranges[node.inputs[2]]
        peak = (own if group in self._apart else self._spans[group]).peak
        bits = math.ceil(math.log2(max(peak, 1))) + 1
        return ElementType("int16", Quantization.per_tensor(2.0 ** (bits - 15)))

    def _group_dtypes(self, granted: dict[Node, str]) -> dict[Group, str]:
        """The finest type that is written to each group or the finest that is read from it,
        whichever is coarser. `granted` has the types of the nodes that compute in integers."""
        survey, recipe, graph = self._survey, self._recipe, self._survey.graph
        writers: dict[Group, list[str]] = defaultdict(list)
        readers: dict[Group, list[str]] = defaultdict(list)
        dense, settled = [], dict.fromkeys(self._apart, "float32")
        for node in survey.nodes:
            role, dtype = survey.roles[node], granted.get(node, "float32")
            if role in (Role.COMPUTES, Role.FLOAT, Role.CONVERTS) or node in survey.exact:
                is_cell = isinstance(node.op, ops.LstmCell) and node in granted
                for tensor in survey.signals[node]:
                    readers[self._group(tensor)].append("int16" if is_cell else dtype)
                for port, tensor in enumerate(node.outputs):
                    writers[self._group(tensor)].append("int16" if is_cell and port else dtype)
                if traits_of(node).has_filters and not traits_of(node).window and dtype == "int8":
                    dense.append(self._group(node.output))
            elif rules.is_table(node):
                writers[self._group(node.output)].append(recipe.dtype_of(node))
            if role in (Role.PICKS, Role.SHARES) and node in recipe.dtypes:
                settled[self._group(node.output)] = recipe.dtype_of(node)
        for group in dense:  # its tuned kernels can give int16 from int8 at no cost
            if readers[group] and "int8" not in readers[group]:
                writers[group].append("int16")
        for ports, sides in ((graph.inputs, writers), (graph.outputs, readers)):
            for _, tensor in ports:
                sides[self._group(tensor)].append(recipe.io)
        return {
            group: coarsest(finest(side[group]) for side in (writers, readers) if side[group])
            for group in self._spans
            if writers[group] or readers[group]
        } | settled

    def _in(self, dtype: str, tensor: Tensor) -> ElementType:
        """The tensor's element type in `dtype`: its group's, unless that is of a finer type."""
        group, extents = self._group(tensor), self._survey.extents(dtype, self._recipe)
        is_finer = finest((self._dtypes.get(group, dtype), dtype)) != dtype
        if group not in extents.shared or (
            tensor in extents.own and (is_finer or group in self._kept_float)
        ):
            return extents.own[tensor].covering_type(dtype)
        return self._prescribed.get((group, dtype)) or extents.shared[group].covering_type(dtype)

    def _attempt(self, node: Node, dtype: str) -> bool:
        self.integer.pop(node, None)
        if note := self._obstacle(node):
            self.notes[node] = note
            return False
        try:
            self.integer[node] = self._integer_form(node, dtype)
        except Error as error:
            self.notes[node] = f"it has no {dtype} form here, since {error}"
        return node in self.integer

    def _obstacle(self, node: Node) -> str | None:
        """Why the node must stay float, if it must."""
        role, signals = self._survey.roles[node], self._survey.signals[node]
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

    def _integer_form(self, node: Node, dtype: str) -> Node:
        op: Any = node.op
        role, signals, first = self._survey.roles[node], self._survey.signals[node], node.outputs[0]
        if role in (Role.PICKS, Role.SHARES):
            output = self._in(dtype, first)
            input_types = dict.fromkeys(signals, output)
        else:
            input_types = {tensor: self._in(dtype, tensor) for tensor in signals}
            output = FLOAT if role is Role.READS else self._in(dtype, first)
            if fixed := rules.prescribed_type(node, dtype):
                require(self.ranges[first].fits(fixed), "its fixed scale cannot hold its values")
                output = fixed
        if isinstance(op, ops.LstmCell):
            input_types = dict.fromkeys(signals, ElementType("int16", GATE))
            input_types[node.inputs[2]] = self._cell(node)
            op = replace(op, dtype=output.dtype)
        inputs = [
            input_types[each].applied_to(each) if each in input_types else each
            for each in node.inputs
        ]
        if (fill := traits_of(node).fill_value) is not None:
            op = replace(op, value=int(output.store(np.array(fill))) if fill else None)
        if traits_of(node).has_filters:
            is_dense = not traits_of(node).window
            if is_dense and self._dtypes.get(self._group(first)) == "int16" != dtype:
                output, op = self._in("int16", first), replace(op, dtype="int16")
            inputs[1:] = self._survey.parameters(node, inputs[0].type, output.type(), self._recipe)
        types = op.infer(inputs, output.quantization)
        require(
            role is Role.READS or ElementType.of(types[0]) == output, "its output has another type"
        )
        outputs = (replace(old, type=new) for old, new in zip(node.outputs, types, strict=True))
        return replace(node, op=op, inputs=tuple(inputs), outputs=tuple(outputs))
