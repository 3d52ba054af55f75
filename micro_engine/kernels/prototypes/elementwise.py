"""The prototype of elementwise operators.

An `ELEMENTWISE` function can serve as the epilogue of another layer, on the rows that it has just
written, because every one keeps this contract:

- `a` and `b` are runs of `count` elements of the layer's `operands`, in that order. A layer with
  one operand ignores `b`. The pointers are aligned for their elements, and need be no better.
- `output` may be exactly `a` or exactly `b`, if their elements have its size.
- `count` is positive. For a `ChannelPrelu` it is a whole number of pixels, and `a` starts at one.
- `constants` is what the microkernel's `pack` gave, aligned to 4 bytes. There is no scratch.
- An int8 output is saturated. Unless the microkernel `clamps`, a narrower activation is left to
  the caller.
"""

from micro_engine.kernels.source import Prototype

ELEMENTWISE = Prototype(
    "me_elementwise_fn",
    "const void *a, const void *b, void *output, int32_t count, const void *constants",
    "Computes `count` outputs from as many elements of `a`, and of `b` if it has two operands.",
)
EXPAND = Prototype(
    "me_expand_fn",
    "void *buffer, const void *source, int32_t runs, int32_t run, int32_t step",
    "Writes `runs` runs: copies of `source`, or if `step` is 0, one for each of its elements.",
)
