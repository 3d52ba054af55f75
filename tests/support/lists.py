"""Writes .tflite files with TensorList operators."""

import numpy as np

from tests.support.tflite_files import TfliteFile

STEPS, WIDTH = 5, 3

# The end of the NodeDef that TensorFlow 2.22 stores for a TensorArray with `dynamic_size=True`.
_DYNAMIC_SIZE = b"*#\n\x1dresize_if_index_out_of_bounds\x12\x02(\x01"


class Lists:
    """An operand is a tensor's index, or a tuple of integers that becomes a constant."""

    def __init__(self, prefix="Flex"):
        self.file, self.prefix = TfliteFile(), prefix

    def sequence(self):
        """An input with time first, and an open batch."""
        x = self.file.input((STEPS, 1, WIDTH), "float32", name="x")
        self.file.subgraph.tensors[x].shapeSignature = [STEPS, -1, WIDTH]
        return x

    def operands(self, inputs):
        return [self.file.constant(np.int32(x)) if isinstance(x, tuple) else x for x in inputs]

    def apply(self, name, inputs, dtypes):
        outputs = [self.file.tensor((), dtype) for dtype in dtypes.split()]
        custom = f"{self.prefix}TensorList{name}"
        self.file.operator("CUSTOM", self.operands(inputs), outputs, custom=custom)
        return outputs

    def list(self, name, *inputs):
        return self.apply(name, inputs, "variant")[0]

    def tensor(self, name, *inputs):
        return self.apply(name, inputs, "float32")[0]

    def builtin(self, kind, dtype, *inputs):
        self.file.operator(kind, self.operands(inputs), [result := self.file.tensor((), dtype)])
        return result


def running_sums(prefix="Flex", length=STEPS, turns=STEPS, index=None, grows=False, pushes=False):
    """A loop as Keras writes one: with two counters, a list to fill, a state and a list to read."""
    f, shape = Lists(prefix), (-1, WIDTH)
    dtypes = ("int32", "int32", "variant", "float32", "variant")
    source, zero = f.list("FromTensor", f.sequence(), shape), f.file.constant(np.int32(0))
    state = f.builtin("ZEROS_LIKE", "float32", f.tensor("GetItem", source, zero, shape))
    firsts = [zero, zero, f.list("Reserve", shape, (length,)), state, source]
    results = [f.file.tensor((), dtype) for dtype in dtypes]
    f.file.operator(
        "WHILE", firsts, results, "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2
    )
    f.file.subgraph.outputs = [f.tensor("Stack", results[2], shape)]

    f.file.begin_subgraph()
    counters, bound = (
        [f.file.input((), dtype) for dtype in dtypes][:2],
        f.file.constant(np.int32(turns)),
    )
    tests = [f.builtin("LESS", "bool", each, bound) for each in counters]
    f.file.subgraph.outputs = [f.builtin("LOGICAL_AND", "bool", *tests)]

    f.file.begin_subgraph()
    turn, time, held, total, source = (f.file.input((), dtype) for dtype in dtypes)
    counters = [
        f.builtin("ADD", "int32", each, f.file.constant(np.int32(1))) for each in (turn, time)
    ]
    read = time if turns == STEPS else (0,)
    total = f.builtin("ADD", "float32", total, f.tensor("GetItem", source, read, shape))
    if pushes:
        held = f.list("PushBack", held, total)
    else:
        held = f.list("SetItem", held, time if index is None else (index,), total)
        f.file.subgraph.operators[-1].customOptions = list(_DYNAMIC_SIZE) if grows else None
    f.file.subgraph.outputs = [*counters, held, total, source]
    return f.file
