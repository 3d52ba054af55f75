"""Microkernels for cores with Helium, Arm's M-profile vector extension: Cortex-M55 and M85.

Costs estimate the Cortex-M55's cycles. A vector instruction takes two, and overlaps by one with a
neighbour of another kind, so loads alternate with multiplies. Nothing gathers or scatters.
"""
