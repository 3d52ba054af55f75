"""Rules for RFFT2D, and for the operators that take its complex result.

A complex tensor is held as float32 with a last axis of 2, and is listed in `Notes.complex`. Only
`rule_on_complex` gives a rule such a tensor, since any other would take its parts for elements.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Draft, Node, Operator, Tensor, TensorType
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.ops import composite, fourier
from micro_engine.ops.operands import axis_of, expect_dtype

# These read only a shape, or move elements by operators that `_on_pairs` knows.
_REARRANGING = (
    *("CONCATENATION", "EXPAND_DIMS", "PACK", "RANK", "RESHAPE", "REVERSE_V2", "SHAPE", "SLICE"),
    *("SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"),
)


def real_fft_2d(context: NodeContext) -> Outputs:
    """Over the last two axes. tf.signal.rfft and stft give the first of them a length of 1."""
    emit, signal, lengths = context.emit, context.input(0), context.integers(1)
    expect_dtype(signal, "float32")
    require(
        signal.type.rank >= 2 and signal.type.size and len(lengths) == 2,
        f"{signal.type} has no two axes for an FFT of {list(lengths)}",
    )
    height, width = lengths
    fourier.expect_length(height)
    bins = fourier.real_fft(emit, fourier.cut(emit, signal, -2, height), width)
    if height > 1:
        *outer, rows, columns, parts = range(bins.type.rank)
        swap = ops.Transpose((*outer, columns, rows, parts))
        bins = emit(swap, fourier.complex_fft(emit, emit(swap, bins), height))
    return _as_complex(context, bins)


def _as_complex(context: NodeContext, pairs: Tensor, port: int = 0) -> Outputs:
    outputs = context.result(pairs, port)
    context.scope.notes.complex.update(outputs)
    return outputs


def _pairs(context: NodeContext) -> Tensor:
    tensor = context.input(0)
    require(tensor in context.scope.notes.complex, f"{tensor.name!r} is not complex")
    return tensor


def _part(index: int, context: NodeContext) -> Outputs:
    emit, pairs = context.emit, _pairs(context)
    part = composite.take(emit, pairs, {pairs.type.rank - 1: range(index, index + 1)})
    return context.result(composite.reshape(emit, part, pairs.shape[:-1]))


_FROM_COMPLEX: dict[str, Rule] = {
    "COMPLEX_ABS": lambda context: context.finish(ops.Energy(root=True), _pairs(context)),
    "IMAG": partial(_part, 1),
    "REAL": partial(_part, 0),
}
RULES: dict[str, Rule] = {**_FROM_COMPLEX, "RFFT2D": real_fft_2d}


def rule_on_complex(kind: str, rule: Rule) -> Rule:
    """What stands for `rule`, where an input is complex."""
    require(kind in (*_FROM_COMPLEX, *_REARRANGING), "it does not take complex numbers")
    return rule if kind in _FROM_COMPLEX else partial(_rearrange, rule)


def _rearrange(rule: Rule, context: NodeContext) -> Outputs:
    """Applies `rule` to real tensors of the same shapes, and repeats its nodes on the pairs."""
    stand_ins = {
        tensor: Tensor(tensor.name, TensorType("float32", tensor.shape[:-1]))
        for tensor in context.present()
        if tensor in context.scope.notes.complex
    }
    for tensor in context.present():
        if tensor not in stand_ins:
            context.expect_known(tensor)
    inputs = tuple(tensor and stand_ins.get(tensor, tensor) for tensor in context.inputs)
    trial = replace(context, draft=Draft(parent=context.draft), inputs=inputs)
    results, pairs = rule(trial), {real: tensor for tensor, real in stand_ins.items()}
    if context.operator.kind in ("RANK", "SHAPE"):
        return results

    def pairs_of(tensors: Sequence[Tensor]) -> list[Tensor]:
        require(all(each in pairs for each in tensors), "it has an operand that is real or empty")
        return [pairs[each] for each in tensors]

    for node in trial.draft.nodes:
        pairs[node.output] = context.emit(_on_pairs(node), *pairs_of(node.inputs))
    ports = enumerate(pairs_of(results))
    return tuple(each for port, tensor in ports for each in _as_complex(context, tensor, port))


def _on_pairs(node: Node) -> Operator:
    """The node's operator, for tensors that have one more axis, of 2."""
    op, rank = node.op, node.output.type.rank
    if isinstance(op, ops.Reshape):
        return ops.Reshape((*node.output.shape, 2))
    if isinstance(op, ops.Slice):
        return ops.Slice((*op.ranges, (0, 2, 1)))
    if isinstance(op, ops.Transpose):
        return ops.Transpose((*op.order, rank))
    if isinstance(op, ops.Concatenate):
        return ops.Concatenate(axis_of(op.axis, rank))
    raise Error("with these options it does not take complex numbers")
