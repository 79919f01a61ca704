"""Moving statistics along one axis."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dispatch.arrays import Array, access_of, as_array, one_axis, result_element, whole_number
from dispatch.foreign import is_dask
from dispatch.operands import checked_ddof
from dispatch.operators import OperatorLike, resolve
from dispatch.selection import Settings, current
from dispatch.sliding import Plan, memory_order, plan_of
from dispatch.threads import job
from kernels.elements import element_of
from kernels.jit.routine import Routine
from kernels.rolling.geometry import HEAD, Geometry, counts_values, find_columns, make_plan
from kernels.rolling.kernel import emit_rolling
from kernels.rolling.statistics import STATISTICS, statistic_for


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
    if type(x) is not np.ndarray and is_dask(x):
        from dispatch.dask_arrays.overlaps import lazy_rolling

        return lazy_rolling(x, op, window, axis, out, min_count=min_count, center=center, ddof=ddof, dtype=dtype)
    x = as_array(x)
    key: Any = (current(), x.dtype, x.shape, x.strides, op, window, axis, min_count, center, ddof, dtype)
    try:
        plan = _plan(*key)
    except TypeError:  # an argument that cannot be hashed, or a bad one, which is then refused again
        plan = None
    return (plan or _plan.__wrapped__(*key))(x, out)


@lru_cache(maxsize=256, typed=True)
def _plan(
    settings: Settings,
    x_dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    op: Any,
    window: Any,
    axis: Any,
    min_count: Any,
    center: Any,
    ddof: Any,
    dtype: Any,
) -> Plan:
    element, name = element_of(x_dtype), str(resolve(op, STATISTICS, functions=False))
    statistic, natural = statistic_for(name, element, None if dtype is None else element_of(dtype, "dtype"))
    window, axis, ddof = whole_number(window, "window", 1), one_axis(axis, len(shape)), checked_ddof(ddof, name)
    min_count = window if min_count is None else whole_number(min_count, "min_count", 1)
    if min_count > window:
        raise ValueError(f"min_count={min_count} is more than window={window} can hold")
    result, order = result_element(natural, dtype), memory_order(shape, strides)
    if 0 in shape:
        return plan_of(None, (), 0, shape, order, result)

    layout = [shape[each] for each in order], [strides[each] for each in order], order.index(axis)
    _, _, stride, along = find_columns(*layout)
    access = access_of(x_dtype, stride)
    options = (statistic, access, result, along, counts_values(shape[axis], window, min_count))
    bits = settings.target.vector_bits
    sizes = (bits // statistic.work.bits, bits // 8, statistic.chunk, statistic.total_registers)
    plan = make_plan(*layout, window, min_count, bool(center), *sizes)
    geometry = Geometry(*plan[:HEAD].tolist())
    work_bytes = math.prod(shape) * statistic.work.size * statistic.cost
    tasks = job(Routine(emit_rolling, settings.target, options), geometry.tasks, work_bytes, settings.threads)
    return plan_of(tasks, (plan, ddof), geometry.scratch_bytes, shape, order, result)
