"""The prototype of an LSTM's cell."""

from micro_engine.kernels.source import Prototype

CELL = Prototype(
    "me_cell_fn",
    "const int16_t *from_input, const int16_t *from_hidden, const int16_t *cell, int32_t units, "
    "int16_t *next_cell, void *hidden, const void *constants, const int16_t *table",
    "One step of an LSTM's cell, for one sequence. Each term has `units` values for each gate.",
)
