"""How the quantiser treats each operator, derived from the operator's traits.

Which integer types an operator supports is not listed here: its `infer` refuses the others.
"""

from collections.abc import Sequence
from enum import Enum, auto

from micro_engine import ops
from micro_engine.graph import Node, Quantization, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.traits import OutputScale, data_inputs, traits_of
from micro_engine.quantization.element_types import Range


class Role(Enum):
    COMPUTES = auto()  # its output has quantisation parameters of its own
    PICKS = auto()  # as SHARES, and a clamp on its output applies to its inputs too
    SHARES = auto()  # its inputs and its output share quantisation parameters
    READS = auto()  # it gives bools or indices, and reads integers where its inputs have them
    HOLDS = auto()  # it has subgraphs
    CONVERTS = auto()  # it converts to or from a part of the model that is integer already
    FLOAT = auto()  # it has no integer form


_ROLES = {
    OutputScale.UNKNOWN: Role.FLOAT,
    OutputScale.KEPT: Role.SHARES,
    OutputScale.FREE: Role.COMPUTES,
    OutputScale.FIXED: Role.COMPUTES,
    OutputScale.CONVERTED: Role.CONVERTS,
    OutputScale.NONE: Role.READS,
}
# Functions that stay float although they have an integer form, with the reason.
HAZARDS = {
    "div": "a divisor that is rounded to zero would end the run",
    **dict.fromkeys(("equal", "not_equal"), "rounding would change which values are equal"),
}
POLES = ("log", "rsqrt")  # infinite at 0
# Beyond these inputs a function is flat, to within a step of its output.
SLOPES = {"logistic": Range(-8, 8), "tanh": Range(-4, 4), "hard_swish": Range(low=-3)}
BOUNDS = {"logistic": Range(0, 1), "tanh": Range(-1, 1)}  # of the results
GATE_LIMIT = 8  # at which an integer LSTM saturates each of its two terms, and then their sum
SOFTMAX_REACH = 16  # a logit this far below the greatest of its row gives a probability of 0


def function_of(node: Node) -> str:
    return traits_of(node).function


def is_embedding(node: Node) -> bool:
    """Whether the node picks rows of a table, of which calibration may have seen only some."""
    return isinstance(node.op, ops.Gather)


def is_table(node: Node) -> bool:
    """Whether it is an embedding whose table is constant, and so takes a type as weights do."""
    return is_embedding(node) and node.inputs[0].data is not None


def around_suppression(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that decode a suppression's boxes or handle its results, which all stay float.

    Rounding would move the boxes, and blur class numbers and the marks of unused rows.
    """
    suppressions = [node for node in nodes if isinstance(node.op, ops.NonMaxSuppression)]
    origins = {origin for node in suppressions for origin in node.origins}
    results, found = {node.output for node in suppressions}, set()
    for node in nodes:
        follows = not (results.isdisjoint(node.inputs) or traits_of(node).has_filters)
        results.update(node.outputs if follows else ())
        if (follows or not origins.isdisjoint(node.origins)) and node not in suppressions:
            found.add(node)
    return found


def role_of(node: Node) -> Role:
    if subgraphs(node):
        return Role.HOLDS
    traits = traits_of(node)
    if (traits.moves_data or traits.min_max) and not is_embedding(node):
        return Role.PICKS
    return _ROLES[traits.output_scale]


def signals(node: Node) -> list[Tensor]:
    """The float inputs that are quantised by their range: not filters, biases or coordinates."""
    return [tensor for tensor in data_inputs(node) if tensor.dtype == "float32"]


def prescribed_type(node: Node, dtype: str) -> ElementType | None:
    """The output's element type, if the operator's integer arithmetic allows just one."""
    squashes = dtype == "int16" and function_of(node) in ("logistic", "tanh")
    if not (squashes or traits_of(node).output_scale is OutputScale.FIXED):
        return None
    source = ElementType(dtype, Quantization.per_tensor(1)).type((1,))
    return ElementType.of(node.op.infer([Tensor(node.inputs[0].name, source)], None)[0])
