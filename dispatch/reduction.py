"""`reduce`."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from dispatch.arrays import Array, axes_of
from dispatch.operands import arrays_of, check_initial, checked_ddof, checked_outs, scalars_of
from dispatch.operators import Compiled, Operator, OperatorLike, resolve
from dispatch.reduction_plans import prepare
from dispatch.results import deliver, destination
from dispatch.selection import Settings, current, shortcuts
from dispatch.threads import pacing
from kernels import registry
from kernels.elements import element_of
from kernels.jit.functions import UserFunction
from kernels.operators import OPERATORS, reducer_for
from kernels.operators.indices import NO_INDEX

POSITIONAL = ("argmin", "argmax", "first", "last")
_OF_NOTHING = {"sum": 0, "prod": 1, "count": 0, "mean": np.nan, "var": np.nan, "std": np.nan}
_NO_DDOF = 0
_ndarray, _empty = np.ndarray, np.empty


@shortcuts("whole_array_calls", arrays=1)
def reduce(
    x: Any,
    op: OperatorLike,
    axis: int | tuple[int, ...] | None = None,
    *,
    keepdims: bool = False,
    skipna: bool = False,
    initial: Any = None,
    transform: Callable[[Any], Any] | None = None,
    ddof: float = _NO_DDOF,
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
    if type(x) is _ndarray and initial is None and transform is None and dtype is None and out is None:
        # The common calls, answered from a table. Only the exact types below are keys, as 1 == 1.0 == True.
        if ddof is _NO_DDOF and type(op) is str and type(skipna) is bool and type(keepdims) is bool:
            if axis is None and not keepdims:
                return _whole_array_call(current(), op, x.dtype, skipna)(x)
            if type(axis) is int:
                return _axis_call(current(), op, x.dtype, x.shape, x.strides, axis, keepdims, skipna)(x)
    return _reduce(current(), x, op, axis, bool(keepdims), bool(skipna), initial, transform, ddof, dtype, out)


@cache
def _whole_array_call(settings: Settings, op: str, dtype: np.dtype[Any], skipna: bool) -> Callable[[Any], Any]:
    def otherwise(x: Array) -> Any:
        return _planned(settings, (x,), x.dtype, op, tuple(range(x.ndim)), False, skipna)

    resolve(op, OPERATORS)
    reducer = reducer_for(op, element_of(dtype), skip_nan=skipna)
    call = otherwise
    if dtype.isnative and op not in ("first", "last") and not (reducer.positional and reducer.skip_nan):
        call = registry.whole_array_call(reducer, settings.target, otherwise, partial(pacing, threads=settings.threads))
    if not skipna:
        settings.whole_array_calls.setdefault(op, {})[dtype] = call
    return call


@lru_cache(maxsize=1024)
def _axis_call(
    settings: Settings,
    op: str,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    axis: int,
    keepdims: bool,
    skipna: bool,
) -> Callable[[Array], Any]:
    resolve(op, OPERATORS)
    axes = axes_of(axis, len(shape))
    if len(shape) == 1 and not keepdims:
        return _whole_array_call(settings, op, dtype, skipna)
    if op not in ("first", "last"):
        reducer, results, order, run = prepare(settings, op, dtype, shape, (strides,), axes, skipna, None, None, False)
        if run and len(results) == 1 and list(order) == sorted(order) and not (reducer.positional and skipna):
            result_shape, result_type = _result_shape(shape, axes, keepdims), results[0].dtype

            def call(x: Array) -> Array:
                result = _empty(result_shape, result_type)
                run(0.0, x, result)
                return result

            return call
    return lambda x: _planned(settings, (x,), dtype, op, axes, keepdims, skipna)


def _result_shape(shape: tuple[int, ...], axes: tuple[int, ...], keepdims: bool) -> tuple[int, ...]:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keepdims or axis not in axes)


def _reduce(
    settings: Settings,
    x: Any,
    given: OperatorLike,
    axis: Any,
    keepdims: bool,
    skipna: bool,
    initial: Any,
    transform: Any,
    ddof: Any,
    dtype: Any,
    out: Any,
) -> Any:
    op = resolve(given, OPERATORS)
    arrays, stored = arrays_of(x, op)
    plain = initial is None and transform is None and dtype is None and out is None and ddof is _NO_DDOF
    if plain and isinstance(op, str) and (type(axis) is int or (axis is None and not keepdims)):
        return reduce(arrays[0], op, axis, keepdims=keepdims, skipna=skipna)
    axes = axes_of(axis, arrays[0].ndim)
    if isinstance(axis, tuple | list) and (op in POSITIONAL or (isinstance(op, Compiled) and not op.commutative)):
        raise TypeError(f"axis={axis!r} must be None or an int for op={given!r}, which depends on the elements' order")
    check_initial(initial, op)
    if ddof is not _NO_DDOF:
        checked_ddof(ddof, op)
    if transform is not None and not callable(transform):
        raise TypeError(f"transform={transform!r} is not a function")
    return _planned(
        settings,
        arrays,
        stored,
        op,
        axes,
        keepdims,
        skipna,
        initial=initial,
        identity=given.identity if isinstance(given, Operator) else None,
        transform=None if transform is None else UserFunction.of(transform),
        ddof=float(ddof),
        dtype=None if dtype is None else element_of(dtype, "dtype"),
        out=out,
    )


def _planned(
    settings: Settings,
    arrays: tuple[Array, ...],
    stored: Any,
    op: str | Compiled,
    axes: tuple[int, ...],
    keepdims: bool,
    skipna: bool,
    *,
    initial: Any = None,
    identity: Any = None,
    transform: UserFunction | None = None,
    ddof: float = 0.0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    name = op
    if op in ("first", "last"):
        op, arrays = "first", (_from_the_front(arrays[0], axes, reverse=op == "last", skipna=skipna),)
    if initial is None and skipna:
        initial = identity  # so that a result with nothing left is the identity
    shape, strides = arrays[0].shape, tuple([array.strides for array in arrays])
    reduction = prepare(settings, op, stored, shape, strides, axes, skipna, transform, dtype, initial is not None)
    reducer, results, order, run = reduction
    seeds = () if initial is None else scalars_of(initial, reducer.result, "initial")
    final_shape = _result_shape(shape, axes, keepdims)
    outs = checked_outs(out, final_shape, results, several=isinstance(reducer.result, tuple))

    # Kernels write the kept axes in the order of the input's memory.
    stored_shape = tuple([shape[axis] for axis in order])
    kept = sorted(order)
    views = [
        None if array is None else (array.squeeze(axes) if keepdims else array).transpose([*map(kept.index, order)])
        for array in outs
    ]
    may_fail = reducer.positional and reducer.skip_nan
    filled = [
        destination(None if may_fail else view, stored_shape, result.dtype, arrays)
        for view, result in zip(views, results, strict=True)
    ]
    if run:
        run(ddof, *arrays, *filled, *seeds)
        if may_fail and filled[0].max() == NO_INDEX:
            raise ValueError(f"op={name!r} with skipna=True found only NaN in x")
    elif math.prod(shape[axis] for axis in axes) == 0:
        nothing = _OF_NOTHING.get(op, identity) if isinstance(op, str) else identity
        if initial is None and nothing is None:
            label = repr(name) if isinstance(name, str) else f"{name.function.name} has no identity, so it"
            raise ValueError(f"op={label} has no result for x of shape {shape} without initial=")
        for array, value in zip(filled, seeds or scalars_of(nothing, reducer.result, "identity"), strict=True):
            array[...] = value
    for array, view in zip(filled, views, strict=True):
        deliver(array, view)
    if out is not None:
        return out
    inverse = [*map(order.index, kept)]
    answers = [array.transpose(inverse).reshape(final_shape) if final_shape else array[()] for array in filled]
    return tuple(answers) if isinstance(reducer.result, tuple) else answers[0]


def _from_the_front(x: Array, axes: tuple[int, ...], *, reverse: bool, skipna: bool) -> Array:
    """The part of `x` whose `first` is wanted."""
    wanted = slice(None, None, -1 if reverse else 1) if skipna else slice(-1, None) if reverse else slice(1)
    return x[(*(wanted if axis in axes else slice(None) for axis in range(x.ndim)), ...)]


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
