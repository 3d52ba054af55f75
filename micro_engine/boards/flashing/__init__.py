"""The ways to write firmware to a board. Each reports its progress as a fraction from 0 to 1."""
