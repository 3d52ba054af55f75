"""Float32 microkernels, written once over a `Unit`: the scalar FPU, or Helium."""
