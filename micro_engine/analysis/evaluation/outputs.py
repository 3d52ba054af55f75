"""Runs a model's C on the host, and tells what kind of answer its output is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine import ops
from micro_engine.compiler import Model, Source, compile
from micro_engine.errors import require
from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.loading import import_model
from micro_engine.passes.float_ports import float32_ports
from micro_engine.pipeline import read_pipeline, steps_before
from micro_engine.progress import tracked
from micro_engine.runners import Engine
from micro_engine.runners.values import dequantize

# "index" is the number of a class, and "triggers" has a 0 or a 1 for each of a pipeline's.
Kind = Literal["values", "probability", "index", "triggers"]

_CONVERSIONS = (ops.Reshape, ops.Cast, ops.Quantize, ops.Dequantize)


@dataclass(frozen=True)
class Output:
    """The output that is scored, or all the triggers."""

    kind: Kind
    indices: tuple[int, ...]
    shape: tuple[int, ...]
    count: int = 0  # of the classes that an index chooses among; 0 if the graph does not show it
    names: tuple[str, ...] = ()  # of those classes, or of the triggers
    numbers: tuple[int, ...] = ()  # what it gives for each class, if that is not its index

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def scored_output(graph: Graph, wants_classes: bool) -> Output:
    """A pipeline's answer if there is one, since that is what the firmware acts on."""
    by_port = {answer.port: answer for answer in graph.answers if answer.is_from_step}
    answers = {at: by_port[p.name] for at, p in enumerate(graph.outputs) if p.name in by_port}
    require(
        all(each.kind != "boxes" for each in answers.values()),
        "its answer is boxes, and only classes, regressions and anomaly scores are evaluated",
    )
    if not wants_classes:
        require(
            0 not in answers,
            "its pipeline drops the model's own output; set keep = true in the step after it",
        )
        answers = {}
    for at, answer in answers.items():
        if answer.kind == "classes":
            return Output("index", (at,), (1,), _choices(graph, at), answer.labels)
    if triggers := {at: each for at, each in answers.items() if each.kind == "trigger"}:
        names = tuple("".join(each.labels) or f"output {at}" for at, each in triggers.items())
        return Output("triggers", tuple(triggers), (len(triggers),), names=names)
    type_, node = graph.outputs[0].tensor.type, _maker(graph, graph.outputs[0].tensor)
    if type_.size == 1 and "float" not in type_.dtype and not type_.quantization:
        for answer in graph.answers:
            if answer.port == graph.outputs[0].name:  # text, as an index into the file's labels
                return Output("index", (0,), (1,), len(answer.labels), answer.labels)
        if numbers := _listed_labels(node):
            return Output("index", (0,), (1,), len(numbers), tuple(map(str, numbers)), numbers)
        return Output("index", (0,), (1,), 2 if type_.dtype == "bool" else _choices(graph, 0))
    is_sigmoid = node and isinstance(node.op, ops.Unary) and node.op.function == "logistic"
    return Output("probability" if is_sigmoid else "values", (0,), type_.shape)


def run_output(
    model: Model, output: Output, inputs: Sequence[Array], streams: Sequence[range]
) -> Array:
    """A row of real values for each run."""
    values = run_on_host(model, output.indices, inputs, streams)
    if output.numbers:
        return np.asarray((values == output.numbers).argmax(1, keepdims=True), np.float64)
    return values[:, : output.size]  # of a `top_k`'s classes, the best


def run_on_host(
    model: Model, indices: Sequence[int], inputs: Sequence[Array], streams: Sequence[range]
) -> Array:
    if model._program.target.core:
        model = compile(model._graph, name=model.name, target="host")
    fresh, results, infos = {runs.start for runs in streams}, [], model.outputs
    with tracked(range(len(inputs[0])), "Running") as runs, Engine(model) as engine:
        for run in runs:
            if run in fresh:
                engine.reset_state()
            engine._give([values[run] for values in inputs])
            engine.run()
            results.append([engine.get_output_data(index).ravel() for index in indices])
    columns = zip(zip(*results, strict=True), indices, strict=True)
    real = [dequantize(np.stack(column), infos[index]) for column, index in columns]
    return np.concatenate(real, axis=1, dtype=np.float64)


def front_end(model: Model, source: Source | Model) -> Model | None:
    """The pipeline's steps before the model as a model of their own, or None if there are none.

    An autoencoder reconstructs what they give it, and not the sensor's data.
    """
    options, graph = model._options, model._graph
    pipeline = None if options.pipeline is None else read_pipeline(options.pipeline)
    if not (pipeline and pipeline.before and not options.streaming):
        # Of the steps, only `normalize` leaves no sensor behind.
        is_normalized = any(port.tensor.name == "normalize/input" for port in graph.inputs)
        require(
            not (graph.sensors or is_normalized),
            "a reconstruction error needs the model's own input; give the model and its "
            "--pipeline apart, and no --streaming",
        )
        return None
    file = source._file if isinstance(source, Model) else source
    require(file, "a reconstruction error needs the model's own input; give its file or graph")
    assert file is not None
    bare, _ = float32_ports(import_model(file, replace(options, pipeline=None, input_type=None)))
    return compile(steps_before(pipeline, bare), target="host", input_type=options.input_type)


def _maker(graph: Graph, tensor: Tensor) -> Node | None:
    """The node that computes `tensor`, before any change of its shape or type."""
    makers = {output: node for node in graph.nodes for output in node.outputs}
    while (node := makers.get(tensor)) and isinstance(node.op, _CONVERSIONS):
        tensor = node.inputs[0]
    return node


def _listed_labels(node: Node | None) -> tuple[int, ...]:
    """The numbers among which the node picks, as scikit-learn does if its classes are 1 to 6."""
    table = node.inputs[0].data if node and isinstance(node.op, ops.Gather) else None
    return () if table is None else tuple(dict.fromkeys(table.ravel().tolist()))


def _choices(graph: Graph, output: int) -> int:
    node = _maker(graph, graph.outputs[output].tensor)
    if node and isinstance(node.op, ops.Reduce) and node.op.function in ("argmax", "argmin"):
        return node.inputs[0].type.size
    return node.inputs[0].shape[-1] if node and isinstance(node.op, ops.TopK) else 0
