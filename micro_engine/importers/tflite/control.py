"""Rules for resource variables, loops and branches.

A resource's handle is a constant that holds the variable's number.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Quantization, Tensor, TensorType
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers import unrolling
from micro_engine.importers.lists import TensorList, as_list, rows
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule, Scope
from micro_engine.importers.tflite.file import File, FileOperator, FileTensor, Subgraph
from micro_engine.importers.tflite.tensors import quantization_of, variable
from micro_engine.importers.tflite.variables import Variables
from micro_engine.ops.composite import requantize
from micro_engine.ops.control import subgraph
from micro_engine.ops.loop_draft import enclose

# The options that name subgraphs, by the kind of operator.
CALLS = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
}


def callees(file: File, operator: FileOperator) -> list[int]:
    indices = [operator.options.get(option, 0) for option in CALLS.get(operator.kind, ())]
    require(
        all(0 < index < len(file.subgraphs) for index in indices),
        "it names a subgraph that the file lacks",
    )
    return indices


def _name(operator: FileOperator) -> tuple[bytes, bytes]:
    return operator.options.get("Container") or b"", operator.options.get("SharedName") or b""


def _handles(graph: Subgraph) -> list[FileOperator]:
    return [operator for operator in graph.operators if operator.kind == "VAR_HANDLE"]


def _numbers(file: File) -> dict[tuple[bytes, bytes], int]:
    names = (_name(operator) for graph in file.subgraphs for operator in _handles(graph))
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _assignable(file: File) -> set[int]:
    """The variables that a run may change: those whose handles go to more than READ_VARIABLE."""
    numbers, found = _numbers(file), set()
    once = [callees(file, op)[0] for op in file.subgraphs[0].operators if op.kind == "CALL_ONCE"]
    for graph in (graph for index, graph in enumerate(file.subgraphs) if index not in once):
        used = {i for op in graph.operators if op.kind != "READ_VARIABLE" for i in op.inputs}
        used.update(graph.outputs)
        found |= {numbers[_name(op)] for op in _handles(graph) if used.intersection(op.outputs)}
    return found


class _Access(NamedTuple):
    """A READ_VARIABLE or an ASSIGN_VARIABLE."""

    subgraph: int
    key: int  # the variable's number
    value: FileTensor
    assigns: bool


def _accesses(file: File) -> list[_Access]:
    """In the file's order. A subgraph is taken to get the handles that its first caller gives."""
    numbers, found = _numbers(file), list[_Access]()
    given: dict[int, dict[int, int]] = {0: {}}  # by subgraph, the variables among its inputs
    for index in (reached := [0]):
        graph, ports = file.subgraphs[index], given[index]
        keys = {tensor: ports[port] for port, tensor in enumerate(graph.inputs) if port in ports}
        for op in graph.operators:
            assigns, operands = op.kind == "ASSIGN_VARIABLE", op.inputs[op.kind == "IF" :]
            passed = {port: keys[tensor] for port, tensor in enumerate(operands) if tensor in keys}
            if op.kind == "VAR_HANDLE":
                keys |= dict.fromkeys(op.outputs, numbers[_name(op)])
            elif op.kind == "WHILE":
                keys |= {out: passed[port] for port, out in enumerate(op.outputs) if port in passed}
            elif (assigns or op.kind == "READ_VARIABLE") and 0 in passed:
                values = [i for i in (op.inputs[1:] if assigns else op.outputs) if i >= 0]
                found += (_Access(index, passed[0], graph.tensors[i], assigns) for i in values)
            for callee in callees(file, op):
                if callee not in given:
                    given[callee] = passed
                    reached.append(callee)
    return sorted(found, key=lambda access: access.subgraph)


def _declare(scope: Scope, key: int, stored: FileTensor) -> None:
    """Adds a variable that nothing has set yet, with the type of `stored`. As in TFLite Micro, it
    starts as the zero point of the first value that the file assigns to it."""
    assigned = (each.value for each in _accesses(scope.file) if each.key == key and each.assigns)
    type_, first = variable(stored).type, variable(next(assigned, stored)).type
    zero = (first if first.dtype == type_.dtype else type_).zero_point
    check_constant_bytes(type_.bytes + sum(t.type.bytes for t in scope.variables.values.values()))
    initial = Tensor(stored.name, type_, np.full(type_.shape, zero, type_.dtype))
    if key in _assignable(scope.file):
        scope.variables.declare(key, initial)
    else:
        scope.variables.assign(key, initial)


def var_handle(context: NodeContext) -> Outputs:
    return (context.emit.constant(_numbers(context.scope.file)[_name(context.operator)]),)


def read_variable(context: NodeContext) -> Outputs:
    variables, key = context.scope.variables, context.integer(0)
    if key not in variables.values:
        _declare(context.scope, key, context.declared[0])
    return context.alias(variables.values[key])


def assign_variable(context: NodeContext) -> Outputs:
    context.scope.variables.assign(context.integer(0), context.input(1))
    return ()


def call_once(context: NodeContext) -> Outputs:
    """The subgraph is computed at compile time, and gives the variables their first values."""
    (index,), scope, first = (
        callees(context.scope.file, context.operator),
        context.scope,
        Variables(),
    )
    scope.call(index, context.emit.child(), (), first)
    assignable = _assignable(scope.file)
    for key, value in first.values.items():
        require(value.data is not None, f"the first value of {value.name!r} is not a constant")
        require(key not in scope.variables.values, "it sets a variable that is already in use")
        if key in assignable:
            scope.variables.declare(key, value)
        else:
            scope.variables.assign(key, value)
    return ()


class _Call:
    """The operands that a loop or a branch passes to its subgraphs.

    In order: those that a loop carries, the variables that may change, and the rest. Constants are
    not passed but bound inside, where a shape may depend on them. A list that a loop carries is
    passed as its stack. Any other is bound inside too, and `finish` passes what is read of it.
    """

    def __init__(
        self, context: NodeContext, operands: Sequence[Tensor], carried: Sequence[int] = ()
    ) -> None:
        self.context, self.operands, scope = context, operands, context.scope
        self.subgraphs = callees(scope.file, context.operator)
        self.keys: list[Hashable] = []  # of the variables that the subgraphs may change
        reached = _reached(scope.file, self.subgraphs)
        kinds = {op.kind for index in reached for op in scope.file.subgraphs[index].operators}
        if kinds & {"READ_VARIABLE", "ASSIGN_VARIABLE"}:
            for index, key, stored, _ in _accesses(scope.file) if scope.variables.is_open else ():
                if index in reached and key not in scope.variables.values:
                    _declare(scope, key, stored)
            assignable = _assignable(scope.file)
            self.keys = [key for key in scope.variables.values if key in assignable]
        for first in (each for index in sorted(reached) for each in scope.variable_tensors(index)):
            if first not in scope.variables.values:
                scope.variables.declare(first, first)
            self.keys.append(first)
        self.carried = list(carried)
        self.fixed = [
            i
            for i, each in enumerate(operands)
            if i not in carried and each.data is None and not isinstance(each, TensorList)
        ]
        self.state = [scope.variables.values[key] for key in self.keys]
        self.inputs = [
            *(_stacked(context.emit, operands[i]) for i in carried),
            *self.state,
            *(operands[i] for i in self.fixed),
        ]

    def run(
        self, index: int, emit: Emitter, inputs: Sequence[Tensor]
    ) -> tuple[Outputs, list[Tensor]]:
        """Translates a subgraph on `inputs`. Gives its outputs and the variables' new values."""
        given = iter(inputs)
        arguments = dict(enumerate(self.operands))
        arguments |= {i: _like(emit, self.operands[i], next(given)) for i in self.carried}
        values = self.context.scope.variables.values | {key: next(given) for key in self.keys}
        arguments |= {i: next(given) for i in self.fixed}
        variables = Variables(values, is_open=False)
        outputs = self.context.scope.call(index, emit, list(arguments.values()), variables)
        return outputs, [variables.values[key] for key in self.keys]

    def probe(self, index: int) -> Outputs:
        """A subgraph's outputs, from a translation that is thrown away."""
        inputs = [Tensor(each.name, each.type) for each in self.inputs]
        return self.run(index, self.context.emit.child(), inputs)[0]

    def finish(
        self,
        kind: type[ops.While | ops.If],
        writers: Sequence[Callable[..., Sequence[Tensor]]],
        ports: Sequence[int],
        *first: Tensor,
    ) -> Outputs:
        """Adds the node, with a subgraph from each of the `writers`."""
        context = self.context
        graphs, captured = enclose(*(subgraph(context.emit, self.inputs, each) for each in writers))
        shown = [None if context.declared[port].dtype == "variant" else port for port in ports]
        results = context.finish(
            kind(*graphs), *first, *self.inputs, *captured, ports=[*shown, *[None] * len(self.keys)]
        )
        for key, value in zip(self.keys, results[len(ports) :], strict=True):
            self.context.scope.variables.assign(key, value)
        return results[: len(ports)]


def _reached(file: File, indices: Sequence[int]) -> set[int]:
    """Those subgraphs, and all that they call."""
    seen, waiting = set(indices), list(indices)
    while waiting:
        for operator in file.subgraphs[waiting.pop()].operators:
            found = set(callees(file, operator)) - seen
            waiting += found
            seen |= found
    return seen


def _stacked(emit: Emitter, value: Tensor, blank: TensorType | None = None) -> Tensor:
    return value.stack(emit, blank) if isinstance(value, TensorList) else value


def _like(emit: Emitter, model: Tensor, tensor: Tensor) -> Tensor:
    """`tensor`, or the list of its rows if `model` is a list."""
    return model.with_items(emit, rows(tensor)) if isinstance(model, TensorList) else tensor


def _is_blank(value: Tensor) -> bool:
    """Whether it is a list in which nothing has been set, so that its items have no type yet."""
    return isinstance(value, TensorList) and not value.element


def _conform(
    emit: Emitter, tensors: Sequence[Tensor], quantizations: Sequence[Quantization | None]
) -> list[Tensor]:
    """A subgraph's outputs, requantised to exactly those quantisations."""
    require(
        len(tensors) == len(quantizations),
        f"a subgraph has {len(tensors)} outputs, not {len(quantizations)}",
    )
    conformed = []
    for tensor, quantization in zip(tensors, quantizations, strict=True):
        tensor = requantize(emit, tensor, quantization)
        if tensor.type.quantization != quantization and not isinstance(tensor, TensorList):
            tensor = emit(ops.Reshape(tensor.shape), tensor, quantization=quantization)
        conformed.append(tensor)
    return conformed


def while_(context: NodeContext) -> Outputs:
    operands, (condition, body) = context.present(), callees(context.scope.file, context.operator)
    stored = context.scope.file.subgraphs[body]
    require(
        len(operands) == len(context.declared) == len(stored.inputs) == len(stored.outputs),
        "its body must have an input and an output for each of its own",
    )
    carried = [i for i in range(len(operands)) if stored.inputs[i] != stored.outputs[i]]
    return unrolling.rolled_or_unrolled(
        context.emit,
        partial(_rolled, context, condition, body, carried),
        partial(_unrolled, context, condition, body),
    )


def _rolled(context: NodeContext, condition: int, body: int, carried: Sequence[int]) -> Outputs:
    operands, outer = context.present(), context.emit
    # With an open batch, a list's items get their shape from the first one that the body sets.
    if blank := [i for i in carried if _is_blank(operands[i])]:
        probed = _Call(context, operands, [i for i in carried if i not in blank]).probe(body)
        for i in blank:
            zeros = _stacked(outer, operands[i], as_list(probed[i]).element)
            operands[i] = _like(outer, operands[i], zeros)
    call = _Call(context, operands, carried)
    changing = call.inputs[: len(carried) + len(call.keys)]
    require(changing, "its body changes nothing")

    def test(emit: Emitter, *inputs: Tensor) -> Outputs:
        verdict, state = call.run(condition, emit, inputs)
        require(all(value in inputs for value in state), "its condition assigns to a variable")
        return verdict

    def turn(emit: Emitter, *inputs: Tensor) -> list[Tensor]:
        outputs, state = call.run(body, emit, inputs)
        following = [*(_stacked(emit, outputs[i]) for i in carried), *state]
        return _conform(emit, following, [each.type.quantization for each in changing])

    for i, result in zip(carried, call.finish(ops.While, (test, turn), carried), strict=True):
        operands[i] = _like(outer, operands[i], result)
    return tuple(operands)


def _unrolled(context: NodeContext, condition: int, body: int) -> Outputs:
    emit, scope, values = context.emit, context.scope, context.present()
    quantizations = [each.type.quantization for each in values]

    def holds(_: int) -> Tensor:
        verdict = scope.call(condition, emit, values, scope.variables)
        require(len(verdict) == 1 and verdict[0].dtype == "bool", "its condition must give a bool")
        return verdict[0]

    for _ in unrolling.turns(emit, holds):
        values = _conform(emit, scope.call(body, emit, values, scope.variables), quantizations)
    return _aliases(context, values)


def _aliases(context: NodeContext, values: Sequence[Tensor]) -> Outputs:
    return tuple(
        each if isinstance(each, TensorList) else context.alias(each, port)[0]
        for port, each in enumerate(values)
    )


def if_(context: NodeContext) -> Outputs:
    flag, call = context.input(0), _Call(context, context.present()[1:])
    ports = range(len(context.declared))
    require(
        all(len(context.scope.file.subgraphs[i].outputs) == len(ports) for i in call.subgraphs),
        "its branch has another number of outputs",
    )
    if flag.data is not None and flag.type.size == 1:  # the other branch need not even be valid
        index = call.subgraphs[0 if flag.value.item() else 1]
        variables = context.scope.variables
        return _aliases(context, context.scope.call(index, context.emit, call.operands, variables))
    if not ports and not call.state:
        return ()
    # A list leaves a branch as its stack. One branch may leave it blank, and the other set an item.
    lists: dict[int, TensorList] = {}
    for index in call.subgraphs if any(t.dtype == "variant" for t in context.declared) else ():
        for port, each in enumerate(call.probe(index)):
            if isinstance(each, TensorList) and (each.element or port not in lists):
                lists[port] = each
    elements = {port: each.element for port, each in lists.items()}
    quantizations = [
        element.quantization if (element := elements.get(port)) else quantization_of(declared)
        for port, declared in enumerate(context.declared)
    ]
    quantizations += (each.type.quantization for each in call.state)

    def arm(index: int, emit: Emitter, *inputs: Tensor) -> list[Tensor]:
        outputs, state = call.run(index, emit, inputs)
        stacked = (_stacked(emit, outputs[port], elements.get(port)) for port in ports)
        return _conform(emit, [*stacked, *state], quantizations)

    results = call.finish(ops.If, [partial(arm, i) for i in call.subgraphs], ports, flag)
    return tuple(_like(context.emit, lists.get(i, each), each) for i, each in enumerate(results))


RULES: dict[str, Rule] = {
    "ASSIGN_VARIABLE": assign_variable,
    "CALL_ONCE": call_once,
    "IF": if_,
    "READ_VARIABLE": read_variable,
    "VAR_HANDLE": var_handle,
    "WHILE": while_,
}
