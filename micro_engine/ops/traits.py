"""Operator traits: what passes and lowering may assume of a node without knowing its class.

Each trait is a promise that permits some rewrite, and each default promises nothing. So an operator
that declares no traits, as every plug-in, is left as it is. tests/ops/test_traits.py holds each
declared trait to the operator's NumPy reference.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from micro_engine.graph import BuiltIn, Node, Operator, Shape, Tensor
from micro_engine.ops.window import Window

Places = tuple[tuple[int, ...], ...]  # for each axis, the stored axes that make it, slowest first


class OutputScale(Enum):
    """Where the scale and zero point of an operator's output come from, when it is quantised."""

    UNKNOWN = auto()  # no integer form is known, so `quantize` leaves the operator in float
    KEPT = auto()  # the data inputs: it copies, picks or averages stored values, unscaled
    FREE = auto()  # the model: it requantises to whichever it is asked for
    FIXED = auto()  # the operator: its integer arithmetic allows just one, which `infer` gives
    CONVERTED = auto()  # the model, and changing the number type is all that the operator does
    NONE = auto()  # nowhere: it compares values, and gives bools or indices


@dataclass(frozen=True)
class Traits:
    """The promises of one node. Channels are always the last axis of a tensor."""

    # How many of the leading inputs are data, or None for all. The rest are parameters, such as
    # filters, a table or indices.
    data_count: int | None = None
    # Each output element is one and the same function of the data elements at its position, after
    # broadcasting, and any parameters are constants. Where the kernel would end the run with a
    # status, the reference raises `Error`.
    elementwise: bool = False
    # There is one data input, and output channel c is computed from its channel c and no other.
    # No value is filled in, except the zero padding of a layer with filters.
    channelwise: bool = False
    # Raising a data element never lowers an output element.
    monotone: bool = False
    # Each output element is a copy of a data element, or is real zero or `fill_value`. Positions
    # and indices decide which, never the values that are copied.
    moves_data: bool = False
    # The stored value that the operator fills in, from its field `value`. That field takes any
    # stored value, or None for real zero.
    fill_value: float | None = None
    # There is one input, and each output element is a copy of a different element of it.
    copies_once: bool = False
    # The output holds the bytes of the one input, in their order. Its quantisation may differ.
    keeps_order: bool = False
    # The output is the one input with its axes permuted: axis i is the input's `permutation[i]`.
    permutation: tuple[int, ...] | None = None
    # The operator works along these axes of its data, and alike at every index of the others, so
    # `with_layout` can adapt it to any layout. The output has the data's axes, or all but these.
    axes: tuple[int, ...] | None = None
    # But for float rounding, the order of the data elements along `axes` does not matter.
    any_order: bool = False
    # The output stands for the real numbers of the one input, rounded and saturated to its type.
    keeps_real_values: bool = False
    # Sets of tensors, of the node and of its subgraphs, in which one value is handed from tensor to
    # tensor. All in a set have one type, so none can be quantised without the others.
    ties: tuple[tuple[Tensor, ...], ...] = ()
    # Each output element is the least or the greatest of some data elements and constants.
    min_max: bool = False
    # The output is the first input with a part overwritten, so both should share one buffer.
    updates_in_place: bool = False
    # Input 1 holds constant filters, one for each output channel along its first axis, and input 2,
    # if there is one, their biases. Before its activation, the output is linear in input 0. The
    # field `dtype` names the type of an integer output, if it is not the input's.
    has_filters: bool = False
    # The operator ends with the clamp that its fields `activation` and `finite` name, and takes any
    # such clamp.
    has_activation: bool = False
    # The receptive field: an output pixel depends only on this window of the NHWC input.
    window: Window | None = None
    # It works frame by frame on a signal, and a frame costs far more than a call. So a depth-first
    # run around it is worth trying even where time counts for more than RAM.
    by_frames: bool = False
    output_scale: OutputScale = OutputScale.UNKNOWN
    # For a family of operators, the member: a key of `FUNCTIONS` in the family's module.
    function: str = ""


DATA_MOVEMENT = Traits(moves_data=True, monotone=True, output_scale=OutputScale.KEPT)
POINTWISE = Traits(data_count=1, elementwise=True, channelwise=True)  # a function of one tensor


class Primitive(BuiltIn):
    """The base class of the operators in `micro_engine.ops`."""

    def traits(self, node: Node) -> Traits:
        """They may depend on the operator's fields, and on the types of the node's tensors."""
        return Traits()

    def with_layout(self, node: Node, places: Places, shape: Shape) -> Operator:
        """This operator for data that is stored with `shape`, its axis i in the axes `places[i]`.

        Each operator that declares `Traits.axes` defines this. Each of those axes is one stored
        axis, unless it declares `any_order` too.
        """
        raise NotImplementedError


def traits_of(node: Node) -> Traits:
    """A plug-in is not asked, so its author may use any name for a field or a method."""
    return node.op.traits(node) if isinstance(node.op, Primitive) else Traits()


def with_layout(node: Node, places: Places, shape: Shape) -> Operator:
    """`Primitive.with_layout`, for a node that declares `Traits.axes`."""
    assert isinstance(node.op, Primitive)
    return node.op.with_layout(node, places, shape)


def data_inputs(node: Node) -> tuple[Tensor, ...]:
    return node.inputs[: traits_of(node).data_count]


def axis_after(node: Node, source: Shape, axis: int) -> int | None:
    """Where an axis of its data is in the output, if the node just moves or ignores it."""
    traits, output = traits_of(node), node.outputs[0].shape
    if traits.permutation:
        return traits.permutation.index(axis)
    if traits.keeps_order:
        return same_axis(source, axis, output)
    if traits.axes is None or axis in traits.axes:
        return None
    return axis if len(output) == len(source) else axis - sum(each < axis for each in traits.axes)


def same_axis(source: Shape, axis: int, output: Shape) -> int | None:
    """The axis of `output` that has the same size, and as many elements before it."""
    wanted = math.prod(source[:axis]), source[axis]
    found = (at for at, size in enumerate(output) if (math.prod(output[:at]), size) == wanted)
    return next(found, None)


def quantizes(node: Node) -> bool:
    """Whether all that the node does is to quantise, or to requantise."""
    return traits_of(node).keeps_real_values and node.output.dtype != "float32"


def dequantizes(node: Node) -> bool:
    """Whether all that the node does is to give its input's real values in float32."""
    return traits_of(node).keeps_real_values and node.output.dtype == "float32"


def with_fields(node: Node, **fields: object) -> Node:
    """`node` with other values for those fields of its operator."""
    op: Any = node.op
    return replace(node, op=replace(op, **fields))
