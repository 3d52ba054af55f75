"""Walks a file's operators and gives each to its rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from micro_engine.errors import Error, about, require
from micro_engine.graph import Draft, Emitter, Graph, Origin, Port, Tensor
from micro_engine.graph.pinning import unpinned
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers.lists import TensorList
from micro_engine.importers.node_inputs import DATA_DEPENDENT
from micro_engine.importers.tflite import (
    circular_buffer,
    complex_numbers,
    control,
    detection,
    elementwise,
    flex,
    layers,
    lstm,
    movement,
    recurrent,
    reductions,
    refusals,
    shapes,
    signal,
    signal_buffers,
    slicing,
    spatial,
    tensor_lists,
    uint8,
    volumes,
    weights,
)
from micro_engine.importers.tflite.context import NodeContext, Notes, Outputs, Rule
from micro_engine.importers.tflite.file import File, FileOperator, Subgraph
from micro_engine.importers.tflite.tensors import constant, variable
from micro_engine.importers.tflite.unsigned import HELD_AS
from micro_engine.importers.tflite.variables import Variables
from micro_engine.ops.control import MAX_NESTING
from micro_engine.options import Options

_FAMILIES = (
    *(flex, lstm, tensor_lists),
    *(control, detection, elementwise, layers, movement, recurrent, reductions, shapes, slicing),
    *(complex_numbers, signal, signal_buffers, spatial),
    *(circular_buffer, volumes, weights),
)
RULES: dict[str, Rule] = {kind: rule for family in _FAMILIES for kind, rule in family.RULES.items()}

MAX_OPERATORS = 1 << 16  # counting a subgraph's for each use of it
_RECURRENT = (*lstm.RULES, *recurrent.RULES)
_WITHOUT_OUTPUTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF")
# These decode bfloat16 or pass it on. Any other would take its bits for integers.
_ON_BFLOAT16 = (
    *("CAST", "DEQUANTIZE", "SHAPE", "RANK", "IF", "WHILE", "BATCH_MATMUL", "FULLY_CONNECTED"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CUSTOM", *_RECURRENT),
)


def convert(
    file: File,
    name: str,
    inputs: Sequence[Port],
    custom: Mapping[str, Rule],
    options: Options,
) -> Graph:
    """`custom` has the rules for CUSTOM operators, by name. Some `inputs` may be constants."""
    rules, main, draft = _by_title(custom), file.subgraphs[0], Draft()
    scope = _Scope(file, rules, Variables(), options)
    results = scope.run(0, draft, [port.tensor for port in inputs])
    results = circular_buffer.end_early(draft, scope.notes.stops, scope.variables, results)
    names = [file.output_names.get(index, main.tensors[index].name) for index in main.outputs]
    for port, result in zip(names, results, strict=True):
        require(not isinstance(result, TensorList), f"output {port!r} is a list; stack it")
    states = scope.variables.states()
    return Graph(
        name,
        unpinned(inputs),
        tuple(map(Port, names, results)),
        draft.needed_for([*results, *(state.next for state in states)]),
        states,
        tuple(len(operator.outputs) for operator in main.operators),
        period=circular_buffer.period_of(scope.notes.stops),
    )


def expect_supported(file: File, custom: Mapping[str, Rule], enters_if: bool) -> None:
    refusals.refuse(refusals.faults(file, _by_title(custom), enters_if))


def unsupported(file: File, custom: Mapping[str, Rule]) -> dict[str, list[Origin]]:
    """Each kind of operator that cannot be compiled, and the nodes of that kind."""
    return {title: nodes for (title, _), nodes in refusals.faults(file, _by_title(custom)).items()}


def _by_title(custom: Mapping[str, Rule]) -> dict[str, Rule]:
    return RULES | {f"CUSTOM {name!r}": rule for name, rule in custom.items()}


@dataclass
class _Totals:
    """Counts over all subgraphs, for the limits.

    The file's size bounds neither: subgraphs and buffers can be shared, and a variable has no data.
    """

    operators: int = 0
    constant_bytes: int = 0


@dataclass
class _Scope:
    file: File
    rules: Mapping[str, Rule]
    variables: Variables
    options: Options
    notes: Notes = field(default_factory=Notes)
    depth: int = 0
    caller: Origin | None = None
    totals: _Totals = field(default_factory=_Totals)
    # By subgraph and index. A body may be translated many times, and its weights are read once.
    stored: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def call(
        self, index: int, emit: Emitter, arguments: Sequence[Tensor], variables: Variables
    ) -> Outputs:
        require(self.depth < MAX_NESTING, f"subgraphs nest deeper than the limit of {MAX_NESTING}")
        inner = replace(self, variables=variables, depth=self.depth + 1, caller=emit.origins[0])
        with about(f"subgraph {index}"):
            entered = (self.file.subgraphs[index], *self.file.subgraphs[1:])
            refusals.refuse(
                refusals.faults(replace(self.file, subgraphs=entered), self.rules, False)
            )
            return inner.run(index, emit.draft, arguments)

    def run(self, which: int, draft: Draft, arguments: Sequence[Tensor]) -> Outputs:
        subgraph = self.file.subgraphs[which]
        require(
            len(arguments) == len(subgraph.inputs),
            f"it takes {len(subgraph.inputs)} inputs, and is given {len(arguments)}",
        )
        for stored in (subgraph.tensors[index] for index in (*subgraph.inputs, *subgraph.outputs)):
            refusals.expect_signed(stored)
        tensors = dict(zip(subgraph.inputs, arguments, strict=True))

        def find(index: int) -> Tensor:
            return tensors.get(index) or self._stored(which, index)

        for number, operator in enumerate(subgraph.operators):
            self.totals.operators += 1
            require(
                self.totals.operators <= MAX_OPERATORS, f"it has over {MAX_OPERATORS} operators"
            )
            own = refusals.origin_of(subgraph, number)
            with about(f"{own} ({operator.kind})"):
                operands = tuple(find(index) if index >= 0 else None for index in operator.inputs)
                declared = tuple(subgraph.tensors[index] for index in operator.outputs)
                dtypes = tuple(subgraph.tensors[i].dtype for i in operator.inputs if i >= 0)
                context = NodeContext(
                    draft, operator, self.caller or own, operands, declared, self, own.name, dtypes
                )
                inner = tuple(subgraph.tensors[index] for index in operator.intermediates)
                context = replace(context, intermediates=inner) if inner else context
                tensors.update(zip(operator.outputs, self._apply(operator, context), strict=True))
        outputs = tuple(map(find, subgraph.outputs))
        self._expect_shapes(outputs)
        require(not self.depth or self.notes.complex.isdisjoint(outputs), "a result is complex")
        return outputs

    def variable_tensors(self, index: int) -> list[Tensor]:
        subgraph = self.file.subgraphs[index]
        given = {*subgraph.inputs, *(i for op in subgraph.operators for i in op.outputs)}
        read = {i for op in subgraph.operators for i in op.inputs if i >= 0} - given
        return [self._stored(index, i) for i in sorted(read) if subgraph.tensors[i].is_variable]

    def _stored(self, which: int, index: int) -> Tensor:
        if (which, index) not in self.stored:
            subgraph = self.file.subgraphs[which]
            tensor = self.stored[which, index] = _stored(subgraph, index)
            self.totals.constant_bytes += tensor.type.bytes
            check_constant_bytes(self.totals.constant_bytes)
            if subgraph.tensors[index].is_variable:
                self.notes.variables.add(tensor)
            if subgraph.tensors[index].dtype == "bfloat16":
                self.notes.bfloat16.add(tensor)
        return self.stored[which, index]

    def _apply(self, operator: FileOperator, context: NodeContext) -> Outputs:
        require(operator.outputs or operator.kind in _WITHOUT_OUTPUTS, "it has no outputs")
        if operator.kind != "CONCATENATION":
            self._expect_shapes(context.present())
        require(
            operator.kind in _ON_BFLOAT16 or self.notes.bfloat16.isdisjoint(context.present()),
            "it does not take bfloat16",
        )
        title = refusals.title(operator)
        rule = self.rules[title]
        # The operators for lists take one as their first input, and control flow takes any.
        others = context.inputs[rule is tensor_lists.RULES.get(title) :]
        require(
            operator.kind in ("IF", "WHILE") or not any(isinstance(t, TensorList) for t in others),
            "it is given a list in place of a tensor",
        )
        if not self.notes.complex.isdisjoint(context.present()):
            rule = complex_numbers.rule_on_complex(operator.kind, rule)
        outputs = uint8.rule_on_uint8(context, rule)(context)
        declared = [tensor.dtype for tensor in context.declared]
        wanted = [
            "int32" if dtype == "resource" else HELD_AS.get(dtype, dtype) for dtype in declared
        ]
        given = list(map(self._stated_dtype, outputs))
        require(given == wanted, f"outputs of type {', '.join(declared)} are not supported here")
        return outputs

    def _stated_dtype(self, value: Tensor) -> str:
        if isinstance(value, TensorList):
            return "variant"
        return "complex64" if value in self.notes.complex else value.dtype

    def _expect_shapes(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if opened := self.notes.open_slices.get(tensor):
                raise Error(
                    f"the shape of {tensor.name!r}, a SLICE in {opened.origin}, depends on input "
                    f"data, and {DATA_DEPENDENT}"
                )


def _stored(subgraph: Subgraph, index: int) -> Tensor:
    """A tensor that no operator produces: a constant, or a variable's first value, real zero."""
    stored = subgraph.tensors[index]
    if stored.is_variable:
        users = [op.kind for op in subgraph.operators for each in op.inputs if each == index]
        require(
            len(users) == 1 and users[0] in _RECURRENT and index not in subgraph.outputs,
            f"the variable tensor {stored.name!r} must belong to one recurrent layer alone",
        )
        type_ = variable(stored).type
        check_constant_bytes(type_.bytes)
        return Tensor(stored.name, type_, np.full(type_.shape, type_.zero_point, type_.dtype))
    require(
        stored.data or stored.encoding or 0 in stored.shape, f"nothing produces {stored.name!r}"
    )
    return constant(stored)
