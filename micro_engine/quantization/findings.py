"""Judges each part and each channel of a quantised model's outputs, and says what to do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Graph
from micro_engine.ops.traits import traits_of
from micro_engine.quantization.inputs import front_noise
from micro_engine.quantization.noise import Measurement, decibels, noise_ratio
from micro_engine.quantization.outputs import channel_axes
from micro_engine.quantization.parts import Part, sources
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.request import Request
from micro_engine.quantization.rewriting import Layer
from micro_engine.quantization.samples import Samples, magnitudes
from micro_engine.quantization.survey import Survey

_POOR_DB = 20  # the noise is then a tenth of the signal
_RUINED_DB = 10  # for a channel, which may well be fainter than its neighbours
_LEAST_STEPS, _FEW_STEPS = 8, 32  # for a part of an integer output: without a refusal, or a note
_LISTED_NODES = 4
_FAR = 4  # deviations, from 0 to the mean of an output that is mostly its offset
_ENOUGH_VALUES = 12  # other than 0, to judge a channel or an offset by
_SLIGHT_ERROR = 0.01  # in a probability, however small that is
_BEYOND = 2  # times the range that is covered


@dataclass(frozen=True)
class Finding:
    part: Part
    decibels: float
    is_channel: bool = False  # it is the worst of its output's channels

    @property
    def is_poor(self) -> bool:
        return self.decibels < (_RUINED_DB if self.is_channel else _POOR_DB)


def judge(graph: Graph, parts: Sequence[Part], found: Measurement) -> list[Finding]:
    """For each output of the float `graph`: the whole, its parts, and its worst channel."""
    findings = [Finding(p, decibels(ratio)) for p, ratio in zip(parts, found.ratios, strict=True)]
    for index in range(len(graph.outputs)):
        channels = _channels(graph, index, found)
        findings += sorted(channels, key=lambda each: each.decibels)[:1]
    return sorted(findings, key=lambda each: each.part.output)


def float_nodes(layers: Sequence[Layer]) -> Iterator[str]:
    """A note for each node that stays float, or one for many that have the same reason."""
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for layer in layers:
        if layer.note:
            nodes[layer.note][str(layer.node)] = None
    for reason, (first, *others) in nodes.items():
        if len(others) < _LISTED_NODES:
            yield from (f"{node} stays float: {reason}" for node in (first, *others))
        else:
            yield f"{first} stays float, and so do {len(others):,} more: {reason}"


def poor_outputs(graph: Graph, findings: Sequence[Finding], request: Request) -> Iterator[str]:
    """A note for each output that is poor, or else for its first part or channel that is."""
    remedies = [
        *["--io float32"] * (request.io != "float32"),
        *["--weight-bits 8"] * (request.weight_bits == 4),
        *["--mode int16x8"] * (request.mode == "int8"),
        f"--min-snr {_POOR_DB + 5}" if request.min_snr is None else "a higher --min-snr",
    ]
    # With --min-snr the user has said what will do, for all but single channels.
    poor = [f for f in findings if f.is_poor and (f.is_channel or request.min_snr is None)]
    for index, (name, _) in enumerate(graph.outputs):
        for each in [finding for finding in poor if finding.part.output == index][:1]:
            kind = "channel" if each.is_channel else "part"
            subject = "" if each.part.is_whole else f"{kind} {each.part} of "
            yield (
                f"{subject}output {index} {name!r} has {each.decibels:.1f} dB, which is below "
                f"{_RUINED_DB if each.is_channel else _POOR_DB} dB; try {' or '.join(remedies)}, "
                "or look for outliers in the samples"
            )


def offset_outputs(graph: Graph, samples: Samples, found: Measurement) -> Iterator[str]:
    """The power of an output that is far from 0 is that of its mean, and flatters the SNR."""
    for index, (name, _) in enumerate(graph.outputs):
        values, error = samples.outputs[index][found.rows], found.elements[index][1].sum()
        mean, variance = values.mean(dtype=float), values.var(dtype=float)
        is_far = len(values) >= _ENOUGH_VALUES and mean**2 > _FAR**2 * variance > 0
        if is_far and (left := decibels(error / values.size / variance)) < _POOR_DB:
            yield (
                f"output {index} {name!r} varies little about its mean of {mean:.4g}, and against "
                f"that variation has only {left:.1f} dB; try --io float32 with a higher --min-snr, "
                "or train the model to give the difference"
            )


def check_integer_ports(
    survey: Survey, recipe: Recipe, graph: Graph, parts: Sequence[Part]
) -> Iterator[str]:
    """Refuses an integer input or output whose one scale would erase some of its values, and
    yields a note for one that harms them. `graph` is the quantised one."""
    if recipe.io == "float32":
        return
    remedy = f"use {'--io int16 or ' * (recipe.io == 'int8')}--io float32"
    for part in (part for part in parts if not part.is_whole):
        (name, tensor), values = graph.outputs[part.output], survey.ranges[part.source]
        if 0 < (steps := values.span / tensor.type.scale) < _FEW_STEPS:
            message = (
                f"output {part.output} {name!r} has one {recipe.io} scale, which leaves "
                f"{steps:.2g} steps of {tensor.type.scale:.3g} for its part {part}, with values "
                f"from {values.low:.3g} to {values.high:.3g}; {remedy}, or make each part an "
                "output with --outputs. With float32, compile's --input-type gives integer inputs"
            )
            require(steps >= _LEAST_STEPS, message)
            yield message
    only_ports = replace(recipe, dtype="float32", dtypes={})
    if (left := decibels(max(front_noise(survey, only_ports).values(), default=0))) < _POOR_DB:
        message = (
            f"an input's values differ too much in size for one {recipe.io} scale, and reach the "
            f"first layer with {left:.1f} dB; use --io float32, or normalise them before the model"
        )
        require(left >= _RUINED_DB, message)
        yield message


def saturated_samples(survey: Survey, recipe: Recipe) -> Iterator[str]:
    """A range may give up on rare loud samples, which could be the very ones that matter."""
    covered, inputs = survey.extents(recipe.dtype, recipe).own, survey.calibration.samples.inputs
    for index, (name, tensor) in enumerate(survey.graph.inputs):
        seen = survey.statistics.get(tensor)
        if not seen or seen.range != survey.ranges[tensor]:  # the model itself clamps it
            continue
        peaks = magnitudes(inputs[index])
        if count := int((peaks > _BEYOND * covered[tensor].peak).sum()):
            others = f" and {count - 1:,} more" * (count > 1)
            yield (
                f"input {index} {name!r} reaches {peaks.max():.3g}, and the ranges are for up to "
                f"{covered[tensor].peak:.3g}, so sample {peaks.argmax()}{others} will saturate. "
                "If such samples matter, use --mode int16x8 or --min-snr"
            )


def _channels(graph: Graph, index: int, found: Measurement) -> Iterator[Finding]:
    """Those that are often enough other than 0. A class that is never likely has a probability
    that rounds to 0, which is no fault, so a slight error in a probability does not count."""
    tensor, (signal, error, counts) = graph.outputs[index].tensor, found.elements[index]
    squashed = {
        node.outputs[0]
        for node in graph.nodes
        if isinstance(node.op, ops.Softmax) or traits_of(node).function == "logistic"
    }
    for part in (part for part in sources(graph, index) if part.source in squashed):
        is_slight = part.mask & (error < _SLIGHT_ERROR**2 * len(found.rows))
        signal, error, counts = np.where(is_slight, 0, [signal, error, counts])
    for axis in (axis for axis in channel_axes(tensor) if tensor.shape[axis] > 1):
        others = tuple(each for each in range(tensor.type.rank) if each != axis)
        signals, errors = signal.sum(axis=others), error.sum(axis=others)
        ratios = np.where(
            counts.sum(axis=others) >= _ENOUGH_VALUES, noise_ratio(errors, signals), 0
        )
        if ratios.any():
            mask = np.indices(tensor.shape)[axis] == ratios.argmax()
            yield Finding(Part(index, mask, tensor), decibels(ratios.max()), is_channel=True)
