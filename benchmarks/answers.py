"""Prints the modelled cycles of the steps `top_k` and `boxes`, as docs/answers.md has them.

python benchmarks/answers.py [TARGET ...]

Each step runs alone, with its default keys, on seeded int8 outputs in which so many scores pass.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from layers import variable

import micro_engine as me
from micro_engine.graph import Array, Port, Tensor

PASSING = (0, 8, 100)


class Case(NamedTuple):
    title: str
    picture: int  # its side
    outputs: tuple[Tensor, ...]
    keys: dict[str, Any]
    boxes: Any  # the index of the boxes in the first output
    scores: Any  # the index, in the last output, of the scores that decide
    certain: Any = slice(0)  # and of those that are always high


def _shares(*shape: int) -> Tensor:
    return variable("int8", 1, *shape, scale=1 / 256, zero_point=-128)


def _logits(*shape: int) -> Tensor:
    return variable("int8", 1, *shape, scale=0.1)


def _cases() -> list[Case]:
    at, none = np.s_, slice(0)
    faces = _logits(512, 16), _logits(384, 16), _logits(384, 1), _logits(512, 1)
    blazeface = {"decoder": "ssd", "like": "mediapipe", "keypoints": 6}
    ssd, mobilenet = (_logits(1917, 4), _shares(1917, 91)), {"decoder": "ssd", "like": "tensorflow"}
    v5, v8 = (_shares(6300, 85),), (_shares(84, 2100),)
    return [
        Case("top 5 of 1,000", 8, (_shares(1000),), {"step": "top_k", "k": 5}, none, at[:]),
        Case("FOMO, 12x12x3", 96, (_shares(12, 12, 3),), {"decoder": "fomo"}, none, at[..., 1]),
        Case("BlazeFace, 896 anchors", 128, faces, blazeface, at[:], at[:]),
        Case("SSD, 1,917x91", 300, ssd, mobilenet, at[:], at[:, 3]),
        Case("YOLOv5, 6,300x85", 320, v5, {"decoder": "yolo_v5"}, at[:, :4], at[:, 4], at[:, 5]),
        Case("YOLOv8, 84x2,100", 320, v8, {"decoder": "yolo_v8"}, at[:4], at[4]),
    ]


def _outputs(case: Case, passing: int) -> list[Array]:
    rng = np.random.default_rng(0)
    values = [rng.integers(-128, -110, each.shape, np.int8) for each in case.outputs]
    boxes, scores = values[0][0][case.boxes], values[-1][0][case.scores]
    boxes[...] = rng.integers(-30, 30, boxes.shape)
    values[-1][0][case.certain] = 127
    chosen = rng.choice(math.prod(scores.shape), passing, replace=False)
    scores.flat[chosen] = rng.integers(60, 128, passing)
    return values


def _cycles(case: Case, target: str) -> str:
    picture = variable("int8", 1, case.picture, case.picture, 3, scale=1)
    ports = tuple(Port(f"y{index}", each) for index, each in enumerate(case.outputs))
    graph = me.Graph("model", (Port("picture", picture), *ports), ports, ())
    step = {"step": "boxes", "keep": False, **case.keys}
    model = me.compile(graph, target=target, pipeline={"after": [step]})
    blank = np.zeros(picture.shape, np.int8)
    costs = (me.profile(model, [blank, *_outputs(case, each)]).cost for each in PASSING)
    return " / ".join(f"{round(cost / 1000):,}" for cost in costs)


if __name__ == "__main__":
    targets = sys.argv[1:] or ["cortex-m4", "cortex-m0plus"]
    print(f"| step | {' | '.join(targets)} |\n|---{'|--:' * len(targets)}|")
    for each in _cases():
        print(f"| {each.title} | {' | '.join(_cycles(each, target) for target in targets)} |")
