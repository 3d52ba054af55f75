"""Rules for TensorFlow's TensorList operators, in which Keras collects a recurrent layer's outputs.

A file has them as Flex operators, or under their bare names if it was converted with
`legalize_custom_tensor_list_ops`. Both take the same operands.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor, TensorType
from micro_engine.importers.lists import Item, TensorList, as_list, expect_length, rows
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.tensors import quantization_of
from micro_engine.ops import composite

# A Flex operator's options hold a NodeDef. This is its attribute for `dynamic_size=True`.
_GROWS = b"resize_if_index_out_of_bounds\x12\x02\x28\x01"


def _list(context: NodeContext) -> TensorList:
    return as_list(context.input(0))


def _new(context: NodeContext, items: Sequence[Item], shape_at: int) -> Outputs:
    require(not isinstance(context.input(0), TensorList), "it is given a list in place of a tensor")
    return (replace(TensorList.of(context.emit, items), stated=context.input(shape_at)),)


def _blank(context: NodeContext, shape_at: int, port: int = 0) -> TensorType | None:
    """The type of an item that has not been set, if this node or the list states all its sizes."""
    declared = context.declared[min(port, len(context.declared) - 1)]
    for shape in (context.optional(shape_at), _list(context).stated):
        if not shape or shape.data is None or shape.value.dtype.kind != "i":
            continue
        if shape.type.rank == 1 and (shape.value >= 0).all():
            return TensorType(declared.dtype, tuple(shape.value), quantization_of(declared))
    return None


def _give(context: NodeContext, tensor: Tensor, port: int = 0) -> Outputs:
    require(port < len(context.declared), "it has too few outputs")
    wanted = quantization_of(context.declared[port])
    return context.alias(composite.requantize(context.emit, tensor, wanted), port)


def _resized(items: Sequence[Item], length: int) -> list[Item]:
    expect_length(length)
    return [*items[:length], *[None] * (length - len(items))]


def reserve(context: NodeContext) -> Outputs:
    return _new(context, _resized((), context.integer(1)), 0)


def resize(context: NodeContext) -> Outputs:
    old = _list(context)
    return (old.with_items(context.emit, _resized(old.items, context.integer(1))),)


def set_item(context: NodeContext) -> Outputs:
    """At an index that only a run knows, this is an update in place of the list's stack."""
    emit, old, index, item = context.emit, _list(context), context.input(1), context.input(2)
    may_grow = _GROWS in context.operator.custom_options
    if index.data is not None:
        position = context.integer(1)
        if may_grow or not context.operator.custom_name.startswith("Flex"):
            old = old.with_items(emit, _resized(old.items, max(position + 1, len(old.items))))
        items = list(old.items)
        items[old.position(position)] = item
        return (old.with_items(emit, items),)
    require(old.items and not may_grow, "the length of its list depends on the index")
    stack = old.stack(emit, item.type)
    require(stack.shape[1:] == item.shape, f"{item.type} is no item of a list that is {stack.type}")
    row = composite.expand(emit, composite.requantize(emit, item, stack.type.quantization), 0)
    stack = emit(ops.UpdateSlice(0), stack, row, composite.checked(emit, index, len(old.items)))
    return (old.with_items(emit, rows(stack)),)


def get_item(context: NodeContext) -> Outputs:
    return _give(context, _list(context).pick(context.emit, context.input(1), _blank(context, 2)))


def push_back(context: NodeContext) -> Outputs:
    old = _list(context)
    return (old.with_items(context.emit, [*old.items, context.input(1)]),)


def pop_back(context: NodeContext) -> Outputs:
    old = _list(context)
    last = old.item(context.emit, old.position(-1, from_end=True), _blank(context, 1, port=1))
    return old.with_items(context.emit, old.items[:-1]), *_give(context, last, 1)


def stack(context: NodeContext) -> Outputs:
    return _give(context, _list(context).stack(context.emit, _blank(context, 1)))


def gather(context: NodeContext) -> Outputs:
    emit, source, blank = context.emit, _list(context), _blank(context, 2)
    if context.input(1).data is None:
        return _give(context, emit(ops.Gather(), source.stack(emit, blank), context.input(1)))
    items = [source.items[source.position(index)] for index in context.integers(1)]
    return _give(context, source.with_items(emit, items).stack(emit, source.element or blank))


def _scattered(context: NodeContext, items: Sequence[Item], rows_at: int) -> list[Item]:
    """`items`, with that input's rows at the indices that the next input holds."""
    given, indices = rows(context.input(rows_at)), context.integers(rows_at + 1)
    require(
        len(given) == len(indices) and min(indices, default=0) >= 0,
        "it needs an index from 0 up for each row",
    )
    scattered = _resized(items, max(len(items), max(indices, default=-1) + 1))
    for index, row in zip(indices, given, strict=True):
        scattered[index] = row
    return scattered


def scatter(context: NodeContext) -> Outputs:
    length = max(context.integer(3), 0) if context.optional(3) else 0
    return _new(context, _scattered(context, _resized((), length), 0), 2)


def scatter_into(context: NodeContext) -> Outputs:
    old = _list(context)
    return (old.with_items(context.emit, _scattered(context, old.items, 1)),)


def split(context: NodeContext) -> Outputs:
    source, sizes = context.input(0), context.integers(2)
    expect_length(len(sizes))
    require(
        min(sizes, default=0) >= 0 and source.shape[:1] == (sum(sizes),),
        f"{source.type} does not split into parts of those lengths",
    )
    spans = (range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return _new(context, [composite.take(context.emit, source, {0: span}) for span in spans], 1)


def concatenate(context: NodeContext) -> Outputs:
    """The second output has each item's size along the first axis."""
    source, blank = _list(context), _blank(context, 1)
    joined = source.concatenate(context.emit, 0, blank)
    lengths = context.emit.constant([shape[0] for shape in source.shapes(blank)], "int64")
    return *_give(context, joined), *_give(context, lengths, 1)


def length(context: NodeContext) -> Outputs:
    return _give(context, context.emit.constant(len(_list(context).items)))


def element_shape(context: NodeContext) -> Outputs:
    stated = _list(context).stated or context.emit.constant(-1)
    return context.finish(ops.Cast(context.declared[0].dtype), stated)


_RULES: dict[str, Rule] = {
    "EmptyTensorList": lambda context: _new(context, (), 0),
    "TensorListConcat": concatenate,
    "TensorListConcatV2": concatenate,
    "TensorListElementShape": element_shape,
    "TensorListFromTensor": lambda context: _new(context, rows(context.input(0)), 1),
    "TensorListGather": gather,
    "TensorListGetItem": get_item,
    "TensorListLength": length,
    "TensorListPopBack": pop_back,
    "TensorListPushBack": push_back,
    "TensorListReserve": reserve,
    "TensorListResize": resize,
    "TensorListScatter": scatter,
    "TensorListScatterIntoExistingList": scatter_into,
    "TensorListScatterV2": scatter,
    "TensorListSetItem": set_item,
    "TensorListSplit": split,
    "TensorListStack": stack,
}
RULES = {f"CUSTOM '{way}{name}'": rule for name, rule in _RULES.items() for way in ("Flex", "")}
