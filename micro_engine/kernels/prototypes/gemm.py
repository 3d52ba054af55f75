"""The prototypes of GEMMs, and what fills their im2col buffers."""

from micro_engine.kernels.source import Prototype

GEMM = Prototype(
    "me_gemm_fn",
    "const void *input, const void *weights, int8_t *output, int32_t count",
    "Computes all filters for `count` pixels.",
)
GEMM_TILES = GEMM._replace(
    name="me_gemm_tiles_fn", contract="Computes all filters for `count` whole tiles of pixels."
)
GEMV = Prototype(
    "me_gemv_fn",
    "const int8_t *input, const void *weights, const void *constants, int8_t *output",
    "Computes all filters for one pixel. Their biases and requantisation are in `constants`.",
)
COPY = Prototype(
    "me_copy_fn",
    "void *buffer, const int8_t *input, int32_t count",
    "Copies `count` bytes of input to the im2col buffer, in the form that the GEMM reads.",
)
COPY_TILES = COPY._replace(
    name="me_copy_tiles_fn", contract="Copies the input of `count` tiles to the im2col buffer."
)
FILL = Prototype(
    "me_fill_fn",
    "void *buffer, int32_t value, int32_t count",
    "Writes padding to the im2col buffer, in the place of `count` bytes of input.",
)
COPY_PAIRS = Prototype(
    "me_copy_pairs_fn",
    "int32_t *buffer, const int8_t *low, const int8_t *high, int32_t count",
    "Puts `count` inputs of each of two windows into the low and the high lane of as many words.",
)
TRANSFORM = Prototype(
    "me_transform_fn",
    "void *buffer, const void *segment, int32_t count",
    "Takes the input of `count` tiles from one widened segment to the Winograd domain.",
)
GATHER = Prototype(
    "me_gather_fn",
    "int32_t *buffer, const int8_t *const *runs, int32_t count, int32_t pitch",
    "Takes `runs` three at a time, up to a NULL, and packs `count` inputs of each into lanes.",
)
