"""`block_reduce`."""

import itertools
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import as_array, axes_of, whole_number
from dispatch.operands import checked_outs
from dispatch.operators import OperatorLike, resolve
from dispatch.reduction import POSITIONAL, reduce
from kernels.elements import element_of
from kernels.operators import OPERATORS
from kernels.vector import leaves

_NAMES = tuple(name for name in OPERATORS if name not in POSITIONAL)
_SEQUENCES = (tuple, list)
_EACH = object()  # ends a `block` that has a size for each axis


class _Region(NamedTuple):
    """Tiles of one size."""

    source: tuple[Any, ...]  # where they are in x
    tiled: tuple[int, ...]  # the shape of that, with the axes split in two
    place: tuple[Any, ...]  # where their results go


@lru_cache(maxsize=1024, typed=True)
def _layout(
    shape: tuple[int, ...], axis_count: int | None, *numbers: Any
) -> tuple[tuple[int, ...], Any, list[_Region]]:
    """The result's shape, the axes within a tile, and the regions. `numbers` are the axes, then the block sizes."""
    axes = axes_of(None if axis_count is None else numbers[:axis_count], len(shape))
    block = numbers[axis_count or 0 :]
    sizes = block if block[-1] is _EACH else block * len(axes)
    if block[-1] is _EACH and len(block) - 1 != len(axes):
        raise ValueError(f"block={block[:-1]!r} must have one size for each of the {len(axes)} axes")
    size_of = {axis: whole_number(size, "block", 1) for axis, size in zip(axes, sizes, strict=False)}
    choices, counts = [], []
    for axis, length in enumerate(shape):
        size = min(size_of.get(axis, 1), max(1, length))
        whole, rest = divmod(length, size)
        counts.append(whole + (rest > 0))
        split = axis in size_of
        choices.append(
            [(slice(whole * size), (whole, size)[: 1 + split], slice(whole))] * (whole > 0 or not rest)
            + [(slice(whole * size, None), (1, rest), slice(whole, None))] * (rest > 0)
        )
    regions = [
        _Region(
            (*(each[0] for each in chosen), ...),
            sum((each[1] for each in chosen), ()),
            (*(each[2] for each in chosen), ...),
        )
        for chosen in itertools.product(*choices)
    ]
    within = tuple(axis + rank + 1 for rank, axis in enumerate(sorted(axes)))
    return tuple(counts), within[0] if len(within) == 1 else within, regions


def block_reduce(
    x: Any,
    op: OperatorLike,
    block: int | tuple[int, ...],
    *,
    axis: int | tuple[int, ...] | None = None,
    skipna: bool = False,
    ddof: float = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Reduce tiles that start at 0 and do not overlap. A last, partial tile is reduced over the elements that it has.

    `block` is one size, or one for each axis in `axis` (by default, all). `op` is any of `reduce` but argmin, argmax,
    first and last.

    >>> import numpy as np, dispatch
    >>> dispatch.block_reduce(np.array([[1, -9, 3, 4, 5]], np.float32), "absmax", 2, axis=1)
    array([[9., 4., 5.]], dtype=float32)
    """
    resolved, x = resolve(op, _NAMES), as_array(x)
    axes = () if axis is None else axis if isinstance(axis, _SEQUENCES) else (axis,)
    sizes = (*block, _EACH) if isinstance(block, _SEQUENCES) else (block,)
    try:
        shape, within, regions = _layout(x.shape, None if axis is None else len(axes), *axes, *sizes)
    except TypeError:
        raise TypeError(f"block={block!r} and axis={axis!r} must be whole numbers, or tuples of them") from None
    if not isinstance(resolved, str) and not resolved.commutative and not isinstance(within, int):
        raise TypeError(f"axis={axis!r} must be one axis for op={op!r}, which depends on the elements' order")
    # Splitting an axis in two never copies.
    if len(regions) == 1:
        return reduce(x.reshape(regions[0].tiled), op, within, skipna=skipna, ddof=ddof, dtype=dtype, out=out)
    parts = [
        reduce(x[region.source].reshape(region.tiled), op, within, skipna=skipna, ddof=ddof, dtype=dtype)
        for region in regions
    ]
    several = isinstance(parts[0], tuple)
    types = [element_of(part.dtype) for part in leaves(parts[0])]
    outs = checked_outs(out, shape, types, several=several)
    filled = [
        np.empty(shape, type_.dtype) if array is None else array for array, type_ in zip(outs, types, strict=True)
    ]
    for region, results in zip(regions, parts, strict=True):
        for array, result in zip(filled, leaves(results), strict=True):
            array[region.place] = result
    return out if out is not None else tuple(filled) if several else filled[0]
