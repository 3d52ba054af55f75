"""Applies `--input-value` to a graph. An importer does that itself, before it translates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy.typing as npt

from micro_engine import ops
from micro_engine.errors import about
from micro_engine.graph import Draft, Graph, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.graph.pinning import pin, unpinned


def pin_inputs(values: Mapping[str, npt.ArrayLike], graph: Graph) -> Graph:
    """Folds what the constants decide, and keeps only the branches that they take."""
    if not values:
        return graph
    inputs, draft = pin(graph.inputs, values), Draft()
    arguments = [*(port.tensor for port in inputs), *(state.current for state in graph.states)]
    results = _rebuild(draft, graph, arguments)
    outputs, following = results[: len(graph.outputs)], results[len(graph.outputs) :]
    return replace(
        graph,
        inputs=unpinned(inputs),
        outputs=tuple(p._replace(tensor=t) for p, t in zip(graph.outputs, outputs, strict=True)),
        nodes=draft.needed_for(results),
        states=tuple(s._replace(next=t) for s, t in zip(graph.states, following, strict=True)),
    )


def _rebuild(draft: Draft, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Adds the graph's nodes to `draft`, on these arguments, and gives its results."""
    new = dict(zip(graph.arguments, arguments, strict=True))
    for node in graph.nodes:
        inputs = [new.get(each, each) for each in node.inputs]
        outputs: Sequence[Tensor]
        if isinstance(node.op, ops.If) and inputs[0].data is not None:
            taken = list(subgraphs(node).values())[not inputs[0].value.item()]
            outputs = _rebuild(draft, taken, inputs[1:])
        else:
            with about(str(node)):
                outputs = draft.add(
                    node.op,
                    inputs,
                    name=node.name,
                    origins=node.origins,
                    quantization=node.outputs[0].type.quantization,
                    labels=[(each.name, each.source) for each in node.outputs],
                )
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(each, each) for each in graph.results]
