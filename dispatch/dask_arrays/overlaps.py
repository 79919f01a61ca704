"""`rolling` and `reduce_window`, on blocks that Dask extends with their neighbours' edges."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.overlap import overlap

from dispatch.arrays import Array, as_array, one_axis
from dispatch.dask_arrays.blocks import in_task, known_shape, lazy, meta, refuse_out, without_empty_chunks
from dispatch.rolling import rolling
from dispatch.windows import reduce_window
from kernels.window.program import Sweep


def lazy_rolling(x: da.Array, op: Any, window: Any, axis: Any, out: Any, **options: Any) -> da.Array:
    """`rolling`. Only the array's own ends cut a window short, so `min_count` means what it does there."""
    refuse_out(out)
    shape = known_shape(x)
    axis = one_axis(axis, len(shape))
    # A call with no results checks the arguments and gives the type.
    nothing = rolling(np.empty(shape if 0 in shape else (0,) * x.ndim, x.dtype), op, window, axis, **options)
    if 0 in shape:
        return lazy(nothing)
    after = (int(window) - 1) // 2 if options["center"] else 0
    depth = tuple(min(side, shape[axis] - 1) for side in (int(window) - 1 - after, after))
    task = partial(in_task, partial(rolling, op=op, window=window, axis=axis, **options))
    return da.map_overlap(
        task, without_empty_chunks(x), depth={axis: depth}, boundary="none", meta=nothing, token="rolling"
    )


class _Share(NamedTuple):
    """The part of one axis's windows that falls to one block."""

    cells: slice  # of the extended block
    padding: tuple[int, int]
    outputs: int


def _share(sweep: Sweep, low: int, high: int) -> _Share:
    """The windows that start from `low` to `high`. Those that start in the padding go with the nearest block."""
    first, stop = (min(sweep.outputs, -(-(edge + sweep.before) // sweep.stride)) for edge in (low, high))
    first, stop = first if low else 0, stop if high < sweep.length else sweep.outputs
    start, end = first * sweep.stride - sweep.before, (stop - 1) * sweep.stride - sweep.before + sweep.span
    if high - low == sweep.length:  # the edge modes may read any of it
        return _Share(slice(None), (sweep.before, max(0, end - high)), sweep.outputs)
    held = [min(max(edge, 0), sweep.length) for edge in (start, end)]
    before = min(max(-start, 0), end - start)
    return _Share(slice(held[0] - low, held[1] - low), (before, end - start - before - held[1] + held[0]), stop - first)


def _padded(x: da.Array, axis: int, sweep: Sweep, mode: Any) -> tuple[da.Array, Sweep]:
    """`x` with the padding of an edge mode in place, since it may come from any block."""
    before, after = _share(sweep, 0, sweep.length).padding
    reach = min(max(before, after) + 1, sweep.length)
    ends = np.union1d(np.arange(reach), np.arange(sweep.length - reach, sweep.length))
    sources = np.pad(ends, (before, after), mode)
    margins = sources[:before], sources[before + len(ends) :]
    head, tail = ([da.take(x, margin, axis)] if len(margin) else [] for margin in margins)
    padded = da.concatenate([*head, x, *tail], axis)
    return padded, sweep._replace(length=padded.shape[axis], before=0)


def _window_block(call: Any, dtype: Any, shares: Sequence[Sequence[_Share]], block: Any, block_id: Any = None) -> Array:
    own = [along[index] for along, index in zip(shares, block_id, strict=True)]
    if not all(shape := [share.outputs for share in own]):
        return np.empty(shape, dtype)
    cells = as_array(block)[(*(share.cells for share in own), ...)]
    result: Array = in_task(call, cells, padding=[share.padding for share in own])
    return result


def lazy_reduce_window(
    x: da.Array, op: Any, sweeps_for: Callable[[tuple[int, ...]], list[Sweep]], out: Any, **options: Any
) -> da.Array:
    """`reduce_window`, given what checks its geometry for a shape."""
    refuse_out(out)
    dtype = reduce_window(np.empty(0, x.dtype), op, 1, padding="same", **options).dtype
    sweeps, x = sweeps_for(known_shape(x)), without_empty_chunks(x)
    # A lone window has no stride of its own, and must not be followed by another.
    sweeps = [each._replace(stride=each.before + each.length + 1) if each.outputs == 1 else each for each in sweeps]
    depths = {}
    for axis, sweep in enumerate(sweeps):
        if options["mode"] != "constant" and x.numblocks[axis] > 1:
            x, sweeps[axis] = _padded(x, axis, sweep, options["mode"])
        if x.numblocks[axis] > 1 and (depth := min(sweep.span, x.shape[axis]) - 1):
            depths[axis] = depth
    # Dask first joins the chunks that are shorter than the depth.
    extended = overlap(x, {axis: (0, depth) for axis, depth in depths.items()}, "none") if depths else x
    owned = [
        (*(size - depths.get(axis, 0) for size in sizes[:-1]), sizes[-1]) for axis, sizes in enumerate(extended.chunks)
    ]
    shares = [
        [_share(sweep, *bounds) for bounds in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
        for sweep, sizes in zip(sweeps, owned, strict=True)
    ]
    geometry: dict[str, Any] = {
        argument: [getattr(sweep, field) for sweep in sweeps]
        for argument, field in (("window", "window"), ("strides", "stride"), ("dilation", "dilation"))
    }
    task = partial(_window_block, partial(reduce_window, op=op, **geometry, **options), dtype, shares)
    chunks = tuple(tuple(share.outputs for share in along) for along in shares)
    return without_empty_chunks(extended.map_blocks(task, chunks=chunks, meta=meta(x.ndim, dtype), token="windows"))
