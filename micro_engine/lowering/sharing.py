"""Chooses for all layers at once, where they can share parts that each have a price.

A loop that ten layers use is paid for once, so no layer can choose alone. This is the facility
location problem, and it is solved by local search. It sees only numbers. They are whole, so that
no sum depends on the order of a set.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

_MOST_PASSES = 4  # over all moves; this only bounds the search


class Way(NamedTuple):
    """One way to compute a layer."""

    cost: int  # of all but its parts
    number: int  # the caller's, by which ties are broken
    parts: frozenset[int]  # indices of prices


def cheapest_together(layers: Sequence[Sequence[Way]], prices: Sequence[int]) -> list[int]:
    """The number of each layer's way. The total has each part's price once, however many use it.

    A move takes all the layers that it can onto one part, or all of them off it. They then leave
    one by one wherever that is cheaper, and the move stands if the total has fallen.
    """
    search = _Search(_contenders(_contenders(layers, prices), prices), prices)
    everyone = range(len(layers))
    search.relax(everyone)
    for _ in range(_MOST_PASSES):
        moves = [search.move(part, onto) for part in search.shared for onto in (True, False)]
        if not any(moves):
            break
        search.relax(everyone)
    return [way.number for way in search.chosen]


def _contenders(layers: Sequence[Sequence[Way]], prices: Sequence[int]) -> list[list[Way]]:
    """Each layer's ways, cheapest first, with the parts that no other layer can use in their costs.

    A way is left out if another is cheaper even when that alone pays for its parts.
    """
    users = Counter(part for ways in layers for part in set().union(*(way.parts for way in ways)))
    shared, found = {part for part, count in users.items() if count > 1 and prices[part]}, []
    for ways in layers:
        most = min(cost + sum(prices[part] for part in parts) for cost, _, parts in ways)
        best: dict[frozenset[int], Way] = {}
        for way in sorted(
            Way(cost + sum(prices[part] for part in parts - shared), number, parts & shared)
            for cost, number, parts in ways
        ):
            if way.cost <= most:
                best.setdefault(way.parts, way)
        found.append(list(best.values()))
    return found


class _Search:
    def __init__(self, layers: list[list[Way]], prices: Sequence[int]) -> None:
        self._layers = layers
        self._prices, self._users = prices, [0] * len(prices)
        self._unpaid = list(prices)  # 0 for a part that some layer uses
        self.chosen = [ways[0] for ways in layers]
        for way in self.chosen:
            self._count(way, 1)
        places: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for layer, ways in enumerate(layers):
            for way in ways:
                for part in way.parts:
                    places[part].append((layer, way.number))
        # Parts that always come together make the same move, so one stands for them all.
        distinct = {tuple(found): part for part, found in places.items()}
        self.shared = {
            distinct[found]: sorted({layer for layer, _ in found}) for found in sorted(distinct)
        }

    def move(self, part: int, onto: bool) -> bool:
        """Whether it stands."""
        before, change = dict[int, Way](), 0
        for layer in self.shared[part]:
            if (part in self.chosen[layer].parts) == onto:
                continue
            if ways := [way for way in self._layers[layer] if (part in way.parts) == onto]:
                before[layer] = self.chosen[layer]
                change += self._take_best(layer, ways)
        if change + self.relax(before) < 0:
            return True
        for layer, way in before.items():
            self._take_best(layer, [way])
        return False

    def relax(self, layers: Collection[int]) -> int:
        """Gives each layer its best way in turn, until none gains. Returns the total's change."""
        total = 0
        while (change := sum(self._take_best(each, self._layers[each]) for each in layers)) < 0:
            total += change
        return total

    def _take_best(self, layer: int, ways: Sequence[Way]) -> int:
        old, best = self.chosen[layer], ways[0]
        self._count(old, -1)
        least = self._added(best)
        for way in ways[1:]:
            if way.cost >= least:
                break
            if (added := self._added(way)) < least:
                best, least = way, added
        change, self.chosen[layer] = least - self._added(old), best
        self._count(best, 1)
        return change

    def _added(self, way: Way) -> int:
        return way.cost + sum(map(self._unpaid.__getitem__, way.parts))

    def _count(self, way: Way, users: int) -> None:
        for part in way.parts:
            self._users[part] += users
            self._unpaid[part] = 0 if self._users[part] else self._prices[part]
