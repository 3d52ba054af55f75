"""What YOLO and SSD share: finding the candidates among many anchors, and suppressing overlaps.

    stored scores -> TopK above a threshold -> a loop that decodes those -> NonMaxSuppression

Only the first stage reads every anchor, and it compares integers where the model is quantised.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.ops.composite import expand, reshape
from micro_engine.ops.control import subgraph
from micro_engine.ops.detection import binary, columns, is_used, masked, pick, stored_threshold
from micro_engine.ops.ranking import UNUSED
from micro_engine.pipeline.boxes.decoder import Boxes, Decoder, Detections
from micro_engine.pipeline.boxes.heads import Head

_BATCH = 8  # the candidates that one turn of the loop decodes
_NO_SCORE = -1.0  # below every threshold
_MARGIN = 1e-4  # by which the first test is more lenient than the score, far above float rounding


class Search(NamedTuple):
    """How to find and decode the candidates of one head."""

    head: Head
    ranks: Tensor  # for each anchor, a number by which the most promising are taken
    bar: float  # the real value that this number exceeds wherever the score passes
    decode: Callable[[Emitter, Tensor, Tensor], Boxes]  # from `Head.rows`, and their indices


@dataclass(frozen=True, kw_only=True)
class Suppressing(Decoder):
    iou: float = 0.45
    suppress: Literal["per_class", "across_classes"] = "per_class"
    candidates: int | None = None  # the most of each head

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.iou <= 1, f"iou is {self.iou}, and must be 0 to 1")
        require(
            self.candidates is None or self.candidates >= self.max,
            f"candidates is {self.candidates}, and must be at least max, which is {self.max}",
        )

    def least_probability(self) -> float:
        return self.score * (1 - _MARGIN) - 1e-30

    def least_logit(self) -> float:
        least = self.least_probability()
        return math.log(least / (1 - least)) if least > 0 else -math.inf

    def select(
        self,
        emit: Emitter,
        searches: Sequence[Search],
        threshold: float,
        extent: tuple[float, float],
    ) -> Detections:
        """The best boxes whose scores are above `threshold`."""
        most = self.candidates or max(200, 20 * self.max)
        decoded = [_candidates(emit, search, most) for search in searches]
        found = decoded[0]
        if decoded[1:]:
            found = Boxes(*(emit(ops.Concatenate(0), *each) for each in zip(*decoded, strict=True)))
        operands = [expand(emit, found.corners, 0), emit(ops.Reshape((1, 1, -1)), found.scores)]
        if self.suppress == "per_class":
            operands.append(expand(emit, found.classes, 0))
        kept = emit(ops.NonMaxSuppression(self.max, self.iou, threshold), *operands)
        kept = reshape(emit, kept, (self.max,))
        best = Boxes(*(pick(emit, each, kept) for each in found))
        return Detections(best, is_used(emit, kept), extent)


def best_class(emit: Emitter, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The greatest score in each row, and its column."""
    best, places = emit.several(ops.TopK(1), scores)
    return reshape(emit, best, scores.shape[:1]), reshape(emit, places, scores.shape[:1])


def _candidates(emit: Emitter, search: Search, most: int) -> Boxes:
    """The head's candidates. The loop ends after the last, so its time follows their number."""
    most = min(most, len(search.head.anchors))
    turns = -(-most // _BATCH)
    threshold = stored_threshold(search.ranks.type, search.bar)
    _, indices = emit.several(ops.TopK(most, threshold=threshold), search.ranks)
    # A last batch of unused indices ends the loop where all places are taken.
    indices = emit(ops.Pad(((0, (turns + 1) * _BATCH - most),), UNUSED), indices)

    def filled(value: float, dtype: str, *shape: int) -> Tensor:
        # The padding of a computed value is filled in at run time. A constant would take flash.
        seed = emit(ops.Cast(dtype), columns(emit, indices, 0, 1))
        size = turns * _BATCH * math.prod(shape)
        rest = columns(emit, emit(ops.Pad(((size, 0),), value), seed), 0, size)
        return reshape(emit, rest, (turns * _BATCH, *shape))

    empty = Boxes(filled(0, "float32", 4), filled(_NO_SCORE, "float32"), filled(0, "int32"))
    tensors = [block.tensor for block in search.head.blocks]
    operands = [emit.constant(0), *empty, reshape(emit, indices, (turns + 1, _BATCH)), *tensors]

    def condition(emit: Emitter, turn: Tensor, *others: Tensor) -> list[Tensor]:
        return [is_used(emit, columns(emit, pick(emit, others[3], turn), 0, 1))]

    def body(emit: Emitter, turn: Tensor, *others: Tensor) -> list[Tensor]:
        tables, batch = others[:3], pick(emit, others[3], turn)
        new = search.decode(emit, search.head.reading(others[4:]).rows(emit, batch), batch)
        new = new._replace(scores=masked(emit, new.scores, is_used(emit, batch), _NO_SCORE))
        row = binary(emit, "mul", turn, _BATCH)
        updated = [emit(ops.UpdateSlice(0), *pair, row) for pair in zip(tables, new, strict=True)]
        return [binary(emit, "add", turn, 1), *updated]

    loop = ops.While(subgraph(emit, operands, condition), subgraph(emit, operands, body))
    return Boxes(*emit.several(loop, *operands)[1:])
