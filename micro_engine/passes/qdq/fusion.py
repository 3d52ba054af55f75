"""Replaces float arithmetic between Dequantize and Quantize with integer arithmetic.

A backward walk finds each float tensor that is only ever quantised, and to which type. A forward
walk then computes, where it can, an int8 or int16 tensor that stands for the same real numbers.
The original tensor is converted from that one, in case something still reads it.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error
from micro_engine.graph import Draft, Emitter, Graph, Node, Operator, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import activation_of
from micro_engine.ops.traits import data_inputs, dequantizes, quantizes, traits_of, with_fields
from micro_engine.passes.folding import as_affine
from micro_engine.passes.qdq import integer_forms as forms
from micro_engine.passes.qdq.integer_forms import Affine, Table


def fuse_qdq(
    dequantized: Mapping[Tensor, ElementType], graph: Graph, is_exact: bool = False
) -> Graph:
    """`dequantized` gives, for a float constant that was stored as integers, their type.

    With `is_exact`, nothing rounds in fixed point. A layer sums integers, and the rest is float.
    """
    if not any(map(dequantizes, graph.nodes)):
        return graph
    rewriter = _Rewriter({} if is_exact else _wanted(graph), dequantized, is_exact)
    for node in graph.nodes:
        rewriter.add(node)
    nodes = rewriter.draft.needed_for(graph.results)
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _signed(dtype: str, quantization: Quantization | None) -> ElementType | None:
    """The int8 or symmetric int16 type for the same real numbers, if there is one."""
    if not quantization or quantization.axis is not None or not quantization.scales[0]:
        return None
    (scale,), (point,) = quantization.scales, quantization.zero_points
    if dtype == "uint8":
        return ElementType("int8", Quantization.per_tensor(scale, point - 128))
    return (
        ElementType(dtype, quantization)
        if dtype == "int8" or (dtype, point) == ("int16", 0)
        else None
    )


def _selected_from(node: Node) -> tuple[Tensor, ...]:
    """The inputs whose elements the node only copies or picks, which commutes with rounding."""
    traits, data = traits_of(node), data_inputs(node)
    if traits.keeps_order and node.output.type.quantization != data[0].type.quantization:
        return ()  # the stored values stay, but stand for other real numbers
    numbers = tuple(tensor for tensor in data if tensor.dtype != "bool")  # not a condition
    return numbers if traits.moves_data or traits.min_max else ()


def _wanted(graph: Graph) -> dict[Tensor, ElementType]:
    """The backward walk: each tensor that all its readers quantise alike, and to which type."""
    asked: dict[Tensor, set[ElementType | None]] = defaultdict(
        set, {t: {None} for t in graph.results}
    )
    wanted = {}
    for node in reversed(graph.nodes):
        output, target = node.outputs[0], None
        if len(asked[output]) == 1 and (target := asked[output].pop()):
            wanted[output] = target
        passed = _selected_from(node)
        if quantizes(node):
            passed, target = node.inputs, _signed(output.dtype, output.type.quantization)
        for tensor in node.inputs:
            asked[tensor].add(target if tensor in passed and tensor.dtype == "float32" else None)
    return wanted


@dataclass
class _Rewriter:
    """The forward walk. `integers` maps each old tensor that has an integer form to that."""

    wanted: Mapping[Tensor, ElementType]
    dequantized: Mapping[Tensor, ElementType]
    is_exact: bool
    draft: Draft = field(default_factory=Draft)
    integers: dict[Tensor, Tensor] = field(default_factory=dict)
    # Float tensors that are a simple function of one integer tensor, and may yet be quantised.
    affines: dict[Tensor, Affine] = field(default_factory=dict)
    tables: dict[Tensor, Table] = field(default_factory=dict)

    def add(self, node: Node) -> None:
        name = node.origins[0].name if node.origins else node.name
        emit, integer = Emitter(self.draft, name, node.origins), None
        with suppress(Error):  # an operator that refuses these integers stays float
            integer = self._on_integers(emit, node)
        with suppress(Error):
            function, target = self._follow(node), self.wanted.get(node.outputs[0])
            integer = integer or (function.quantize(emit, target) if function and target else None)
        if not integer:
            self.draft.nodes.append(self._summing_integers(emit, node) or node)
            return
        output = node.output
        op: Operator = ops.Dequantize() if output.dtype == "float32" else ops.Quantize(output.dtype)
        op = ops.Reshape(output.shape) if integer.type == output.type else op
        self.integers[output] = integer
        if output in self.wanted:  # the integers are rounded, so they cannot replace the floats
            self.draft.nodes.append(node)
        else:
            self.draft.nodes.append(Node(node.name, op, (integer,), (output,), node.origins))

    def _summing_integers(self, emit: Emitter, node: Node) -> Node | None:
        """If it `is_exact`, a float layer on an integer input: the last of the nodes for that."""
        source = self.integers.get(node.inputs[0]) if traits_of(node).has_filters else None
        if self.is_exact and source and node.output.dtype == "float32":
            with suppress(Error):
                real = forms.exact_layer(emit, node, source)
                return replace(node, op=ops.Reshape(real.shape), inputs=(real,))
        return None

    def _find(self, emit: Emitter, tensor: Tensor) -> Tensor | None:
        """The integer form of an operand. That of a constant or an input is made here."""
        if tensor not in self.integers:
            own = self.dequantized.get(tensor, (tensor.dtype, tensor.type.quantization))
            if not (target := _signed(*own)):
                return None
            integer = forms.quantize(emit, tensor, target)
            if tensor in self.dequantized:  # a constant may have been padded with other values
                real = emit(ops.Dequantize(), integer).data
                if real is None or not np.array_equal(real, tensor.value):
                    return None
            self.integers[tensor] = integer
        return self.integers[tensor]

    def _on_integers(self, emit: Emitter, node: Node) -> Tensor | None:
        """Emits the node on integers, if it has such a form, and returns the result."""
        output = node.outputs[0]
        if dequantizes(node):
            return self._find(emit, node.inputs[0])
        if quantizes(node):
            target, source = _signed(output.dtype, output.type.quantization), node.inputs[0]
            integer = self.integers.get(source, source)
            is_rounded = (integer.dtype, integer.type.quantization) != target
            source = source if self.is_exact and is_rounded else integer
            return target and forms.quantize(emit, source, target)
        target = self.wanted.get(output)
        if selected := _selected_from(node):
            return self._selection(emit, node, selected, target)
        operands = [self._find(emit, tensor) for tensor in data_inputs(node)]
        if not (target and all(operands)):
            return None
        return forms.arithmetic(emit, node, [integer for integer in operands if integer], target)

    def _selection(
        self, emit: Emitter, node: Node, selected: tuple[Tensor, ...], target: ElementType | None
    ) -> Tensor | None:
        """A node that copies or picks, on integers. Without a `target` it must not round."""
        found = {tensor: self._find(emit, tensor) for tensor in selected}
        integers = {tensor: integer for tensor, integer in found.items() if integer}
        own = {(integer.dtype, integer.type.quantization) for integer in integers.values()}
        fill = traits_of(node).fill_value
        adds_values = fill is not None or activation_of(node) not in ("none", "relu")
        if len(own) != 1 or len(integers) < len(found) or adds_values:
            if not (target and integers):
                return None
            integers = {
                t: forms.quantize(emit, integer or t, target) for t, integer in found.items()
            }
            if fill is not None:
                value = forms.quantize(emit, emit.constant(fill, "float32"), target)
                node = with_fields(node, value=value.value.item())
        return emit(node.op, *(integers.get(tensor, tensor) for tensor in node.inputs))

    def _follow(self, node: Node) -> Table | Affine | None:
        """Extends a chain of elementwise float nodes, which may become one integer operator."""
        output = node.outputs[0]
        if output.dtype != "float32" or dequantizes(node):
            return None
        if affine := as_affine(node):
            x, factor, term = affine
            if start := self.affines.get(x) or (x in self.integers and Affine(self.integers[x])):
                self.affines[output] = start.then(node, factor, term)
        tables = [self.tables.get(t) or Table.of(self.integers.get(t, t)) for t in node.inputs]
        if table := Table.through(node, tables):
            self.tables[output] = table
        return table or self.affines.get(output)
