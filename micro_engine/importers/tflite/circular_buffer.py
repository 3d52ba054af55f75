"""CIRCULAR_BUFFER, with which TFLite Micro streams convolutions that stride in time.

Each run shifts a new row into the buffer. Only every `cycles_max`th run then goes on to the later
operators, which become a branch. In the other runs the outputs keep their last values.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine import ops
from micro_engine.errors import about, require
from micro_engine.graph import Draft, Graph, Node, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule, Stop, custom_options
from micro_engine.importers.tflite.signal_buffers import is_due
from micro_engine.importers.tflite.tensors import variable
from micro_engine.importers.tflite.variables import Variables
from micro_engine.ops.composite import take
from micro_engine.ops.loop_draft import enclose, open_graph

NAME = "CIRCULAR_BUFFER"


@dataclass(frozen=True)
class _Options:
    cycles_max: int = 0


def circular_buffer(context: NodeContext) -> Outputs:
    emit, row, type_ = context.emit, context.input(0), variable(context.declared[0]).type
    require(not context.scope.depth, "it keeps state, which is not supported inside a subgraph")
    require(
        type_.rank == 4
        and type_.size
        and (type_.shape[0], row.dtype) == (1, type_.dtype)
        and row.shape == (1, 1, *type_.shape[2:]),
        f"it cannot shift {row.type} into {type_}",
    )
    # TFLite Micro copies the bytes, whatever their scale.
    buffer = emit(ops.Reshape(row.shape), row, quantization=type_.quantization)
    if kept := type_.shape[1] - 1:
        key, shape = (context.origin.node, "history"), (1, kept, *type_.shape[2:])
        emit.reserve(type_.dtype, *shape)
        zeros = np.full(shape, type_.zero_point, type_.dtype)
        initial = Tensor.constant(f"{context.name}/history", zeros, type_.quantization)
        buffer = emit(ops.Concatenate(1), context.scope.variables.declare(key, initial), buffer)
        context.keep("history", take(emit, buffer, {1: range(1, kept + 1)}))
    outputs = context.alias(buffer)
    if (period := _cycles_max(context)) > 1:
        whole = period * period_of(context.scope.notes.stops)
        require(whole < 1 << 31, f"with its cycles_max, one run in {whole:,} would give outputs")
        goes_on, values = is_due(context, period - 1, period), context.scope.variables.values
        context.scope.notes.stops.append(
            Stop(emit, goes_on, period, len(context.draft.nodes), dict(values))
        )
    return outputs


def period_of(stops: Sequence[Stop]) -> int:
    """One in so many runs passes all the stops."""
    return math.prod(stop.period for stop in stops)


def _cycles_max(context: NodeContext) -> int:
    """Where the file has none, TFLite Micro guesses from the shapes of two models that it knows,
    and from how many such buffers it has seen since its last guess of 1."""
    main, seen = context.scope.file.subgraphs[0], 0
    for operator in main.operators[: context.origin.node + 1]:
        if operator.custom_name == NAME and operator.outputs:
            period = custom_options(operator, _Options).cycles_max if operator.custom_options else 0
            if period <= 0:
                seen, shape = seen + 1, main.tensors[operator.outputs[0]].shape
                is_last = shape[1:2] in ((5,), (13,), (25,)) or (seen, *shape[2:]) == (5, 2, 96)
                period, seen = (1, 0) if is_last else (2, seen)
    return period


def end_early(
    draft: Draft, stops: Sequence[Stop], variables: Variables, outputs: Outputs
) -> Outputs:
    """Moves the nodes after each stop into a branch, and gives the model's new outputs."""
    if not stops:
        return outputs
    late = {tensor for node in draft.nodes[stops[0].position :] for tensor in node.outputs}
    keys: dict[Tensor, Hashable] = {each: ("output", at) for at, each in enumerate(outputs)}
    for output in (each for each in keys if each in late):
        zeros = np.full(output.shape, output.type.zero_point, output.dtype)
        variables.declare(keys[output], Tensor(f"{output.name}/last", output.type, zeros))
        variables.assign(keys[output], output)
    for stop in reversed(stops):
        with about(f"{stop.emit.origins[0]} ({NAME})"):
            _branch(draft, stop, variables)
    return tuple(variables.values[keys[each]] if each in late else each for each in outputs)


def _branch(draft: Draft, stop: Stop, variables: Variables) -> None:
    nodes, draft.nodes[stop.position :] = draft.nodes[stop.position :], []
    made = {tensor for node in nodes for tensor in node.outputs}
    before = variables.currents() | stop.values
    # An output that was made before this stop, and after an earlier one, is not this branch's.
    changed = [
        key
        for key, value in variables.values.items()
        if value is not before.get(key, value)
        and (value in made or not (isinstance(key, tuple) and key[0] == "output"))
    ]
    if not changed:
        return
    new, old = [variables.values[key] for key in changed], [before[key] for key in changed]
    own = {each: Tensor(each.name, each.type) for each in made}  # a branch's have no source

    def arm(nodes: Sequence[Node], results: Sequence[Tensor]) -> Graph:
        emit = stop.emit.child()
        emit.draft.nodes += nodes
        return substitute(open_graph(emit, (), results), own)

    arms, operands = enclose(arm(nodes, new), arm((), old))
    results = stop.emit.several(ops.If(*arms), stop.goes_on, *operands)
    variables.values.update(zip(changed, results, strict=True))


RULES: dict[str, Rule] = {f"CUSTOM {NAME!r}": circular_buffer}
