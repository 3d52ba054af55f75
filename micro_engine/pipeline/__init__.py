"""Pipelines: the steps from a sensor to the model, and from the model to an answer.

Each step adds ordinary nodes and states to the graph, so nothing after loading knows of steps.
"""

from dataclasses import replace

from micro_engine.errors import about, require
from micro_engine.graph import Graph
from micro_engine.pipeline.description import Pipeline, read_pipeline
from micro_engine.pipeline.splicing import Inlet, Outlet

__all__ = ["Pipeline", "add_pipeline", "read_pipeline"]


def add_pipeline(pipeline: Pipeline, model: Graph) -> Graph:
    """The steps before the model are added last first, since its input sets their shapes."""
    require(not (model.sensors or model.answers), "it has a pipeline already")
    graph, dropped = model, set[int]()
    for before in reversed(pipeline.before):
        with about(f"{pipeline.title}: {before.place}"):
            graph = before.step.attach(Inlet(graph, before.name, before.step.input))
    for after in pipeline.after:
        outlet = Outlet(graph, after.name, model, pipeline.folder)
        with about(f"{pipeline.title}: {after.place}"):
            after.step.attach(outlet)
        graph = outlet.finish()
        dropped |= set() if after.step.keep else outlet.taken
    kept = tuple(port for index, port in enumerate(graph.outputs) if index not in dropped)
    return replace(graph, outputs=kept)
