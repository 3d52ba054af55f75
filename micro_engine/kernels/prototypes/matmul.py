"""The prototypes of products of two activations."""

from micro_engine.kernels.source import Prototype

DOT = Prototype(
    "me_dot_fn",
    "const int16_t *rows, const int16_t *columns, int32_t *accumulators",
    "Stores the four dot products of two rows and two columns.",
)
