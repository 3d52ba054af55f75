"""A classifier's scores and the index of the greatest, as one kernel.

A classical model may take only a few hundred cycles, and so would the two steps that find that
index and widen it to ONNX's int64. Like `Fused`, this operator exists only within lowering.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.source import c_code
from micro_engine.program import Rows, title_of, unique_name


@dataclass(frozen=True, eq=False)
class WithBestClass:
    """`first` gives one row of float32 scores, `argmax` reads them, and `index` is its result."""

    first: Node
    argmax: Node
    index: Tensor

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        return self.first.output.type, self.index.type

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        (scores,) = self.first.op.evaluate(self.first, *values)
        (best,) = self.argmax.op.evaluate(self.argmax, scores)
        return scores, best.astype(self.index.dtype).reshape(self.index.shape)


def with_best_class(op: WithBestClass, producer: Candidate) -> Candidate:
    """The search follows the producer's last row, so all its scores must be kept whole."""
    assert producer.kernel
    first, rows, classes = producer.kernel.name, producer.rows, op.first.output.type.size
    kind, _, rest = (title_of(first) or first).partition("_")
    values = {"producer": first, "rows": rows.count, "classes": classes}
    name = unique_name(f"{kind}_argmax_{rest}", values)
    return replace(
        producer,
        kernel=c_code("drivers/best_class", name, (producer.kernel,), **values),
        cycles=producer.cycles + 30 + 8 * classes,
        rows=Rows(rows.count, keeps_scratch=rows.keeps_scratch),
    )
