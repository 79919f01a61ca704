"""`reduce`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dispatch.arrays import Array, axes_of
from dispatch.foreign import is_dask
from dispatch.memos import remembered, repeatable
from dispatch.operands import arrays_of, check_initial, checked_ddof, scalars_of
from dispatch.operators import Compiled, Operator, OperatorLike, keeps_order, label_of, resolve
from dispatch.reduction_plans import prepare
from dispatch.selection import Settings, current
from dispatch.threads import BATCH_BYTES
from kernels import registry
from kernels.elements import element_of
from kernels.jit.functions import UserFunction
from kernels.operators import OPERATORS, reducer_for

_ENDS = ("first", "last")


@remembered
def reduce(
    x: Any,
    op: OperatorLike,
    axis: int | tuple[int, ...] | None = None,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    initial: Any = None,
    transform: Callable[[Any], Any] | None = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Reduce `x` over `axis`, or over all of it.

    `op` is "sum", "prod", "min", "max", "minmax", "absmax", "mean", "var", "std", "argmin", "argmax", "count", "first",
    "last", a matching ufunc, or an `Operator`. A NaN makes its result NaN unless `skipna` is true. `initial` enters
    every result once, on the left. `transform` is a scalar function that is applied to each element inside the loop.
    Narrow floats are summed as float32 and integers as 64 bits; `dtype` converts the result once, at the end.

    >>> import numpy as np, dispatch
    >>> x = np.array([[1, np.nan, 3], [4, 5, 6]], np.float16)
    >>> dispatch.reduce(x, "sum", skipna=True)
    np.float32(19.0)
    >>> dispatch.reduce(x, "max", axis=0)
    array([ 4., nan,  6.], dtype=float16)
    """
    settings, keepdims, skipna = current(), bool(keepdims), bool(skipna)
    if is_dask(x):
        from dispatch.dask_arrays.folds import lazy_reduce

        return lazy_reduce(x, op, axis, keepdims, dtype, out, skipna, initial=initial, transform=transform, ddof=ddof)
    resolved, plain = resolve(op, OPERATORS), initial is transform is dtype is out is None and not keepdims
    arrays, stored = arrays_of(x, resolved)
    axes, ddof = _checked_axes(axis, arrays[0].ndim, resolved), checked_ddof(ddof, resolved)
    if plain and (axis is None or len(axes) == arrays[0].ndim == 1):
        whole = _whole_array_call(settings, resolved, stored, skipna, ddof, one_axis=axis is not None)
        if whole and (done := repeatable(whole, *arrays, any_layout=True)) is not NotImplemented:
            return done

    if transform is not None and not callable(transform):
        raise TypeError(f"transform={transform!r} is not a function")
    function = None if transform is None else UserFunction.of(transform)
    wanted = None if dtype is None else element_of(dtype, "dtype")
    check_initial(initial, resolved)
    identity = op.identity if isinstance(op, Operator) else None
    seed = identity if initial is None and skipna else initial  # a result with nothing left is the identity

    part = _from_the_front(arrays[0].ndim, axes, resolved == "last", skipna) if resolved in _ENDS else None
    kernels_op, read = ("first", (arrays[0][part],)) if part else (resolved, arrays)
    shape, strides = read[0].shape, tuple([array.strides for array in read])
    reducer, outputs, run = prepare(
        settings, kernels_op, stored, shape, strides, axes, keepdims, skipna, function, wanted, seed is not None
    )
    seeds = () if seed is None else scalars_of(seed, reducer.result, "identity" if initial is None else "initial")
    if not all(shape[axis] for axis in axes):
        nothing = reducer.of_nothing if identity is None else identity
        if seed is None and nothing is None:
            raise ValueError(f"op={label_of(resolved)} has no result for x of shape {shape} without initial=")
        return outputs.filled_by(partial(_fill, seeds or scalars_of(nothing, reducer.result, "identity")), (), out)
    if part:
        return outputs.filled_by(lambda x, result: run(ddof, x[part], result), arrays, out)
    if reducer.positional and reducer.skip_nan:
        return outputs.filled_by(partial(_find_indices, partial(run, ddof), resolved), arrays, out)
    return outputs.filled_by(partial(run, ddof), arrays, out, *seeds)


@lru_cache(maxsize=1024)
def _whole_array_call(
    settings: Settings, op: str | Compiled, stored: Any, skipna: bool, ddof: float, *, one_axis: bool
) -> Callable[[Any], Any] | None:
    """The built-in for contiguous arrays of any length, which declines others; None if it takes more than a kernel."""
    if not isinstance(op, str) or op in _ENDS or not stored.isnative:
        return None
    reducer = reducer_for(op, element_of(stored), skip_nan=skipna)
    if reducer.positional and reducer.skip_nan:
        return None
    return registry.whole_array_call(
        reducer,
        settings.target,
        lambda x: NotImplemented,
        threads=settings.threads,
        most_work_bytes=BATCH_BYTES,
        one_axis=one_axis,
        ddof=ddof,
    )


def _checked_axes(axis: Any, ndim: int, op: str | Compiled) -> tuple[int, ...]:
    if isinstance(axis, tuple | list) and keeps_order(op):
        raise TypeError(f"axis={axis!r} must be None or an int for op={label_of(op)}, which depends on the order")
    return axes_of(axis, ndim)


def _fill(values: Sequence[Array], *results: Array) -> None:
    for result, value in zip(results, values, strict=True):
        result[...] = value


def _find_indices(run: Callable[..., int], op: object, x: Array, result: Array) -> None:
    indices = np.empty_like(result)  # `result` may be `out`, and the call may yet be refused
    if run(x, indices):
        raise ValueError(f"op={op!r} with skipna=True found only NaN in x")
    result[...] = indices


def _from_the_front(ndim: int, axes: tuple[int, ...], reverse: bool, skipna: bool) -> tuple[Any, ...]:
    """The index of the part of `x` whose `first` is wanted."""
    wanted = slice(None, None, -1 if reverse else 1) if skipna else slice(-1, None) if reverse else slice(1)
    return (*(wanted if axis in axes else slice(None) for axis in range(ndim)), ...)


def kernel(op: OperatorLike, dtype: Any) -> registry.Kernel:
    """The chosen target's kernel for a 1-d contiguous array: the cheapest way to call, on one thread.

    >>> import numpy as np, dispatch
    >>> peak = dispatch.kernel("absmax", np.float32)
    >>> peak(np.array([1, -7, 3], np.float32))
    np.float32(7.0)
    >>> peak.name.endswith("absmax_float32") and "ret" in peak.assembly()
    True
    """
    name = resolve(op, OPERATORS, functions=False)
    return registry.get(f"{name}_{element_of(dtype, 'dtype')}", current().target.name)
