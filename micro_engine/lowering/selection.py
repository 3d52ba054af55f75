"""Chooses each node's kernel by the `Objective`, and packs its constants."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from micro_engine import kernels
from micro_engine.errors import about
from micro_engine.graph import Node, Origin, Tensor
from micro_engine.kernels import Candidate, Packed
from micro_engine.kernels.reference.movement import copies
from micro_engine.lowering.costing import Costing
from micro_engine.lowering.objective import FLASH_PRICES, LOW_RAM, SPEED, Objective
from micro_engine.options import Options
from micro_engine.program import Step
from micro_engine.targets import find_target

# Built-in limits on the flash that packing may add, beside any --flash-limit. WIDENING_LIMIT is
# for all widened weights together, and is less than an interpreter's code would take.
# REPEATING_LIMIT is for the extra packed copies of each tensor that several layers share.
WIDENING_LIMIT = 20 * 1024
REPEATING_LIMIT = 32 * 1024


class Selection:
    """Every node's candidate kernels. One node's choice affects another's only through flash."""

    def __init__(self, nodes: Iterable[Node], options: Options, flash_price: float = 0) -> None:
        self._updatable, target = options.updatable, find_target(options.target)
        self._candidates: dict[Node, list[Candidate]] = {}
        for node in nodes:
            with about(str(node)):
                self._candidates[node] = self._allowed(kernels.candidates(node, target))
        self._costing = Costing(self._candidates, options.updatable)
        self._costs = {
            each: self._costing.cost(node, each)
            for node, found in self._candidates.items()
            for each in found
        }
        self._objectives = dict.fromkeys(self._candidates, replace(SPEED, flash_price=flash_price))
        self._steps: dict[Candidate, Step | None] = {}
        self._chosen: dict[Step, tuple[Node, Candidate]] = {}
        readers: dict[Tensor, list[Node]] = {}  # by weight tensor, if packing enlarges it
        for node in self._candidates:
            if self._growth([node]):
                readers.setdefault(node.inputs[1], []).append(node)
        self._limit([nodes for nodes in readers.values() if len(nodes) == 1], WIDENING_LIMIT)
        for nodes in (nodes for nodes in readers.values() if len(nodes) > 1):
            self._limit([nodes], REPEATING_LIMIT)

    def fastest(self, node: Node, accept: Callable[[Candidate], bool]) -> tuple[Step, Candidate]:
        return self._best(node, filter(accept, self._candidates[node]), self._objectives[node])

    def low_ram(self, step: Step) -> Step:
        """`step` on a kernel with less scratch, and one that streams its input by rows if any."""
        if not step.kernel or step not in self._chosen:
            return step
        if step.rows.count > 1 and not step.scratch_bytes:
            return step
        (node, chosen), growth = self._chosen[step], self._costing.weight_growth
        most = growth(node, chosen)
        found = [each for each in self._candidates[node] if growth(node, each) <= most]
        found = [each for each in found if each.kernel]
        streaming = [each for each in found if each.rows.count > 1 and any(each.rows.inputs)]
        can_stream = any(not each.value_dependent for each in streaming)
        objective = replace(LOW_RAM, flash_price=self._objectives[node].flash_price)
        return self._best(node, streaming if can_stream else found, objective)[0]

    def copy(self, source: Tensor, destination: Tensor, origins: tuple[Origin, ...]) -> Step:
        """The step for a copy that lowering inserts, such as a write to state."""
        candidate = min(self._allowed(copies(source)), key=lambda each: each.cycles)
        step = _step(candidate, f"{destination.name}/copy", (destination,), origins)
        assert step
        return step

    def _allowed(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return [each for each in candidates if not (each.value_dependent and self._updatable)]

    def _best(
        self, node: Node, candidates: Iterable[Candidate], objective: Objective
    ) -> tuple[Step, Candidate]:
        """The cheapest candidate whose weights can be packed. Ties go to the first."""
        for candidate in sorted(candidates, key=lambda each: objective(self._costs[each])):
            if candidate not in self._steps:
                self._steps[candidate] = _step(candidate, node.name, node.outputs, node.origins)
            if step := self._steps[candidate]:
                self._chosen[step] = node, candidate
                return step, candidate
        raise AssertionError(f"every kernel for {node.name!r} is value-dependent")

    def _growth(self, nodes: Iterable[Node]) -> float:
        chosen = ((node, self.fastest(node, lambda each: True)[1]) for node in nodes)
        return sum(self._costing.weight_growth(*pair) for pair in chosen)

    def _limit(self, groups: list[list[Node]], most_bytes: int) -> None:
        """Raises the flash price, group by group, until packing adds at most `most_bytes`.
        The layers that save the fewest cycles per byte are the first to get smaller weights."""
        total = sum(map(self._growth, groups))
        for price in FLASH_PRICES:
            for nodes in reversed(groups):  # later layers usually have fewer pixels
                if total <= most_bytes:
                    return
                is_higher = price > self._objectives[nodes[0]].flash_price
                if is_higher and (before := self._growth(nodes)):
                    self._objectives |= dict.fromkeys(nodes, replace(SPEED, flash_price=price))
                    total += self._growth(nodes) - before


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
