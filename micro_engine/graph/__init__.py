"""The graph: its tensors and nodes, its NumPy reference evaluation, and its verifier."""

from micro_engine.graph.draft import Draft, Emitter
from micro_engine.graph.evaluation import Evaluator, evaluate_node, trace
from micro_engine.graph.graph import (
    BuiltIn,
    Graph,
    Node,
    Operator,
    Origin,
    Port,
    SourceOutput,
    State,
    Tensor,
)
from micro_engine.graph.roles import Answer, Sensor
from micro_engine.graph.types import Array, Quantization, Shape, TensorType
from micro_engine.graph.verifier import verify

__all__ = [
    "Answer",
    "Array",
    "BuiltIn",
    "Draft",
    "Emitter",
    "Evaluator",
    "Graph",
    "Node",
    "Operator",
    "Origin",
    "Port",
    "Quantization",
    "Sensor",
    "Shape",
    "SourceOutput",
    "State",
    "Tensor",
    "TensorType",
    "evaluate_node",
    "trace",
    "verify",
]
