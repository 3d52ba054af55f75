"""Chips behind a simulated debug port, which the real OpenOCD and pyOCD can attach to."""
