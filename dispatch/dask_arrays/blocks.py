"""What the lazy calls share."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from dispatch.selection import use


def in_task(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `function` on one thread, because Dask already runs a task for each core."""
    with use(threads=1), np.errstate(all="ignore"):
        return function(*arguments, **options)


def refuse_out(out: Any) -> None:
    """Nothing is computed yet, so nothing can be written."""
    if out is not None:
        raise TypeError(f"out={type(out).__name__} cannot take a lazy result; pass the result to dask.array.store")


def known_shape(x: da.Array) -> tuple[int, ...]:
    """The shape of `x`, for a call that needs to know where each chunk lies."""
    if any(map(math.isnan, x.shape)):
        raise ValueError(f"x has shape {x.shape}, with chunks of unknown size; call x.compute_chunk_sizes() first")
    return tuple(map(int, x.shape))


def without_empty_chunks(x: da.Array) -> da.Array:
    """The same elements. Dask's overlaps and reshapes count on every chunk having some."""
    for axis, sizes in enumerate(x.chunks):
        if 0 in sizes:
            x = x.blocks[(*(slice(None),) * axis, [index for index, size in enumerate(sizes) if size] or [0])]
    return x


def lazy(x: Any) -> da.Array:
    """An array in memory as one chunk. Left to choose chunks, Dask divides by zero for some empty shapes."""
    return da.from_array(x, chunks=-1)


def meta(ndim: int, dtype: Any) -> Any:
    """What tells Dask the type of a result, so that it need not try the task out."""
    return np.empty((0,) * ndim, dtype)
