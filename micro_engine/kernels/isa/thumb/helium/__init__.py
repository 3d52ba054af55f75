"""Microkernels for cores with Helium, Arm's M-profile vector extension: Cortex-M55 and M85.

Costs estimate the Cortex-M55's cycles. A vector instruction takes two, and overlaps by one with a
neighbour on another unit. `codegen.scheduling` finds such an order, but renames no register, so
neighbouring steps are given different ones.

Only tables are read by gathers. Those take a cycle or so for each lane on a chip, which the cycle
model does not count.
"""
