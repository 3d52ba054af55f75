"""Fuses the chain of operators that makes a layer or an RMS normalisation.

No two converters write the same chain, so this matches no pattern. It takes any elementwise
functions and last-axis means that lead from one tensor to one other of its shape.

A statistic keeps its clamp to the finite floats. An element does not: those clamps would cost more
than the arithmetic, so an element that is infinite or overflows stays infinite.

Lowering applies this pass, so that its operator is in no graph that is saved or dumped.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from micro_engine import ops
from micro_engine.errors import Error
from micro_engine.graph import Array, Draft, Graph, Node, Tensor, evaluate_node
from micro_engine.ops.activation import is_finite
from micro_engine.ops.lookup import EVERY_INT8
from micro_engine.ops.normalization import FUNCTIONS, MAX_STAGES, FusedNormalization, Stage, fits
from micro_engine.ops.traits import data_inputs, traits_of, with_fields

# Float functions whose result is the same in NumPy as in C, so that a table may stand for them.
_ROUNDED_ALIKE = ("square", "neg", "abs", "sqrt")
_MOST_NODES = 4 * MAX_STAGES  # that are looked at after a chain's source


def fuse_normalizations(graph: Graph) -> Graph:
    readers: dict[Tensor, list[Node | None]] = defaultdict(list)  # None: it is a graph's result
    for reader, tensors in [(None, graph.results), *((n, n.inputs) for n in graph.nodes)]:
        for tensor in tensors:
            readers[tensor].append(reader)
    order = {node: number for number, node in enumerate(graph.nodes)}
    replaced: dict[Node, Node | None] = {}
    for source in _sources(graph):
        first = min(order[node] for node in readers[source] if node)
        later = [node for node in graph.nodes[first : first + _MOST_NODES] if node not in replaced]
        replaced |= _fuse(source, later, readers)
    nodes = (replaced.get(node, node) for node in graph.nodes)
    return replace(graph, nodes=tuple(filter(None, nodes))) if replaced else graph


def _sources(graph: Graph) -> Iterator[Tensor]:
    """What each mean reads, and before it what that is a function of, as a square is."""
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    for node in filter(_reduces_rows, graph.nodes):
        found = [node.inputs[0]]
        while (before := producers.get(found[0])) and traits_of(before).elementwise:
            computed = {each for each in before.inputs if each.data is None}
            if len(computed) != 1:
                break
            found.insert(0, computed.pop())
        yield from (each for each in found if each.data is None and each.dtype in FUNCTIONS)


def _reduces_rows(node: Node) -> bool:
    if not (isinstance(node.op, ops.Reduce) and node.op.function in ("mean", "sum")):
        return False
    return node.op.reduced(node.inputs[0].type) == [node.inputs[0].type.rank - 1]


def _fuse(
    source: Tensor, later: Sequence[Node], readers: Mapping[Tensor, list[Node | None]]
) -> dict[Node, Node | None]:
    """The longest chain from `source` whose inner results nothing else reads: what replaces each
    of its nodes."""
    whole = _Chain(source)
    members = [node for node in later if whole.add(node)]
    for last in reversed(members):
        nodes = Draft(members).needed_for(last.outputs)
        is_closed = all(each in nodes for node in nodes[:-1] for each in readers[node.output])
        if not (is_closed and any(map(_reduces_rows, nodes))):
            continue
        chain = _Chain(source)
        if all(map(chain.add, nodes)) and (fused := chain.fused(nodes)):
            return {**dict.fromkeys(nodes), last: fused}
    return {}


class _Chain:
    """Stages, built from a graph's nodes one at a time."""

    def __init__(self, source: Tensor) -> None:
        self._source, self._stages = source, list[Node]()
        self._held = {source: source}  # for a tensor of the graph, the chain's own
        # A dequantised tensor is a table of its value, for each value of a tensor in `_held`.
        self._tables: dict[Tensor, tuple[Tensor, Array]] = {}

    def add(self, node: Node) -> bool:
        """False, with nothing changed, if the node cannot be part of the chain."""
        computed = [tensor for tensor in node.inputs if tensor.data is None]
        if not computed or not all(each in self._held or each in self._tables for each in computed):
            return False
        source, traits = self._source, traits_of(node)
        if source.dtype == "int8" and traits.elementwise and len(node.inputs) == 1:
            return self._add_to_table(node)
        if not all(each in self._held for each in computed):
            return False
        if traits.keeps_order:
            keeps_scale = node.output.type.quantization == node.inputs[0].type.quantization
            if is_alias := keeps_scale and self._is_statistic(node.output):
                self._held[node.output] = self._held[node.inputs[0]]
            return is_alias
        if _function(node) not in FUNCTIONS[source.dtype]:
            return False
        if isinstance(node.op, ops.Reduce):
            is_aligned = _reduces_rows(node) and node.inputs[0].shape == source.shape
        elif self._is_statistic(node.output):
            is_aligned = all(t.data is None or t.type.size == 1 for t in data_inputs(node))
        else:  # beside elements, a statistic has to be a column
            is_aligned = all(t.shape in (source.shape, (*source.shape[:-1], 1)) for t in computed)
        operands = [self._held.get(each) or self._constant(each) for each in node.inputs]
        return is_aligned and self._append(replace(node, inputs=tuple(operands)))

    def fused(self, nodes: Sequence[Node]) -> Node | None:
        """In place of the `nodes` that were added."""
        last, stages = nodes[-1], self._stages
        if not stages or self._held.get(last.output) is not stages[-1].output:
            return None
        constants = {each: 0 for stage in stages for each in stage.inputs if each.data is not None}
        inputs = self._source, *constants
        places = {t: at for at, t in enumerate((*inputs, *(stage.output for stage in stages)))}
        op = FusedNormalization(tuple(_stage(stage, places) for stage in stages))
        try:
            if op.infer(inputs, None) != (last.output.type,):
                return None
        except Error:  # as when its rows are too long
            return None
        origins = dict.fromkeys(origin for node in (last, *nodes) for origin in node.origins)
        return replace(last, op=op, inputs=inputs, origins=tuple(origins))

    def _is_statistic(self, tensor: Tensor) -> bool:
        return tensor.type.size * self._source.shape[-1] == self._source.type.size

    def _constant(self, tensor: Tensor) -> Tensor:
        """Without the leading axes of size 1."""
        shape = tensor.shape if tensor.type.size > 1 else ()
        shape = shape[-1:] if shape[-1:] == (tensor.type.size,) else shape
        return Tensor.constant(tensor.name, tensor.value.reshape(shape), tensor.type.quantization)

    def _append(self, node: Node) -> bool:
        """`node` has the chain's operands, and the graph's output."""
        shape = self._source.shape
        shape = (*shape[:-1], 1) if self._is_statistic(node.output) else node.output.shape
        stage = replace(node, outputs=(Tensor(node.name, replace(node.output.type, shape=shape)),))
        if is_finite(stage) and not self._is_statistic(node.output):
            stage = with_fields(stage, finite=False)
        if is_stage := fits(stage, _function(stage), self._source):
            self._stages.append(stage)
            self._held[node.output] = stage.output
        return is_stage

    def _add_to_table(self, node: Node) -> bool:
        """Converters compute some functions of int8 in float."""
        (operand,), output = node.inputs, node.output
        is_in_float = operand.dtype == output.dtype == "float32"
        if is_in_float and traits_of(node).function not in _ROUNDED_ALIKE:
            return False
        argument, values = self._tables.get(operand) or (self._held[operand], EVERY_INT8)
        results = Tensor(node.name, replace(output.type, shape=(256,)))
        try:
            (table,) = evaluate_node(replace(node, outputs=(results,)), [values])
        except Error:  # some value ends the run, and a table cannot do that
            return False
        if output.dtype == "float32":
            self._tables[output] = argument, table
            return True
        inputs = argument, Tensor.constant(f"{node.name}/table", table)
        return self._append(replace(node, op=ops.Lookup(), inputs=inputs))


def _function(node: Node) -> str:
    return "lookup" if isinstance(node.op, ops.Lookup) else traits_of(node).function


def _stage(node: Node, places: Mapping[Tensor, int]) -> Stage:
    output, operands = node.output.type, tuple(places[each] for each in node.inputs)
    scale = output.scale if output.quantization else 0.0
    return (
        _function(node),
        operands,
        getattr(node.op, "activation", "none"),
        is_finite(node),
        scale,
        output.zero_point,
    )
