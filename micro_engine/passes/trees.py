"""Makes one ensemble of decision trees that a file has apart.

An isolation forest is exported as a node for each tree, some 25 elementwise nodes after each, and a
sum. Those nodes depend on the leaf alone, so they are computed here for every leaf. The trees are
then joined. They are added in the same order as before, so the sum keeps its bits.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error
from micro_engine.graph import Array, Graph, Node, Tensor, evaluate_node
from micro_engine.ops.traits import traits_of
from micro_engine.ops.trees import MAX_NODES, Trees
from micro_engine.passes.prune import prune


def merge_trees(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.TreeEnsemble) for node in graph.nodes):
        return graph
    merged = _join_sums(prune(_fold_into_leaves(_test_picked_features(graph))))
    return graph if merged.nodes == graph.nodes else prune(merged)


def _with_trees(node: Node, trees: Trees, outputs: int, source: Tensor) -> Node:
    return replace(node, op=ops.TreeEnsemble(outputs), inputs=(source, *trees.tensors(node.name)))


def _test_picked_features(graph: Graph) -> Graph:
    """Trees test the features where they are, and not a copy of some of them."""
    producers, nodes = {each: node for node in graph.nodes for each in node.outputs}, []
    for node in graph.nodes:
        while isinstance(node.op, ops.TreeEnsemble) and (copy := producers.get(node.inputs[0])):
            trees, source = Trees.of(node.inputs), copy.inputs[0]
            is_gather = copy.op == ops.Gather(1) and copy.inputs[1].data is not None
            if is_gather and source.type.rank == 2 and copy.inputs[1].type.rank == 1:
                trees = trees._replace(features=copy.inputs[1].value[trees.features])
            elif not (traits_of(copy).keeps_order and source.type == copy.output.type):
                break
            node = _with_trees(node, trees, node.op.outputs, source)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


class _ByLeaf(NamedTuple):
    """A tensor whose elements for each row of features depend only on the leaf that it reaches."""

    tree: Node
    table: Array  # those elements, for each leaf


def _fold_into_leaves(graph: Graph) -> Graph:
    """Only where a single tensor of them is read by other nodes, so no tree is walked twice."""
    known: dict[Tensor, _ByLeaf] = {}
    members: dict[Node, list[Node]] = defaultdict(list)
    read = set(graph.results)
    for node in graph.nodes:
        if found := _by_leaf(node, known):
            known[node.output] = found
            members[found.tree].append(node)
        if not found or found.tree is node:
            read.update(node.inputs)
    folded = {}
    for tree, nodes in members.items():
        last, *others = [node for node in nodes if node.output in read] or [tree]
        table, rows = known[last.output].table, tree.output.shape[0]
        if (
            last is not tree
            and not others
            and last.output.type == replace(tree.output.type, shape=(rows, table.shape[1]))
        ):
            origins = dict.fromkeys(origin for node in nodes for origin in node.origins)
            trees = Trees.of(tree.inputs)._replace(leaves=table)
            node = replace(tree, outputs=last.outputs, origins=tuple(origins))
            folded[last] = _with_trees(node, trees, table.shape[1], tree.inputs[0])
    return replace(graph, nodes=tuple(folded.get(node, node) for node in graph.nodes))


def _by_leaf(node: Node, known: dict[Tensor, _ByLeaf]) -> _ByLeaf | None:
    computed = [each for each in node.inputs if each.data is None]
    sources = {known[each].tree if each in known else None for each in computed}
    tree = sources.pop() if len(sources) == 1 else None
    if (
        tree
        and (table := _for_each_leaf(node, [known[each].table for each in computed])) is not None
    ):
        return _ByLeaf(tree, table)
    if isinstance(node.op, ops.TreeEnsemble):
        trees = Trees.of(node.inputs)
        if len(trees.roots) == 1 and trees.leaves.shape[1] == node.op.outputs:
            return _ByLeaf(node, trees.leaves + np.float32(0))  # a sum starts at +0
    return None


def _for_each_leaf(node: Node, tables: list[Array]) -> Array | None:
    """The node's result if the rows of its computed inputs are those of `tables`."""
    traits, (leaves, width), given = traits_of(node), tables[0].shape, iter(tables)
    if any(each.type.quantization for each in (*node.inputs, *node.outputs)):
        return None
    if traits.keeps_order:
        return tables[0]
    if isinstance(node.op, ops.TreeEnsemble) and node.inputs[0].shape[1] == width:
        values, width = [tables[0], *Trees.of(node.inputs)], node.op.outputs
    elif traits.elementwise and all(
        each.type.size == (node.output.type.size if each.data is None else 1)
        for each in node.inputs
    ):
        values = [next(given) if each.data is None else each.value.ravel() for each in node.inputs]
    else:
        return None
    output = Tensor(node.name, replace(node.output.type, shape=(leaves, width)))
    try:
        return evaluate_node(replace(node, outputs=(output,)), values)[0]
    except Error:  # some leaf ends the run, as a divisor of zero does, and a table cannot do that
        return None


def _join_sums(graph: Graph) -> Graph:
    """An Add of an ensemble and one more tree is an ensemble."""
    reads = Counter([*graph.results, *(each for node in graph.nodes for each in node.inputs)])
    parts: dict[Tensor, list[Node]] = {}  # the ensembles of which each tensor is the sum
    sizes: dict[Tensor, int] = {}  # their splits and leaves
    for node in graph.nodes:
        if isinstance(node.op, ops.TreeEnsemble):
            trees = Trees.of(node.inputs)
            parts[node.output], sizes[node.output] = [node], len(trees.features) + len(trees.leaves)
        elif node.op == ops.Add() and all(
            each in parts and reads[each] == 1 for each in node.inputs
        ):
            first, second = node.inputs
            size = sizes[first] + sizes[second]
            if size <= MAX_NODES and _can_follow(parts[first][0], parts[second]):
                parts[node.output], sizes[node.output] = parts.pop(first) + parts.pop(second), size
    nodes = [
        _joined(node, found) if len(found := parts.get(node.outputs[0], [])) > 1 else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes))


def _can_follow(first: Node, others: list[Node]) -> bool:
    second = others[0]
    ours, theirs = Trees.of(first.inputs), Trees.of(second.inputs)
    return (
        len(others) == len(theirs.roots) == 1
        and (first.op, first.inputs[0]) == (second.op, second.inputs[0])
        and ours.leaves.shape[1] == theirs.leaves.shape[1]
    )


def _joined(total: Node, ensembles: list[Node]) -> Node:
    shifted, splits, leaves = [], 0, 0
    for trees in (Trees.of(node.inputs) for node in ensembles):
        children, roots = (
            each + np.where(each < 0, -leaves, splits) for each in (trees.children, trees.roots)
        )
        shifted.append(trees._replace(children=children, roots=roots))
        splits, leaves = splits + len(trees.features), leaves + len(trees.leaves)
    origins = dict.fromkeys(origin for node in (*ensembles, total) for origin in node.origins)
    trees = Trees(*map(np.concatenate, zip(*shifted, strict=True)))
    node = replace(total, origins=tuple(origins))
    return _with_trees(node, trees, total.output.shape[1], ensembles[0].inputs[0])
