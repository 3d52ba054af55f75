"""Kernels: for each node, the ways in which a target can compute it.

`layers` reads the node, the microkernels in `isa` say which layers they accept, and `drivers`
makes a candidate of each such pair. `reference` has one more, in plain C, for every node.
"""

from collections.abc import Iterable
from dataclasses import replace

from micro_engine.errors import require
from micro_engine.graph import Node
from micro_engine.kernels import drivers, isa, reference
from micro_engine.kernels.best_class import WithBestClass, with_best_class
from micro_engine.kernels.candidate import Candidate, Packed
from micro_engine.kernels.cost import Cost
from micro_engine.kernels.drivers import fused
from micro_engine.kernels.fused import Fused
from micro_engine.kernels.layers import layers_of
from micro_engine.kernels.layers.four_bits import four_bit_layers, stores_nibbles
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.movement import Movement
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.plugin import plugin
from micro_engine.kernels.prototypes.movement import PLAIN_COPIER, Copier
from micro_engine.kernels.reference.convolution import on_nibbles
from micro_engine.ops.custom import CustomOperator
from micro_engine.ops.traits import traits_of
from micro_engine.targets import Target

__all__ = [
    "Candidate",
    "Cost",
    "Packed",
    "candidates",
    "copier_for",
    "stores_nibbles",
    "with_pitch",
]


def candidates(
    node: Node, target: Target, updatable: bool = False, as_bytes_too: bool = False
) -> list[Candidate]:
    """The reference kernel comes last, and accepts any values.

    A layer with four-bit weights has only the kernels that store those two to a byte, unless it is
    to be `updatable`. Among those, one that accepts any such weights is not value-dependent.
    `as_bytes_too` adds the others, since the code that unpacks can take more flash than it saves.
    """
    if isinstance(node.op, CustomOperator):
        return [plugin(node, node.op)]
    if isinstance(node.op, WithBestClass):
        producers = candidates(node.op.first, target, updatable, as_bytes_too)
        return [with_best_class(node.op, each) for each in producers]
    if isinstance(node.op, Fused) and node.op.pads:
        return [fused.padded(node.op, copier_for(node.op.first, target))]
    if isinstance(node.op, Fused):
        chain = node.op.epilogues
        producers = candidates(chain[0].first, target, updatable, as_bytes_too)
        return list(fused.with_epilogues(chain, producers))
    require(type(node.op) in reference.KERNELS, "no kernel computes it")
    if layers := _four_bit_layers(node, updatable):
        others = _as_stored(node, target) if as_bytes_too else []
        others = [replace(each, is_compact=True) for each in others]
        return [*_tuned(layers, target), *others, *on_nibbles(node)]
    return _as_stored(node, target)


def _as_stored(node: Node, target: Target) -> list[Candidate]:
    return [*_tuned(layers_of(node), target), *reference.KERNELS[type(node.op)](node)]


def _tuned(layers: Iterable[Layer], target: Target) -> list[Candidate]:
    found: list[Candidate] = []
    for layer in layers:
        for microkernel in isa.microkernels(layer, target):
            found += drivers.drive(layer, microkernel)
        found += drivers.accumulate(layer)
    return found


def _four_bit_layers(node: Node, updatable: bool) -> list[Layer]:
    return [] if updatable else list(four_bit_layers(node))


def copier_for(node: Node, target: Target) -> Copier:
    """The target's best copy of runs, for a kernel that stands in for one that moves data."""
    found = (each for each in isa.microkernels(Movement(node), target) if isinstance(each, Copier))
    return next(found, PLAIN_COPIER)


def with_pitch(node: Node, target: Target, updatable: bool = False) -> list[Candidate]:
    """For a node whose output has been given more channels than it computes: the kernels, if any,
    that write the first ones of each pixel and leave the others. A driver's clamp would not, and
    whether an int8 activation needs one depends on the output's scale and zero point."""
    if not traits_of(node).has_filters:
        return []
    found = []
    for layer in _four_bit_layers(node, updatable) or layers_of(node):
        may_clamp = layer.output.dtype == "int8" and layer.activation != "none"
        if not isinstance(layer, Gemm) or (may_clamp and layer.bounds != layer.output.limits):
            continue
        found += [
            replace(
                candidate,
                rows=replace(candidate.rows, has_gaps=True),
                value_dependent=candidate.value_dependent or may_clamp,
            )
            for microkernel in isa.microkernels(layer, target)
            if getattr(microkernel, "has_pitch", False)
            for candidate in drivers.drive(layer, microkernel)
        ]
    return found
