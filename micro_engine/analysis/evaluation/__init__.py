"""Runs models over labelled samples, and scores them."""
