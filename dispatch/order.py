"""`sort`, `argsort` and `merge`."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dispatch.arrays import Array, as_array
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import BOOL, INT16, INT32, INT64, Element, element_of
from kernels.jit.entry import SHARE_BYTES
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.order import chunks, counting, merging, quicksort, surveys
from kernels.order.orderings import Comparison, Natural, Ordering
from kernels.vector import Access

Order = Literal["ascending", "descending"] | Callable[[Any, Any], Any]

_SURVEY_FROM = 1 << 9  # elements; below this, looking for a short cut costs about as much as it can save
_SHARE_FROM = 1 << 15  # elements; two threads repay their merge from here
_LONGEST_CHUNK = 1 << 23  # about 40 ms of quicksort, which Ctrl-C cannot interrupt
_PIECE = 1 << 14  # elements that one task of a merge writes
_BLOCK = 8  # elements that a user's comparison sorts in registers, before the merges
_SORT_COST, _MERGE_COST = 64, 16  # as bytes streamed in the time that one element takes
_INDEX = np.dtype(np.int64)


class _Kernel:
    """A routine that is loaded when it is first run."""

    def __init__(self, settings: Settings, emitter: Callable[..., None], *options: Any) -> None:
        self._routine, self._threads = Routine(emitter, settings.target, options), settings.threads
        self._job = lru_cache(maxsize=256)(self._prepare)

    def _prepare(self, tasks: int, work_bits: int) -> Callable[..., int]:
        return job(self._routine, tasks, 1 << work_bits >> 1, self._threads).run

    def __call__(self, tasks: int, work: int, *arguments: object) -> int:
        return self._job(tasks, work.bit_length())(*arguments)  # rounded, so that similar lengths share a job


def _ordering(element: Element, order: str | UserFunction) -> Ordering:
    if isinstance(order, str):
        return Natural(element, order == "descending")
    if (returned := order.returns(element, element)) is not BOOL:
        raise TypeError(
            f"order={order.name} must return whether a comes before b, as a bool, and it returns {returned}"
        )
    return Comparison(element, order)


class _Sorter:
    """Sorts arrays of one type and layout, giving their elements or, if `indexed`, their indices."""

    def __init__(self, settings: Settings, access: Access, ordering: Ordering, indexed: bool) -> None:
        self.settings, self.indexed, self.element = settings, indexed, access.element
        self.result = _INDEX if indexed else access.element.dtype
        self.trend = _Kernel(settings, surveys.trend, ordering, access)

    def __call__(self, x: Array, stride: int) -> Array:
        length = len(x)
        if length >= _SURVEY_FROM:
            trend = self.trend(groups_of(length, _PIECE), x.nbytes, x, stride, length, _PIECE)
            if trend != surveys.NOT_SORTED | surveys.NOT_REVERSED:
                step = -1 if trend & surveys.NOT_SORTED else 1
                if self.indexed:
                    return np.arange(*slice(None, None, step).indices(length), dtype=_INDEX)
                return x[::step].astype(self.result)
        out = np.empty(length, self.result)
        if length:
            self.fill(out, x, stride, length)
        return out

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        """Write the result for an `x` that is not empty."""
        raise NotImplementedError

    def merge_into(
        self, out: Array, held: Element, run: int, merge_runs: _Kernel, write_runs: Callable[[Array, Array], object]
    ) -> None:
        """Merge the sorted runs that `write_runs(elements of the type held, indices)` writes, until one is left."""
        length, passes = len(out), (groups_of(len(out), run) - 1).bit_length()
        # One block, larger than `out`: glibc keeps twice its largest block, and what it gives back faults in again.
        scratch = np.empty(out.nbytes + (2 * length * held.size if self.indexed else out.nbytes // 2), np.uint8)
        spare = scratch[: out.nbytes].view(out.dtype)
        results = [spare, out] if passes % 2 else [out, spare]  # so that the last pass lands in `out`
        elements = list(scratch[out.nbytes :].reshape(2, -1)) if self.indexed else results
        write_runs(elements[0], results[0])
        tasks, work = groups_of(length, _PIECE), length * _MERGE_COST
        for done in range(passes):
            step = -1 if done % 2 else 1
            merge_runs(tasks, work, length, run << done, _PIECE, *elements[::step], *results[::step])


class _ComparisonSorter(_Sorter):
    """A merge sort."""

    def __init__(self, settings: Settings, access: Access, ordering: Comparison, indexed: bool) -> None:
        super().__init__(settings, access, ordering, indexed)
        self.sort_blocks = _Kernel(settings, chunks.sort_blocks, ordering, access, _BLOCK, indexed)
        self.merge_runs = _Kernel(settings, merging.merge_runs, ordering, indexed)

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        def write_runs(*runs: Array) -> None:
            self.sort_blocks(groups_of(length, _PIECE), length * _MERGE_COST, x, stride, length, _PIECE, *runs)

        self.merge_into(out, self.element, _BLOCK, self.merge_runs, write_runs)


class _NaturalSorter(_Sorter):
    """Counts where the keys fall into few bins, and otherwise gives each thread a chunk to quicksort."""

    def __init__(self, settings: Settings, access: Access, ordering: Natural, indexed: bool) -> None:
        super().__init__(settings, access, ordering, indexed)
        key = access.element.signed
        if indexed:
            self.word = INT64 if key.bits > 16 else INT32
        else:
            self.word = key if key.bits > 16 else INT16 if quicksort.VECTORISES_INT16 else INT32
        self.quicksort, self.sorts_in_place = quicksort.address_for(self.word), self.word is key
        # A word of 32 bits has room for a short key and an index of 16.
        self.longest = 1 << 16 if indexed and self.word is INT32 else _LONGEST_CHUNK
        # Counting needs this many elements to repay setting it up, and this many for each bin.
        self.counts_from = 1500 if key.bits == 8 else 8192 if indexed else _SHARE_FROM if key.bits == 16 else math.inf
        self.per_bin = 1 if indexed else 32 if self.word is INT16 else 8
        emitter = chunks.sort_indices if indexed else chunks.sort_values
        self.sort_chunks = _Kernel(settings, emitter, ordering, access, self.word)
        self.merge_runs = _Kernel(settings, merging.merge_runs, Natural(key) if indexed else ordering, indexed)
        self.spans = _Kernel(settings, surveys.spans, ordering, access)
        self.counting_sort = _Kernel(settings, counting.counting_sort, ordering, access, indexed)

    def _chunk_length(self, length: int, longest: int) -> int:
        """Ties keep their order, so the result does not depend on the chunks and they can follow the threads."""
        if length < _SHARE_FROM:
            return length
        sharers = min(self.settings.threads, 2 * length // _SHARE_FROM)
        count = sharers * groups_of(length, sharers * longest)
        return groups_of(length, count * _PIECE // 2) * _PIECE // 2

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        if length >= self.counts_from and self._counted(out, x, stride, length):
            return
        chunk = length if length < _SHARE_FROM else self._chunk_length(length, self.longest)
        if chunk >= length:
            scratch = 0 if self.indexed else out if self.sorts_in_place else np.empty(length, self.word.dtype)
            self.sort_chunks(1, length * _SORT_COST, x, stride, length, length, out, scratch, self.quicksort)
            return

        def write_runs(elements: Array, results: Array) -> None:
            scratch = elements if self.indexed or self.sorts_in_place else np.empty(length, self.word.dtype)
            tasks, work = groups_of(length, chunk), length * _SORT_COST
            self.sort_chunks(tasks, work, x, stride, length, chunk, results, scratch, self.quicksort)

        self.merge_into(out, self.element.signed, chunk, self.merge_runs, write_runs)

    def _binning(self, x: Array, stride: int, length: int, chunk: int) -> tuple[int, int, int]:
        """How many bins the keys need, the least key, and how many low bits all keys share."""
        if self.element.bits == 8:
            return 256, -128, 0
        spans = np.empty((groups_of(length, chunk), 3), _INDEX)
        self.spans(len(spans), x.nbytes, x, stride, length, chunk, spans)
        rows = spans.tolist()
        low, high, differing = min(rows)[0], max(row[1] for row in rows), 0
        for least, _, bits in rows:
            differing |= bits | least ^ low
        shared = max((differing & -differing).bit_length() - 1, 0)
        return (high - low >> shared) + 1, low, shared

    def _counted(self, out: Array, x: Array, stride: int, length: int) -> bool:
        """Sort by counting, if that is faster, and say whether it was."""
        chunk = self._chunk_length(length, _LONGEST_CHUNK)
        binning = self._binning(x, stride, length, chunk)
        if binning[0] > max(256, min(counting.MOST_BINS, chunk // self.per_bin)):
            return False
        count, work = groups_of(length, chunk), length * _MERGE_COST
        arguments = (x, stride, length, chunk, np.empty((count + 1, binning[0]), _INDEX), *binning, out)
        if work < SHARE_BYTES:  # one thread takes the steps in order
            self.counting_sort(2 * count + 1, work, *arguments, 0)
        else:
            for first, steps in ((0, count), (count, 1), (count + 1, count)):
                self.counting_sort(steps, work, *arguments, first)
        return True


def _access(dtype: np.dtype[Any], packed: bool, argument: str) -> Access:
    return Access(element_of(dtype, argument), 1 if packed else None, not dtype.isnative)


@cache
def _sorter(
    settings: Settings, dtype: np.dtype[Any], packed: bool, order: str | UserFunction, indexed: bool
) -> _Sorter:
    access = _access(dtype, packed, "x")
    ordering = _ordering(access.element, order)
    if isinstance(ordering, Natural):
        return _NaturalSorter(settings, access, ordering, indexed)
    return _ComparisonSorter(settings, access, ordering, indexed)


@cache
def _merger(
    settings: Settings, a: np.dtype[Any], a_packed: bool, b: np.dtype[Any], b_packed: bool, order: str | UserFunction
) -> tuple[_Kernel | None, np.dtype[Any]]:
    """The kernel, or None if the arrays need converting first, and the result's type."""
    accesses = _access(a, a_packed, "a"), _access(b, b_packed, "b")
    element = accesses[0].element
    if element is not accesses[1].element:
        return None, np.result_type(*(access.element.computed.dtype for access in accesses))
    return _Kernel(settings, merging.merge_arrays, _ordering(element, order), *accesses), element.dtype


def _checked_order(order: Order) -> str | UserFunction:
    if isinstance(order, str):
        if order in ("ascending", "descending"):
            return order
    elif callable(order):
        return UserFunction.of(order)
    error = ValueError if isinstance(order, str) else TypeError
    raise error(f"order={order!r} is not 'ascending', 'descending' or a function before(a, b)")


def _one_dimensional(x: Any, argument: str) -> Array:
    array = as_array(x, argument)
    if array.ndim != 1:
        raise ValueError(f"{argument} has shape {array.shape}, and only a 1-d array can be ordered")
    return array


def sort(x: Any, order: Order = "ascending") -> Array:
    """A sorted copy of the 1-d array `x`. Elements that tie, as 0.0 and -0.0 do, keep their order.

    `order` is "ascending" or "descending", which both put NaNs last, or a function `before(a, b)` that says whether `a`
    must come before `b`. The function should be a strict weak ordering, as `<` is.

    >>> import numpy as np, dispatch
    >>> dispatch.sort(np.array([2, np.nan, -0.0, 5, 0]), "descending")
    array([ 5.,  2., -0.,  0., nan])
    >>> dispatch.sort([3, -1, -3, 2], lambda a, b: abs(a) < abs(b))
    array([-1,  2,  3, -3])
    """
    x = _one_dimensional(x, "x")
    stride = x.strides[0]
    return _sorter(current(), x.dtype, stride == x.itemsize, _checked_order(order), False)(x, stride)


def argsort(x: Any, order: Order = "ascending") -> NDArray[np.intp]:
    """The indices that put the 1-d array `x` in the order that `sort` gives. Ties keep their order, descending too.

    >>> import dispatch
    >>> dispatch.argsort([10, 30, 10, 30], "descending")
    array([1, 3, 0, 2])
    """
    x = _one_dimensional(x, "x")
    stride = x.strides[0]
    return _sorter(current(), x.dtype, stride == x.itemsize, _checked_order(order), True)(x, stride)


def merge(a: Any, b: Any, order: Order = "ascending") -> Array:
    """The 1-d arrays `a` and `b`, each already in `order`, as one array in that order. On ties `a` comes first.

    An array that is out of order raises ValueError. Arrays of two types are promoted as NumPy does, with narrow floats
    taken as float32.

    >>> import dispatch
    >>> dispatch.merge([1, 4, 9], [2, 4, 5])
    array([1, 2, 4, 4, 5, 9])
    """
    a, b = _one_dimensional(a, "a"), _one_dimensional(b, "b")
    a_stride, b_stride, length = a.strides[0], b.strides[0], len(a) + len(b)
    kernel, result = _merger(
        current(), a.dtype, a_stride == a.itemsize, b.dtype, b_stride == b.itemsize, _checked_order(order)
    )
    if kernel is None:
        return merge(a.astype(result, copy=False), b.astype(result, copy=False), order)
    out = np.empty(length, result)
    if status := kernel(
        groups_of(length, _PIECE), length * _MERGE_COST, a, a_stride, b, b_stride, len(a), len(b), _PIECE, out
    ):
        name = "a" if status & merging.A_NOT_SORTED else "b"
        raise ValueError(f"{name} is not sorted by order={getattr(order, '__name__', order)!r}; sort it first")
    return out
