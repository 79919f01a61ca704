"""`block_reduce`."""

import itertools
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, axes_of, checked_out, whole_number
from dispatch.operators import OperatorLike, resolve
from dispatch.reduction import POSITIONAL, reduce
from kernels.elements import element_of
from kernels.operators import OPERATORS

_NAMES = tuple(name for name in OPERATORS if name not in POSITIONAL)
_Region = tuple[tuple[slice, ...], tuple[int, ...], tuple[slice, ...]]


@lru_cache(maxsize=1024)
def _regions(shape: tuple[int, ...], blocks: tuple[tuple[int, int], ...]) -> tuple[tuple[int, ...], list[_Region]]:
    """The result's shape, and for each region of equal tiles: its part of x, that split into tiles, and its results."""
    sizes, choices = dict(blocks), []
    for axis, length in enumerate(shape):
        whole, rest = divmod(length, size := sizes.get(axis, 1))
        choices.append(
            [(slice(whole * size), (whole, size), slice(whole))] * (whole > 0 or not rest)
            + [(slice(whole * size, None), (1, rest), slice(whole, None))] * (rest > 0)
        )
    regions = [
        (tuple(each[0] for each in chosen), sum((each[1] for each in chosen), ()), tuple(each[2] for each in chosen))
        for chosen in itertools.product(*choices)
    ]
    return tuple(-(-length // sizes.get(axis, 1)) for axis, length in enumerate(shape)), regions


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
    axes = axes_of(axis, x.ndim)
    sizes = block if isinstance(block, tuple | list) else (block,) * len(axes)
    if len(sizes) != len(axes):
        raise ValueError(f"block={block!r} must have one size for each of the {len(axes)} axes")
    if not isinstance(resolved, str) and not resolved.commutative and len(axes) > 1:
        raise TypeError(f"axis={axis!r} must be one axis for op={op!r}, which depends on the elements' order")
    sizes = [min(whole_number(size, "block", 1), max(1, x.shape[each])) for each, size in zip(axes, sizes, strict=True)]
    shape, regions = _regions(x.shape, tuple(zip(axes, sizes, strict=True)))
    within = 2 * axes[0] + 1 if len(axes) == 1 else tuple(2 * each + 1 for each in axes)

    def reduced(part: tuple[slice, ...], tiled: tuple[int, ...]) -> tuple[Array, ...]:
        # Splitting an axis in two never copies.
        results = reduce(
            x[(*part, ...)].reshape(tiled), op, within, keepdims=True, skipna=skipna, ddof=ddof, dtype=dtype
        )
        return tuple(np.reshape(each, tiled[::2]) for each in (results if op == "minmax" else (results,)))

    parts = [reduced(part, tiled) for part, tiled, _ in regions]
    if out is None and len(parts) == 1:
        return parts[0] if op == "minmax" else parts[0][0]
    if out is None:
        outs = [np.empty(shape, part.dtype) for part in parts[0]]
    elif op == "minmax" and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(f"out must be a tuple of 2 arrays, not {type(out).__name__}")
    else:
        outs = [checked_out(each, shape, element_of(parts[0][0].dtype)) for each in (out if op == "minmax" else (out,))]
    for (_, _, place), results in zip(regions, parts, strict=True):
        for array, result in zip(outs, results, strict=True):
            array[place] = result
    return out if out is not None else tuple(outs) if op == "minmax" else outs[0]
