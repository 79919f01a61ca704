"""Stable sorting and merging. An array is cut into chunks, which are sorted apart and then merged in pairs."""
