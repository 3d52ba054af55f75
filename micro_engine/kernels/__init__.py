"""Kernels: for each node, the ways in which a target can compute it.

`layers` reads the node, the microkernels in `isa` say which layers they accept, and `drivers`
makes a candidate of each such pair. `reference` has one more, in plain C, for every node.
"""

from micro_engine.errors import require
from micro_engine.graph import Node
from micro_engine.kernels import drivers, isa, reference
from micro_engine.kernels.candidate import Candidate, Packed
from micro_engine.kernels.cost import Cost
from micro_engine.kernels.layers import layers_of
from micro_engine.kernels.plugin import plugin
from micro_engine.ops.custom import CustomOperator
from micro_engine.targets import Target

__all__ = ["Candidate", "Cost", "Packed", "candidates"]


def candidates(node: Node, target: Target) -> list[Candidate]:
    """The reference kernel comes last, and accepts any values."""
    if isinstance(node.op, CustomOperator):
        return [plugin(node, node.op)]
    require(type(node.op) in reference.KERNELS, "no kernel computes it")
    found: list[Candidate] = []
    for layer in layers_of(node):
        for microkernel in isa.microkernels(layer, target):
            found += drivers.drive(layer, microkernel)
        found += drivers.accumulate(layer)
    return [*found, *reference.KERNELS[type(node.op)](node)]
