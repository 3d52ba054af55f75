"""Finds the cheapest mix of precisions that keeps to the bounds.

Each layer is first quantised alone, in each type, and the noise that it leaves at the outputs is
measured. Small noises add, so that orders the steps from the cheapest mix to the finest by noise
removed for the cost. Sums only guide the search: every mix that it accepts has been run.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from micro_engine.errors import Error
from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.progress import progress, tracked
from micro_engine.quantization import rules
from micro_engine.quantization.bounds import Bounds
from micro_engine.quantization.costs import Costs
from micro_engine.quantization.planning import Plan
from micro_engine.quantization.recipe import PRECISIONS, Recipe, coarsest
from micro_engine.quantization.rewriting import rewrite
from micro_engine.quantization.rules import Role
from micro_engine.quantization.survey import Survey

# Of time, flash and RAM, each as a share of what the model takes to begin with. With an FPU a layer
# in float can be as fast as in int8, but it has four times the weights and the activations.
_WEIGHTS = np.array([1, 1, 0.5])
_UNITS = 40  # beyond so many, neighbours without weights are decided together
_LEAST_OTHERS = 12  # of those units, for the nodes without weights
_TRIAL_VALUES = 2e8  # that all the trials of single layers may compute, if enough samples remain
_TRIAL_SAMPLES = 8, 128
_OPTIMISM = 1.5  # a mix is tried if its sum of noises is within this factor of one that passed
_LEAST_SAVING = 0.1  # of a unit's mean cost; less is within the error of the estimates
_BEARABLE = 10**-1.5  # without a bound, the noise of a layer that may still have four bits: 15 dB

_Change = Callable[[Recipe], Recipe]
_Mix = tuple[int, ...]  # for each unit, the number of its option


class _Option(NamedTuple):
    """One way to quantise a unit. The figures are those of that unit alone."""

    change: _Change
    noise: float
    cost: float


class Search:
    def __init__(self, survey: Survey, bounds: Bounds, kept: Collection[Node]) -> None:
        """The nodes `kept` have been set by hand."""
        self._survey, self._bounds, self._kept = survey, bounds, kept
        self._costs = Costs(survey.calibration, bounds.request.target)

    def activations(self, start: Recipe) -> Recipe:
        """`start` if that meets the bounds, and else with some nodes in finer types."""
        graph = self._graph(start)
        if not self._bounds.miss(graph):
            return start
        prices = _WEIGHTS / np.maximum(self._costs(graph), 1)
        units = self._units(start)
        with tracked(units, "Measuring each layer's sensitivity") as followed:
            options = [[*self._dtypes(start, unit, prices, 2 * len(units))] for unit in followed]
        return self._cheapest(start, options, prices)

    def weights(self, start: Recipe) -> Recipe:
        """`start` with four bits for as many bytes of weights as bear it."""
        layers: dict[Tensor, list[Node]] = defaultdict(list)
        plan, blank = Plan(self._survey, start), _all_float(start)
        for node in (node for node in plan.integer if traits_of(node).has_filters):
            layers[node.inputs[1]].append(node)
        prices, options = np.array([0, 1.0, 0]), []
        with tracked(list(layers.items()), "Measuring each layer's sensitivity") as followed:
            for filters, unit in followed:
                wide = blank.with_dtype(unit, plan.integer[unit[0]].inputs[0].dtype)
                narrow = partial(_with_four_bits, filters)
                before, after = (self._own_cost(r, unit, prices) for r in (wide, narrow(wide)))
                if after < before and not any(node in self._kept for node in unit):
                    noise = self._noise(narrow(wide), len(layers))
                    options.append(
                        [_Option(narrow, noise, after), _Option(lambda same: same, 0, before)]
                    )
        if self._bounds.request.has_bounds:
            return self._cheapest(start, options, prices)
        return _applied(start, options, tuple(int(each[0].noise > _BEARABLE) for each in options))

    def _units(self, start: Recipe) -> list[list[Node]]:
        """The sets of nodes that get one type. Layers that share filters are in one."""
        layers: dict[Tensor, list[Node]] = defaultdict(list)
        others: list[Node] = []
        for node in self._survey.nodes:
            computes = self._survey.roles[node] is Role.COMPUTES or rules.is_table(node)
            is_open = node not in self._kept and start.dtype_of(node) != "float32"
            if computes and is_open and self._survey.signals[node]:
                (layers[node.inputs[1]] if traits_of(node).has_filters else others).append(node)
        size = max(-(-len(others) // max(_UNITS - len(layers), _LEAST_OTHERS)), 1)
        return [*layers.values(), *(others[i : i + size] for i in range(0, len(others), size))]

    def _dtypes(
        self, start: Recipe, unit: Sequence[Node], prices: Array, trials: int
    ) -> Iterator[_Option]:
        for dtype in PRECISIONS[PRECISIONS.index(coarsest(map(start.dtype_of, unit))) :]:
            alone = _all_float(start).with_dtype(unit, dtype)
            noise = 0 if dtype == "float32" else self._noise(alone, trials)
            change = partial(Recipe.at_least, nodes=unit, dtype=dtype)
            yield _Option(change, noise, self._own_cost(alone, unit, prices))

    def _graph(self, recipe: Recipe) -> Graph:
        return rewrite(self._survey, recipe)[0]

    def _noise(self, recipe: Recipe, trials: int) -> float:
        """On as many samples as one of so many trials can afford."""
        calibration = self._survey.calibration
        values = sum(seen.elements for seen in calibration.statistics.values())
        count = _TRIAL_VALUES * len(calibration.samples) // (trials * values)
        return self._bounds.noise(self._graph(recipe), int(np.clip(count, *_TRIAL_SAMPLES)))

    def _own_cost(self, recipe: Recipe, unit: Sequence[Node], prices: Array) -> float:
        """Without conversions, which depend on the neighbours."""
        plan = Plan(self._survey, recipe)
        return float(self._costs.of_nodes({n: plan.integer.get(n, n) for n in unit}) @ prices)

    @progress("Searching for the cheapest mix")
    def _cheapest(
        self, start: Recipe, options: Sequence[Sequence[_Option]], prices: Array
    ) -> Recipe:
        @lru_cache(1)  # a mix is costed, and then run
        def graph(mix: _Mix) -> Graph:
            return self._graph(_applied(start, options, mix))

        def noise(mix: _Mix) -> float:
            return sum(unit[index].noise for unit, index in zip(options, mix, strict=True))

        cost = cache(lambda mix: float(self._costs(graph(mix)) @ prices))
        passes = cache(lambda mix: self._bounds.might_hold(graph(mix)))
        path = _path(options)
        first = bisect_left(path, True, hi=len(path) - 1, key=passes)
        # A mix of one type needs no conversions, which the path does not know of.
        uniform = tuple(max(len(unit) - 2, 0) for unit in options)
        best = uniform if cost(uniform) < cost(path[first]) and passes(uniform) else path[first]
        passed, most = [best], max(_OPTIMISM * noise(best), noise(path[max(first - 1, 0)]))
        least_saving = _LEAST_SAVING * cost(best) / len(options) if options else 0
        dearest = sorted(range(len(options)), key=lambda i: -options[i][best[i]].cost)
        for unit in dearest if first else ():
            for index in range(len(options[unit])):
                mix = (*best[:unit], index, *best[unit + 1 :])
                if noise(mix) <= most and cost(mix) < cost(best) - least_saving and passes(mix):
                    passed.append(best := mix)
        for mix in dict.fromkeys((*reversed(passed), *path[first:])):
            if not (miss := self._bounds.miss(graph(mix), luck=int(mix != path[-1]))):
                return _applied(start, options, mix)
        limits = ["--io float32"] * (start.io != "float32") + ["no --keep"] * bool(self._kept)
        raise Error(
            f"even with every layer in float that may be, it {miss}; "
            f"ask for less{''.join(f', or try {each}' for each in limits)}"
        )


def _path(options: Sequence[Sequence[_Option]]) -> list[_Mix]:
    """From the first options to the last, each time by the step with most gain for its cost."""

    def worth(unit: int, index: int) -> float:
        now, later = options[unit][mix[unit]], options[unit][index]
        return (now.noise - later.noise) / max(later.cost - now.cost, 1e-9)

    path = [mix := (0,) * len(options)]
    while steps := [(u, i) for u, at in enumerate(mix) for i in range(at + 1, len(options[u]))]:
        unit, index = max(steps, key=lambda step: worth(*step))
        path.append(mix := (*mix[:unit], index, *mix[unit + 1 :]))
    return path


def _applied(recipe: Recipe, options: Sequence[Sequence[_Option]], mix: _Mix) -> Recipe:
    for unit, index in zip(options, mix, strict=True):
        recipe = unit[index].change(recipe)
    return recipe


def _all_float(recipe: Recipe) -> Recipe:
    return replace(recipe, dtype="float32", io="float32", edges={}, dtypes={}, reasons={})


def _with_four_bits(filters: Tensor, recipe: Recipe) -> Recipe:
    return replace(recipe, four_bits=recipe.four_bits | {filters})
