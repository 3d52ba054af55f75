"""Spells the sweeps of a fused normalisation in Thumb-2, for the microkernels of each unit."""
