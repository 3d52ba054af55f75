"""Pushes transposes and reshapes down the graph, where most of them cancel.

The graph is rebuilt node by node, and each tensor of the old graph becomes a `View` of one in the
new. An operator that can work in any layout reads the view's tensor as it is stored. For one that
cannot, the view is materialised: its pending transpose and reshape are emitted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Draft, Emitter, Graph, Node, Operator, Port, State, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.ops.traits import Places, data_inputs, dequantizes, traits_of, with_layout
from micro_engine.passes.layout.views import Mover, View


def propagate_layout(graph: Graph) -> Graph:
    """A state is stored in the layout of its next value. A first sweep finds that layout."""
    layout, kept = _Layout.of(graph, {}), {}
    for current, following, _ in graph.states:
        if not (view := layout.view(following)).is_plain:
            tensor = Tensor(current.name, replace(current.type, shape=view.tensor.shape))
            kept[current] = View(tensor, view.places)
    layout = _Layout.of(graph, kept) if kept else layout
    outputs = tuple(Port(name, layout.materialize(tensor)) for name, tensor in graph.outputs)
    new = replace(graph, outputs=outputs, states=tuple(map(layout.state, graph.states)))
    new = replace(new, nodes=layout.mover.emit.draft.needed_for(new.results))
    return graph if _is_copy(new, graph, layout.equals) else _labelled(new, layout.equals)


def _is_copy(new: Graph, old: Graph, equals: Mapping[Tensor, Tensor]) -> bool:
    """Whether `new` has the very nodes of `old`, on tensors that `equals` pairs with its own."""

    def outline(graph: Graph, known: Mapping[Tensor, Tensor]) -> list[object]:
        ends = [(*node.inputs, *node.outputs) for node in graph.nodes]
        wiring = [[known.get(t, t) for t in each] for each in (*ends, graph.results)]
        return [graph.arguments, wiring, [(n.name, n.op, n.origins) for n in graph.nodes]]

    return outline(new, equals) == outline(old, {})


def _labelled(graph: Graph, equals: Mapping[Tensor, Tensor]) -> Graph:
    """Gives each new tensor that equals an old one, layout and all, the old name and source."""
    made = {tensor for node in graph.nodes for tensor in node.outputs}
    new = {
        t: replace(t, name=old.name, source=old.source) for t, old in equals.items() if t in made
    }
    return substitute(graph, new)


@dataclass
class _Layout:
    """One sweep over the old graph. `mover` holds the new graph's nodes."""

    mover: Mover
    results: set[Tensor]
    readers: Mapping[Tensor, Node]  # the last node to read each tensor
    views: dict[Tensor, View]  # by old tensor
    producers: dict[Tensor, Node] = field(default_factory=dict)
    equals: dict[Tensor, Tensor] = field(default_factory=dict)  # new tensor -> old, same bytes

    @classmethod
    def of(cls, graph: Graph, arguments: Mapping[Tensor, View]) -> "_Layout":
        readers = {tensor: node for node in graph.nodes for tensor in node.inputs}
        layout = cls(
            Mover(Emitter(Draft(), graph.name)), set(graph.results), readers, {**arguments}
        )
        for node in graph.nodes:
            layout.add(node)
        return layout

    def state(self, state: State) -> State:
        current, initial = self.view(state.current), Tensor.constant("initial", state.initial)
        following, first = (self.mover.like(self.view(t), current) for t in (state.next, initial))
        require(first.data is not None, f"state {state.current.name!r} is too large")
        return State(current.tensor, following, first.value)

    def add(self, node: Node) -> None:
        self._attribute_to(node)
        view = self._on_views(node)
        views = [view] if view else self._on_materialized(node)
        for old, new in zip(node.outputs, views, strict=True):
            self.views[old], self.producers[old] = new, node
            if new.is_plain and new.tensor.shape == old.shape:
                self._equate(new.tensor, old)

    def materialize(self, tensor: Tensor) -> Tensor:
        """An old tensor in its own layout. Profiles charge the moves to the tensor's producer."""
        producer = self.producers.get(tensor)
        if producer and producer.origins:
            self._attribute_to(producer)
        result = self.mover.materialize(self.view(tensor))
        self._equate(result, tensor)
        return result

    def _equate(self, new: Tensor, old: Tensor) -> None:
        if new not in self.equals or not self.equals[new].source:
            self.equals[new] = old

    def _attribute_to(self, node: Node) -> None:
        name = node.origins[0].name if node.origins else node.name
        self.mover.emit = replace(self.mover.emit, name=name, origins=node.origins)

    def view(self, tensor: Tensor) -> View:
        return self.views.get(tensor) or View.of(tensor)

    def _emit(self, node: Node, op: Operator, *inputs: Tensor) -> tuple[Tensor, ...]:
        quantization = node.outputs[0].type.quantization
        return self.mover.emit.draft.add(
            op, inputs, name=node.name, origins=node.origins, quantization=quantization
        )

    def _apply(self, node: Node, op: Operator, places: Places, *inputs: Tensor) -> View:
        return View(self._emit(node, op, *inputs)[0], places)

    def _on_materialized(self, node: Node) -> list[View]:
        inputs = list(map(self.materialize, node.inputs))
        return list(map(View.of, self._emit(node, node.op, *inputs)))

    def _on_views(self, node: Node) -> View | None:
        """The node's output, if it can be computed without materialising its inputs."""
        op, traits, views = node.op, traits_of(node), list(map(self.view, node.inputs))
        if not all(tensor.type.size for tensor in node.inputs):
            return None
        if traits.permutation is not None:
            return views[0].transposed(traits.permutation)
        if traits.keeps_order:
            view, own = views[0], node.output.type.quantization
            if own != view.tensor.type.quantization:
                view = self._apply(node, ops.Reshape(view.tensor.shape), view.places, view.tensor)
            return self.mover.reshaped(view, node.output.shape)
        if dequantizes(node) and node.output in self.results:
            return None  # integers are cheaper to move
        match op:
            case ops.Gather() if node.inputs[0].type.rank == 1 and not op.tuples:  # a table
                table = self.mover.materialize(views[0])
                return self._apply(node, op, views[1].places, table, views[1].tensor)
            case ops.Pad():
                views = [self._for_convolution(views[0], node.output)]
            case ops.FullyConnected() if op.keep_dims:
                return self._dense(node, op, views[0])
            case ops.MatMul():
                return self._product(node, op, views[1])
        if traits.axes is not None:
            return self._along_axes(node, traits.axes, views)
        if not traits.elementwise:
            return None
        compact = list(map(self._before_broadcast, data_inputs(node)))
        return self._elementwise(node, compact) or self._elementwise(node, views[: len(compact)])

    def _before_broadcast(self, tensor: Tensor) -> View:
        """The view from before a BroadcastTo, which an elementwise operator can do without."""
        node = self.producers.get(tensor)
        while node and traits_of(node).keeps_order and node.output.shape == node.inputs[0].shape:
            node = self.producers.get(node.inputs[0])
        if node and isinstance(node.op, ops.BroadcastTo):
            source = node.inputs[0]
            if source.type.quantization == tensor.type.quantization:
                return self.view(source)
        return self.view(tensor)

    def _elementwise(self, node: Node, views: Sequence[View]) -> View | None:
        """`views` are those of the node's data. Its parameters, such as a table, stay as is."""
        full = [v for v in views if v.shape == node.output.shape and v.tensor.data is None]
        if not full:
            return None
        leader = min(full, key=_leader_order)
        inputs = [
            view.tensor if view.tensor.type.rank == 0 else self.mover.like(view, leader)
            for view in views
        ]
        return self._apply(node, node.op, leader.places, *inputs, *node.inputs[len(views) :])

    def _along_axes(self, node: Node, axes: Sequence[int], views: Sequence[View]) -> View | None:
        """Adapts the operator to the layout of its data. Its parameters are materialised."""
        data, any_order = views[: len(data_inputs(node))], traits_of(node).any_order
        leader = min(data, key=_leader_order)
        if not any_order and any(len(leader.places[axis]) != 1 for axis in axes):
            leader = self.mover.simplified(leader)
        places, stored = leader.places, [place for axis in axes for place in leader.places[axis]]
        if any_order and not stored:
            return None
        op = with_layout(node, places, leader.tensor.shape)
        if node.output.type.rank < len(places):  # the output lacks `axes`
            places = tuple(
                tuple(place - sum(each < place for each in stored) for place in group)
                for axis, group in enumerate(places)
                if axis not in axes
            )
        inputs = [self.mover.like(view, leader) for view in data]
        parameters = map(self.mover.materialize, views[len(data) :])
        return self._apply(node, op, places, *inputs, *parameters)

    def _for_convolution(self, view: View, padded: Tensor) -> View:
        """The view in the layout of a convolution that reads `padded`, so that the Pad fuses."""
        seen, tensor, trial = View.of(padded), padded, Mover(Emitter(Draft(), padded.name))
        while (node := self.readers.get(tensor)) and not isinstance(node.op, ops.Conv2D):
            if (order := traits_of(node).permutation) is not None:
                seen = seen.transposed(order)
            elif traits_of(node).keeps_order:
                seen = trial.reshaped(seen, node.output.shape)
            else:
                return view
            tensor = node.output
        if not node or seen.tensor is not padded or max(map(len, seen.places)) > 1:
            return view
        places = tuple(view.places[group[0]] if group else () for group in seen.places)
        inverse = tuple(
            tuple(place for place, group in enumerate(seen.places) if axis in group)
            for axis in range(len(view.places))
        )
        return View(self.mover.materialize(View(view.tensor, places)), inverse)

    def _product(self, node: Node, op: ops.MatMul, right: View) -> View | None:
        """Folds a pending transpose of the second operand into the attribute `transposed`."""
        *leading, rows, columns = right.places
        turned = View(right.tensor, (*leading, columns, rows))
        if right.is_plain or not turned.is_plain:
            return None
        operands = self.materialize(node.inputs[0]), self.mover.materialize(turned)
        return View.of(*self._emit(node, ops.MatMul(not op.transposed), *operands))

    def _dense(self, node: Node, op: ops.FullyConnected, view: View) -> View | None:
        """Folds a pending transpose of a flattened input into the order of the weights."""
        *leading, depth = view.places
        if list(depth) == sorted(depth):
            return None
        filters, *bias = node.inputs[1:]
        split = filters.value.reshape(-1, *(view.tensor.shape[axis] for axis in depth))
        moved = split.transpose(0, *np.argsort(depth) + 1).reshape(filters.shape)
        filters = Tensor.constant(filters.name, moved, filters.type.quantization)
        rows = self.mover.materialize(View(view.tensor, (*leading, tuple(sorted(depth)))))
        return View.of(*self._emit(node, op, rows, filters, *bias))


def _leader_order(view: View) -> tuple[bool, bool, bool]:
    """Sort key: the first operand is the leader, whose layout the others are brought to.

    Best is one that is computed, has a transpose pending (a convolution's result) and is not split.
    """
    is_split = any(len(group) > 1 for group in view.places)
    return view.tensor.data is not None, view.order == sorted(view.order), is_split
