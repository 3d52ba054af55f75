"""Convolutions in plain C, for the targets that have none in assembly."""
