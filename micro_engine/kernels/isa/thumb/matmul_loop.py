"""The loop nest of a product of two activations: for each tile of rows, each tile of columns."""

from collections.abc import Iterable

from micro_engine.kernels.isa.thumb.assembly import Stack, set_constant
from micro_engine.kernels.source import Lines, note

COUNTERS = "rows", "columns"  # the words of the stack frame that it needs


def tiles(
    stack: Stack,
    spare: str,
    size: tuple[int, int],
    columns: int,
    tile: Iterable[str],
    step_back: Iterable[str],
    next_rows: Iterable[str],
) -> Lines:
    """Runs `tile`, which moves on by its width, over all outputs. Its labels are 1 to 5.

    Where fewer columns than that are left, `step_back` makes the last tile end with the row.
    """
    height, width = size
    yield "6:"
    yield from set_constant(spare, columns)
    yield "7:"
    yield f"str {spare}, {stack['columns']}"
    yield from tile
    yield f"ldr {spare}, {stack['columns']}"
    yield f"subs {spare}, #{width}"
    if columns % width:
        yield from [f"cmp {spare}, #{width}", "bge 7b", f"cmp {spare}, #0", "beq 8f"]
        yield note("The last tile overlaps its neighbour:")
        yield from [*step_back, f"mov {spare}, #{width}", "b 7b", "8:"]
    else:
        yield "bne 7b"
    yield from next_rows
    yield f"ldr {spare}, {stack['rows']}"
    yield f"subs {spare}, #{height}"
    yield f"str {spare}, {stack['rows']}"
    yield "bne 6b"
