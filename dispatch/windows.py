"""Pooling and filtering over N-d windows."""

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike, DTypeLike

from dispatch.arrays import Array, as_array, scalar_of
from dispatch.foreign import is_dask
from dispatch.memos import remembered
from dispatch.operators import OperatorLike, resolve
from dispatch.selection import current
from dispatch.sweeps import checked_sweeps
from dispatch.window_routes import Request, carry_out
from kernels.elements import element_of
from kernels.window.program import MODES

Sizes = int | Sequence[int]
Padding = int | Literal["valid", "same"] | Sequence[int | Sequence[int]]

_OPS = ("max", "min", "absmax", "sum", "mean")


@remembered
def reduce_window(
    x: ArrayLike,
    op: OperatorLike,
    window: Sizes,
    strides: Sizes = 1,
    padding: Padding = 0,
    *,
    axis: Sizes | None = None,
    dilation: Sizes = 1,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    fill: float | None = None,
    count_include_pad: bool = True,
    skipna: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """The `max`, `min`, `absmax`, `sum` or `mean` of each window: pooling, or a min, max or box filter.

    `window`, `strides` and `dilation` are an int, or one for each axis in `axis` (by default, all). `padding` is an
    int, an int or a (before, after) pair for each of those axes, "valid" for none, or "same" for ceil(n / stride)
    results, with the odd cell after.

    With `mode="constant"`, padding is `fill`: by default the lowest value for `max`, the highest for `min`, and 0 for
    the others. The other modes pad as `np.pad` does, so SciPy's "reflect" is "symmetric" here. `mean` divides by the
    window's volume, less the NaNs that `skipna` leaves out and, with `count_include_pad=False`, constant padding.

    >>> import numpy as np, dispatch
    >>> dispatch.reduce_window(np.arange(16).reshape(4, 4), "max", 2, strides=2)
    array([[ 5,  7],
           [13, 15]])
    >>> dispatch.reduce_window([3.0, 0.0, 6.0, 3.0], "mean", 3, padding="same", mode="edge")
    array([2., 3., 3., 4.])
    """
    sizes: Any = {"window": window, "strides": strides, "padding": padding, "axis": axis, "dilation": dilation}
    if not isinstance(x, tuple) and is_dask(x):
        from dispatch.dask_arrays.overlaps import lazy_reduce_window

        options = {"mode": mode, "fill": fill, "count_include_pad": count_include_pad, "skipna": skipna, "dtype": dtype}
        return lazy_reduce_window(x, op, lambda shape: checked_sweeps(shape, shape, mode, **sizes), out, **options)
    x = as_array(x)
    element, name = element_of(x.dtype), str(resolve(op, _OPS, functions=False))
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode={mode!r} is not one of {', '.join(MODES)}")
    if fill is not None and mode != "constant":
        raise ValueError(f'fill={fill!r} goes with mode="constant", not mode={mode!r}')
    filler = None if fill is None else scalar_of(fill, element, "fill")
    sweeps, wanted = (
        checked_sweeps(x.shape, x.strides, mode, **sizes),
        None if dtype is None else element_of(dtype, "dtype"),
    )
    request = Request(name, sweeps, mode, filler, bool(count_include_pad), bool(skipna), wanted, sizes)
    return carry_out(request, x, out, current(), reduce_window)
