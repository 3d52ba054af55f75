"""Profiles models whose weights have a zero point, beside the same models with int8 weights.

python benchmarks/zero_points.py MODEL... [--target cortex-m4]...
"""

import argparse
from dataclasses import replace

import numpy as np

import micro_engine as me
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.traits import traits_of


def clipped(node: Node) -> Node:
    """The layer with its few weights beyond int8 clipped, which keeps the work and the ranges."""
    if not traits_of(node).has_filters or node.inputs[0].dtype != "int8":
        return node
    source, weights, *bias = node.inputs
    values = np.clip(weights.value, -127, 127).astype(np.int8)
    narrow = Tensor.constant(weights.name, values, weights.type.quantization)
    return replace(node, inputs=(source, narrow, *bias))


def compare(graph: Graph, target: str) -> str:
    twin = replace(graph, nodes=tuple(map(clipped, graph.nodes)))
    ours, int8 = (me.profile(each, target=target) for each in (graph, twin))
    assert ours.flash and int8.flash, "the target must be a core"
    cycles = f"{ours.cost / 1e6:.2f} | {ours.cost / int8.cost:.2f}"
    return f"| {graph.name} | {target} | {cycles} | {ours.flash / int8.flash:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--target", action="append")
    arguments = parser.parse_args()
    print("| model | target | M cycles | of int8's | flash, of int8's |\n|---|---|--:|--:|--:|")
    for graph in map(me.load, arguments.models):
        for target in arguments.target or ("cortex-m4", "cortex-m55", "cortex-m0plus"):
            print(compare(graph, target))


if __name__ == "__main__":
    main()
