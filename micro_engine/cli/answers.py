"""A pipeline's answers as a person wants them: detections by their time, labels, lists of boxes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from micro_engine.cli.data import Samples
from micro_engine.display import one_line
from micro_engine.graph import Answer, Array, Graph

SAMPLES_SHOWN = 20

Outputs = Sequence[Array]  # of one run


class Box(NamedTuple):
    corners: tuple[float, ...]  # x0, y0, x1, y1
    score: float
    class_: int
    label: str


class Found(NamedTuple):
    """An answer, and the index of its output. Scores and counts are the output after that."""

    answer: Answer
    output: int

    def label(self, class_: int) -> str:
        labels = self.answer.labels
        return one_line(labels[class_]) if 0 <= class_ < len(labels) else f"class {class_}"

    def boxes(self, outputs: Outputs) -> list[Box]:
        rows = outputs[self.output].reshape(-1, 6)[: outputs[self.output + 1].item()].tolist()
        return [Box(tuple(row[:4]), row[4], int(row[5]), self.label(int(row[5]))) for row in rows]

    def ranking(self, outputs: Outputs) -> str:
        classes, scores = (each.ravel().tolist() for each in outputs[self.output : self.output + 2])
        return ", ".join(f"{self.label(c)} {s:.3g}" for c, s in zip(classes, scores, strict=True))


def find_answers(graph: Graph, *kinds: str) -> list[Found]:
    """An answer counts only while it is whole: `--outputs` may have cut a saved graph."""
    by_port = {answer.port: answer for answer in graph.answers}
    listed = [by_port.get(port.name) for port in graph.outputs]
    following = [each and each.kind for each in (*listed[1:], None)]
    partners = {"classes": "scores", "boxes": "count"}
    return [
        Found(answer, index)
        for index, (answer, after) in enumerate(zip(listed, following, strict=True))
        if answer and answer.kind in kinds and partners.get(answer.kind, after) == after
    ]


def describe(graph: Graph, samples: Samples, results: Sequence[Outputs]) -> Iterator[str]:
    """Classes and boxes for the first samples, and then every detection."""
    each_run = find_answers(graph, "classes", "boxes")
    for number, outputs in enumerate(results[: SAMPLES_SHOWN * bool(each_run)]):
        place = f"{samples.title(number)}: " if len(results) > 1 else ""
        for found in each_run:
            if found.answer.kind == "classes":
                yield f"{place}{found.ranking(outputs)}"
                continue
            boxes = found.boxes(outputs)
            yield f"{place}{len(boxes) or 'no'} box{'es' * (len(boxes) != 1)}"
            for (x0, y0, x1, y1), score, _, label in boxes:
                yield f"  {label} {score:.2f} from ({x0:.0f}, {y0:.0f}) to ({x1:.0f}, {y1:.0f})"
    if each_run and len(results) > SAMPLES_SHOWN:
        yield f"... and {len(results) - SAMPLES_SHOWN} more samples; --output saves them all"
    if triggers := find_answers(graph, "trigger"):
        for name, runs in samples.streams:
            lines = list(_detections(triggers, [results[number] for number in runs]))
            yield from (f"{name}: {line}" if name else line for line in lines)


def _detections(triggers: Sequence[Found], results: Sequence[Outputs]) -> Iterator[str]:
    """A detection's time is that at which its run's samples begin."""
    fired = [
        (n, t) for n, outputs in enumerate(results) for t in triggers if outputs[t.output].any()
    ]
    for number, (answer, output) in fired:
        unnamed = f"output {output} " * (len(triggers) > 1)
        what = f"{one_line(answer.labels[0])} " if answer.labels else unnamed
        period = answer.run_seconds
        yield f"{what}detected {f'at {number * period:.2f} s' if period else f'in sample {number}'}"
    if not fired:
        seconds = len(results) * triggers[0].answer.run_seconds
        yield f"no detection in {f'{seconds:.2f} s' if seconds else f'{len(results)} samples'}"
