"""The prototype of resizing."""

from micro_engine.kernels.source import Prototype

RESIZE = Prototype(
    "me_resize_fn",
    "void *output, const void *upper, const void *lower, const void *columns, int32_t down",
    "Computes an output line. `down` is the lower line's weight: in 1024ths, or a float's bits.",
)
