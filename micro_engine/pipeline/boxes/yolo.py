"""The decoders `yolo_v5` and `yolo_v8`.

An exported model gives a row for each anchor: a box's centre and size, in YOLOv5 an objectness,
and a score for each class. YOLOv5's raw heads give logits of the same, on a grid for each stride.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Emitter, Shape, Tensor
from micro_engine.ops.composite import expand, reshape
from micro_engine.ops.detection import binary, columns, corners, pick, real
from micro_engine.pipeline.boxes.decoder import Boxes, Detections, has_grid
from micro_engine.pipeline.boxes.heads import Block, Head, blocks_of, heads_of, real_range
from micro_engine.pipeline.boxes.suppression import Search, Suppressing, best_class
from micro_engine.pipeline.labels import expect_labels
from micro_engine.pipeline.picture import Picture
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.tiles import stored

_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)  # of the published models
_COARSEST_STEP = 1 / 32  # of scores. Beside boxes in pixels, int8 has far coarser ones.
_MOST_NORMALIZED = 4.0  # a YOLOv5 box can be four times as large as its anchor


@dataclass(frozen=True, kw_only=True)
class Yolo(Suppressing):
    score: float = 0.25
    output: str | int = 0
    coordinates: Literal["normalized", "pixels"] | None = None
    layout: Literal["anchors_first", "anchors_last"] | None = None
    extra: int = 0  # values after the classes, such as keypoints or mask coefficients

    FIRST_CLASS: ClassVar[int]  # the column
    ANCHORS_PER_CELL: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.extra >= 0, f"extra is {self.extra}")

    def detect(self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]) -> Detections:
        emit, output = outlet.emit, outlet.take(self.output)
        axis = self._anchors_axis(output, picture, labels)
        anchors, width = output.shape[-2:][axis], output.shape[-2:][1 - axis]
        classes = self._classes(width, labels)
        joined = _last_joined(outlet, output, width)
        require(
            labels or self.extra or joined >= len(classes),
            f"the model appends an anchor's last {joined} values to its scores, as one with "
            f"keypoints or masks does; set extra = {joined}, or give labels if they are classes",
        )
        heads = heads_of(emit, blocks_of(outlet, output, anchors, axis))
        extent = self._extent([b for head in heads for b in head.within(range(4))], picture)
        for block in (each for head in heads for each in head.within(classes)):
            step = block.tensor.type.scale if block.tensor.type.quantization else 0
            require(
                step <= _COARSEST_STEP,
                f"the scores are stored in steps of {step:.3g}, so they are lost; export the model "
                "with normalised boxes, or leave its last concatenation in float",
            )
        decode, bar = partial(self._decode, classes), self.least_probability()
        searches = [Search(head, self._ranks(emit, head, classes), bar, decode) for head in heads]
        return self.select(emit, searches, self.score, extent)

    def _ranks(self, emit: Emitter, head: Head, classes: range) -> Tensor:
        return head.greatest(emit, classes)

    def _scores(self, emit: Emitter, rows: Tensor, classes: range) -> tuple[Tensor, Tensor]:
        return best_class(emit, columns(emit, rows, classes.start, classes.stop))

    def _decode(self, classes: range, emit: Emitter, rows: Tensor, _: Tensor) -> Boxes:
        boxes = corners(emit, columns(emit, rows, 0, 2), columns(emit, rows, 2, 4))
        return Boxes(boxes, *self._scores(emit, rows, classes))

    def _classes(self, width: int, labels: tuple[str, ...]) -> range:
        """The columns of the classes, in a row of that width."""
        classes, others = range(self.FIRST_CLASS, width - self.extra), self.FIRST_CLASS + self.extra
        require(classes, f"an anchor has {width} values, and needs {others} beside its classes")
        expect_labels(labels, len(classes), f": an anchor has {width} values, less {others}")
        return classes

    def _anchors_axis(self, output: Tensor, picture: Picture, labels: tuple[str, ...]) -> int:
        """Which of the output's last two axes counts anchors."""
        sizes, others = output.shape[-2:], self.FIRST_CLASS + self.extra
        require(
            len(sizes) == 2 and math.prod(sizes) == output.type.size,
            f"the output is {output.type}, not [1, anchors, values] or [1, values, anchors]",
        )
        if self.layout:
            return int(self.layout == "anchors_last")
        usual = [
            self.ANCHORS_PER_CELL
            * sum(-(-picture.height // each) * -(-picture.width // each) for each in strides)
            for strides in _STRIDES
        ]
        for fitting in (
            [axis for axis in (0, 1) if sizes[1 - axis] > others],
            [axis for axis in (0, 1) if sizes[axis] in usual],
            [axis for axis in (0, 1) if labels and sizes[1 - axis] == others + len(labels)],
        ):
            if len(fitting) == 1:
                return fitting[0]
        require(
            not labels or others + len(labels) in sizes,
            f"{len(labels)} labels make {others + len(labels)} values for each anchor, and the "
            f"output is {output.type}",
        )
        raise Error(
            f"either axis of {output.type} could count the anchors; set layout to "
            '"anchors_first" or "anchors_last"'
        )

    def _extent(self, blocks: list[Block], picture: Picture) -> tuple[float, float]:
        """The range of quantised boxes shows their unit. Nothing shows that of float ones."""
        unit, reach = self.coordinates, real_range(blocks)
        longest = max(picture.width, picture.height)
        if reach and longest > 4 * _MOST_NORMALIZED:
            if reach[1] <= _MOST_NORMALIZED:
                require(unit != "pixels", f"the boxes reach only {reach[1]:.3g}, so are not pixels")
                unit = "normalized"
            elif reach[1] >= longest / 2:
                unit = unit or "pixels"
        require(
            unit,
            'set coordinates to "normalized" or "pixels": Ultralytics exports the first to '
            ".tflite, and the second to ONNX",
        )
        return (1, 1) if unit == "normalized" else (picture.width, picture.height)


@dataclass(frozen=True, kw_only=True)
class YoloV8(Yolo):
    FIRST_CLASS = 4
    ANCHORS_PER_CELL = 1


@dataclass(frozen=True, kw_only=True)
class YoloV5(Yolo):
    # For raw heads. Each head's widths and heights in pixels, from the finest grid to the coarsest.
    anchors: tuple[tuple[float, ...], ...] = ()
    outputs: tuple[str | int, ...] = ()  # the heads, in any order; by default, all outputs
    formula: Literal["v5", "v3"] = "v5"

    FIRST_CLASS = 5
    ANCHORS_PER_CELL = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        for sizes in self.anchors:
            require(
                sizes and len(sizes) % 2 == 0 and all(0 < size < 1e6 for size in sizes),
                "anchors must hold, for each head, a list of widths and heights in turn",
            )
        if self.anchors:
            is_plain = not (self.output or self.coordinates or self.layout)
            require(is_plain, "raw heads with anchors take no output, coordinates or layout")
        else:
            require(not self.outputs and self.formula == "v5", "raw heads need the key anchors")

    def detect(self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]) -> Detections:
        if not self.anchors:
            is_raw = outlet.take(self.output).type.rank > 3
            require(not is_raw, "the output is a raw head, which needs the key anchors")
            return super().detect(outlet, picture, labels)
        emit, searches = outlet.emit, []
        outputs = [outlet.take(each) for each in self.outputs or range(len(outlet.model.outputs))]
        require(
            len(outputs) == len(self.anchors),
            f"anchors has {len(self.anchors)} lists, and there are {len(outputs)} heads",
        )
        require(
            len({len(each) for each in self.anchors}) == 1, "the heads' anchors differ in number"
        )
        grids = [self._grid(outlet, each, picture) for each in outputs]
        require(
            len({grid.shape[-1] for grid, _ in grids}) == 1, "the heads differ in their classes"
        )
        require(len({grid.shape for grid, _ in grids}) == len(grids), "two heads have one grid")
        grids.sort(key=lambda each: -each[0].type.size)
        for (grid, axes), sizes in zip(grids, self.anchors, strict=True):
            count, classes = math.prod(grid.shape[:3]), self._classes(grid.shape[3], labels)
            rows = reshape(emit, grid, (count, grid.shape[3]))
            head = Head((Block(range(count), range(grid.shape[3]), rows, 0),))
            priors = np.reshape(sizes, (-1, 2)) / (picture.width, picture.height)
            decode = partial(self._decode_raw, classes, grid.shape[:3], axes, priors)
            searches.append(
                Search(head, self._ranks(emit, head, classes), self.least_logit(), decode)
            )
        return self.select(emit, searches, self.score, (1, 1))

    def _ranks(self, emit: Emitter, head: Head, classes: range) -> Tensor:
        """The objectness, which no score exceeds."""
        return head.greatest(emit, range(4, 5))

    def _scores(self, emit: Emitter, rows: Tensor, classes: range) -> tuple[Tensor, Tensor]:
        best, places = super()._scores(emit, rows, classes)
        factors = best, reshape(emit, columns(emit, rows, 4, 5), best.shape)
        squashed = (emit(ops.Unary("logistic"), each) if self.anchors else each for each in factors)
        return emit(ops.Binary("mul"), *squashed), places

    def _grid(self, outlet: Outlet, output: Tensor, picture: Picture) -> tuple[Tensor, str]:
        """A raw head with each anchor's values last, and the order of its other three axes."""
        emit, shape, per_cell = outlet.emit, output.shape[1:], len(self.anchors[0]) // 2
        fits = output.shape[:1] == (1,)
        if fits and len(shape) == 4 and shape[0] == per_cell and has_grid(picture, *shape[1:3]):
            return stored(emit, outlet.graph, output, shape), "ayx"
        fits = fits and len(shape) == 3
        if (
            fits
            and picture.is_planar
            and shape[0] % per_cell == 0
            and has_grid(picture, *shape[1:])
        ):
            planes = stored(
                emit, outlet.graph, output, (per_cell, shape[0] // per_cell, *shape[1:])
            )
            return emit(ops.Transpose((0, 2, 3, 1)), planes), "ayx"
        require(
            fits
            and not picture.is_planar
            and shape[2] % per_cell == 0
            and has_grid(picture, *shape[:2]),
            f"the output {output.type} is not a head with {per_cell} anchors in each cell, for a "
            f"picture of {picture.width}x{picture.height}",
        )
        return stored(
            emit, outlet.graph, output, (*shape[:2], per_cell, shape[2] // per_cell)
        ), "yxa"

    def _decode_raw(
        self,
        classes: range,
        shape: Shape,
        axes: str,
        priors: Array,
        emit: Emitter,
        rows: Tensor,
        indices: Tensor,
    ) -> Boxes:
        """Each candidate's cell and anchor follow from its index, so they need no table."""
        order = [axes.index(name) for name in "xya"]
        steps, sizes = [math.prod(shape[i + 1 :]) for i in order], [shape[i] for i in order]
        places = binary(emit, "floor_div", expand(emit, indices, 1), steps)
        places = binary(emit, "floor_mod", places, sizes)
        which = reshape(emit, columns(emit, places, 2, 3), indices.shape)
        shifts, factors = (
            emit(ops.Unary("logistic"), columns(emit, rows, 0, 2)),
            columns(emit, rows, 2, 4),
        )
        if self.formula == "v5":
            shifts = binary(emit, "sub", binary(emit, "mul", shifts, 2), 0.5)
            factors = binary(emit, "mul", emit(ops.Unary("logistic"), factors), 2)
        factors = emit(ops.Unary("square" if self.formula == "v5" else "exp"), factors)
        centers = binary(emit, "add", shifts, real(emit, columns(emit, places, 0, 2)))
        boxes = corners(
            emit,
            binary(emit, "div", centers, sizes[:2]),
            binary(emit, "mul", factors, pick(emit, emit.constant(priors, "float32"), which)),
        )
        return Boxes(boxes, *self._scores(emit, rows, classes))


def _last_joined(outlet: Outlet, output: Tensor, width: int) -> int:
    """How many of an anchor's `width` values the model's last concatenation appends."""
    producers = {tensor: node for node in outlet.graph.nodes for tensor in node.outputs}
    node = producers.get(output)
    while node and len(node.inputs) == 1:
        node = producers.get(node.inputs[0])
    if node and isinstance(node.op, ops.Concatenate) and node.output.shape[node.op.axis] == width:
        return node.inputs[-1].shape[node.op.axis]
    return width
