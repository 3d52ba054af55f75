"""Turns a float graph into an integer one, by the values that it takes on some samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import Any, Literal, get_args

from micro_engine.errors import require
from micro_engine.graph import Graph, Quantization, verify
from micro_engine.graph.element_type import ElementType
from micro_engine.progress import tracked
from micro_engine.quantization.calibration import calibrate
from micro_engine.quantization.planning import Plan
from micro_engine.quantization.preparation import prepare
from micro_engine.quantization.rewriting import Layer, rewrite
from micro_engine.quantization.samples import checked

Mode = Literal["int8", "int16x8"]
Edges = Literal["float32", "int8", "int16"]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    reference: Graph  # the float graph after the same folding, so that its layers match
    layers: Sequence[Layer]

    @property
    def notes(self) -> list[str]:
        return [f"{each.node} stays float: {each.note}" for each in self.layers if each.note]


def quantize_graph(
    graph: Graph,
    samples: Iterable[Any],
    mode: str,
    io: str,
    int8_inputs: Mapping[int, Quantization] | None = None,
) -> Quantized:
    """`int8_inputs` has, by index, the quantisation that some inputs must get as int8."""
    for option, value, choices in (("mode", mode, get_args(Mode)), ("io", io, get_args(Edges))):
        require(value in choices, f"{option} is {value!r}, and must be {' or '.join(choices)}")
    reference = prepare(graph)
    with tracked(checked(samples, reference), "Calibrating", length_hint(samples)) as followed:
        statistics = calibrate(reference, followed)
    edges = {
        reference.inputs[index].tensor: ElementType("int8", quantization)
        for index, quantization in (int8_inputs or {}).items()
        if io == "int8"
    }
    plan = Plan(reference, statistics, dtype=mode.removesuffix("x8"), io=io, edges=edges)
    quantized, layers = rewrite(reference, plan)
    verify(quantized)
    return Quantized(quantized, reference, layers)
