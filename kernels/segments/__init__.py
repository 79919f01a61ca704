"""Ragged data: offsets, runs of equal keys, and one reduction for each segment."""
