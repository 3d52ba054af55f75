"""Rules for sequences and optional values, which exist only when compiling."""

from dataclasses import dataclass
from itertools import accumulate

from micro_engine.errors import require
from micro_engine.graph import Tensor, TensorType
from micro_engine.importers.lists import TensorList, as_list, expect_length
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.records import FileGraph
from micro_engine.ops import composite
from micro_engine.ops.operands import axis_of


@dataclass(frozen=True, eq=False)
class Nothing(Tensor):
    """An optional value that is empty. One that is not is held as the value itself."""


def is_tensor(value: Tensor | None) -> bool:
    return not isinstance(value, TensorList | Nothing)


def _tensor(context: NodeContext, index: int) -> Tensor:
    tensor = context.input(index)
    require(is_tensor(tensor), f"{context.node.inputs[index]!r} must be a tensor")
    return tensor


def _position(context: NodeContext, index: int) -> int:
    positions = context.integers(index) if _tensor(context, index) else ()
    require(len(positions) == 1, "its position must be one integer")
    return positions[0]


def empty(context: NodeContext) -> Tensor:
    context.ignore("dtype")
    return TensorList.of(context.emit, ())


def construct(context: NodeContext) -> Tensor:
    return TensorList.of(context.emit, (_tensor(context, i) for i in range(len(context.inputs))))


def split(context: NodeContext) -> Tensor:
    """`split` has the parts' sizes, or one size for all of them."""
    emit, source, axis = context.emit, _tensor(context, 0), context.axis(0)
    keeps_axis, length = context.attribute("keepdims", 1), source.shape[axis]
    sizes = context.integers(1) if context.optional(1) and _tensor(context, 1) else (1,)
    if not context.optional(1) or not context.input(1).type.rank:
        require(sizes[0] > 0, f"its parts have a size of {sizes[0]}")
        whole, rest = divmod(length, sizes[0])
        expect_length(whole)
        sizes = sizes * whole + (rest,) * bool(rest)
    require(
        min(sizes, default=0) >= 0 and sum(sizes) == length,
        f"a size of {length} does not split into parts of those sizes",
    )
    # The standard ignores `keepdims` if sizes are given. ONNX Runtime heeds it with a single one.
    is_single = bool(context.optional(1)) and not context.input(1).type.rank
    drops_axis = not keeps_axis and (is_single or not context.optional(1))
    require(not drops_axis or set(sizes) <= {1}, "keepdims is 0, and its parts are not of size 1")
    if drops_axis:
        others = (other for other in range(source.type.rank) if other != axis)
        return TensorList.unstack(emit, context.transpose(source, (axis, *others)))
    spans = (range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return TensorList.of(emit, (composite.take(emit, source, {axis: span}) for span in spans))


def at(context: NodeContext) -> Tensor:
    return as_list(context.input(0)).pick(context.emit, _tensor(context, 1), from_end=True)


def insert(context: NodeContext) -> Tensor:
    old = as_list(context.input(0), to_append=not context.optional(2))
    items = list(old.items)
    position = _position(context, 2) if context.optional(2) else len(items)
    require(abs(position) <= len(items), f"a list of {len(items)} has no position {position}")
    items.insert(position, _tensor(context, 1))
    return old.with_items(context.emit, items)


def erase(context: NodeContext) -> Tensor:
    old = as_list(context.input(0))
    items = list(old.items)
    del items[old.position(_position(context, 1) if context.optional(1) else -1, from_end=True)]
    return old.with_items(context.emit, items)


def length(context: NodeContext) -> Tensor:
    return context.emit.constant(len(as_list(context.input(0)).items), "int64")


def concatenate(context: NodeContext) -> Tensor:
    source, axis = as_list(context.input(0)), context.required("axis", int)
    require(source.items, "its sequence is empty")
    if not context.attribute("new_axis", 0):
        return source.concatenate(context.emit, axis)
    stack = source.stack(context.emit)
    order = list(range(1, stack.type.rank))
    order.insert(axis_of(axis, stack.type.rank), 0)
    return context.transpose(stack, order)


def map_(context: NodeContext) -> Outputs:
    """The body is translated once for each item. An input that is a tensor goes to each."""
    emit, body = context.emit, context.required("body", FileGraph)
    count = len(as_list(context.input(0)).items)
    inputs = [as_list(each) if not is_tensor(each) else each for each in context.all_inputs()]
    require(
        all(len(each.items) == count for each in inputs if isinstance(each, TensorList)),
        "its sequences differ in length",
    )
    mapped = []
    for index in range(count):
        items = [
            each.item(emit, index) if isinstance(each, TensorList) else each for each in inputs
        ]
        mapped.append(context.scope.call(body, emit, items))
        require(all(map(is_tensor, mapped[-1])), "its body must give tensors")
    return [TensorList.of(emit, (each[i] for each in mapped)) for i in range(len(body.outputs))]


def optional(context: NodeContext) -> Tensor:
    context.ignore("type")
    return context.optional(0) or Nothing(context.emit.name, TensorType("bool", ()))


def has_element(context: NodeContext) -> Tensor:
    value = context.optional(0)
    return context.emit.constant(not (value is None or isinstance(value, Nothing)), "bool")


def get_element(context: NodeContext) -> Tensor:
    require(not isinstance(context.input(0), Nothing), "its optional value is empty")
    return context.input(0)


RULES: dict[str, Rule] = {
    "ConcatFromSequence": concatenate,
    "Optional": optional,
    "OptionalGetElement": get_element,
    "OptionalHasElement": has_element,
    "SequenceAt": at,
    "SequenceConstruct": construct,
    "SequenceEmpty": empty,
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": length,
    "SequenceMap": map_,
    "SplitToSequence": split,
}
