"""Tree ensembles as code, for every Arm core: a split is a load, a comparison and a branch.

That takes about 6 cycles and 14 bytes. A table (`layers/tree_table.py`) takes twice the cycles in
half the flash, so it is chosen where flash has a price. Both have the same C around them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from micro_engine.kernels.isa.generic.trees_f32 import around_walk
from micro_engine.kernels.layers.tree_layout import Encoding, Record
from micro_engine.kernels.layers.trees import Forest
from micro_engine.kernels.prototypes.rowwise import RowwiseMicrokernel
from micro_engine.kernels.prototypes.trees import WALK
from micro_engine.kernels.source import Lines, asm_function, note

_KEYS, _RESULTS, _KEY, _WORD = "r0", "r1", "r2", "r3"
_LOW, _HIGH = ("r4", "r5", "r6", "r7"), ("r8", "r9", "r10", "r11")
_MOST_RECORDS = 1 << 16  # about 500 KiB
_MOST_SLOTS = 256
_MOST_RECORD_BYTES = 16
_BRANCH_REACH, _JUMP_REACH = 256, 2040  # of the 16-bit forms, with a condition and without


def compiled_trees(layer: Forest, is_thumb2: bool) -> Iterator[RowwiseMicrokernel]:
    if layer.slot_count > _MOST_SLOTS:
        return
    writer = _Writer(layer, is_thumb2)
    encoding = Encoding(
        writer.bytes_of, _MOST_RECORD_BYTES, _BRANCH_REACH, can_swap=True, literal_bytes=4
    )
    if not (layouts := layer.layouts(encoding, _MOST_RECORDS)):
        return
    walk = asm_function(
        f"walk_f32_{layer.count}_thumb{1 + is_thumb2}",
        WALK,
        f"Walks {layer.count} decision trees, which are written out below. It reads no table.",
        [
            (_KEYS, "keys", "the features, as integers that order as they do"),
            (_RESULTS, "results", "the votes, or where the next tree's result goes"),
            (_KEY, "value", "a key that has no register of its own"),
            (_WORD, "word", "a split's threshold as a key, or a leaf"),
            (writer.counters, "votes", "for each output"),
            (list(writer.held.values()), "key", "those that the most splits test"),
        ],
        writer.function(layouts),
    )
    cycles = 6 * layer.steps + (6 * layer.count + 50) * layer.rows
    yield around_walk(layer, writer.holds_values, cycles, walk)


class _Writer:
    def __init__(self, layer: Forest, is_thumb2: bool) -> None:
        self.layer, self.is_thumb2 = layer, is_thumb2
        self.votes = layer.vote_sums is not None
        self.holds_values = not self.votes and layer.width == 1
        self.counters = _LOW[: layer.outputs] if self.votes and layer.outputs <= len(_LOW) else ()
        free = (*_LOW[len(self.counters) :], *_HIGH, "r12")
        busiest = (slot for slot, _ in Counter(layer.slots).most_common(len(free)))
        self.held = dict(zip(busiest, free, strict=False))

    def bytes_of(self, record: Record) -> int:
        """At most, on Armv6-M: with its literal, the longer jump, and padding before the pool."""
        if record.kind == "split":
            return 10 + 2 * len(list(self._load(self.layer.slots[record.index])))
        return 6 if record.kind == "jump" else 8 if self.votes else 12

    def function(self, layouts: Sequence[Sequence[Record]]) -> Lines:
        yield "push {r4-r7, lr}"
        yield from (f"mov {low}, {high}" for low, high in zip(_LOW, _HIGH, strict=True))
        yield "push {r4-r7}"
        for slot, register in self.held.items():
            if self.is_thumb2:
                yield f"ldr {register}, [{_KEYS}, #{4 * slot}]"
            else:
                yield from (*self._fetch(slot), f"mov {register}, {_KEY}")
        yield from (f"movs {each}, #0" for each in self.counters)
        for tree, records in enumerate(layouts):
            yield note(f"Tree {tree}")
            yield from self._tree(tree, records)
            if not self.votes:
                yield f"stm {_RESULTS}!, {{{_WORD}}}"
            elif not self.counters:
                address = f"[{_RESULTS}, {_WORD}]"
                yield from (f"ldr {_KEY}, {address}", f"adds {_KEY}, #1", f"str {_KEY}, {address}")
        yield from (f"str {each}, [{_RESULTS}, #{4 * at}]" for at, each in enumerate(self.counters))
        yield "pop {r4-r7}"
        yield from (f"mov {high}, {low}" for low, high in zip(_LOW, _HIGH, strict=True))
        yield "pop {r4-r7, pc}"

    def _tree(self, tree: int, records: Sequence[Record]) -> Lines:
        """A record's label is its number. The literals of each chain of splits follow its exit."""
        end = Record("leaf", 0, records[-1].position + _MOST_RECORD_BYTES)

        def destination(number: int) -> int:
            """Thumb-2 has a wide branch, so its splits need no jump between."""
            is_skipped = self.is_thumb2 and records[number].kind == "jump"
            return records[number].target if is_skipped else number

        def label(source: int, number: int) -> str:
            return f"{number}{'f' if number > source else 'b'}"

        def jump(source: int, number: int) -> str:
            target = records[number] if number < len(records) else end
            distance = abs(target.position - records[source].position) + _MOST_RECORD_BYTES
            is_near = self.is_thumb2 or distance <= _JUMP_REACH
            return f"{'b' if is_near else 'bl'} {label(source, number)}"

        targets = {destination(each.target) for each in records if each.kind != "leaf"}
        for number, (before, record) in enumerate(pairwise([end, *records])):
            yield from [f"{number}:"] * (number in targets)
            if record.kind == "split":
                slot, key = self.layer.slots[record.index], self.layer.keys[record.index]
                yield from self._load(slot)
                yield f"ldr {_WORD}, ={key & 0xFFFFFFFF:#x}"
                yield f"cmp {self.held.get(slot, _KEY)}, {_WORD}"
                far = label(number, destination(record.target))
                yield f"bgt {far}" if record.far_side else f"ble {far}"
                continue
            if record.kind == "leaf":
                yield from self._leaf(self.layer.result(tree, record.index, self.holds_values))
                yield jump(number, len(records))
            elif before.kind == "split" or not self.is_thumb2:
                yield jump(number, record.target)
            has_literal = record.kind == "leaf" and not self.votes
            yield from [".ltorg"] * (before.kind == "split" or has_literal)
        yield f"{len(records)}:"

    def _leaf(self, result: int) -> Lines:
        if self.counters:
            yield from (f"adds {each}, #1" for each in self.counters[result : result + 1])
        else:
            word = 4 * result if self.votes else result
            yield f"movs {_WORD}, #{word}" if word < 256 else f"ldr {_WORD}, ={word:#x}"

    def _load(self, slot: int) -> Lines:
        return iter(()) if slot in self.held else self._fetch(slot)

    def _fetch(self, slot: int) -> Lines:
        if slot < 32 or self.is_thumb2:
            yield f"ldr {_KEY}, [{_KEYS}, #{4 * slot}]"
            return
        yield f"movs {_KEY}, #{4 * slot if slot < 64 else slot}"
        yield from [f"lsls {_KEY}, {_KEY}, #2"] * (slot >= 64)
        yield f"ldr {_KEY}, [{_KEYS}, {_KEY}]"
