"""The decoder `ssd`: for each anchor, a box's offsets from it, and a score for each class."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import about, require
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.ops.detection import binary, columns, decode_offsets, just_below, pick, real
from micro_engine.pipeline.boxes.anchors import Generator, checked, read_anchors
from micro_engine.pipeline.boxes.decoder import Boxes, Detections
from micro_engine.pipeline.boxes.heads import Head, blocks_of, heads_of, real_range
from micro_engine.pipeline.boxes.suppression import Search, Suppressing, best_class
from micro_engine.pipeline.labels import expect_labels
from micro_engine.pipeline.picture import Picture
from micro_engine.pipeline.splicing import Outlet

# The keys that `like` stands for: the TensorFlow Object Detection API's usual SSD, and MediaPipe's
# detectors of faces, palms and poses. MediaPipe's box scales are the picture's size.
_COMMON = {"interpolated_scale_aspect_ratio": 1.0, "anchor_offset": 0.5}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "tensorflow": {
        **_COMMON,
        "order": "yx",
        "box_scales": (10.0, 10.0, 5.0, 5.0),
        "sizes": "exponential",
        "background": True,
        "strides": (16, 32, 64, 128, 256, 512),
        "min_scale": 0.2,
        "max_scale": 0.95,
        "aspect_ratios": (1.0, 2.0, 0.5, 3.0, 1 / 3),
        "reduce_boxes_in_lowest_layer": True,
        "fixed_anchor_size": False,
    },
    "mediapipe": {
        **_COMMON,
        "order": "xy",
        "sizes": "linear",
        "background": False,
        "strides": (8, 16, 16, 16),
        "min_scale": 0.1484375,
        "max_scale": 0.75,
        "aspect_ratios": (1.0,),
        "reduce_boxes_in_lowest_layer": False,
        "fixed_anchor_size": True,
    },
}
_GENERATOR_KEYS = [field.name for field in fields(Generator)]


class _Pair(NamedTuple):
    """The two outputs that describe one run of anchors."""

    boxes: Tensor
    scores: Tensor
    anchors: int
    axis: int  # 1 if they hold [values, anchors]


@dataclass(frozen=True, kw_only=True)
class Ssd(Suppressing):
    """A key that is None takes its value from `like`."""

    like: Literal["tensorflow", "mediapipe"] | None = None
    box_outputs: tuple[str | int, ...] = ()  # in the order of their anchors
    score_outputs: tuple[str | int, ...] = ()
    keypoints: int = 0  # pairs of values after each box, which are skipped
    order: Literal["yx", "xy"] | None = None  # in offsets, anchors and box scales
    box_scales: tuple[float, float, float, float] | None = None
    sizes: Literal["exponential", "linear"] | None = None
    activation: Literal["sigmoid", "softmax", "none"] | None = None
    background: bool | None = None  # the first score is no class
    anchors: str | tuple[tuple[float, float, float, float], ...] | None = None
    # The fields of `Generator`, which makes the anchors where none are given.
    strides: tuple[int, ...] | None = None
    min_scale: float | None = None
    max_scale: float | None = None
    aspect_ratios: tuple[float, ...] | None = None
    interpolated_scale_aspect_ratio: float | None = None
    reduce_boxes_in_lowest_layer: bool | None = None
    fixed_anchor_size: bool | None = None
    anchor_offset: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.keypoints >= 0, f"keypoints is {self.keypoints}")
        require(
            len(self.box_outputs) == len(self.score_outputs),
            "box_outputs and score_outputs must be lists of one length",
        )
        require(
            all(1e-6 < scale < 1e6 for scale in self.box_scales or ()),
            "box_scales must be positive",
        )
        require(
            self.anchors is not None or self.like,
            'it needs anchors, or like = "tensorflow" or "mediapipe" to generate them',
        )

    def detect(self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]) -> Detections:
        if self.anchors is not None:
            given = [key for key in _GENERATOR_KEYS if getattr(self, key) is not None]
            require(not given, f"anchors are given, so {', '.join(given)} cannot generate them")
        defaults = _DEFAULTS[self.like or "tensorflow"]
        step = replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})
        if not step.box_scales:
            sides = (picture.width, picture.height)[:: 1 if step.order == "xy" else -1]
            step = replace(step, box_scales=(sides[0], sides[1], sides[0], sides[1]))
        searches = list(step._searches(outlet, picture, labels))
        return self.select(outlet.emit, searches, just_below(self.score), (1, 1))

    @property
    def _box_values(self) -> int:
        return 4 + 2 * self.keypoints

    def _searches(
        self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]
    ) -> Iterator[Search]:
        emit, pairs, values = outlet.emit, self._pairs(outlet), self._box_values
        anchors, first = self._anchors(outlet, picture, pairs), 0
        widths = {pair.scores.type.size // pair.anchors for pair in pairs}
        require(len(widths) == 1, "the heads differ in their classes")
        scores = range(values, values + widths.pop())
        classes = scores[bool(self.background) :]
        require(classes, "an anchor's one score is no class; set background = false")
        expect_labels(labels, len(classes), " beside the background" * bool(self.background))
        for pair in pairs:
            blocks = blocks_of(outlet, pair.boxes, pair.anchors, pair.axis)
            blocks += blocks_of(outlet, pair.scores, pair.anchors, pair.axis, values)
            for head in heads_of(emit, blocks):
                step = replace(self, activation=self._activation(head, scores))
                own = anchors[first + head.anchors.start : first + head.anchors.stop]
                ranks, bar = step._ranks(emit, head, classes)
                yield Search(head, ranks, bar, partial(step._decode, own))
            first += pair.anchors

    def _pairs(self, outlet: Outlet) -> list[_Pair]:
        if self.box_outputs:
            named = zip(self.box_outputs, self.score_outputs, strict=True)
            return [self._pair(outlet.take(boxes), outlet.take(scores)) for boxes, scores in named]
        outputs = [outlet.take(index) for index in range(len(outlet.model.outputs))]
        boxes = [each for each in outputs if each.shape[2:] == (self._box_values,)]
        partners = [
            [each for each in outputs if each not in boxes and each.shape[:-1] == box.shape[:-1]]
            for box in boxes
        ]
        require(
            len(outputs) == 2 * len({box.shape for box in boxes}) == 2 * len(boxes)
            and all(len(each) == 1 for each in partners),
            f"the outputs {', '.join(str(each.type) for each in outputs)} are not clearly pairs of "
            f"boxes [1, anchors, {self._box_values}] and scores; set keypoints, or box_outputs and "
            "score_outputs",
        )
        require(
            len(boxes) == 1 or self.anchors is None,
            "set box_outputs and score_outputs, in the order of the anchors",
        )
        pairs = [self._pair(box, each) for box, (each,) in zip(boxes, partners, strict=True)]
        return sorted(pairs, key=lambda pair: -pair.anchors)

    def _pair(self, boxes: Tensor, scores: Tensor) -> _Pair:
        values, anchors = self._box_values, boxes.type.size // self._box_values
        if (
            boxes.shape == (1, values, anchors)
            and scores.shape[::2] == (1, anchors)
            and anchors != values
        ):
            return _Pair(boxes, scores, anchors, 1)
        require(
            boxes.type.rank > 1
            and boxes.shape[:-1] == scores.shape[:-1]
            and boxes.shape[-1] % values == 0
            and scores.type.size % anchors == 0
            and (boxes.shape[0] == 1 or boxes.type.rank == 2)
            and (boxes.shape[-1] == values or boxes.type.rank == 4),
            f"the outputs {boxes.type} and {scores.type} are not {values} box values and some "
            "scores for each anchor",
        )
        return _Pair(boxes, scores, anchors, 0)

    def _anchors(self, outlet: Outlet, picture: Picture, pairs: list[_Pair]) -> Array:
        """All the anchors, with their axes in `order`."""
        counts = [pair.anchors for pair in pairs]
        if isinstance(self.anchors, str):
            with about(f"anchors: {outlet.folder / self.anchors}"):
                anchors = read_anchors(outlet.folder / self.anchors)
        elif self.anchors is not None:
            with about("anchors"):
                anchors = checked(self.anchors)
        else:
            generator = Generator(**{key: getattr(self, key) for key in _GENERATOR_KEYS})
            layers = generator.layers(picture, like_mediapipe=self.like == "mediapipe")
            sizes = [len(layer) for layer in layers]
            require(
                set(accumulate(counts)) <= set(accumulate(sizes)),
                f"the strides give grids of {sizes} anchors, and the model's heads have {counts}",
            )
            anchors = np.concatenate(layers)[
                :, [0, 1, 2, 3] if self.order == "xy" else [1, 0, 3, 2]
            ]
        require(
            len(anchors) == sum(counts),
            f"there are {len(anchors)} anchors, and the model has {sum(counts)}",
        )
        return anchors

    def _activation(self, head: Head, scores: range) -> Literal["sigmoid", "softmax", "none"]:
        """Scores that are quantised from 0 to 1 are known to be probabilities."""
        reach = real_range(head.within(scores))
        are_probabilities = reach and reach[0] > -0.01 and reach[1] < 1.01
        if are_probabilities:
            require(
                self.activation in (None, "none"),
                f"the scores run from 0 to 1, so the model has its {self.activation} already",
            )
            return "none"
        activation = self.activation or ("sigmoid" if self.like == "mediapipe" else None)
        require(
            activation,
            'set activation to "sigmoid" or "softmax" if the scores are logits, and else to "none"',
        )
        require(self.activation != "softmax" or self.background, "softmax needs a background class")
        return activation or "none"

    def _ranks(self, emit: Emitter, head: Head, classes: range) -> tuple[Tensor, float]:
        best = head.greatest(emit, classes)
        if self.activation != "softmax":
            is_logit = self.activation == "sigmoid"
            return best, self.least_logit() if is_logit else self.least_probability()
        # A class's softmax is at most the sigmoid of its lead over the background.
        background = head.greatest(emit, range(classes.start - 1, classes.start))
        if best.type == background.type and best.type.quantization and best.type.element_bytes == 1:
            steps = (emit(ops.Cast("int16"), each) for each in (best, background))
            return emit(ops.Binary("sub"), *steps), self.least_logit() / best.type.scale
        return binary(emit, "sub", real(emit, best), real(emit, background)), self.least_logit()

    def _decode(self, anchors: Array, emit: Emitter, rows: Tensor, indices: Tensor) -> Boxes:
        own = pick(emit, emit.constant(anchors, "float32"), indices)
        offsets, is_exponential = columns(emit, rows, 0, 4), self.sizes == "exponential"
        boxes = decode_offsets(emit, offsets, own, self.box_scales, is_exponential)
        if self.order == "yx":
            boxes = pick(emit, boxes, emit.constant([1, 0, 3, 2]), axis=1)
        scores = columns(emit, rows, self._box_values, rows.shape[1])
        if self.activation == "softmax":
            scores = emit(ops.Softmax(), scores)
        scores = columns(emit, scores, int(bool(self.background)), scores.shape[1])
        best, classes = best_class(emit, scores)
        if self.activation == "sigmoid":
            best = emit(ops.Unary("logistic"), best)
        return Boxes(boxes, best, classes)
