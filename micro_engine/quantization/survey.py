"""What all the plans for one calibrated graph have in common, each part worked out only once."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node, Tensor, TensorType
from micro_engine.passes.nesting import all_nodes
from micro_engine.passes.small_weights import WEIGHT_LIMIT
from micro_engine.quantization import rules
from micro_engine.quantization.calibration import Calibration
from micro_engine.quantization.element_types import Range
from micro_engine.quantization.fitting import fitted_ranges
from micro_engine.quantization.groups import Group, find_groups
from micro_engine.quantization.layers import integer_parameters
from micro_engine.quantization.ranges import needed_ranges, possible_range, with_room_for_unseen
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.rounding import input_covariances, round_filters

_DISPARITY = 8  # a slice that spans so much less than its group gets a scale of its own
_SURE = 4  # the logit of 98%


class Extents:
    """The range of each tensor by itself, and that of each group."""

    def __init__(self, survey: "Survey", ranges: Mapping[Tensor, Range]) -> None:
        self.own = ranges
        self.shared: dict[Group, Range] = {}
        spans = [(tensor, values) for tensor, values in ranges.items() if tensor.data is None]
        spans += [  # a table's rows that no sample picked count too
            (node.output, survey.ranges[node.inputs[0]])
            for node in survey.nodes
            if rules.is_embedding(node) and node.inputs[0] in survey.ranges
        ]
        for tensor, values in spans:
            group = survey.group(tensor)
            self.shared[group] = self.shared.get(group, values) | values


class Survey:
    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.graph, self.statistics = calibration.graph, calibration.statistics
        self.nodes = list(all_nodes(self.graph))
        self.roles = {node: rules.role_of(node) for node in self.nodes}
        self.signals = {node: rules.signals(node) for node in self.nodes}
        self.exact = rules.around_suppression(self.nodes)
        self.ranges = needed_ranges(self.graph, self.statistics)
        self._groups = find_groups(self.graph)
        self.whole = Extents(self, self.ranges)
        self._filters: dict[object, Tensor] = {}
        self._parameters: dict[object, tuple[Tensor, Tensor]] = {}

    def group(self, tensor: Tensor) -> Group:
        return self._groups.get(tensor) or frozenset([tensor])

    def unevenly_sliced(self) -> frozenset[Tensor]:
        """The slices that span far less than the rest of their group, and could be finer, since
        it comes from a float input, a state or a concatenation."""
        joined = (node.output for node in self.nodes if isinstance(node.op, ops.Concatenate))
        groups = set(map(self.group, (*self.graph.arguments, *joined)))
        slices = (node.output for node in self.nodes if isinstance(node.op, ops.Slice | ops.Gather))
        return frozenset(
            tensor
            for tensor in slices
            if tensor in self.ranges and (group := self.group(tensor)) in groups
            if 0 < _DISPARITY * self.ranges[tensor].span < self.whole.shared[group].span < np.inf
        )

    def extents(self, dtype: str, recipe: Recipe) -> Extents:
        """What a type has to cover. An int16 one has steps enough for all, and headroom."""
        if dtype != "int8":
            return self.whole
        return self._fitted if recipe.fits_ranges else self._roomy

    def parameters(
        self, node: Node, source: TensorType, output: TensorType, recipe: Recipe
    ) -> tuple[Tensor, Tensor]:
        """A layer's integer filters and bias."""
        given, filters = node.inputs[:2]
        bits = 4 if filters in recipe.four_bits else 8
        key = node, source, output, bits, recipe.compensates
        if key not in self._parameters:
            mean = given.value if given.data is not None else self.statistics[given].mean
            rounded = partial(self._rounded, filters, bits, recipe.compensates or bits == 4)
            self._parameters[key] = integer_parameters(node, source, output, mean, rounded)
        return self._parameters[key]

    def _rounded(self, filters: Tensor, bits: int, compensates: bool, floors: Array) -> Tensor:
        """Layers with the same float filters get the same integer ones, unless a floor binds."""
        peaks = np.abs(filters.value).reshape(len(floors), -1).max(axis=1)
        floors = np.where(floors > peaks / WEIGHT_LIMIT, floors, 0)
        key = filters, bits, compensates, floors.tobytes()
        if key not in self._filters:
            covariance = self._covariances.get(filters) if compensates else None
            self._filters[key] = round_filters(filters, bits, floors, covariance)
        return self._filters[key]

    @cached_property
    def _covariances(self) -> dict[Tensor, Array]:
        return input_covariances(self.calibration)

    @cached_property
    def _fitted(self) -> Extents:
        return self._possible(fitted_ranges(self.calibration, self.ranges))

    @cached_property
    def _roomy(self) -> Extents:
        seen = self.statistics.items()
        return self._possible({t: with_room_for_unseen(each, self.ranges[t]) for t, each in seen})

    def _possible(self, ranges: dict[Tensor, Range]) -> Extents:
        """Room for values that cannot occur would be wasted. A detector's scores, though, are
        nearly all close to 0, and must be able to reach 1 even if no sample has an object."""
        outputs = {self.group(tensor) for _, tensor in self.graph.outputs}
        for node in self.nodes:
            if (tensor := node.outputs[0]) in ranges:
                ranges[tensor] = ranges[tensor].within(possible_range(node))
            is_score = rules.function_of(node) == "logistic" and self.group(tensor) in outputs
            if is_score and (logits := node.inputs[0]) in ranges and ranges[logits].low < -_SURE:
                ranges[logits] |= Range(0, _SURE)
                ranges[tensor] = possible_range(node)
        return Extents(self, self.ranges | ranges)
