"""The step `top_k`: a classifier's best classes, and their scores."""

from dataclasses import dataclass

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.ops.detection import real
from micro_engine.pipeline.labels import Labels, expect_labels, read_labels
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.step import After
from micro_engine.pipeline.tiles import stored


@dataclass(frozen=True, kw_only=True)
class TopClasses(After):
    output: str | int = 0
    k: int = 1
    labels: Labels = None

    def attach(self, outlet: Outlet) -> None:
        emit, output = outlet.emit, outlet.take(self.output)
        classes, labels = output.type.size, read_labels(self.labels, outlet.folder)
        require(
            classes == max(output.shape, default=1),
            f"the output is {output.type}, and must be one list of scores",
        )
        require(0 < self.k <= classes, f"k is {self.k}, and the model has {classes} classes")
        expect_labels(labels, classes)
        ports = {name for name, tensor in outlet.graph.outputs if tensor is output}
        labels = labels or next((a.labels for a in outlet.graph.answers if a.port in ports), ())
        scores = stored(emit, outlet.graph, output, (1, classes))
        best, indices = emit.several(ops.TopK(self.k), scores)
        outlet.add(indices, "classes", labels=labels)
        outlet.add(real(emit, best), "scores")
