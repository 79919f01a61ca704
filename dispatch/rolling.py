"""Moving statistics along one axis."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dispatch.arrays import Array, access_of, as_array, one_axis, result_element, whole_number
from dispatch.foreign import is_dask
from dispatch.memos import remembered, repeatable
from dispatch.operands import checked_ddof
from dispatch.operators import OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.selection import current
from dispatch.sliding import for_shorter_series, nothing, runner
from kernels.elements import element_of
from kernels.odometer import memory_order
from kernels.rolling.geometry import ONE_SEGMENT, STREAM, Geometry, plan_rolling
from kernels.rolling.kernel import rolling_routine
from kernels.rolling.statistics import STATISTICS, statistic_for


@remembered
def rolling(
    x: ArrayLike,
    op: OperatorLike,
    window: int,
    axis: int | None = None,
    *,
    min_count: int | None = None,
    center: bool = False,
    ddof: float = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """The `sum`, `mean`, `min`, `max`, `var` or `std` of the `window` elements that end at each element along `axis`.

    NaNs are skipped, and a result is NaN where fewer than `min_count` values remain (by default, `window`). With
    `center=True` the window lies around the element, with its odd cell before it, as in pandas. `ddof` defaults to
    NumPy's 0, not pandas' 1. `axis` may be left out only for a 1-d `x`.

    The result has the shape of `x`, and is float64 for integers. A value, however large, never affects a window that
    it has left.

    >>> import dispatch
    >>> dispatch.rolling([1, float("inf"), 2, 3, 4], "sum", 2)
    array([nan, inf, inf,  5.,  7.])
    >>> dispatch.rolling([1, 2, 6, 3], "mean", 3, min_count=1, center=True)
    array([1.5       , 3.        , 3.66666667, 4.5       ])
    """
    if not isinstance(x, tuple) and is_dask(x):
        from dispatch.dask_arrays.overlaps import lazy_rolling

        return lazy_rolling(x, op, window, axis, out, min_count=min_count, center=center, ddof=ddof, dtype=dtype)
    x = as_array(x)
    element, name = element_of(x.dtype), str(resolve(op, STATISTICS, functions=False))
    statistic, natural = statistic_for(name, element, None if dtype is None else element_of(dtype, "dtype"))
    window, axis, ddof = whole_number(window, "window", 1), one_axis(axis, x.ndim), checked_ddof(ddof, name)
    min_count = window if min_count is None else whole_number(min_count, "min_count", 1)
    if min_count > window:
        raise ValueError(f"min_count={min_count} is more than window={window} can hold")
    result, settings, order = result_element(natural, dtype), current(), memory_order(list(x.strides))
    outputs = Outputs(x.shape, x.strides, result)
    if not x.size:
        return outputs.filled_by(nothing, (x,), out)

    layout = [x.shape[each] for each in order], [x.strides[each] for each in order], order.index(axis)
    plan = plan_rolling(*layout, window, min_count, bool(center), statistic.traits(settings.target))
    access = access_of(x.dtype, plan.lane_stride)
    routine = rolling_routine(settings.target, statistic, access, result, plan.method, plan.counted)
    work_bytes = x.size * statistic.work.size * statistic.cost * (1 + plan.counted)
    run = runner(plan.tasks, work_bytes, plan.scratch_bytes, settings.threads, routine)
    words = np.array(plan.words, np.int64)
    if out is None and x.ndim == 1 and plan.method == STREAM and window <= len(x) < ONE_SEGMENT:
        lengths = range(window, ONE_SEGMENT)
        call = for_shorter_series(run, partial(_shortened, words), x.strides, lengths, lengths[-1], result.dtype, ddof)
        return repeatable(call, x, any_layout=True)
    return outputs.filled_by(run, (x,), out, 0, words, ddof)


def _shortened(words: Array, fewer: int) -> Array:
    """The plan for a series that is `fewer` elements shorter than the longest of one segment."""
    own = words.copy()
    own[Geometry._fields.index("length")] = ONE_SEGMENT - 1 - fewer
    return own
