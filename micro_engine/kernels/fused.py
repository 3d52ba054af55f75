"""Two nodes as one kernel, so that the tensor between them needs no buffer and no call of its own.

Each half computes just what it would alone, so no bit changes. These operators exist only within
lowering: no graph that is saved or dumped has one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from micro_engine import ops
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.kernels import isa
from micro_engine.kernels.layers import layers_of
from micro_engine.kernels.layers.elementwise import ChannelPrelu, Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.ops.traits import traits_of
from micro_engine.targets import Target

_MOST_EPILOGUES = 4  # of one layer: each chain is code of its own, and its pairs nest


@dataclass(frozen=True, eq=False)
class Fused:
    """`first`, and then the elementwise `second`, which reads its result as `between`."""

    first: Node
    between: Tensor
    second: Elementwise
    microkernel: Microkernel  # for `second`
    constants: Array  # what that packs

    @property
    def pads(self) -> bool:
        """Whether `first` pads an operand's channels. If not, `second` is its epilogue."""
        return isinstance(self.first.op, ops.Pad)

    @property
    def epilogues(self) -> list["Fused"]:
        """The pairs that put an epilogue on one layer, from the innermost to this one."""
        if self.pads:
            return []
        return [*(self.first.op.epilogues if isinstance(self.first.op, Fused) else ()), self]

    @property
    def others(self) -> list[Tensor]:
        """The operands of `second` that do not come from `first`."""
        return [tensor for tensor in self.second.operands if tensor is not self.between]

    def node(self) -> Node:
        first, second = self.first, self.second.node
        layers = (second, first) if self.pads else (first, second)
        origins = tuple(dict.fromkeys(origin for each in layers for origin in each.origins))
        return Node(layers[0].name, self, (*first.inputs, *self.others), second.outputs, origins)

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        return (self.second.output,)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        first, second = self.first, self.second.node
        (result,) = first.op.evaluate(first, *values[: len(first.inputs)])
        known = {each: each.data for each in second.inputs if each.data is not None}
        known |= zip(node.inputs, values, strict=True)
        known[self.between] = result.reshape(self.between.shape)
        return second.op.evaluate(second, *(known[each] for each in second.inputs))


def fuse(first: Node, between: Tensor, second: Node, target: Target) -> Node | None:
    """None unless the target has a microkernel for `second` that takes whole runs of elements."""
    if not (_pads_channels(first, between) or _takes_an_epilogue(first)):
        return None
    size, unit = between.type.size, between.type.element_bytes
    found = [
        (layer, microkernel)
        for layer in layers_of(second)
        if isinstance(layer, Elementwise)
        # The output counts too: a row and a column of one size are broadcast to a square.
        and all(
            (each.type.size, each.type.element_bytes) == (size, unit)
            for each in (*layer.operands, second.output)
        )
        and between in layer.operands
        and not (isinstance(layer, ChannelPrelu) and first.output.shape[-1] % layer.channels)
        for microkernel in isa.microkernels(layer, target)
        if isinstance(microkernel, Microkernel)
    ]
    for layer, microkernel in sorted(found, key=lambda pair: pair[1].cycles):
        constants = microkernel.constants()
        if constants is not None:
            fused = Fused(first, between, layer, microkernel, constants)
            return fused.node() if len(fused.others) == 1 or not fused.pads else None
    return None


def _takes_an_epilogue(node: Node) -> bool:
    """Not a node that may be a view, for which the epilogue would only add a copy."""
    if isinstance(node.op, Fused):
        return len(node.op.epilogues) < _MOST_EPILOGUES
    traits = traits_of(node)
    computes = traits.has_filters or (traits.elementwise and not traits.keeps_order)
    return computes and len(node.outputs) == 1


def _pads_channels(node: Node, between: Tensor) -> bool:
    if not isinstance(node.op, ops.Pad) or between.shape != node.output.shape:
        return False
    *outer, channels = node.op.amounts or [(0, 0)]
    return any(channels) and not any(map(any, outer))
