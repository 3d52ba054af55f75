"""The decoder `fomo`: a grid of class scores, in which neighbouring cells are one object."""

from dataclasses import dataclass
from typing import Literal

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.ops.composite import reshape
from micro_engine.ops.detection import columns, is_used, just_below, real, stored_threshold
from micro_engine.pipeline.boxes.decoder import Boxes, Decoder, Detections, has_grid
from micro_engine.pipeline.labels import expect_labels
from micro_engine.pipeline.picture import Picture
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.tiles import stored


@dataclass(frozen=True, kw_only=True)
class Fomo(Decoder):
    output: str | int = 0
    background: bool = True  # channel 0 is no class
    layout: Literal["channels_last", "channels_first"] | None = None  # None: as the input's

    def detect(self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]) -> Detections:
        emit, output = outlet.emit, outlet.take(self.output)
        require(
            output.type.rank == 4 and output.shape[0] == 1,
            f"the output is {output.type}, and must be one grid of scores, of rank 4",
        )
        grid = stored(emit, outlet.graph, output, output.shape[1:])
        if self.layout == "channels_first" or (picture.is_planar and not self.layout):
            grid = emit(ops.Transpose((1, 2, 0)), grid)
        height, width, channels = grid.shape
        require(
            self.layout or has_grid(picture, height, width),
            f"the output {output.type} would be a grid of {width}x{height} cells, which does not "
            f"fit a picture of {picture.width}x{picture.height}; set layout",
        )
        require(channels > self.background, "its one channel is no class; set background = false")
        expect_labels(
            labels, channels - self.background, " beside the background" * self.background
        )
        if grid.type.quantization:
            least = (grid.type.limits[0] - grid.type.zero_point) * grid.type.scale
            require(
                least > -1.01,
                f"the scores reach down to {least:.3g}, so they are logits; add a softmax",
            )
        grid = columns(emit, grid, int(self.background), channels)
        threshold = stored_threshold(grid.type, just_below(self.score))
        scores, regions = emit.several(ops.ConnectedRegions(self.max, threshold), grid)
        classes = reshape(emit, columns(emit, regions, 4, 5), (self.max,))
        boxes = Boxes(real(emit, columns(emit, regions, 0, 4)), real(emit, scores), classes)
        return Detections(boxes, is_used(emit, classes), (width, height))
