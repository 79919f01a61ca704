"""`run_length`, `reduce_by_key` and `scan_by_key`."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array
from dispatch.memos import remembered, repeatable
from dispatch.offsets import plain_offsets
from dispatch.operands import checked_ddof
from dispatch.operators import OperatorLike
from dispatch.scans import Cutting, cut_scan
from dispatch.segments import checked_reduction
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import INT64, element_of
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.scan.cuts import KEYED
from kernels.segments.keys import WORD_BITS, keys_in_a_task, list_runs, mark_runs
from kernels.vector import Access

Equality = Callable[[Any, Any], Any]

_INT64 = INT64.dtype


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
    arrays, reduction = checked_reduction(x, op, axis, skipna, dtype)
    length, ddof, seeds = reduction.shape[reduction.axis], checked_ddof(ddof, reduction.op), reduction.seeds(op, None)
    keys, runs = _checked(keys, equal, length)
    find, several = runs.finder(False), reduction.op == "minmax" or isinstance(reduction.stored, tuple)

    @lru_cache(maxsize=256)
    def prepare_for(count: int) -> tuple[Any, ...]:
        offsets = plain_offsets(reduction.settings, length, count)
        return reduction.outputs(count).makers, *reduction.kernel(offsets, length, seeds, ddof)

    def run(*given: Array) -> tuple[Array, Any]:
        first_keys, offsets = find(given[-1])
        makers, launch, rest, finish = prepare_for(len(first_keys))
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

    def cut(length: int) -> Cutting:
        array, runs = _checked(keys, equal, length)
        return Cutting(KEYED, array, runs.marks)

    return cut_scan(x, op, axis, cut, bool(exclusive), False, bool(skipna), initial, dtype, None)


class _Runs:
    """The two passes over keys of one layout."""

    def __init__(
        self, settings: Settings, dtype: np.dtype[Any], stride: int, length: int, equal: UserFunction | None
    ) -> None:
        times = dtype.kind in "mM"
        element = INT64 if times else element_of(dtype, "keys")
        if equal and isinstance(returned := equal.returns(element, element), tuple):
            raise TypeError(f"equal={equal.name} must return a truth value, not {returned}")
        self._settings, self._dtype, self._access = (
            settings,
            dtype,
            Access.of(element, stride, swapped=not dtype.isnative),
        )
        size = keys_in_a_task(element, equal, settings.target)
        self._numbers, self._tasks = (stride, length, size), groups_of(length, size)
        self._words = 1 + groups_of(length, WORD_BITS) + self._tasks
        self._work_bytes = length * max(4, dtype.itemsize)
        self._mark = self._pass(mark_runs, equal, times)

    def _pass(self, emitter: Callable[..., None], *options: Any) -> Callable[..., int]:
        routine = Routine(emitter, self._settings.target, (self._access, *options))
        return partial(job(routine, self._tasks, self._work_bytes, self._settings.threads).run, *self._numbers)

    def marks(self, keys: Array) -> tuple[Array]:
        """The scratch that `mark_runs` fills."""
        self._mark(keys, scratch := np.zeros(self._words, _INT64))
        return (scratch,)

    @lru_cache(maxsize=1024)  # noqa: B019 (it holds no array)
    def finder(self, as_counts: bool) -> Callable[[Array], tuple[Array, Array]]:
        """From keys to each run's first key, and the runs' lengths or else their offsets."""
        mark, gather, words = self._mark, self._pass(list_runs, as_counts), self._words
        native, extra = self._dtype.newbyteorder("="), 0 if as_counts else 1

        def find(keys: Array) -> tuple[Array, Array]:
            runs = mark(keys, scratch := np.zeros(words, _INT64))
            first_keys, sizes = np.empty(runs, native), (np.empty if runs else np.zeros)(runs + extra, _INT64)
            gather(keys, scratch, first_keys, sizes)
            return first_keys, sizes

        return find


_runs = lru_cache(maxsize=1024)(_Runs)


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
    return array, _runs(current(), array.dtype, array.strides[0], len(array), function)
