"""Pipelines: the steps from a sensor to the model, and from the model to an answer.

Each step adds ordinary nodes and states to the graph, so nothing after loading knows of steps.
"""

from dataclasses import replace

from micro_engine.errors import about, require
from micro_engine.graph import Graph, Quantization
from micro_engine.passes.prune import prune
from micro_engine.pipeline.description import Pipeline, read_pipeline
from micro_engine.pipeline.splicing import Inlet, Outlet, find_port
from micro_engine.pipeline.step import Timing

__all__ = ["Pipeline", "add_pipeline", "int8_inputs", "read_pipeline", "steps_before", "timing"]


def add_pipeline(pipeline: Pipeline, model: Graph) -> Graph:
    graph, dropped = _add_before(pipeline, model), set[int]()
    for after in pipeline.after:
        outlet = Outlet(graph, after.name, model, pipeline.folder)
        with about(f"{pipeline.title}: {after.place}"):
            after.step.attach(outlet)
        graph = outlet.finish()
        dropped |= set() if after.step.keep else outlet.taken
    kept = tuple(port for index, port in enumerate(graph.outputs) if index not in dropped)
    return replace(graph, outputs=kept)


def timing(pipeline: Pipeline, model: Graph) -> Timing:
    """For --streaming: how the steps move along the model's one input."""
    for before in pipeline.before:
        with about(f"{pipeline.title}: {before.place}"):
            index = find_port("input", model.inputs, before.step.input)
            if (found := before.step.timing(model.inputs[index].tensor.type)) != Timing():
                return found
    return Timing()


def int8_inputs(pipeline: Pipeline, model: Graph) -> dict[int, Quantization]:
    """For `quantize`: by index, the scales and zero points that the steps prescribe."""
    last = {find_port("input", model.inputs, each.step.input): each for each in pipeline.before}
    return {at: found for at, each in last.items() if (found := each.step.int8_quantization())}


def steps_before(pipeline: Pipeline, model: Graph) -> Graph:
    """A graph from the sensors' data to the model's inputs, without the model."""
    graph = _add_before(pipeline, replace(model, outputs=model.inputs))
    own = {state.current for state in model.states}
    return prune(replace(graph, states=tuple(s for s in graph.states if s.current not in own)))


def _add_before(pipeline: Pipeline, graph: Graph) -> Graph:
    """The last step is added first, since the model's input sets their shapes."""
    has_steps = [each.is_from_step for each in graph.answers]
    has_steps += [each.kind != "hops" for each in graph.sensors]
    require(not any(has_steps), "it has a pipeline already")
    has_state = bool(graph.states)
    for before in reversed(pipeline.before):
        with about(f"{pipeline.title}: {before.place}"):
            graph = before.step.attach(Inlet(graph, before.name, before.step.input, has_state))
    return graph
