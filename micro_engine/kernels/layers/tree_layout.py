"""Puts a decision tree's records in a line, so that most branches are short and most leaves shared.

A split is followed by its *near* child, and branches forward to its *far* one. That branch has a
limited reach, so a far child that would lie beyond it gets a jump, which reaches any record.
A leaf is written only when a branch to it is about to run out of reach, or as a near child. All
the branches that are waiting for it by then share that one record.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_USUAL_CHAIN = 3  # of splits that are each other's near children


@dataclass(slots=True)
class Record:
    kind: Literal["split", "leaf", "jump"]
    index: int  # of the split, of the leaf, or of the split to jump to
    position: int  # in bytes, from the tree's first record
    far_side: int = 1  # which child of a split is the far one
    target: int = -1  # the number of the record that a split branches to, or a jump goes to


class Encoding(NamedTuple):
    """What the layout needs to know of the form in which records are written."""

    bytes_of: Callable[[Record], int]  # at least its true size
    most_bytes: int  # of any record
    reach: int  # the most bytes from the start of a split to the start of its far child
    can_swap: bool = False  # either child can be the near one
    literal_bytes: int = 0  # of a split's bytes, those that follow the exit that ends its chain


def lay_out(children: Sequence[Sequence[int]], root: int, encoding: Encoding) -> list[Record]:
    """`children` and `root` are references, as in `ops.trees.Trees`. The root comes first."""
    line, unvisited = _Line(encoding), []
    reference: int | None = root
    while reference is not None:
        if reference >= 0 and reference not in line.splits and not line.is_pressed(1):
            low, high = children[reference]
            # With the leaf as the far child, the walk goes on without a branch.
            is_swapped = encoding.can_swap and low < 0 <= high
            near, far = (high, low) if is_swapped else (low, high)
            line.add_split(reference, far, far_side=int(not is_swapped))
            unvisited += [far] * (far >= 0)
            reference = near
            continue
        line.add_exit(reference)
        unvisited += [reference] * (reference >= 0)
        while line.is_pressed(_USUAL_CHAIN):
            line.add_exit(next(iter(line.waiting)))
        while unvisited and unvisited[-1] in line.splits:
            unvisited.pop()
        reference = unvisited.pop() if unvisited else None
    while line.waiting:
        line.add_exit(next(iter(line.waiting)))
    for record in line.records:
        if record.kind == "jump":
            record.target = line.splits[record.index]
    return line.records


@dataclass
class _Line:
    encoding: Encoding
    records: list[Record] = field(default_factory=list)
    splits: dict[int, int] = field(default_factory=dict)  # the number of each one's record
    # By reference, the splits whose branches have no target yet. The oldest come first.
    waiting: dict[int, list[Record]] = field(default_factory=dict)
    end: int = 0
    pool: int = 0  # the bytes of this chain's literals, which `end` does not count yet

    def add_split(self, index: int, far: int, far_side: int) -> None:
        self.splits[index] = len(self.records)
        record = Record("split", index, self.end, far_side)
        self._add(record, index)
        self.end -= self.encoding.literal_bytes
        self.pool += self.encoding.literal_bytes
        self.waiting.setdefault(far, []).append(record)

    def add_exit(self, reference: int) -> None:
        """Adds a record that is never followed into the next: the leaf, or a jump to the split."""
        kind: Literal["leaf", "jump"] = "leaf" if reference < 0 else "jump"
        self._add(Record(kind, max(reference, ~reference), self.end), reference)
        self.end, self.pool = self.end + self.pool, 0

    def is_pressed(self, splits: int) -> bool:
        """Whether so many more splits might put a waiting branch out of reach: after them come one
        exit that ends their chain, and at worst one for each far child."""
        if not self.waiting:
            return False
        oldest = next(iter(self.waiting.values()))[0]
        needed = (2 * splits + len(self.waiting)) * self.encoding.most_bytes
        return self.end + self.pool + needed > oldest.position + self.encoding.reach

    def _add(self, record: Record, reference: int) -> None:
        for split in self.waiting.pop(reference, ()):
            assert record.position - split.position <= self.encoding.reach
            split.target = len(self.records)
        self.records.append(record)
        self.end += self.encoding.bytes_of(record)
