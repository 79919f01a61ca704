"""Reductions over any axes of arrays in any layout."""
