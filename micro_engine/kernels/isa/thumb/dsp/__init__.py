"""Int8 microkernels for cores with Arm's DSP extension: Cortex-M4, M7 and M33.

Costs count the Cortex-M4's cycles. What shapes the loops: a load takes two cycles but only one
straight after another, so loads come in runs with immediate offsets; SMLAD does two 16-bit
multiply-accumulates in one; a taken branch takes three; and there are 14 registers.
"""

from micro_engine.kernels.layers.layer import Layer


def is_aligned(layer: Layer) -> bool:
    """Four channels are loaded and stored as one word."""
    return layer.has_channels_in_fours
