"""Packs an ensemble of trees into one table: the offset of each root, and then the records.

A record opens with two fields, `slot` and `skip`. They are bytes, or halfwords if there are more
than 255 slots. Offsets are in bytes, from the table's start.

    record  slot     skip          then
    split   from 1   in halfwords  the threshold's key. A key above it skips to the far child.
    jump    0        0             the offset to go to
    leaf    0        from 1        0, 2 or 4 bytes. They, or else skip - 1, say which leaf it is.

So a split takes 6 bytes and a leaf 2 to 6, and neighbouring splits share equal leaves.
"""

import struct
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.tree_layout import Encoding, Record
from micro_engine.kernels.layers.trees import Forest


class TableFormat(NamedTuple):
    field_bytes: int
    leaf_bytes: int  # after a leaf's fields
    holds_values: bool  # a leaf has its one float, and not its number or the output it votes for

    @classmethod
    def of(cls, layer: Forest) -> "TableFormat":
        field_bytes, distinct = 1 if layer.slot_count < 1 << 8 else 2, len(layer.trees.leaves)
        if layer.vote_sums is not None or distinct < 1 << 8 * field_bytes:
            return cls(field_bytes, 0, holds_values=False)
        # A value in the record takes 2 bytes more than its number, and spares 4 in a list.
        holds_values = layer.width == 1 and 2 * distinct > len(layer.trees.features)
        return cls(field_bytes, 4 if holds_values or distinct > 1 << 16 else 2, holds_values)

    @property
    def split_bytes(self) -> int:
        return 2 * self.field_bytes + 4

    def bytes_of(self, record: Record) -> int:
        return 2 * self.field_bytes + (self.leaf_bytes if record.kind == "leaf" else 4)


def pack_table(layer: Forest, form: TableFormat) -> Array | None:
    """None if the ensemble is too large. A walk may read a whole split's bytes at any record."""
    reach = form.split_bytes + 2 * ((1 << 8 * form.field_bytes) - 1)
    layouts = layer.layouts(Encoding(form.bytes_of, form.split_bytes, reach))
    if not layouts or layer.slot_count >= 1 << 16:
        return None
    fields, table = "<BB" if form.field_bytes == 1 else "<HH", bytearray(4 * layer.count)
    for tree, records in enumerate(layouts):
        root = len(table)
        struct.pack_into("<I", table, 4 * tree, root)
        for record in records:
            index, target = record.index, records[record.target].position
            if record.kind == "split":
                skip = (target - record.position - form.split_bytes) // 2
                table += struct.pack(f"{fields}i", layer.slots[index] + 1, skip, layer.keys[index])
            elif record.kind == "jump":
                table += struct.pack(f"{fields}I", 0, 0, root + target)
            else:
                leaf = layer.result(tree, index, form.holds_values)
                table += struct.pack(fields, 0, 1 if form.leaf_bytes else leaf + 1)
                table += leaf.to_bytes(4, "little")[: form.leaf_bytes]
    return np.frombuffer(table + bytes(4 + -len(table) % 4), np.int32)
