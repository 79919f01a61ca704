"""`run_length`, `reduce_by_key` and `scan_by_key`."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array
from dispatch.memos import remembered, repeatable
from dispatch.offsets import needs_converting, plain_offsets
from dispatch.operands import checked_ddof
from dispatch.operators import OperatorLike
from dispatch.scans import Cutting, cut_scan
from dispatch.segments import checked_reduction
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import INT64, Element, element_of
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.odometer import groups_of, rounded_length
from kernels.scan.cuts import KEYED
from kernels.segments.keys import QUICK_KEYS, WORD_BITS, keys_in_a_task, list_runs, mark_runs
from kernels.vector import Access

Equality = Callable[[Any, Any], Any]

_INT64 = INT64.dtype
_MOST_COUNTS = 256  # of runs, for which a repeated call keeps its kernels


@remembered
def run_length(keys: Any, *, equal: Equality | None = None) -> tuple[Array, Array]:
    """The first key and the length of each run: a stretch of adjacent keys for which `equal(previous, current)` holds.

    `equal` defaults to `==`. This does not sort or group, so a key that comes back starts a new run.

    >>> import dispatch
    >>> dispatch.run_length([7, 7, 2, 7])
    (array([7, 2, 7]), array([2, 1, 1]))
    """
    keys, runs = _checked(keys, equal, None)
    return repeatable(runs.finder(True), keys)


@remembered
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
    if needs_converting(x, keys):
        x, keys = as_array(x), as_array(keys, "keys")
        return reduce_by_key(x, op, keys, axis=axis, equal=equal, skipna=skipna, ddof=ddof, dtype=dtype)
    arrays, reduction = checked_reduction(x, op, axis, skipna, dtype)
    length, ddof, seeds = reduction.shape[reduction.axis], checked_ddof(ddof, reduction.op), reduction.seeds(op, None)
    keys, runs = _checked(keys, equal, length)
    find, several = runs.finder(False), reduction.op == "minmax" or isinstance(reduction.stored, tuple)

    kernels: dict[int, tuple[Any, ...]] = {}

    def prepare_for(count: int) -> tuple[Any, ...]:
        if len(kernels) > _MOST_COUNTS:
            kernels.clear()
        kernel = reduction.kernel(plain_offsets(length, count), length, seeds, ddof)
        return kernels.setdefault(count, (reduction.outputs(count).makers, *kernel))

    def run(*given: Array) -> tuple[Array, Any]:
        first_keys, offsets = find(given[-1])
        makers, launch, rest, finish = kernels.get(len(first_keys)) or prepare_for(len(first_keys))
        results: Any = tuple([make() for make in makers]) if several else makers[0]()
        given = (*given[:-1], offsets, *results) if several else (*given[:-1], offsets, results)
        if status := launch(*given, *rest):
            finish(status, given)
        return first_keys, results

    return repeatable(run, *arrays, keys)


@remembered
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
    if needs_converting(x, keys):
        x, keys = as_array(x), as_array(keys, "keys")
        return scan_by_key(
            x, op, keys, axis=axis, equal=equal, exclusive=exclusive, skipna=skipna, initial=initial, dtype=dtype
        )

    def cut(length: int) -> Cutting:
        array, runs = _checked(keys, equal, length)
        return Cutting(KEYED, array, runs.marks)

    return cut_scan(x, op, axis, cut, bool(exclusive), False, bool(skipna), initial, dtype, None)


class _Runs:
    """The two passes over keys of one layout."""

    def __init__(
        self, settings: Settings, dtype: np.dtype[Any], stride: int, length: int, equal: UserFunction | None
    ) -> None:
        size = _keys_in_a_task(settings, dtype, equal)
        tasks, cost = groups_of(length, size), QUICK_KEYS // size  # a slow `equal` makes a short task as dear
        work_bytes = cost * max(4, dtype.itemsize) * rounded_length(length)
        self._request, self._numbers = (settings, dtype, stride, tasks, work_bytes), (stride, length, size)
        self._native, self._words = dtype.newbyteorder("="), 1 + groups_of(length, WORD_BITS) + tasks
        self._mark = partial(_pass(*self._request, mark_runs, equal, dtype.kind in "mM"), *self._numbers)

    def marks(self, keys: Array) -> tuple[Array]:
        """The scratch that `mark_runs` fills."""
        self._mark(keys, scratch := np.zeros(self._words, _INT64))
        return (scratch,)

    def finder(self, as_counts: bool) -> Callable[[Array], tuple[Array, Array]]:
        """From keys to each run's first key, and the runs' lengths or else their offsets."""
        mark, gather = self._mark, partial(_pass(*self._request, list_runs, as_counts), *self._numbers)
        native, words, extra = self._native, self._words, 0 if as_counts else 1

        def find(keys: Array) -> tuple[Array, Array]:
            runs = mark(keys, scratch := np.zeros(words, _INT64))
            first_keys, sizes = np.empty(runs, native), (np.empty if runs else np.zeros)(runs + extra, _INT64)
            gather(keys, scratch, first_keys, sizes)
            return first_keys, sizes

        return find


def _element(dtype: np.dtype[Any]) -> Element:
    return INT64 if dtype.kind in "mM" else element_of(dtype, "keys")


@lru_cache(maxsize=256)
def _keys_in_a_task(settings: Settings, dtype: np.dtype[Any], equal: UserFunction | None) -> int:
    element = _element(dtype)
    if equal and isinstance(returned := equal.returns(element, element), tuple):
        raise TypeError(f"equal={equal.name} must return a truth value, not {returned}")
    return keys_in_a_task(element, equal, settings.target)


@lru_cache(maxsize=1024)
def _pass(
    settings: Settings, dtype: np.dtype[Any], stride: int, tasks: int, work_bytes: int, emitter: Any, *options: Any
) -> Callable[..., int]:
    access = Access.of(_element(dtype), stride, swapped=not dtype.isnative)
    return job(Routine(emitter, settings.target, (access, *options)), tasks, work_bytes, settings.threads).run


def _checked(keys: Any, equal: Equality | None, length: int | None) -> tuple[Array, _Runs]:
    """`keys` as an array, which must fit an axis of this `length`, and the way to its runs."""
    array = as_array(keys, "keys")
    if array.ndim != 1:
        raise ValueError(f"keys has shape {array.shape}, and must be 1-d")
    if length not in (None, len(array)):
        raise ValueError(f"keys has {len(array)} elements, and the axis of x has {length}")
    if equal is not None and not callable(equal):
        raise TypeError(f"equal={equal!r} is not a function")
    function = None if equal is None else UserFunction.of(equal)
    return array, _Runs(current(), array.dtype, array.strides[0], len(array), function)
