"""The prototypes of depthwise convolutions and pools."""

from dataclasses import dataclass

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype

WINDOW = Prototype(
    "me_window_fn",
    "const int8_t *const *indirection, const void *weights, int8_t *output, int32_t count",
    "Computes `count` neighbouring pixels. `indirection` points to each tap of the first one.",
)
LINE = Prototype(
    "me_line_fn",
    "const int8_t *const *lines, const void *weights, int8_t *output",
    "Computes a whole line of output from three lines of input.",
)


@dataclass(frozen=True)
class CompactWindow(Microkernel):
    """A `WINDOW` function in assembly for an int8 "dwconv", which gets the smallest driver."""
