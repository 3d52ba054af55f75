"""Models that do nothing, so that a test sees what a pipeline's steps do."""

import numpy as np

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.loading import import_model
from micro_engine.options import Options
from tests.support.graphs import Sketch, variable


def passing(shape, dtype="float32", scale=None, zero_point=0):
    """A model whose output is its input."""
    sketch = Sketch()
    sketch.add(ops.Reshape(tuple(shape)), variable(shape, dtype, scale, zero_point))
    return sketch.graph()


def loaded(model, **options) -> me.Graph:
    return import_model(model, Options(**options))


def with_steps(model, *before, after=()):
    return loaded(model, pipeline={"before": list(before), "after": list(after)})


def stream(graph, samples, output=0):
    """One output of the NumPy reference for each sample, with state carried."""
    evaluate, (_, input_) = Evaluator(graph), graph.inputs[0]
    given = np.asarray(samples, input_.dtype).reshape(-1, *input_.shape)
    return np.stack([evaluate(each)[output] for each in given])
