"""The prototypes of elementwise operators."""

from micro_engine.kernels.source import Prototype

BINARY = Prototype(
    "me_binary_fn",
    "const int8_t *a, const int8_t *b, int8_t *output, int32_t bytes, const void *constants",
    "Combines `bytes` bytes of `a` and of `b`, element by element. `output` may be either.",
)
