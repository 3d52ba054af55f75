"""Pipelines: the steps from a sensor to the model, and from the model to an answer.

Each step adds ordinary nodes and states to the graph, so nothing after loading knows of steps.
"""

from dataclasses import replace

from micro_engine.errors import about, require
from micro_engine.graph import Graph
from micro_engine.passes.prune import prune
from micro_engine.pipeline.description import Pipeline, read_pipeline
from micro_engine.pipeline.splicing import Inlet, Outlet

__all__ = ["Pipeline", "add_pipeline", "read_pipeline", "steps_before"]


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


def steps_before(pipeline: Pipeline, model: Graph) -> Graph:
    """A graph from the sensors' data to the model's inputs, without the model."""
    graph = _add_before(pipeline, replace(model, outputs=model.inputs))
    own = {state.current for state in model.states}
    return prune(replace(graph, states=tuple(s for s in graph.states if s.current not in own)))


def _add_before(pipeline: Pipeline, graph: Graph) -> Graph:
    """The last step is added first, since the model's input sets their shapes."""
    require(not (graph.sensors or graph.answers), "it has a pipeline already")
    for before in reversed(pipeline.before):
        with about(f"{pipeline.title}: {before.place}"):
            graph = before.step.attach(Inlet(graph, before.name, before.step.input))
    return graph
