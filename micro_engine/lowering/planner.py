"""Places blocks in one arena. It sees sizes, lifetimes and permitted overlaps, never operators.

The usual heuristic, largest block first at the lowest address, gives a first answer. It does badly
with overlaps, where a chain of layers slides down the arena and has to start at the top. So a
search in order of time then tries to fit smaller arenas.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Optional

BEAM = 24  # partial layouts that the search keeps
MAX_SEARCH_PAIRS = 16  # of blocks live together, per block; with more, the search is skipped
MAX_REFILLED_PAIRS = 100_000  # over all the searches of one `fill`, which bounds its time
GRAIN = 8  # sizes and overlap offsets are multiples of this, and so are the addresses


class Block(NamedTuple):
    size: int
    first: int  # the times between which it is live, both included
    last: int


# (a, b): block a may overlap block b if a starts at least this many bytes below b.
OverlapOffsets = Mapping[tuple[int, int], int]


def plan(blocks: Sequence[Block], overlaps: OverlapOffsets) -> list[int]:
    """An address for each block."""
    problem = _Problem.of(blocks, overlaps)
    best = problem.largest_first()
    if not problem.is_searchable:
        return best
    failed = max(block.size for block in blocks) - GRAIN
    while (peak := problem.peak(best)) - failed > max(GRAIN, peak // 256):
        limit = (failed + peak) // 2 // GRAIN * GRAIN
        if found := problem.search(limit):
            best = found
        else:
            failed = limit
    return best


def fill(blocks: Sequence[Block], overlaps: OverlapOffsets, limit: int) -> dict[int, int]:
    """Addresses within `limit` bytes for as many blocks as fit, where earlier ones go first.

    A block that finds no gap may still fit once the others move, so a search is tried for it.
    """
    limit, searched = limit // GRAIN * GRAIN, 0
    whole, placed = _Problem.of(blocks, overlaps), dict[int, int]()
    neighbours = whole.neighbours()
    for index, block in enumerate(blocks):
        beside = [(other, placed[other]) for other in neighbours[index] if other in placed]
        if gap := next(whole.gaps(index, beside, limit), None):
            placed[index] = gap[0]
        elif block.size <= limit and searched < MAX_REFILLED_PAIRS:
            chosen = [*placed, index]
            problem = _Problem.of(*subproblem(blocks, overlaps, chosen))
            searched += len(chosen) + problem.pairs
            if problem.is_searchable and (found := problem.search(limit)):
                placed = dict(zip(chosen, found, strict=True))
    if not placed:
        return placed
    problem = _Problem.of(*subproblem(blocks, overlaps, list(placed)))
    tightest = min(plan(problem.blocks, problem.overlaps), list(placed.values()), key=problem.peak)
    return dict(zip(placed, tightest, strict=True))


def subproblem(
    blocks: Sequence[Block], overlaps: OverlapOffsets, chosen: Sequence[int]
) -> tuple[list[Block], OverlapOffsets]:
    """The chosen blocks and their overlaps, numbered again from 0."""
    number = {index: at for at, index in enumerate(chosen)}
    return [blocks[index] for index in chosen], {
        (number[a], number[b]): offset
        for (a, b), offset in overlaps.items()
        if a in number and b in number
    }


class _Choice(NamedTuple):
    """A block's address, linked to the choices for the blocks placed before it."""

    address: int
    before: Optional["_Choice"]


@dataclass(frozen=True)
class _Problem:
    blocks: Sequence[Block]
    overlaps: OverlapOffsets
    earlier: dict[int, list[int]]  # for each block, by first use: those already live at that time

    @classmethod
    def of(cls, blocks: Sequence[Block], overlaps: OverlapOffsets) -> "_Problem":
        earlier, live = {}, list[int]()
        for index in sorted(range(len(blocks)), key=lambda i: (blocks[i].first, -blocks[i].size)):
            earlier[index] = [other for other in live if blocks[other].last >= blocks[index].first]
            live = [*earlier[index], index]
        return cls(blocks, overlaps, earlier)

    @property
    def pairs(self) -> int:
        """Of blocks that are live together."""
        return sum(map(len, self.earlier.values()))

    @property
    def is_searchable(self) -> bool:
        return self.pairs <= MAX_SEARCH_PAIRS * len(self.blocks)

    def neighbours(self) -> dict[int, list[int]]:
        """For each block, those that are live at some time with it."""
        neighbours = {index: list(others) for index, others in self.earlier.items()}
        for index, others in self.earlier.items():
            for other in others:
                neighbours[other].append(index)
        return neighbours

    def peak(self, addresses: Sequence[int]) -> int:
        return max(at + block.size for at, block in zip(addresses, self.blocks, strict=True))

    def gaps(
        self, index: int, placed: Iterable[tuple[int, int]], limit: int
    ) -> Iterator[tuple[int, int]]:
        """The inclusive ranges where block `index` may start, beside `placed` (block, address)."""
        size = self.blocks[index].size
        barred = sorted(
            (
                at - self.overlaps.get((index, other), size),
                at + self.overlaps.get((other, index), self.blocks[other].size),
            )
            for other, at in placed
        )
        low = 0
        for below, above in [*barred, (limit - size, limit)]:
            if low <= min(below, limit - size):
                yield low, min(below, limit - size)
            low = max(low, above)

    def largest_first(self) -> list[int]:
        neighbours = self.neighbours()
        total, addresses = sum(block.size for block in self.blocks), dict[int, int]()
        for index in sorted(self.earlier, key=lambda index: -self.blocks[index].size):
            placed = [
                (other, addresses[other]) for other in neighbours[index] if other in addresses
            ]
            addresses[index], _ = next(self.gaps(index, placed, total))
        return [addresses[index] for index in range(len(self.blocks))]

    def search(self, limit: int) -> list[int] | None:
        """Addresses within `limit` bytes, or None if this beam search finds none.

        Each block is tried at both ends of every gap, and the layouts with the widest gap are kept.
        """
        layouts: dict[tuple[tuple[int, int], ...], _Choice | None] = {(): None}
        following = [*map(set, list(self.earlier.values())[1:]), set()]
        for index, survivors in zip(self.earlier, following, strict=True):
            grown = {}
            for layout, history in layouts.items():
                kept = tuple(entry for entry in layout if entry[0] in survivors)
                for gap in self.gaps(index, layout, limit):
                    for at in gap:
                        key = (*kept, (index, at)) if index in survivors else kept
                        grown[key] = _Choice(at, history)
            if not grown:
                return None
            ranked = grown if len(grown) <= BEAM else self._roomiest(grown, limit)
            layouts = {layout: grown[layout] for layout in ranked}
        (choice,), addresses = layouts.values(), [0] * len(self.blocks)
        for index in reversed(self.earlier):
            assert choice is not None
            addresses[index], choice = choice
        return addresses

    def _roomiest(
        self, layouts: Iterable[tuple[tuple[int, int], ...]], limit: int
    ) -> list[tuple[tuple[int, int], ...]]:
        def widest_gap(layout: tuple[tuple[int, int], ...]) -> int:
            widest = low = 0
            for at, size in sorted((at, self.blocks[index].size) for index, at in layout):
                widest, low = max(widest, at - low), max(low, at + size)
            return max(widest, limit - low)

        return sorted(layouts, key=widest_gap, reverse=True)[:BEAM]
