"""The rule for Einsum, which becomes transposes, sums and matrix products."""

import math
import re
from string import ascii_letters
from typing import NamedTuple

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.layers import product
from micro_engine.ops import composite

_SUBSCRIPTS = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
_ELLIPSIS = "0123456789"  # labels for the axes that "..." stands for, which line up at the right


class _Term(NamedTuple):
    tensor: Tensor
    labels: str

    def sizes(self, labels: str) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def grouped(self, context: NodeContext, *groups: str) -> Tensor:
        """The tensor, transposed and reshaped to have one axis for each group of labels."""
        moved = context.transpose(
            self.tensor, [self.labels.index(each) for each in "".join(groups)]
        )
        return composite.reshape(context.emit, moved, [math.prod(self.sizes(g)) for g in groups])


def einsum(context: NodeContext) -> Tensor:
    terms, wanted = _parse(context)
    result = terms[0]
    for count, term in enumerate(terms[1:], 2):
        later = wanted + "".join(each.labels for each in terms[count:])
        left = _summed(context, result, later + term.labels)
        result = _product(context, left, _summed(context, term, later + left.labels), later)
    return _summed(context, result, wanted).grouped(context, *wanted)


def _parse(context: NodeContext) -> tuple[list[_Term], str]:
    """The operands, and the labels of the result."""
    equation, inputs = context.required("equation", str), context.all_inputs()
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    fault, parts = f"the equation {equation!r} does not fit its inputs", given.split(",")
    require(len(parts) == len(inputs), fault)
    require(all(re.fullmatch(_SUBSCRIPTS, part) for part in (*parts, wanted)), fault)
    terms, sizes = [], dict[str, int]()
    for tensor, part in zip(inputs, parts, strict=True):
        count = tensor.type.rank - len(part.replace("...", ""))
        labels = part.replace("...", _ELLIPSIS[len(_ELLIPSIS) - count :])
        require(len(labels) == tensor.type.rank, fault)
        require(len(set(labels)) == len(labels), f"{equation!r} takes a diagonal")
        for label, size in zip(labels, tensor.shape, strict=True):
            require(sizes.setdefault(label, size) == size, f"{equation!r} broadcasts, or is wrong")
        terms.append(_Term(tensor, labels))
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in ascii_letters if given.count(each) == 1))
    wanted = wanted.replace("...", "".join(each for each in _ELLIPSIS if each in sizes))
    require(len(set(wanted)) == len(wanted) and set(wanted) <= set(sizes), fault)
    return terms, wanted


def _summed(context: NodeContext, term: _Term, kept: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    tensor = context.emit(ops.Reduce("sum", axes), term.tensor) if axes else term.tensor
    return _Term(tensor, "".join(label for label in term.labels if label in kept))


def _product(context: NodeContext, left: _Term, right: _Term, kept: str) -> _Term:
    """Sums over the labels that both have and that are not kept. Weights become a dense layer."""
    left, right = (left, right) if left.tensor.data is None else (right, left)
    batch = "".join(each for each in left.labels if each in right.labels and each in kept)
    depth = "".join(each for each in left.labels if each in right.labels and each not in kept)
    rows, columns, leading = _own(left, right), _own(right, left), [batch] if batch else []
    result = product(
        context,
        left.grouped(context, *leading, rows, depth),
        right.grouped(context, *leading, columns, depth),
        transposed=True,
    )
    shape = left.sizes(batch + rows) + right.sizes(columns)
    return _Term(composite.reshape(context.emit, result, shape), batch + rows + columns)


def _own(term: _Term, other: _Term) -> str:
    return "".join(label for label in term.labels if label not in other.labels)


RULES: dict[str, Rule] = {"Einsum": einsum}
