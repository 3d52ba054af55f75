"""Tree ensembles as a compact table, which plain C walks with no float comparison."""

from collections.abc import Iterator

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.tree_table import TableFormat, pack_table
from micro_engine.kernels.layers.trees import NAN_KEYS, Forest
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import c_function
from micro_engine.program import Code, title_of


def microkernels(layer: Forest) -> Iterator[RowwiseMicrokernel]:
    form = TableFormat.of(layer)
    if (table := pack_table(layer, form)) is not None:
        cycles = 16 * layer.steps + 25 * layer.count * layer.rows
        yield around_walk(layer, form.holds_values, cycles, table=table)


def around_walk(
    layer: Forest,
    holds_values: bool,
    cycles: float,
    walk: Code | None = None,
    table: Array | None = None,
) -> RowwiseMicrokernel:
    """C that makes the keys and sums the leaves. Between the two it calls `walk`, or else walks
    the table itself, which takes those `cycles`. `holds_values` is as for a `TableFormat`."""
    trees, form, results = layer.trees, TableFormat.of(layer), layer.count * bool(walk)
    lists: dict[str, Array] = {}  # the constants, one after another
    if layer.picks_features:
        lists["picks"] = layer.keyed.astype(np.int32)
    if layer.vote_sums is not None:
        lists["vote_sums"], results = layer.vote_sums, layer.outputs + 1
    else:
        cycles += layer.rows * layer.count * (6 + 3 * layer.width)
        lists |= {"columns": trees.columns} if trees.columns.any() else {}
        lists |= {} if holds_values else {"leaves": trees.leaves}
    lists |= {} if table is None else {"table": table}
    words = [each.ravel().view(np.int32) for each in lists.values()]
    variant = title_of(walk.name).removeprefix("walk_f32_") if walk else f"{layer.count}_table_c"
    code = c_function(
        "generic/trees",
        f"trees_f32_{variant}",
        ROWWISE,
        *filter(None, [walk]),
        walk=walk and walk.name,
        offsets=tuple(zip(lists, np.cumsum([0, *map(len, words)]).tolist(), strict=False)),
        count=layer.count,
        width=layer.width,
        features=layer.features,
        outputs=layer.outputs,
        keyed=len(layer.keyed),
        slots=layer.slot_count,
        nan_offsets=tuple(f"{-NAN_KEYS if side else NAN_KEYS:#x}" for side in layer.nan_sides),
        field_bytes=form.field_bytes,
        leaf_bytes=form.leaf_bytes,
    )
    return RowwiseMicrokernel(
        code,
        cycles + 7 * layer.rows * layer.slot_count,
        (lambda: np.concatenate(words)) if words else None,
        value_dependent=True,
        scratch_bytes=4 * (1 + layer.slot_count + results),
        visited_bytes=10 * layer.steps,
    )
