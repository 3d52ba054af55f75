"""The prototypes of the loops of `AutoScale`, and of the stages after an integer filter bank."""

from dataclasses import dataclass

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype
from micro_engine.program import Code

MAGNITUDES = Prototype(
    "me_magnitudes_fn",
    "const int16_t *input, int32_t count",
    "The OR of the magnitudes of one sample or more. That of -32768 is 0x8000.",
    "uint32_t",
)
SHIFT_LEFT = Prototype(
    "me_shift_left_fn",
    "const int16_t *input, int16_t *output, int32_t count, int32_t shift",
    "Shifts one sample or more left by 0 to 15, and wraps. `output` may be at or below `input`.",
)
BANDS = Prototype(
    "me_bands_fn",
    "const void *input, void *output, int32_t frames, const void *second, const void *table, "
    "void *second_output",
    "Computes one frame of bands or more. An operand that the stage lacks is NULL.",
)


@dataclass(frozen=True, kw_only=True)
class Scaler(Microkernel):
    """A `MAGNITUDES` function, with a `SHIFT_LEFT` one. Its cycles are those of both."""

    shift_left: Code
