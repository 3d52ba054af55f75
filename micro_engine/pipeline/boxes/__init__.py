"""The step `boxes`: from a detector's raw outputs to a list of boxes in the frame's pixels."""

from micro_engine.pipeline.boxes.fomo import Fomo
from micro_engine.pipeline.boxes.ssd import Ssd
from micro_engine.pipeline.boxes.yolo import YoloV5, YoloV8
from micro_engine.pipeline.step import After

DECODERS: dict[str, type[After]] = {"fomo": Fomo, "ssd": Ssd, "yolo_v5": YoloV5, "yolo_v8": YoloV8}
