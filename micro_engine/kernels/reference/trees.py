"""Tree ensembles, walked in the operator's own tables. The code suits any retrained ensemble."""

from collections.abc import Iterator
from dataclasses import replace

from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.trees import expected_steps
from micro_engine.kernels.rows import matching_rows
from micro_engine.ops.trees import Trees


def tree_ensemble(node: Node) -> Iterator[Candidate]:
    source, trees = node.inputs[0], Trees.of(node.inputs)
    (rows, features), width = source.shape, trees.leaves.shape[1]
    parameters = {"features": features, "trees": len(trees.roots), "width": width}
    steps = rows * expected_steps(trees)
    candidate = Candidate.of(
        "reference/tree_ensemble",
        "tree_ensemble",
        parameters | {"outputs": node.output.shape[1]},
        node.inputs,
        cycles=400 + 30 * steps + rows * len(trees.roots) * (20 + 12 * width),
        rows=matching_rows(rows, [source], node.output),
    )
    yield replace(candidate, visited_bytes=40 * steps)
