"""Int8 microkernels for cores with Arm's DSP extension: Cortex-M4, M7 and M33.

Costs count the Cortex-M4's cycles. What shapes the loops: a load takes two cycles but only one
straight after another, so loads come in runs with immediate offsets; SMLAD does two 16-bit
multiply-accumulates in one; a taken branch takes three; and there are 14 registers.
"""
