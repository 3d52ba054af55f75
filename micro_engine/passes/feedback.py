"""Turns pairs of an output and an input into state, for streaming models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Graph, Port, State, Tensor
from micro_engine.ops.operands import agree
from micro_engine.spelling import nearest


def feed_back(pairs: Mapping[str, str], graph: Graph) -> Graph:
    """`pairs` maps an output to the input that it feeds on the next run. States start at real 0."""
    if not pairs:
        return graph
    require(len(set(pairs.values())) == len(pairs), "--state feeds one input from two outputs")
    states = list(graph.states)
    for output, input_ in pairs.items():
        following = _find("output", output, graph.outputs)
        current = _find("input", input_, graph.inputs)
        mine, theirs = following.type.quantization, current.type.quantization
        require(
            (following.dtype, following.shape) == (current.dtype, current.shape),
            f"output {output!r} is {following.type}, and cannot be the state of input {input_!r}, "
            f"which is {current.type}",
        )
        require(
            not (mine and theirs) or agree(mine, theirs),
            f"output {output!r} has {mine}, but input {input_!r} has {theirs}",
        )
        initial = np.full(current.shape, current.type.zero_point, current.dtype)
        states.append(State(current, following, initial))
    outputs = tuple(port for port in graph.outputs if port.name not in pairs)
    require(outputs, "--state leaves the model without an output")
    inputs = tuple(port for port in graph.inputs if port.name not in pairs.values())
    return replace(graph, inputs=inputs, outputs=outputs, states=tuple(states))


def _find(kind: str, name: str, ports: Sequence[Port]) -> Tensor:
    tensors = dict(ports)
    require(name in tensors, f"it has no {kind} {name!r} for --state{nearest(name, tensors)}")
    return tensors[name]
