"""Int8 microkernels for cores without SIMD: Cortex-M0+, Cortex-M3 and RV32IM.

They use SWAR, SIMD within a register: several int8 values lie in the lanes of one word, and share
one multiplication. Each microkernel is written once, over the `Machine` that it is given.
"""
