"""Writes a float LSTM cell as elementwise operators, which every target has microkernels for."""

import math
from dataclasses import replace

from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Graph, Node, Tensor
from micro_engine.passes.nesting import expand_nodes

_LEAST_UNITS = 6  # for fewer, the further calls cost more than they save


def expand_float_cells(graph: Graph) -> Graph:
    return expand_nodes(_expanded, graph)


def _expanded(node: Node) -> list[Node]:
    if not isinstance(node.op, ops.LstmCell) or node.inputs[2].dtype != "float32":
        return [node]
    from_input, from_hidden, cell = node.inputs
    if cell.type.size < _LEAST_UNITS or from_input.data is not None:
        return [node]
    emit, (batches, units) = Emitter(Draft(), node.name, node.origins), cell.shape

    def gates(source: Tensor, first: int, count: int = 1) -> Tensor:
        columns = first * units, (first + count) * units, 1
        return emit(ops.Slice(((0, batches, 1), columns)), source)

    def result(tensor: Tensor) -> Tensor:
        """Makes `tensor` the output of the latest node."""
        emit.draft.nodes[-1] = replace(emit.draft.nodes[-1], outputs=(tensor,))
        return tensor

    sums, multiply = emit(ops.Add(), from_input, from_hidden), ops.Binary("mul")
    both = emit(ops.Unary("logistic"), gates(sums, 0, 2))
    show = emit(ops.Unary("logistic"), gates(sums, 3))
    admit, kept = gates(both, 0), emit(multiply, gates(both, 1), cell)
    gained = emit(multiply, emit(ops.Unary("tanh"), gates(sums, 2)), admit)
    state = emit(ops.Add(), gained, kept)
    if (limit := node.op.limit(cell.type)) < math.inf:
        for function, bound in (("maximum", -limit), ("minimum", limit)):
            state = emit(ops.Binary(function), state, emit.constant(bound, "float32"))
    emit(multiply, emit(ops.Unary("tanh"), result(node.outputs[1])), show)
    result(node.outputs[0])
    return emit.draft.nodes
