"""Builds loops and branches whose subgraphs read their caller's tensors as they please."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from micro_engine.graph import Emitter, Graph, Port, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.ops import composite
from micro_engine.ops.arithmetic import Add, Binary
from micro_engine.ops.control import While
from micro_engine.ops.indexing import UpdateSlice


def open_graph(emit: Emitter, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Graph:
    """What `emit` has been given, as a graph. It may read tensors that it does not define."""
    inputs, outputs = (tuple(Port(t.name, t) for t in each) for each in (arguments, results))
    return Graph(emit.name, inputs, outputs, emit.draft.needed_for(results))


def enclose(*graphs: Graph) -> tuple[list[Graph], list[Tensor]]:
    """The graphs, each with a further input for every tensor of their caller that one of them
    reads; and those tensors. No two of the graphs then share an argument."""
    captured = list(dict.fromkeys(tensor for graph in graphs for tensor in _captured(graph)))

    def closed(graph: Graph) -> Graph:
        new = {each: Tensor(each.name, each.type) for each in (*graph.arguments, *captured)}
        inputs = tuple(Port(each.name, each) for each in new.values())
        return replace(substitute(graph, new), inputs=inputs)

    return list(map(closed, graphs)), captured


def _captured(graph: Graph) -> list[Tensor]:
    own = {*graph.arguments, *(tensor for node in graph.nodes for tensor in node.outputs)}
    read = (*(tensor for node in graph.nodes for tensor in node.inputs), *graph.results)
    return [tensor for tensor in read if tensor.data is None and tensor not in own]


class LoopDraft:
    """A While under construction. `emit` adds nodes to its body.

    A carried value is known by its argument: the tensor that holds it when a turn begins.
    """

    def __init__(self, outer: Emitter) -> None:
        self.outer, self.emit = outer, outer.child()
        self.firsts: dict[Tensor, Tensor] = {}
        self.results: dict[Tensor, Tensor] = {}
        self._strides: dict[Tensor, int] = {}

    def carry(self, first: Tensor) -> Tensor:
        """Adds a carried value, and gives its argument. Put its next value in `results`."""
        argument = Tensor(first.name, first.type)
        self.firsts[argument] = first
        return argument

    def counter(self, start: int = 0, stride: int = 1, dtype: str = "int32") -> Tensor:
        """Adds a counter. `finish` steps it last, so that it can be updated in place."""
        argument = self.carry(self.outer.constant(start, dtype))
        self._strides[argument] = stride
        return argument

    def collect(self, row: Tensor, index: Tensor, length: int, axis: int = 0) -> Tensor:
        """Adds a carried stack of `length` rows, in which each turn writes `row` at `index`."""
        part = composite.expand(self.emit, row, axis)
        shape = (*part.shape[:axis], length, *part.shape[axis + 1 :])
        argument = self.carry(composite.zeros(self.outer, replace(row.type, shape=shape)))
        self.results[argument] = self.emit(UpdateSlice(axis), argument, part, index)
        return argument

    def finish(self, condition: Callable[[Emitter], Tensor]) -> dict[Tensor, Tensor]:
        """Adds the loop. Gives each carried value's last one, by its argument."""
        for argument, stride in self._strides.items():
            step = self.emit.constant(stride, argument.dtype)
            self.results[argument] = self.emit(Add(), argument, step)
        arguments, testing = list(self.firsts), self.outer.child()
        graphs, captured = enclose(
            open_graph(testing, arguments, [condition(testing)]),
            open_graph(self.emit, arguments, [self.results[each] for each in arguments]),
        )
        outputs = self.outer.several(While(*graphs), *self.firsts.values(), *captured)
        return dict(zip(arguments, outputs, strict=True))

    def finish_at(self, counter: Tensor, stop: int) -> dict[Tensor, Tensor]:
        """As `finish`, for a loop that ends when `counter` has reached `stop`."""
        bound = self.outer.constant(stop, counter.dtype)
        return self.finish(lambda emit: emit(Binary("not_equal"), counter, bound))
