"""The driver of arithmetic on two tensors."""

from collections.abc import Iterator
from itertools import dropwhile

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, bind
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import BINARY
from micro_engine.kernels.rows import last_axis_rows, matching_rows


def binary(layer: Elementwise, microkernel: Microkernel) -> Iterator[Candidate]:
    """For operands of one shape, or where one of them repeats along the leading axes."""
    (a, b), output = layer.operands, layer.output
    whole = [tensor if tensor.type.size == output.size else None for tensor in (a, b)]
    count, calls = last_axis_rows(layer.node.output), 1
    if not all(whole):
        row = (a if whole[1] else b).type
        shape = tuple(dropwhile(lambda size: size == 1, row.shape))
        if not any(whole) or output.shape[output.rank - len(shape) :] != shape:
            return
        count = calls = output.size // row.size
    constants = microkernel.pack() if microkernel.pack else np.zeros(1, np.int8)
    if constants is None:
        return
    a_step, b_step = (output.bytes // count if tensor else 0 for tensor in whole)
    functions, steps = {"binary": (BINARY, microkernel.code)}, {"a_step": a_step, "b_step": b_step}
    operands: dict[str, Operand] = {"a": a, "b": b, "constants": constants}
    rows, cycles = matching_rows(count, whole, layer.node.output, reads_first=True), 60 + 50 * calls
    yield bind(
        "elementwise",
        layer,
        microkernel,
        functions,
        operands,
        steps,
        rows,
        cycles,
        0,
        layer.function,
    )


DRIVERS: Drivers = {(Elementwise, Microkernel): binary}
