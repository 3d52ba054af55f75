"""Cuts a file before conversion, so that what lies behind the cut need not be supported."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from micro_engine.graph import Tensor, TensorType
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.file import File, FileOperator, FileTensor, Subgraph
from micro_engine.spelling import find_tensor

# An operator that is cut off leaves a placeholder, so that the others keep their numbers.
_CUT_OFF = "micro_engine.cut_off"
_UNUSED = FileTensor("", "float32", (), (), (), (), 0, None, False, None)


def _placeholder(context: NodeContext) -> Outputs:
    return (Tensor(_UNUSED.name, TensorType(_UNUSED.dtype, _UNUSED.shape)),)


RULES: dict[str, Rule] = {_CUT_OFF: _placeholder}


def cut(file: File, names: Sequence[str]) -> File:
    if not names:
        return file
    main = file.subgraphs[0]
    named = [(tensor.name, index) for index, tensor in enumerate(main.tensors)]
    named += [(name, index) for index, name in file.output_names.items()]
    named += [
        (layer_name(main, n), op.outputs[0]) for n, op in enumerate(main.operators) if op.outputs
    ]
    outputs = tuple(find_tensor(name, named) for name in names)

    stateful = _stateful(file)
    kept = _needed(main, outputs, set())
    if kept & stateful:  # any other stateful operator may write the state that these read
        kept = _needed(main, outputs, stateful)
    placeholder = FileOperator("CUSTOM", _CUT_OFF, (), (len(main.tensors),), (), {}, b"")
    operators = tuple(
        op if number in kept else placeholder for number, op in enumerate(main.operators)
    )
    main = replace(main, tensors=(*main.tensors, _UNUSED), operators=operators, outputs=outputs)
    output_names = dict(zip(outputs, names, strict=True))
    return replace(file, subgraphs=(main, *file.subgraphs[1:]), output_names=output_names)


def layer_name(main: Subgraph, number: int) -> str:
    """An operator's name: its first output's or, in a stripped file, its kind and number."""
    operator = main.operators[number]
    name = main.tensors[operator.outputs[0]].name if operator.outputs else ""
    return name or f"{operator.kind.lower()}_{number}"


def _needed(main: Subgraph, outputs: Iterable[int], roots: set[int]) -> set[int]:
    kept, wanted = set(), set(outputs)
    for number, operator in reversed(list(enumerate(main.operators))):
        if number in roots or wanted.intersection(operator.outputs):
            kept.add(number)
            wanted.update(operator.inputs)
    return kept


def _stateful(file: File) -> set[int]:
    """The main graph's operators that may read or write state."""

    def is_state(tensor: FileTensor) -> bool:
        return tensor.is_variable or tensor.dtype == "resource"

    main, *others = file.subgraphs
    state_in_others = any(is_state(tensor) for other in others for tensor in other.tensors)
    return {
        number
        for number, operator in enumerate(main.operators)
        if not operator.outputs
        or operator.kind == "READ_VARIABLE"
        or any(is_state(main.tensors[index]) for index in operator.inputs if index >= 0)
        or (state_in_others and operator.kind in ("WHILE", "IF"))
    }
