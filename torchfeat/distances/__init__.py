"""Comparison measures and nearest-neighbour search."""
