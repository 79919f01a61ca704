"""The calls that stay lazy on Dask arrays. Their tasks make the ordinary calls on blocks.

This is imported only once a Dask array has been passed in.
"""
