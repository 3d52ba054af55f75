"""Microkernels for Arm's Thumb-2 cores with the DSP extension, an FPU, or Helium."""
