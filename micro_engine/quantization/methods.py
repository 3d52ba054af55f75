"""The first recipe for a graph, and the refinements that it gets if they measure better."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from micro_engine.graph import Graph, Node, Quantization
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.traits import traits_of
from micro_engine.quantization.calibration import Calibration, calibrate
from micro_engine.quantization.equalization import equalize
from micro_engine.quantization.inputs import balance_inputs, protect_inputs
from micro_engine.quantization.noise import measure
from micro_engine.quantization.outputs import balance_outputs, protect_outputs
from micro_engine.quantization.parts import Part, find_parts
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.recurrence import (
    add_terms_first,
    gate_arithmetic,
    protect_gates,
    state_readers,
)
from micro_engine.quantization.request import Request
from micro_engine.quantization.rewriting import rewrite
from micro_engine.quantization.rules import Role
from micro_engine.quantization.samples import Samples
from micro_engine.quantization.survey import Survey

_LEAST_GAIN = 1.05  # in the power of the noise, 0.2 dB, for a refinement that costs nothing to run
_LEAST_COSTLY_GAIN = 1.25  # 1 dB, for one that costs time or gives up some samples
_COMPENSATED = "compensated rounding"


@dataclass(frozen=True)
class Choice:
    survey: Survey
    parts: Sequence[Part]
    recipe: Recipe
    kept: frozenset[Node]  # the nodes that the user has set
    methods: tuple[str, ...] = ()  # the refinements that it has, by name

    @cached_property
    def graph(self) -> Graph:
        return rewrite(self.survey, self.recipe)[0]

    def noise(self, samples: Samples) -> float:
        return measure(self.graph, samples, self.parts).noise()


@dataclass(frozen=True)
class Methods:
    graph: Graph
    request: Request
    int8_inputs: Mapping[int, Quantization]  # by index: what some inputs must get as int8

    def first(self, samples: Samples) -> Choice:
        """What is asked for, with the inputs and the outputs protected."""
        calibration = calibrate(self.graph, samples)
        # An int8 port has one scale for all its channels, whatever comes after or before it.
        balancings = () if self.request.io == "int8" else (balance_inputs, balance_outputs)
        for rewriting in (add_terms_first, *balancings):
            if (graph := rewriting(calibration)) is not calibration.graph:
                calibration = calibrate(graph, samples)
        return self._protected(calibration)

    def refined(self, choice: Choice, unseen: Samples) -> Choice:
        """With each refinement in turn that lowers the noise on those samples."""
        choice, unseen = self._without_outliers(choice, unseen)
        noise = choice.noise(unseen)
        for name, method, least_gain in (
            ("equalised channels", self._equalized, _LEAST_GAIN),
            ("int16 for recurrent state", self._wide_recurrence, _LEAST_COSTLY_GAIN),
            ("least-squares ranges", _fitted, _LEAST_GAIN),
            (_COMPENSATED, _compensated, _LEAST_GAIN),
        ):
            methods = (*choice.methods, name)
            for other in method(choice):
                if (found := other.noise(unseen)) * least_gain < noise:
                    choice, noise = replace(other, methods=methods), found
        if self.request.has_bounds and not choice.recipe.compensates:
            # The search may go on to int16, where the weights' rounding is most of the noise.
            wide = replace(choice, recipe=replace(choice.recipe, dtype="int16"))
            if any(c.noise(unseen) * _LEAST_GAIN < wide.noise(unseen) for c in _compensated(wide)):
                return replace(next(_compensated(choice)), methods=(*choice.methods, _COMPENSATED))
        return choice

    def _protected(self, calibration: Calibration) -> Choice:
        survey = Survey(calibration)
        parts = find_parts(survey.graph, survey.ranges)
        edges = {
            survey.graph.inputs[index].tensor: ElementType("int8", quantization)
            for index, quantization in self.int8_inputs.items()
            if self.request.io == "int8"
        }
        recipe = Recipe(self.request.dtype, self.request.io, edges, apart=survey.unevenly_sliced())
        recipe = protect_inputs(survey, protect_gates(survey, recipe))
        recipe, kept = protect_outputs(calibration, parts, recipe), set[Node]()
        for nodes, dtype in self.request.kept(survey.nodes):
            # What a layer's arithmetic needs decides how its values are moved. What has been put
            # beside it to protect it may get finer, but no coarser.
            computing = [node for node in nodes if survey.roles[node] is Role.COMPUTES]
            own = [node for node in computing if node not in recipe.dtypes]
            recipe = recipe.at_least(computing, dtype).with_dtype(own or computing or nodes, dtype)
            kept.update(nodes)
        return Choice(survey, parts, recipe, frozenset(kept))

    def _without_outliers(self, choice: Choice, unseen: Samples) -> tuple[Choice, Samples]:
        """If that serves the ordinary samples, both without the outliers, whose own error would
        outweigh all else. A bound has to hold on every sample, so there none is left out."""
        samples = choice.survey.calibration.samples
        ordinary, judges = samples.without_outliers(), unseen.without_outliers()
        if not (self._is_plain_int8 and judges and len(ordinary) > len(samples) / 2):
            return choice, unseen
        if len(ordinary) == len(samples):
            return choice, judges
        other = replace(self.first(ordinary), methods=("ranges without outliers",))
        is_better = other.noise(judges) * _LEAST_COSTLY_GAIN < choice.noise(judges)
        return (other, judges) if is_better else (choice, unseen)

    def _equalized(self, choice: Choice) -> Iterator[Choice]:
        calibration = choice.survey.calibration
        if (graph := equalize(calibration, choice.kept)) is not calibration.graph:
            yield self._protected(calibrate(graph, calibration.samples))

    def _wide_recurrence(self, choice: Choice) -> Iterator[Choice]:
        """Under a bound, the search decides this too, by its cost."""
        if self._is_plain_int8 and (gates := gate_arithmetic(choice.survey)):
            readers = state_readers(choice.survey, gates)
            for nodes in (gates, gates + readers)[: 1 + bool(readers)]:
                wide = choice.recipe.at_least(set(nodes) - choice.kept, "int16")
                yield replace(choice, recipe=wide)

    @property
    def _is_plain_int8(self) -> bool:
        return self.request.dtype == "int8" and not self.request.has_bounds


def _fitted(choice: Choice) -> Iterator[Choice]:
    if choice.recipe.dtype == "int8":
        yield replace(choice, recipe=replace(choice.recipe, fits_ranges=True))


def _compensated(choice: Choice) -> Iterator[Choice]:
    if any(traits_of(node).has_filters for node in choice.survey.nodes):
        yield replace(choice, recipe=replace(choice.recipe, compensates=True))
