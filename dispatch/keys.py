"""`run_length`, `reduce_by_key` and `scan_by_key`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.operands import arrays_of
from dispatch.operators import OperatorLike, resolve
from dispatch.scans import segment_scan
from dispatch.segments import segment_reduce
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import INT64, element_of
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.operators import OPERATORS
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
    return _runs(_checked_keys(keys), equal, as_counts=True)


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
    x, first_keys, offsets = _segments_of(x, op, keys, axis, equal)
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
    x, _, offsets = _segments_of(x, op, keys, axis, equal)
    return segment_scan(x, op, offsets, axis=axis, exclusive=exclusive, skipna=skipna, initial=initial, dtype=dtype)


def _segments_of(x: Any, op: OperatorLike, keys: Any, axis: Any, equal: Equality | None) -> tuple[Any, Array, Array]:
    """`x` as an array or a tuple of them, each run's first key, and the runs' offsets."""
    keys, shape = _checked_keys(keys), x.shape if type(x) is np.ndarray else None
    if shape is None:
        arrays, stored = arrays_of(x, resolve(op, OPERATORS))
        x, shape = arrays if isinstance(stored, tuple) else arrays[0], arrays[0].shape
    length = shape[0 if type(axis) is int and not axis and shape else one_axis(axis, len(shape))]
    if len(keys) != length:
        raise ValueError(f"keys has {len(keys)} elements, and the axis of x has {length}")
    return x, *_runs(keys, equal, as_counts=False)


def _checked_keys(keys: Any) -> Array:
    array = as_array(keys, "keys")
    if array.ndim != 1:
        raise ValueError(f"keys has shape {array.shape}, and must be 1-d")
    return array


@lru_cache(maxsize=1024)
def _finder(
    settings: Settings, dtype: np.dtype[Any], stride: int, length: int, equal: UserFunction | None, as_counts: bool
) -> Callable[[Array], tuple[Array, Array]]:
    times = dtype.kind in "mM"
    element = INT64 if times else element_of(dtype, "keys")
    if equal and isinstance(returned := equal.returns(element, element), tuple):
        raise TypeError(f"equal={equal.name} must return a truth value, not {returned}")
    access, tasks = Access.of(element, stride, swapped=not dtype.isnative), groups_of(length, KEYS_IN_A_TASK)
    target, work = settings.target, length * max(4, element.size)
    mark = job(Routine(mark_runs, target, (access, equal, times)), tasks, work, settings.threads).run
    gather = job(Routine(list_runs, target, (access, as_counts)), tasks, work, settings.threads).run
    native, words, extra = dtype.newbyteorder("="), tasks + 1 + length // WORD_BITS, 0 if as_counts else 1

    def find(keys: Array) -> tuple[Array, Array]:
        scratch = np.zeros(words, _INT64)
        mark(keys, stride, length, scratch)
        if tasks > 1:
            np.add.accumulate(scratch[:tasks], out=scratch[:tasks])
        runs = scratch.item(tasks - 1)
        first_keys, sizes = np.empty(runs, native), (np.empty if runs else np.zeros)(runs + extra, _INT64)
        gather(keys, stride, length, scratch, first_keys, sizes)
        return first_keys, sizes

    return find


def _runs(keys: Array, equal: Equality | None, *, as_counts: bool) -> tuple[Array, Array]:
    """Each run's first key, and the runs' lengths or else their offsets."""
    if equal is not None and not callable(equal):
        raise TypeError(f"equal={equal!r} is not a function")
    function = None if equal is None else UserFunction.of(equal)
    return _finder(current(), keys.dtype, keys.strides[0], len(keys), function, as_counts)(keys)
