"""Chooses each node's kernel by the `Objective`, and packs its constants."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from math import inf

from micro_engine import kernels, ops
from micro_engine.errors import about
from micro_engine.graph import Node, Origin, Tensor
from micro_engine.kernels import Candidate, Cost, Packed
from micro_engine.kernels.reference.movement import copies
from micro_engine.lowering.costing import Costing
from micro_engine.lowering.depth_first import calls_in_run, rows_per_call
from micro_engine.lowering.linking import Linking
from micro_engine.lowering.objective import (
    FLASH_EXPONENT,
    FLASH_PRICES,
    IDLE_RAM,
    LEAST_RAM,
    LOW_RAM,
    SPEED,
    Objective,
)
from micro_engine.options import Options
from micro_engine.program import Step
from micro_engine.progress import tracked
from micro_engine.targets import Target, find_target

# A built-in limit, beside any --flash-limit, on the extra packed copies of a tensor that several
# layers share.
REPEATING_LIMIT = 32 * 1024
_CALL_RECORD_BYTES = 12  # an instruction of the schedule


def target_for(options: Options) -> Target:
    target = find_target(options.target)
    return target.aligned() if options.aligned_access else target


class Selection:
    """Every node's candidate kernels. One node's choice affects another's only through flash."""

    def __init__(
        self,
        nodes: Iterable[Node],
        options: Options,
        flash_price: float = 0,
        turns: Mapping[Node, int] | None = None,
    ) -> None:
        """`turns` says how often an inference is likely to run each node. By default it is once."""
        runs = {node: turns[node] if turns else 1 for node in nodes}
        self._updatable, target = options.updatable, target_for(options)
        self._target, self._wait_cycles = target, target.wait_cycles
        self._time = replace(SPEED, wait_cycles=target.wait_cycles).time
        self._most_scratch = options.fast_ram or inf  # so that it fits in the fast RAM
        exponent = FLASH_EXPONENT * (options.optimize == "flash")
        self._is_priced = bool(exponent or flash_price)
        self._candidates: dict[Node, list[Candidate]] = {}
        with tracked(list(runs), "Choosing kernels") as followed:
            for node in followed:
                with about(str(node)):
                    found = kernels.candidates(node, target, options.updatable, self._is_priced)
                    self._candidates[node] = self._allowed(found)
        self._costing = Costing(dict(self._candidates), options.updatable)
        self._cost, self._substitutes = cache(self._costing.cost), cache(self._find_substitutes)
        self._added_bytes = cache(self._find_added_bytes)
        self._steps: dict[Candidate, Step | None] = {}
        self._chosen: dict[Step, tuple[Node, Candidate]] = {}
        self._surcharges: dict[Step, float] = {}
        self._linking: Linking | None = None  # only where flash has a price
        if self._is_priced:
            objective = self._objective(SPEED, flash_price)
            self._linking = Linking(
                self._candidates, runs, self._costing, objective, self._pack, exponent
            )
        self.saves_flash = bool(self._linking and self._linking.surely_saves)
        self.flash_price = self._linking.price if self._linking else 0
        self._flash_prices = {node: self.flash_price / count for node, count in runs.items()}
        readers: dict[Tensor, list[Node]] = {}  # by weight tensor, if packing enlarges it
        for node in self._candidates:
            if self._growth([node]):
                readers.setdefault(node.inputs[1], []).append(node)
        for nodes in (nodes for nodes in readers.values() if len(nodes) > 1):
            self._limit(nodes)

    def fastest(self, node: Node, accept: Callable[[Candidate], bool]) -> tuple[Step, Candidate]:
        return self._best(node, filter(accept, self._candidates[node]), SPEED)

    def low_ram(self, step: Step) -> Step:
        """`step` on a kernel with less scratch, if possible one that suits a depth-first run."""
        if not step.kernel or step not in self._chosen:
            return step
        if step.rows.count > 1 and not step.scratch_bytes:
            return step
        node, found = self._alternatives(step)
        for is_wanted in (_streams, lambda each: each.rows.block <= rows_per_call(step)):
            if any(is_wanted(each) and not each.value_dependent for each in found):
                found = list(filter(is_wanted, found))
        return self._best(node, found, LOW_RAM, calls_in_run(step))[0]

    def resized(self, step: Step, spare_bytes: float, *, is_in_run: bool) -> Step:
        """`step` on the fastest kernel that takes at most `spare_bytes` more RAM. That may be
        negative, but only minus infinity takes it below the kernel that `LOW_RAM` prefers."""
        if not step.kernel or step not in self._chosen:
            return step
        node, ranked, least = self._substitutes(step, is_in_run)
        if spare_bytes == -inf:
            return self._best(node, ranked, LEAST_RAM)[0]
        most = max(min(_ram(step) + spare_bytes, self._most_scratch), least)
        return self._first_valid(node, (each for each in ranked if _ram(each) <= most))[0]

    def cycles_in_run(self, step: Step) -> float:
        """Its time when other steps come between its calls."""
        if step not in self._chosen:
            return step.cycles
        return self._time(self._cost(*self._chosen[step], calls_in_run(step)))

    def surcharge(self, step: Step, calls: int = 1) -> float:
        """The price in cycles of the flash that the step and its calls take, beyond a single call
        of the kernel that was first chosen for its node. Plans add it to their time."""
        if not (linking := self._linking):
            return 0
        if step not in self._surcharges and step in self._chosen:
            node, candidate = self._chosen[step]
            self._surcharges[step] = linking.surcharge(node, linking.parts(node, candidate))
        return self._surcharges.get(step, 0) + linking.price * _CALL_RECORD_BYTES * (calls - 1)

    def copy(self, source: Tensor, destination: Tensor, origins: tuple[Origin, ...]) -> Step:
        """The step for a copy that lowering inserts, such as a write to state."""
        node = Node("copy", ops.Reshape(source.shape), (source,), (destination,))
        found = copies(source, kernels.copier_for(node, self._target))

        def weigh(each: Candidate) -> float:
            return each.cycles + self.flash_price * (self._added_bytes(node, each) or 0)

        candidate = min(self._allowed(found), key=weigh)
        return self.inserted(candidate, f"{destination.name}/copy", (destination,), origins)

    def inserted(
        self,
        candidate: Candidate,
        name: str,
        outputs: tuple[Tensor, ...],
        origins: tuple[Origin, ...] = (),
    ) -> Step:
        """A step that computes no node."""
        step = _step(candidate, name, outputs, origins)
        assert step
        return step

    def node_of(self, step: Step) -> Node | None:
        return self._chosen[step][0] if step in self._chosen else None

    def fastest_with_pitch(self, node: Node, old: Node) -> Step | None:
        """For a node that takes the place of `old`. None if no candidate is valid."""
        found = self._allowed(kernels.with_pitch(node, self._target, self._updatable))
        linking = self._linking
        costing, weigh = Costing({node: found}, self._updatable), self._objective(SPEED, 0)
        costs = {each: costing.cost(node, each) for each in found}
        extra = {c: linking.surcharge(old, costing.parts(node, c)) if linking else 0 for c in found}
        for each in sorted(found, key=lambda each: weigh(costs[each]) + extra[each]):
            timed = replace(each, cycles=round(self._time(costs[each])))
            if step := _step(timed, node.name, node.outputs, node.origins):
                self._surcharges[step] = extra[each]
                return step
        return None

    def restrict(self, node: Node, accept: Callable[[Candidate], bool]) -> None:
        """Leaves the node only those of its kernels that `accept` takes."""
        self._candidates[node] = list(filter(accept, self._candidates[node]))

    def _allowed(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        found = (each for each in candidates if self._is_priced or not each.is_compact)
        return [each for each in found if not (each.value_dependent and self._updatable)]

    def _alternatives(self, step: Step) -> tuple[Node, list[Candidate]]:
        """The step's node, and those of its kernels that add no more flash for weights."""
        (node, chosen), growth = self._chosen[step], self._costing.weight_growth
        most, found = growth(node, chosen), self._candidates[node]
        return node, [each for each in found if each.kernel and growth(node, each) <= most]

    def _find_substitutes(self, step: Step, is_in_run: bool) -> tuple[Node, list[Candidate], int]:
        """The kernels that fit the step's place in a plan, fastest first, and the least RAM."""
        (node, found), rows = self._alternatives(step), step.rows
        if is_in_run:  # its rings and its calls stay as they are
            found = [each for each in found if replace(each.rows, block=rows.block) == rows]
            found = [each for each in found if each.rows.block <= rows_per_call(step)]
        else:  # its output still overlaps its input
            found = [each for each in found if each.rows.count >= rows.count]
            found = [each for each in found if each.rows.reads_first >= rows.reads_first]
        found.append(self._chosen[step][1])
        calls = calls_in_run(step) if is_in_run else 1
        least = _ram(self._best(node, found, LOW_RAM, calls)[1])
        return node, self._ranked(node, found, IDLE_RAM, calls), least

    def _best(
        self, node: Node, candidates: Iterable[Candidate], weights: Objective, calls: int = 1
    ) -> tuple[Step, Candidate]:
        return self._first_valid(node, self._ranked(node, candidates, weights, calls))

    def _ranked(
        self, node: Node, candidates: Iterable[Candidate], weights: Objective, calls: int
    ) -> list[Candidate]:
        """Cheapest first. Ties keep their order."""
        objective = self._objective(weights, self._flash_prices[node])

        def cost(each: Candidate) -> Cost:
            alone, added = self._cost(node, each, calls), self._added_bytes(node, each)
            return alone if added is None else alone._replace(flash_bytes=added)

        return sorted(candidates, key=lambda each: objective(cost(each)))

    def _objective(self, weights: Objective, flash_price: float) -> Objective:
        return replace(weights, flash_price=flash_price, wait_cycles=self._wait_cycles)

    def _find_added_bytes(self, node: Node, candidate: Candidate) -> int | None:
        """Of flash, beside the other nodes' kernels. None unless all were chosen together."""
        linking = self._linking
        return linking.added_bytes(node, linking.parts(node, candidate)) if linking else None

    def _first_valid(self, node: Node, ranked: Iterable[Candidate]) -> tuple[Step, Candidate]:
        """The first whose weights can be packed."""
        for candidate in ranked:
            if step := self._pack(node, candidate):
                self._chosen[step] = node, candidate
                return step, candidate
        raise AssertionError(f"every kernel for {node.name!r} is value-dependent")

    def _pack(self, node: Node, candidate: Candidate) -> Step | None:
        if candidate not in self._steps:
            timed = replace(candidate, cycles=round(self._time(self._cost(node, candidate, 1))))
            self._steps[candidate] = _step(timed, node.name, node.outputs, node.origins)
        return self._steps[candidate]

    def _growth(self, nodes: Iterable[Node]) -> float:
        chosen = ((node, self.fastest(node, lambda each: True)[1]) for node in nodes)
        return sum(self._costing.weight_growth(*pair) for pair in chosen)

    def _limit(self, nodes: list[Node]) -> None:
        """Raises the flash price of nodes that share weights, until they keep to the limit."""
        for price in FLASH_PRICES:
            if price > self._flash_prices[nodes[0]] and self._growth(nodes) > REPEATING_LIMIT:
                self._flash_prices |= dict.fromkeys(nodes, price)


def _ram(each: Step | Candidate) -> int:
    return each.scratch_bytes + each.rows.ahead_bytes


def _streams(candidate: Candidate) -> bool:
    return candidate.rows.count > 1 and any(candidate.rows.inputs)


def _step(
    candidate: Candidate, name: str, outputs: tuple[Tensor, ...], origins: tuple[Origin, ...]
) -> Step | None:
    """None if the candidate is not valid for its layer's values."""
    inputs = []
    for index, operand in enumerate(candidate.inputs):
        packed = operand.pack() if isinstance(operand, Packed) else operand
        if packed is None:
            assert candidate.value_dependent, f"a kernel for any values refuses {name!r}"
            return None
        if not isinstance(packed, Tensor):
            packed = Tensor.constant(f"{name}/packed_{index}", packed)
        inputs.append(packed)
    return Step(
        name,
        candidate.kernel,
        tuple(inputs),
        outputs,
        origins,
        candidate.parameters,
        candidate.rows,
        candidate.scratch_bytes,
        candidate.cycles,
    )
