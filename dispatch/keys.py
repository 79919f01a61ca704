"""`run_length`, `reduce_by_key` and `scan_by_key`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.operands import arrays_of
from dispatch.operators import OperatorLike, resolve
from dispatch.scans import plain_scan, scan_in_full
from dispatch.segments import plain_reduce, segment_reduce
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import INT64, Element, element_of
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.operators import OPERATORS
from kernels.scan.cuts import KEYED
from kernels.segments.keys import KEYS_IN_A_TASK, WORD_BITS, list_runs, mark_runs
from kernels.vector import Access

Equality = Callable[[Any, Any], Any]

_INT64 = INT64.dtype


def run_length(keys: Any, *, equal: Equality | None = None) -> tuple[Array, Array]:
    """The first key and the length of each run: a stretch of adjacent keys for which `equal(previous, current)` holds.

    `equal` defaults to `==`. This does not sort or group, so a key that comes back starts a new run.

    >>> import dispatch
    >>> dispatch.run_length([7, 7, 2, 7])
    (array([7, 2, 7]), array([2, 1, 1]))
    """
    if type(keys) is np.ndarray and equal is None and keys.ndim == 1:
        return _finder(current(), keys.dtype, keys.strides[0], len(keys), None, True)(keys)
    keys = _checked_keys(keys)
    return _finder(*_request(keys, equal), True)(keys)


def reduce_by_key(
    x: Any,
    op: OperatorLike,
    keys: Any,
    *,
    axis: int = 0,
    equal: Equality | None = None,
    skipna: bool = False,
    ddof: float = 0,
    dtype: Any = None,
) -> tuple[Array, Any]:
    """The first key of each run of `keys`, and the `reduce` of `x` over each run, along `axis`.

    Runs are those of `run_length`: this does not sort or group, so a key that comes back starts a new run.

    >>> import dispatch
    >>> dispatch.reduce_by_key([1, 2, 3, 4], "sum", [7, 7, 2, 7])
    (array([7, 2, 7]), array([3, 3, 4]))
    """
    x, keys = _checked(x, op, keys, axis)
    request = _request(keys, equal)
    first_keys, offsets = _finder(*request, False)(keys)
    plain = type(x) is np.ndarray and type(op) is str and dtype is None
    if plain and type(axis) is type(ddof) is int and not ddof and type(skipna) is bool:
        layouts = x.dtype, x.shape, x.strides, _INT64, offsets.shape, offsets.strides
        if call := plain_reduce(request[0], op, axis, skipna, *layouts, True):
            return first_keys, call(x, offsets)
    return first_keys, segment_reduce(x, op, offsets, axis=axis, skipna=skipna, ddof=ddof, dtype=dtype)


def scan_by_key(
    x: Any,
    op: OperatorLike,
    keys: Any,
    *,
    axis: int = 0,
    equal: Equality | None = None,
    exclusive: bool = False,
    skipna: bool = False,
    initial: Any = None,
    dtype: Any = None,
) -> Any:
    """A `scan` along `axis` that starts afresh at each run of `keys`.

    Runs are those of `run_length`: this does not sort or group, so a key that comes back starts a new run.

    >>> import dispatch
    >>> dispatch.scan_by_key([1, 2, 3, 4], "sum", [7, 7, 2, 7])
    array([1, 3, 3, 4])
    """
    x, keys = _checked(x, op, keys, axis)
    request = _request(keys, equal)
    ends = _marker(*request)(keys)
    plain = type(x) is np.ndarray and type(op) is str and initial is None and dtype is None
    if plain and type(axis) is int and type(exclusive) is type(skipna) is bool:
        call = plain_scan(request[0], op, x.dtype, x.shape, x.strides, axis, exclusive, False, skipna, None, KEYED)
        if call:
            return call(x, None, ends)
    return scan_in_full(
        x, op, axis, lambda _: (KEYED, (ends,)), bool(exclusive), False, bool(skipna), initial, dtype, None
    )


def _checked(x: Any, op: OperatorLike, keys: Any, axis: Any) -> tuple[Any, Array]:
    """`x` as an array or a tuple of them, and `keys` as an array that fits its axis."""
    if type(x) is type(keys) is np.ndarray and type(axis) is int and not axis and keys.shape == x.shape[:1] != ():
        return x, keys
    keys, shape = _checked_keys(keys), x.shape if type(x) is np.ndarray else None
    if shape is None:
        arrays, stored = arrays_of(x, resolve(op, OPERATORS))
        x, shape = arrays if isinstance(stored, tuple) else arrays[0], arrays[0].shape
    length = shape[0 if type(axis) is int and not axis and shape else one_axis(axis, len(shape))]
    if len(keys) != length:
        raise ValueError(f"keys has {len(keys)} elements, and the axis of x has {length}")
    return x, keys


def _checked_keys(keys: Any) -> Array:
    array = as_array(keys, "keys")
    if array.ndim != 1:
        raise ValueError(f"keys has shape {array.shape}, and must be 1-d")
    return array


def _request(keys: Array, equal: Equality | None) -> tuple[Settings, np.dtype[Any], int, int, UserFunction | None]:
    """The arguments of `_marker`."""
    if equal is not None and not callable(equal):
        raise TypeError(f"equal={equal!r} is not a function")
    return current(), keys.dtype, keys.strides[0], len(keys), None if equal is None else UserFunction.of(equal)


def _pass(emitter: Any, settings: Settings, dtype: np.dtype[Any], stride: int, length: int, *options: Any) -> Any:
    """One of the two passes over the keys, ready to run."""
    access = Access.of(_element(dtype), stride, swapped=not dtype.isnative)
    routine, tasks = Routine(emitter, settings.target, (access, *options)), groups_of(length, KEYS_IN_A_TASK)
    return job(routine, tasks, length * max(4, dtype.itemsize), settings.threads).run


def _element(dtype: np.dtype[Any]) -> Element:
    return INT64 if dtype.kind in "mM" else element_of(dtype, "keys")


@lru_cache(maxsize=1024)
def _marker(
    settings: Settings, dtype: np.dtype[Any], stride: int, length: int, equal: UserFunction | None
) -> Callable[[Array], Array]:
    """From keys to the scratch that `mark_runs` fills."""
    element = _element(dtype)
    if equal and isinstance(returned := equal.returns(element, element), tuple):
        raise TypeError(f"equal={equal.name} must return a truth value, not {returned}")
    run = _pass(mark_runs, settings, dtype, stride, length, equal, dtype.kind in "mM")
    words = groups_of(length, KEYS_IN_A_TASK) + 1 + length // WORD_BITS

    def mark(keys: Array) -> Array:
        scratch = np.zeros(words, _INT64)
        run(keys, stride, length, scratch)
        return scratch

    return mark


@lru_cache(maxsize=1024)
def _finder(
    settings: Settings, dtype: np.dtype[Any], stride: int, length: int, equal: UserFunction | None, as_counts: bool
) -> Callable[[Array], tuple[Array, Array]]:
    """From keys to each run's first key, and the runs' lengths or else their offsets."""
    mark, gather = (
        _marker(settings, dtype, stride, length, equal),
        _pass(list_runs, settings, dtype, stride, length, as_counts),
    )
    native, tasks, extra = dtype.newbyteorder("="), groups_of(length, KEYS_IN_A_TASK), 0 if as_counts else 1

    def find(keys: Array) -> tuple[Array, Array]:
        scratch = mark(keys)
        if tasks > 1:
            counts = scratch[:tasks]
            np.add.accumulate(counts, out=counts)
        runs = scratch.item(tasks - 1)
        first_keys, sizes = np.empty(runs, native), (np.empty if runs else np.zeros)(runs + extra, _INT64)
        gather(keys, stride, length, scratch, first_keys, sizes)
        return first_keys, sizes

    return find
