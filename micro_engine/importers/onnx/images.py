"""ONNX's NCHW images and sliding windows, in the terms of our NHWC operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from micro_engine.errors import require
from micro_engine.graph import Shape, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice
from micro_engine.ops.window import MAX_REACH, Pair

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)

_Item = TypeVar("_Item")


def as_nhwc(context: NodeContext, tensor: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies an NHWC function to an NCHW image, or to an NCL sequence as an image of one row."""
    rank = tensor.type.rank
    require(rank in (3, 4), f"its input is {tensor.type}; only 1 or 2 spatial axes are supported")
    image = tensor if rank == 4 else composite.expand(context.emit, tensor, 2)
    result = context.transpose(apply(context.transpose(image, TO_NHWC)), TO_NCHW)
    return composite.reshape(context.emit, result, result.shape[:2] + result.shape[6 - rank :])


def channels_last(rule: Rule, context: NodeContext, count: int = 1) -> Tensor:
    """`rule`, for a node whose output and first `count` inputs have their channels last."""
    rank = context.input(0).type.rank
    require(rank >= 2, f"{context.input(0).type} has no axis of channels")
    order = 0, rank - 1, *range(1, rank - 1)
    moved = (context.transpose(context.input(index), order) for index in range(count))
    result = rule(context.on(*moved, *context.inputs[count:]))
    assert isinstance(result, Tensor)
    return context.transpose(result, (0, *range(2, rank), 1))


def pair(values: Sequence[_Item], idle: _Item) -> tuple[_Item, _Item]:
    """The vertical and the horizontal value. For a 1-D window, `idle` is the vertical one."""
    return (idle, *values)[-2], values[-1]


@dataclass(frozen=True)
class Sliding:
    """A window along one spatial axis, as a node's attributes give it."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    pads: Pair

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def auto_pad(context: NodeContext) -> str:
    mode = context.attribute("auto_pad", "NOTSET") or "NOTSET"
    expect_choice("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    return mode


def halves(total: int, mode: str) -> Pair:
    """Splits SAME padding into the amounts before and after."""
    small, large = max(total, 0) // 2, (max(total, 0) + 1) // 2
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def slidings(context: NodeContext, shape: Shape, taps: Sequence[int]) -> list[Sliding]:
    count, mode = len(shape) - 2, auto_pad(context)
    require(len(taps) == count > 0, f"a window of {list(taps)} does not fit {list(shape)}")
    strides, dilations = (
        context.listed(name, int, [1] * count) for name in ("strides", "dilations")
    )
    pads = context.listed("pads", int, [0] * 2 * count)
    require(
        min(*taps, *strides, *dilations) > 0, "its sizes, strides and dilations must be positive"
    )
    require(min(pads) >= 0, "padding cannot be negative")
    require(mode == "NOTSET" or not any(pads), "it has both pads and auto_pad")
    found = []
    for axis, (size, reach, stride, dilation) in enumerate(
        zip(shape[2:], taps, strides, dilations, strict=True)
    ):
        span, own = (reach - 1) * dilation + 1, (pads[axis], pads[count + axis])
        require(max(span, stride, *own) <= MAX_REACH, f"its window reaches over {MAX_REACH}")
        if mode.startswith("SAME"):
            own = halves((-(-size // stride) - 1) * stride + span - size, mode)
        found.append(Sliding(size, reach, stride, dilation, own))
    return found
