"""What a choice of kernels puts in flash, and so what each further candidate would add to that."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from micro_engine.graph import Node
from micro_engine.kernels import Candidate
from micro_engine.lowering.costing import Costing, Part
from micro_engine.lowering.objective import Objective
from micro_engine.lowering.sharing import Way, cheapest_together
from micro_engine.program import CALL_CYCLES, Step

_RUNTIME_BYTES, _STEP_RECORD_BYTES = 2400, 90  # of flash, whichever kernels are chosen
_MOST_ROUNDS = 8  # this only bounds the search
_LEVEL = 1.05  # the search ends once the price would rise by less than this factor
_NEGLIGIBLE_BYTES = 32  # a size that was misjudged by no more is not worth another round
_DOUBT = 1 / 3  # the share by which a rough part's size may be wrong


class Linking:
    """One kernel for each node, all chosen together at the objective's price of flash.

    With an `exponent`, the price rises to where time * flash ** exponent stops falling, which is
    exponent * time / flash. `runs` counts the turns of loops, and `pack` gives None for a candidate
    that is not valid.
    """

    def __init__(
        self,
        candidates: Mapping[Node, Sequence[Candidate]],
        runs: Mapping[Node, int],
        costing: Costing,
        objective: Objective,
        pack: Callable[[Node, Candidate], Step | None],
        exponent: float,
    ) -> None:
        self._objective, self._pack, self._candidates = objective, pack, dict(candidates)
        self._cost, self.parts = cache(costing.cost), cache(costing.parts)
        self._packed_parts, self._measured = costing.packed_parts, dict[Part, int]()
        self._runs, self._indices = runs, dict[Part, int]()
        self._ways = {  # of the candidates that are not known to be invalid
            node: {each: self._way(node, number, each) for number, each in enumerate(found)}
            for node, found in candidates.items()
        }
        self._link({node: self._fastest(node) for node in candidates})
        self._fastest_parts = set(self._users)
        self.price = max(objective.flash_price, exponent * self._cycles_for_each_byte())
        # Only packing tells which candidates are valid and how large they are, so it takes rounds.
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            self._link(self._choose())
            has_learnt = any([*map(self._pack_best, candidates)])
            level = exponent * self._cycles_for_each_byte()
            if not rounds_left or not (has_learnt or level > _LEVEL * self.price):
                break
            self.price = max(level, self.price)

    @property
    def surely_saves(self) -> bool:
        """Whether it takes less flash than the fastest kernels, even if C's sizes are misjudged."""
        parts, fastest = set(self._users), self._fastest_parts
        saved = sum(map(self._bytes, fastest)) - sum(map(self._bytes, parts))
        return saved > _DOUBT * sum(part.bytes for part in parts ^ fastest if part.is_rough)

    def added_bytes(self, node: Node, parts: Iterable[Part]) -> int:
        """Of those parts that no other node's kernel needs."""
        own = self.parts(node, self._chosen[node]) if node in self._chosen else ()
        return sum(self._bytes(part) for part in parts if self._users[part] <= (part in own))

    def surcharge(self, node: Node, parts: Iterable[Part]) -> float:
        """The price of what these parts add beyond those of the node's own kernel."""
        own = self.added_bytes(node, self.parts(node, self._chosen[node]))
        return self.price * max(self.added_bytes(node, parts) - own, 0)

    def _bytes(self, part: Part) -> int:
        return self._measured.get(part, part.bytes)

    def _way(self, node: Node, number: int, candidate: Candidate) -> Way:
        cost = self._objective(self._cost(node, candidate)._replace(flash_bytes=0))
        indices = self._indices
        parts = frozenset(indices.setdefault(p, len(indices)) for p in self.parts(node, candidate))
        return Way(round(cost) * self._runs[node], number, parts)

    def _link(self, chosen: dict[Node, Candidate]) -> None:
        self._chosen = chosen
        self._users = Counter(part for pair in chosen.items() for part in self.parts(*pair))

    def _fastest(self, node: Node) -> Candidate:
        """What the node gets where flash has no price."""
        ways = self._ways[node]
        for each in sorted(ways, key=ways.__getitem__):
            if not each.is_compact:
                self._learn(node, each)
                if each in ways:
                    return each
        raise AssertionError(f"every kernel for {node.name!r} is value-dependent")

    def _choose(self) -> dict[Node, Candidate]:
        prices = [round(self.price * self._bytes(part)) for part in self._indices]
        numbers = cheapest_together([list(ways.values()) for ways in self._ways.values()], prices)
        pairs = zip(self._candidates.items(), numbers, strict=True)
        return {node: found[number] for (node, found), number in pairs}

    def _pack_best(self, node: Node) -> bool:
        """Packs the node's best candidates, up to one that is valid and as large as it was thought
        to be. Returns whether any was not."""
        if not self._learn(node, self._chosen[node]):
            return False
        ways = self._ways[node]

        def weigh(each: Candidate) -> float:
            return ways[each].cost + self.price * self.added_bytes(node, self.parts(node, each))

        while self._learn(node, min(ways, key=weigh)):
            pass
        return True

    def _learn(self, node: Node, candidate: Candidate) -> bool:
        """Packs it. Returns whether it proves to be invalid, or to have other sizes."""
        if not (step := self._pack(node, candidate)):
            del self._ways[node][candidate]
            return True
        parts = self._packed_parts(node, candidate).items()
        sizes = {p: step.inputs[index].type.bytes for index, p in parts if p not in self._measured}
        self._measured |= sizes
        return any(abs(size - part.bytes) > _NEGLIGIBLE_BYTES for part, size in sizes.items())

    def _cycles_for_each_byte(self) -> float:
        """The chosen kernels' time, over the flash that the whole model takes with them."""
        pairs, flash = self._chosen.items(), sum(map(self._bytes, self._users))
        flash += _RUNTIME_BYTES + _STEP_RECORD_BYTES * len(pairs)
        times = ((node, self._objective.time(self._cost(node, each))) for node, each in pairs)
        return sum((time + CALL_CYCLES) * self._runs[node] for node, time in times) / flash
