"""What a graph's inputs and outputs are beyond their types, mostly as a pipeline has made them."""

from dataclasses import dataclass
from typing import Literal

SensorKind = Literal["audio", "frame", "rows", "hops"]  # "hops": from --streaming, not a step
AnswerKind = Literal["trigger", "classes", "scores", "boxes", "count", "label", "by_class"]


@dataclass(frozen=True)
class Sensor:
    """An input that takes a sensor's own data. Files are read by this."""

    port: str
    kind: SensorKind
    sample_rate: float = 0  # samples or rows a second; 0 if it is not known
    time_axis: int = 1
    window: int = 0  # for hops, the rows that the model took at once
    is_clip: bool = False  # a run takes a whole recording, and keeps nothing of it
    format: str = ""  # of a frame's pixels
    yuv_range: str = ""
    # The part of a frame that the model's picture covers, as x, y, width and height. A letterbox
    # reaches beyond the frame.
    view: tuple[float, ...] = ()


@dataclass(frozen=True)
class Answer:
    """An output that a pipeline added. "scores" follow "classes", and a "count" "boxes".

    Two kinds are a model's own outputs, whose classes its file names: a "label" is an index into
    `labels`, and "by_class" has a score for each of them.
    """

    port: str
    kind: AnswerKind
    labels: tuple[str, ...] = ()  # by class; for a trigger, what it has detected
    run_seconds: float = 0  # for a trigger: the time from one run to the next, if it is known

    @property
    def is_from_step(self) -> bool:
        return self.kind not in ("label", "by_class")
