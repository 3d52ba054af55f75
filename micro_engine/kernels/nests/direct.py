"""The C around loops that read their input where it lies. It counts bytes, of any type."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile

from micro_engine import ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.strips import Product
from micro_engine.ops.activation import stored_bounds
from micro_engine.program import Code

_UNCLAMPED = -128, 127


def offer_dense(
    node: Node, loop: Code, tile: int, weights: Operand, *, cost: float, value_dependent: bool
) -> Candidate:
    """For a dense or a 1x1 layer, `tile` pixels at once. The C clamps only an int8 output."""
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    pixels, source, output = Product.of(node).pixels, node.inputs[0], node.output.type
    low, high = stored_bounds(node.op.activation, output) if output.dtype == "int8" else _UNCLAMPED
    sizes = {"depth": source.type.bytes // pixels, "filters": output.bytes // pixels}
    return offer_with_loops(
        "dense",
        {**sizes, "low": low, "high": high},
        [source, weights],
        [loop],
        cost=cost,
        rows=matching_rows(pixels, [source], node.output, block=tile),
        value_dependent=value_dependent,
    )


def offer_add(
    node: Node,
    operands: Sequence[Tensor],
    loop: Code,
    words: Operand,
    *,
    cycles: float,
    bounds: tuple[int, int] = _UNCLAMPED,
    value_dependent: bool = False,
) -> Iterator[Candidate]:
    """One operand may repeat along the leading axes. The C applies `bounds`, to int8 alone."""
    output, (low, high) = node.output.type, bounds
    whole = [tensor if tensor.type.size == output.size else None for tensor in operands]
    if not output.size or not any(whole):
        return
    if all(whole):
        driver, count, calls, steps = "add", last_axis_rows(node.output), 1, {}
    else:
        row = operands[whole.index(None)].type
        shape = tuple(dropwhile(lambda size: size == 1, row.shape))
        if output.shape[output.rank - len(shape) :] != shape:
            return
        count = calls = output.size // row.size
        driver, steps = "broadcast_add", {"steps": tuple(row.bytes * bool(t) for t in whole)}
    yield offer_with_loops(
        driver,
        {"row_bytes": output.bytes // count, **steps, "low": low, "high": high},
        [*operands, words],
        [loop],
        cost=60 + 50 * calls + output.size * cycles,
        rows=matching_rows(count, whole, node.output, reads_first=True),
        value_dependent=value_dependent,
    )
