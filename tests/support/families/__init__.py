"""Seeded layers of one family each. A module's `graphs(rng)` gives graphs that hold them."""
