"""Rules for the pools that ONNX Runtime saves with their channels in blocks, as NCHWc.

A blocked tensor is held as plain NCHW here, so only what works alike in both layouts may read it.
Its convolutions have no rule: their weights are in blocks too, of a size that the file omits.
"""

from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx import pooling
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.images import TO_NCHW, TO_NHWC

DOMAIN = "com.microsoft.nchwc."
REMEDY = (
    "The model was optimised for one processor. "
    "Save it from ONNX Runtime at the level ORT_ENABLE_EXTENDED, or use the original."
)
_IN_ANY_LAYOUT = (
    *("Add", "Concat", "Gelu", "HardSigmoid", "Mul", "Relu", "Sigmoid", "Sum", "Tanh"),
    *("com.microsoft.Gelu", "com.microsoft.QuickGelu"),
)


def follow(context: NodeContext) -> None:
    """Notes the node's outputs if they are blocked, and refuses it if it would see the blocks."""
    node, blocked = context.node, context.scope.notes.blocked
    if node.kind.startswith(DOMAIN) or not blocked.isdisjoint(node.inputs):
        is_known = node.kind.startswith(DOMAIN) or node.kind in _IN_ANY_LAYOUT
        require(is_known, f"its input has its channels in blocks. {REMEDY}")
        if node.kind != f"{DOMAIN}ReorderOutput":
            blocked.update(filter(None, node.outputs))


def _image(context: NodeContext) -> Tensor:
    image = context.input(0)
    require(image.type.rank == 4, f"{image.type} is not an image")
    return image


def reorder_input(context: NodeContext) -> Tensor:
    image = _image(context)
    return context.transpose(image, TO_NCHW) if context.attribute("channels_last", 0) else image


def reorder_output(context: NodeContext) -> Tensor:
    image, channels = _image(context), context.required("channels", int)
    require(image.shape[1] == channels, f"{image.type} does not have {channels} channels")
    return context.transpose(image, TO_NHWC) if context.attribute("channels_last", 0) else image


def average_pool(context: NodeContext) -> Tensor:
    """Where a window overhangs the padding, this kernel need not give the standard's mean."""
    may_differ = context.attribute("ceil_mode", 0) and context.attribute("count_include_pad", 0)
    require(not may_differ, f"it has both ceil_mode and count_include_pad. {REMEDY}")
    return pooling.average_pool(context)


_KINDS: dict[str, Rule] = {
    "AveragePool": average_pool,
    "ReorderInput": reorder_input,
    "ReorderOutput": reorder_output,
    **{kind: pooling.RULES[kind] for kind in ("GlobalAveragePool", "GlobalMaxPool", "MaxPool")},
}
RULES = {DOMAIN + kind: rule for kind, rule in _KINDS.items()}
