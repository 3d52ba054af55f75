"""Rules for slices and splits, and for the slices with which a loop writes into a sequence."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Tensor
from micro_engine.importers.node_inputs import DATA_DEPENDENT
from micro_engine.importers.tflite.context import NodeContext, OpenSlice, Outputs, Rule
from micro_engine.ops import composite
from micro_engine.ops.operands import axis_of, expect_dtype

Index = int | Tensor  # a tensor holds one integer that only a run knows


def _elements(context: NodeContext, vector: Tensor) -> list[Index]:
    """A vector's elements, as integers where the nodes that built it show them to be constant."""
    expect_dtype(vector, "int32", "int64")
    if vector.data is not None:
        return list(vector.value.ravel().tolist())
    node = context.draft.producer(vector)
    if node and isinstance(node.op, ops.Reshape):
        return _elements(context, node.inputs[0])
    if node and isinstance(node.op, ops.Concatenate) and vector.type.rank == 1:
        return [element for part in node.inputs for element in _elements(context, part)]
    if vector.type.size == 1:
        return [vector]
    flat = composite.reshape(context.emit, vector, (vector.type.size,))
    return [composite.take(context.emit, flat, {0: range(i, i + 1)}) for i in range(flat.shape[0])]


def _vector(context: NodeContext, tensor: Tensor, most: int) -> list[Index]:
    require(tensor.type.size <= most, f"{tensor.name!r} has more than {most} elements")
    return _elements(context, tensor)


def _distance(context: NodeContext, start: Index, stop: Index) -> int | None:
    """`stop - start`, if `stop` is computed by adding a constant to `start`."""
    node = context.draft.producer(stop) if isinstance(stop, Tensor) else None
    if node and node.op == ops.Add():
        terms = [_elements(context, tensor)[0] for tensor in node.inputs]
        for base, amount in (terms, terms[::-1]):
            if base is start and isinstance(amount, int):
                return amount
    return None


def _window(
    context: NodeContext, source: Tensor, axis: int, start: Tensor, size: int, from_end: bool
) -> Tensor:
    """A slice of `size` elements along an axis, whose `start` is known only at run time."""
    require(
        0 < size <= source.shape[axis], f"{source.type} has no {size} indices along axis {axis}"
    )
    emit = context.emit
    indices = composite.reshape(emit, start, (1,))
    if size > 1:
        emit.reserve(start.dtype, size)
        indices = emit(ops.Add(), indices, emit.constant(np.arange(size), start.dtype))
    return emit(ops.Gather(axis, from_end=from_end), source, indices)


def slice_(context: NodeContext) -> Outputs:
    source = context.input(0)
    begin, size = (_vector(context, context.input(index), source.type.rank) for index in (1, 2))
    require(len(begin) == len(size) == source.type.rank, f"its indices do not fit {source.type}")
    ranges, moving = {}, []
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        if isinstance(length, Tensor) or (isinstance(start, Tensor) and length == -1):
            placeholder = Tensor(context.declared[0].name, source.type)
            opened = OpenSlice(source, context.input(1), context.input(2), context.origin)
            context.scope.notes.open_slices[placeholder] = opened
            return (placeholder,)
        require(length >= -1, f"a size is {length}")
        if isinstance(start, Tensor):
            moving.append((axis, start, length))
        else:
            ranges[axis] = range(start, source.shape[axis] if length == -1 else start + length)
    for axis, start, length in moving:
        source = _window(context, source, axis, start, length, from_end=False)
    return context.result(composite.take(context.emit, source, ranges))


def replace_item(context: NodeContext, axis: int) -> Outputs:
    """The concatenation of `sequence[:i]`, an item and `sequence[i + 1:]` is an update in place."""
    parts, opened = context.present(), context.scope.notes.open_slices
    fault = Error(f"it joins slices whose sizes depend on input data, and {DATA_DEPENDENT}")
    if [part in opened for part in parts] != [True, False, True]:
        raise fault
    head, item, tail = opened[parts[0]], parts[1], opened[parts[2]]
    shape = head.source.shape
    axis = axis_of(axis, len(shape))

    def along(part: OpenSlice) -> tuple[Index, Index]:
        """A slice's start and size on `axis`. Along the other axes it must take everything."""
        pairs = list(
            zip(_elements(context, part.begin), _elements(context, part.size), strict=True)
        )
        if any(pair not in ((0, -1), (0, shape[i])) for i, pair in enumerate(pairs) if i != axis):
            raise fault
        return pairs[axis]

    if tail.source is not head.source or item.type.rank != len(shape):
        raise fault
    (first, index), (resumed, rest) = along(head), along(tail)
    fits = item.shape == (*shape[:axis], _distance(context, index, resumed), *shape[axis + 1 :])
    if not (fits and (first, rest) == (0, -1) and isinstance(index, Tensor)):
        raise fault
    item = composite.requantize(context.emit, item, head.source.type.quantization)
    return context.result(context.emit(ops.UpdateSlice(axis), head.source, item, index))


def strided_slice(context: NodeContext) -> Outputs:
    """Each position of `begin`, `end` and `strides` is one item of a Python subscript."""
    options, source, strides = (
        context.options("StridedSliceOptions"),
        context.input(0),
        context.integers(3),
    )
    begin, end = (_vector(context, context.input(index), 32) for index in (1, 2))
    require(len(begin) == len(end) == len(strides), "its begin, end and strides differ in length")

    def marked(mask: str, position: int) -> bool:
        return bool(options[f"{mask}Mask"] >> position & 1)

    items = range(len(begin))
    ellipses = [i for i in items if marked("Ellipsis", i)]
    named = [i for i in items if i not in ellipses and not marked("NewAxis", i)]
    spare = source.type.rank - len(named)
    require(len(ellipses) <= 1 and spare >= 0, f"its subscript does not fit {source.type}")
    axis, shape, ranges = 0, list[int](), {}
    for i in items:
        if i in ellipses:
            shape += source.shape[axis : axis + spare]
            axis += spare
        elif i not in named:
            shape.append(1)
        else:
            shrinks, size = marked("ShrinkAxis", i), source.shape[axis]
            start = None if marked("Begin", i) else begin[i]
            stop = None if marked("End", i) else end[i]
            require(strides[i], "a stride is 0")
            if isinstance(start, Tensor):
                length = (
                    1
                    if shrinks
                    else stop
                    if options["Offset"]
                    else _distance(context, start, stop or 0)
                )
                require(
                    isinstance(length, int) and strides[i] == 1,
                    f"the size of its slice depends on input data, and {DATA_DEPENDENT}",
                )
                assert isinstance(length, int)
                source = _window(
                    context, source, axis, start, length, from_end=length == 1 and shrinks
                )
                taken = range(length)
            elif shrinks:
                taken = range(axis_index := _wrapped(start or 0, size), axis_index + 1)
            elif isinstance(stop, Tensor):
                raise Error(f"the end of its slice depends on input data, and {DATA_DEPENDENT}")
            else:
                if options["Offset"] and stop is not None:
                    stop += range(size)[start :: strides[i]].start
                taken = range(size)[start : stop : strides[i]]
            ranges[axis] = taken
            shape += [] if shrinks else [len(taken)]
            axis += 1
    shape += source.shape[axis:]
    return context.result(
        composite.reshape(context.emit, composite.take(context.emit, source, ranges), shape)
    )


def _wrapped(index: int, size: int) -> int:
    require(-size <= index < size, f"index {index} is outside a size of {size}")
    return index % size


def reverse(context: NodeContext) -> Outputs:
    source = context.input(0)
    axes = [axis_of(axis, source.type.rank) for axis in context.integers(1)]
    ranges = {axis: range(source.shape[axis])[::-1] for axis in axes}
    return context.result(composite.take(context.emit, source, ranges))


def reverse_sequence(context: NodeContext) -> Outputs:
    options, (source, lengths) = (
        context.options("ReverseSequenceOptions"),
        map(context.input, (0, 1)),
    )
    axes = options["BatchDim"], options["SeqDim"]
    return context.result(composite.reverse_sequences(context.emit, source, lengths, *axes))


def _divide(
    context: NodeContext, source: Tensor, axis: int, sizes: Sequence[int], drop: bool = False
) -> Outputs:
    """Splits `source` into parts of these sizes along `axis`. `drop` removes that axis."""
    require(
        len(sizes) == len(context.declared)
        and min(sizes) >= 0
        and sum(sizes) == source.shape[axis],
        f"{source.type} does not divide into its {len(context.declared)} outputs along axis {axis}",
    )
    outputs: list[Tensor] = []
    for port, (end, size) in enumerate(zip(accumulate(sizes), sizes, strict=True)):
        part = composite.take(context.emit, source, {axis: range(end - size, end)})
        if drop:
            part = composite.reshape(context.emit, part, part.shape[:axis] + part.shape[axis + 1 :])
        outputs += context.result(part, port)
    return tuple(outputs)


def split(context: NodeContext) -> Outputs:
    source, count = context.input(1), len(context.declared)
    axis = axis_of(context.integer(0), source.type.rank)
    return _divide(context, source, axis, [source.shape[axis] // count] * count)


def split_v(context: NodeContext) -> Outputs:
    """One size may be -1, for whatever is left."""
    source, sizes = context.input(0), context.integers(1)
    axis = axis_of(context.integer(2), source.type.rank)
    rest = source.shape[axis] - sum(sizes) - 1
    return _divide(context, source, axis, [rest if size == -1 else size for size in sizes])


def unpack(context: NodeContext) -> Outputs:
    source = context.input(0)
    axis = axis_of(context.options("UnpackOptions")["Axis"], source.type.rank)
    return _divide(context, source, axis, [1] * len(context.declared), drop=True)


RULES: dict[str, Rule] = {
    "REVERSE_SEQUENCE": reverse_sequence,
    "REVERSE_V2": reverse,
    "SLICE": slice_,
    "SPLIT": split,
    "SPLIT_V": split_v,
    "STRIDED_SLICE": strided_slice,
    "UNPACK": unpack,
}
