"""`reduce`."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, axes_of
from dispatch.foreign import is_dask
from dispatch.operands import arrays_of, check_initial, checked_ddof, scalars_of
from dispatch.operators import Compiled, Operator, OperatorLike, resolve
from dispatch.reduction_plans import prepare
from dispatch.selection import Settings, current, shortcuts
from dispatch.threads import BATCH_BYTES
from kernels import registry
from kernels.elements import Element, element_of
from kernels.jit.functions import UserFunction
from kernels.operators import OPERATORS, reducer_for

POSITIONAL = ("argmin", "argmax", "first", "last")
_OF_NOTHING = {"sum": 0, "prod": 1, "count": 0, "mean": np.nan, "var": np.nan, "std": np.nan}
_ENDS = ("first", "last")
_INTS = frozenset({int})
_ndarray = np.ndarray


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
    if type(x) is not _ndarray and is_dask(x):
        from dispatch.dask_arrays.folds import lazy_reduce

        return lazy_reduce(x, op, axis, keepdims, dtype, out, skipna, initial=initial, transform=transform, ddof=ddof)
    resolved = op if type(op) is str else resolve(op, OPERATORS)
    if transform is not None and not callable(transform):
        raise TypeError(f"transform={transform!r} is not a function")
    function = None if transform is None else UserFunction.of(transform)
    wanted = None if dtype is None else element_of(dtype, "dtype")
    if initial is None and out is None and type(ddof) is int and type(x) is not tuple:
        x = x if type(x) is _ndarray else as_array(x)
        if axis is None and resolved is op and not (keepdims or ddof or function or wanted):
            return _whole_array_call(settings, resolved, x.dtype, skipna)(x)
        # Exact types only, or axis=1.0 would find the plan for axis=1.
        if type(axis) is int or axis is None or (type(axis) is tuple and _INTS.issuperset(map(type, axis))):
            call = plain_call(
                settings, resolved, x.dtype, x.shape, x.strides, axis, keepdims, skipna, ddof, function, wanted
            )
            if call:
                return call(x)
    identity = op.identity if isinstance(op, Operator) else None
    return _reduce(settings, x, resolved, axis, keepdims, skipna, ddof, function, wanted, initial, identity, out)


@cache
def _whole_array_call(settings: Settings, op: str, dtype: np.dtype[Any], skipna: bool) -> Callable[[Any], Any]:
    def otherwise(x: Array) -> Any:
        call = plain_call(settings, op, dtype, x.shape, x.strides, None, False, skipna, 0, None, None)
        return call(x) if call else _reduce(settings, x, op, None, False, skipna, 0, None, None, None, None, None)

    resolve(op, OPERATORS)
    reducer = reducer_for(op, element_of(dtype), skip_nan=skipna)
    call: Callable[[Any], Any] = otherwise
    if dtype.isnative and op not in _ENDS and not (reducer.positional and reducer.skip_nan):
        call = registry.whole_array_call(
            reducer, settings.target, otherwise, threads=settings.threads, most_work_bytes=BATCH_BYTES
        )
    if not skipna:
        settings.whole_array_calls.setdefault(op, {})[dtype] = call
    return call


@lru_cache(maxsize=1024)
def plain_call(
    settings: Settings,
    op: str | Compiled,
    stored: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    axis: Any,
    keepdims: bool,
    skipna: bool,
    ddof: int,
    transform: UserFunction | None,
    dtype: Element | None,
) -> Callable[[Array], Any] | None:
    """`reduce` of such an array into a new result, checked and planned; None if it takes more than a kernel."""
    axes, freedom = _checked_axes(axis, len(shape), op), checked_ddof(ddof, op)
    if op in _ENDS or not math.prod(shape) or (skipna and isinstance(op, Compiled)):
        return None
    _, outputs, run = prepare(settings, op, stored, shape, (strides,), axes, keepdims, skipna, transform, dtype, False)
    new, scalar = outputs.makers[0], not outputs.shape

    def single(x: Array) -> Any:
        result = new()
        if run(freedom, x, result):
            raise _only_nan(op)
        return result[()] if scalar else result

    def pair(x: Array) -> Any:
        least, greatest = new(), new()
        run(freedom, x, least, greatest)
        return (least[()], greatest[()]) if scalar else (least, greatest)

    return single if len(outputs.makers) == 1 else pair


def _only_nan(op: object) -> ValueError:
    return ValueError(f"op={op!r} with skipna=True found only NaN in x")


def _checked_axes(axis: Any, ndim: int, op: str | Compiled) -> tuple[int, ...]:
    if isinstance(op, str):
        resolve(op, OPERATORS)
    if isinstance(axis, tuple | list) and (op in POSITIONAL or (isinstance(op, Compiled) and not op.commutative)):
        raise TypeError(f"axis={axis!r} must be None or an int for op={_label(op)}, which depends on the order")
    return axes_of(axis, ndim)


def _label(op: str | Compiled) -> str:
    return repr(op) if isinstance(op, str) else op.function.name


def _reduce(
    settings: Settings,
    x: Any,
    op: str | Compiled,
    axis: Any,
    keepdims: bool,
    skipna: bool,
    ddof: Any,
    transform: UserFunction | None,
    dtype: Element | None,
    initial: Any,
    identity: Any,
    out: Any,
) -> Any:
    name, (arrays, stored) = op, arrays_of(x, op)
    axes, ddof = _checked_axes(axis, arrays[0].ndim, op), checked_ddof(ddof, op)
    check_initial(initial, op)
    if op in _ENDS:
        op, arrays = "first", (_from_the_front(arrays[0], axes, reverse=op == "last", skipna=skipna),)
    if initial is None and skipna:
        initial = identity  # so that a result with nothing left is the identity

    shape, strides = arrays[0].shape, tuple([array.strides for array in arrays])
    reducer, outputs, run = prepare(
        settings, op, stored, shape, strides, axes, keepdims, skipna, transform, dtype, initial is not None
    )
    seeds = () if initial is None else scalars_of(initial, reducer.result, "initial")
    filled = outputs.open(out, arrays)
    if out is not None and reducer.positional and reducer.skip_nan:
        filled = outputs.open(None, arrays)  # the call may yet be refused

    if arrays[0].size:
        if run(ddof, *arrays, *filled, *seeds):
            raise _only_nan(name)
    elif not all(shape[axis] for axis in axes):
        nothing = _OF_NOTHING.get(op, identity) if isinstance(op, str) else identity
        if initial is None and nothing is None:
            raise ValueError(f"op={_label(name)} has no result for x of shape {shape} without initial=")
        for array, value in zip(filled, seeds or scalars_of(nothing, reducer.result, "identity"), strict=True):
            array[...] = value
    return outputs.close(filled if outputs.shape or out is not None else [array[()] for array in filled], out)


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
