"""Walks a table of trees in about 10 cycles a split. It needs Thumb-2 and unaligned loads."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.trees_f32 import around_walk
from micro_engine.kernels.isa.thumb.assembly import add_constant
from micro_engine.kernels.layers.tree_table import TableFormat, pack_table
from micro_engine.kernels.layers.trees import Forest
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel
from micro_engine.kernels.prototypes.trees import WALK
from micro_engine.kernels.source import Lines, asm_function, note

_KEYS, _RESULTS, _TABLE, _RECORD, _SLOT, _SKIP, _WORD, _KEY = (f"r{n}" for n in range(8))
_ROOT, _END = "r12", "lr"
_UNROLLED = 5  # as many as the offset of a 16-bit LDRB reaches


def is_aligned(layer: Forest) -> bool:
    return False


def microkernels(layer: Forest) -> Iterator[RowwiseMicrokernel]:
    form = TableFormat.of(layer)
    if form.field_bytes > 1 or (table := pack_table(layer, form)) is None:
        return
    walk = asm_function(
        f"walk_f32_{layer.count}_table_thumb2",
        WALK,
        f"Walks a table of {layer.count} decision trees.",
        [
            (_KEYS, "keys", "the word before the first key, which a leaf's slot of 0 reads"),
            (_RESULTS, "results", "the votes, or where the next tree's result goes"),
            (_TABLE, "table", "the offset of each root, and then the records"),
            (_RECORD, "record", "less 6 bytes for each split of this turn"),
            (_SLOT, "slot", "a split's, from 1; 0 in a leaf or a jump"),
            (_SKIP, "skip", "in halfwords, to a split's far child; 0 in a jump"),
            (_WORD, "word", "a split's threshold as a key, a jump's offset, or a leaf"),
            (_KEY, "key", "of the feature that is tested"),
            (_ROOT, "root", "the next tree's offset"),
            (_END, "end", "of those offsets"),
        ],
        _walk(layer, form),
    )
    cycles = 10 * layer.steps + 22 * layer.count * layer.rows
    yield around_walk(layer, form.holds_values, cycles, walk, table)


def _walk(layer: Forest, form: TableFormat) -> Lines:
    """Every record is treated as a split before its slot is tested. The loads then come in one run,
    and the test fills the cycle that the next address needs."""
    yield "push {r4-r7, lr}"
    yield f"str {_TABLE}, [{_KEYS}, #-4]!"
    yield f"mov {_ROOT}, {_TABLE}"
    yield from add_constant(_END, _TABLE, 4 * layer.count + 4)
    yield from ("b 3f", "1:")
    for at in range(0, 6 * _UNROLLED, 6):
        yield f"ldrb {_SLOT}, [{_RECORD}, #{at}]"
        yield f"ldrb {_SKIP}, [{_RECORD}, #{at + 1}]"
        yield f"ldr {_WORD}, [{_RECORD}, #{at + 2}]"
        yield f"ldr {_KEY}, [{_KEYS}, {_SLOT}, lsl #2]"
        yield from (f"cmp {_KEY}, {_WORD}", "it gt", f"addgt {_RECORD}, {_RECORD}, {_SKIP}, lsl #1")
        yield f"cbz {_SLOT}, 2f"
    yield from (f"adds {_RECORD}, #{6 * _UNROLLED}", "b 1b", "2:", f"cbz {_SKIP}, 4f")
    yield note("A leaf")
    if form.leaf_bytes:
        yield from [f"uxth {_WORD}, {_WORD}"] * (form.leaf_bytes == 2)
    else:
        yield f"subs {_WORD}, {_SKIP}, #1"
    if layer.vote_sums is None:
        yield f"str {_WORD}, [{_RESULTS}], #4"
    else:
        address = f"[{_RESULTS}, {_WORD}, lsl #2]"
        yield from (f"ldr {_KEY}, {address}", f"adds {_KEY}, #1", f"str {_KEY}, {address}")
    yield "3:"
    yield from (f"ldr {_RECORD}, [{_ROOT}], #4", f"add {_RECORD}, {_TABLE}")
    yield from (f"cmp {_ROOT}, {_END}", "bne 1b", "pop {r4-r7, pc}", "4:")
    yield note("A jump")
    yield from (f"adds {_RECORD}, {_TABLE}, {_WORD}", "b 1b")
