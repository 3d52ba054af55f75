"""Lets layers write straight into the concatenation that joins their outputs.

Where each part is one run of the output's bytes, the part's buffer just moves there. Along the last
axis, a convolution that only the concatenation reads gets a kernel that writes with a pitch. The
concatenation still copies any other part.

The joined buffer is then live from its first writer on, and none of those can stream or overlap its
input. So this is one more plan to weigh, and not a rule.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from micro_engine import kernels, ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.reference.movement import join_parts
from micro_engine.lowering.selection import Selection
from micro_engine.ops.operands import axis_of
from micro_engine.program import Buffer, Call, Frame, Place, Program, Step


def join_directly(program: Program, selection: Selection) -> Program | None:
    """None if no layer of the main stage can."""
    joining = _Joining(program, selection)
    for step in joining.calls:
        node = selection.node_of(step)
        if node and step.kernel and isinstance(node.op, ops.Concatenate):
            joining.join(step, node, node.op.axis)
    if not joining.replaced:
        return None
    items = (
        Call.whole(joining.replaced.get(item.step, item.step)) if isinstance(item, Call) else item
        for item in program.main.items
    )
    main = Frame("main", tuple(items))
    return replace(program, main=main, places=joining.places, scratch=joining.scratch)


class _Joining:
    def __init__(self, program: Program, selection: Selection) -> None:
        self.program, self.selection = program, selection
        self.places, self.scratch = dict(program.places), dict(program.scratch)
        self.calls = [item.step for item in program.main.items if isinstance(item, Call)]
        self.replaced: dict[Step, Step] = {}
        self.producers = {tensor: step for step in self.calls for tensor in step.outputs}
        self.readers: dict[Tensor, list[Step | None]] = defaultdict(list)
        for step in program.steps:
            for tensor in step.inputs:
                self.readers[tensor].append(step)
        for port in program.outputs:
            self.readers[port.tensor].append(None)

    def join(self, step: Step, node: Node, axis: int) -> None:
        output = node.output
        if not self._is_movable(output):
            return
        rows = math.prod(output.shape[: axis_of(axis, output.type.rank)])
        unit, at = max(output.type.element_bytes, 4), 0
        moved, pitched, copied = dict[Buffer, int](), list[tuple[Step, Step, int]](), []
        buffers = Counter(self.places[part].buffer for part in node.inputs if part in self.places)
        for part in (tensor for tensor in node.inputs if tensor.type.size):
            is_free = at % unit == 0 and self._is_movable(part)
            is_free = is_free and buffers[self.places[part].buffer] == 1
            if is_free and rows == 1:
                moved[self.places[part].buffer] = at
            elif is_free and rows > 1 and (writer := self._with_pitch(part, step, output)):
                pitched.append((self.producers[part], writer, at))
            else:
                copied.append((part, at))
            at += part.type.bytes // rows
        if not moved and not pitched:
            return

        # A writer with a pitch is planned as if it wrote whole rows, from its first channel on.
        spare = max((offset for _, _, offset in pitched), default=0)
        joined = Buffer(output.name, output.type.bytes + spare)
        moved[self.places[output].buffer] = 0
        for tensor, (buffer, offset) in self.places.items():
            if buffer in moved:
                self.places[tensor] = Place(joined, moved[buffer] + offset)
        for old, writer, offset in pitched:
            del self.places[old.outputs[0]]
            self.places[writer.outputs[0]] = Place(joined, offset)
            self._replace(old, writer)
        if copied:
            candidate = join_parts(
                copied, output, rows, kernels.copier_for(node, self.program.target)
            )
            rest = self.selection.inserted(candidate, step.name, step.outputs, step.origins)
        else:
            parts = tuple(each.outputs[0] for _, each, _ in pitched) or step.inputs[:-1]
            rest = Step(step.name, None, parts[:1], step.outputs, step.origins)
        self._replace(step, rest)

    def _is_movable(self, tensor: Tensor) -> bool:
        """Whether a run computes it, into a buffer that holds nothing else."""
        if tensor not in self.places:
            return False
        buffer = self.places[tensor].buffer
        is_computed = buffer.region == "arena" and buffer.input is None
        return is_computed and buffer.bytes == tensor.type.bytes

    def _with_pitch(self, part: Tensor, join: Step, output: Tensor) -> Step | None:
        """The part's layer, on a kernel whose output has the shape of the whole."""
        producer = self.producers.get(part)
        node = self.selection.node_of(producer) if producer else None
        if not node or self.readers[part] != [join] or part.shape[:-1] != output.shape[:-1]:
            return None
        wide = replace(node, outputs=(Tensor(part.name, output.type),))
        return self.selection.fastest_with_pitch(wide, node)

    def _replace(self, old: Step, new: Step) -> None:
        self.replaced[old] = new
        self.scratch.pop(old, None)
        if new.scratch_bytes:
            self.scratch[new] = Buffer(f"{new.name}/scratch", new.scratch_bytes)
