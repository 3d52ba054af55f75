"""Turns a float graph into an integer one, by the values that it takes on some samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import Any

from micro_engine.graph import Graph, Quantization, verify
from micro_engine.passes.nesting import all_nodes
from micro_engine.progress import tracked
from micro_engine.quantization.bounds import Bounds
from micro_engine.quantization.checking import check_classifier, checked, checked_labels
from micro_engine.quantization.findings import (
    Finding,
    check_integer_ports,
    float_nodes,
    judge,
    offset_outputs,
    poor_outputs,
    saturated_samples,
)
from micro_engine.quantization.methods import Methods
from micro_engine.quantization.noise import chosen_classes, measure
from micro_engine.quantization.preparation import prepare
from micro_engine.quantization.request import Edges, Mode, Request
from micro_engine.quantization.rewriting import Layer, rewrite
from micro_engine.quantization.samples import Samples
from micro_engine.quantization.search import Search

__all__ = ["Edges", "Mode", "Quantized", "Request", "quantize_graph"]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    reference: Graph  # the float graph after the same rewrites, so that its layers match
    layers: Sequence[Layer]
    methods: Sequence[str]  # the refinements that measured better
    calibrated: int  # the number of samples
    measured: Samples  # those held out, or if there are none, those calibrated on
    are_held_out: bool
    findings: Sequence[Finding]
    accuracies: tuple[float, float] | None  # of the float model and of this one
    notes: Sequence[str]


def quantize_graph(
    graph: Graph,
    given: Iterable[Any],
    request: Request,
    labels: Iterable[Any] | None = None,
    int8_inputs: Mapping[int, Quantization] | None = None,
) -> Quantized:
    """`int8_inputs` has, by index, the quantisation that some inputs must get as int8."""
    graph = prepare(graph)
    request.kept(all_nodes(graph))
    if request.max_accuracy_drop is not None:
        check_classifier(graph)
    with tracked(checked(given, graph), "Reading samples", length_hint(given)) as followed:
        samples = Samples.of(graph, followed)
    classes = None if labels is None else checked_labels(labels, graph, len(samples))
    calibrated, held_out = samples.split(request.hold_out / 100)
    measured = held_out or calibrated

    methods = Methods(graph, request, int8_inputs or {})
    choice = methods.first(calibrated)
    if held_out:
        choice = methods.refined(choice, held_out)
    survey, parts, recipe = choice.survey, choice.parts, choice.recipe
    warnings = [*check_integer_ports(survey, recipe, choice.graph, parts)]

    bounds = Bounds(request, graph, parts, samples, measured, classes)
    search = Search(survey, bounds, choice.kept)
    if request.has_bounds:
        recipe = search.activations(recipe)
    if request.weight_bits == 4:
        recipe = search.weights(recipe)
    quantized, layers = rewrite(survey, recipe)
    verify(quantized)

    found = measure(quantized, measured, parts, unbroken=True)
    findings = judge(survey.graph, parts, found)
    notes = [*float_nodes(layers), *warnings, *bounds.doubts()]
    if request.min_snr is None:  # which holds on all samples
        notes += saturated_samples(survey, recipe)
    notes += poor_outputs(survey.graph, findings, request)
    notes += offset_outputs(survey.graph, samples, found)
    accuracies = None
    if classes is not None:
        before, truth = chosen_classes(samples.outputs[0][found.rows]), classes[found.rows]
        accuracies = float((before == truth).mean()), float((found.classes == truth).mean())
    return Quantized(
        quantized,
        survey.graph,
        layers,
        choice.methods,
        len(survey.calibration.samples),
        measured,
        bool(held_out),
        findings,
        accuracies,
        notes,
    )
