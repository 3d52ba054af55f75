"""Single layers to measure. Each module has `cases()`, and its weights are seeded."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import micro_engine as me
from micro_engine.graph import Draft, Port, Quantization, State, Tensor, TensorType


class Case(NamedTuple):
    title: str
    graph: me.Graph
    count: int  # of the units in one run
    unit: str = "element"
    options: dict[str, Any] | None = None  # for `compile`
    without: me.Graph | None = None  # the graph without the layer, whose cost is taken off


def variable(dtype: str, *shape: int, scale: float = 0, zero_point: int = 0) -> Tensor:
    quantization = Quantization.per_tensor(scale, zero_point) if scale else None
    return Tensor("x", TensorType(dtype, shape, quantization))


def filters(*shape: int, seed: int = 0) -> Tensor:
    """Int8 weights that are bell-shaped, as trained ones are, and keep their input's spread."""
    real = np.random.RandomState(seed).normal(0, np.prod(shape[1:]) ** -0.5, shape)
    scales = np.abs(real).reshape(shape[0], -1).max(1) / 127
    stored = np.rint(real.T / scales).T.astype(np.int8)
    return Tensor.constant("weights", stored, Quantization(tuple(scales), (0,) * shape[0], 0))


@dataclass
class Net:
    """Collects nodes. Whatever they read and nothing produces becomes an input."""

    draft: Draft = field(default_factory=Draft)

    def __call__(self, op: Any, *inputs: Tensor, scale: float = 0, zero_point: int = 0) -> Tensor:
        quantization = Quantization.per_tensor(scale, zero_point) if scale else None
        name = f"node_{len(self.draft.nodes)}"
        return self.draft.add(op, inputs, name=name, quantization=quantization)[0]

    def graph(self, *outputs: Tensor, states: tuple[State, ...] = ()) -> me.Graph:
        """Without `outputs`, those of the last node."""
        outputs = outputs or self.draft.nodes[-1].outputs
        nodes = self.draft.needed_for([*outputs, *(state.next for state in states)])
        made = {each for node in nodes for each in node.outputs} | {s.current for s in states}
        read = dict.fromkeys(each for node in nodes for each in node.inputs if each.data is None)
        inputs = [tensor for tensor in read if tensor not in made]
        return me.Graph(
            "model",
            tuple(Port(f"x{index}", tensor) for index, tensor in enumerate(inputs)),
            tuple(Port(f"y{index}", tensor) for index, tensor in enumerate(outputs)),
            nodes,
            states=states,
        )
