"""Choosing how to sort, and running the kernels."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array
from dispatch.selection import Settings
from dispatch.threads import job
from kernels.elements import FLOAT64, INT16, INT32, INT64
from kernels.jit import quicksort
from kernels.jit.entry import SHARE_BYTES
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.order import chunks, counting, merging, surveys, tallies
from kernels.order.orderings import Comparison, Natural, Ordering
from kernels.vector import Access

_SURVEY_FROM = 1 << 12  # elements; below this, looking for a short cut costs about as much as it can save
_SURVEYED = 1 << 14  # elements in one task of that look
_SHARE_FROM = 1 << 14  # elements; two threads repay their merge from here
_LONGEST_CHUNK = 1 << 22  # 20 to 80 ms of work, which Ctrl-C cannot interrupt
_MOST_PACKED = 1 << chunks.PACKED_INDEX_BITS
_BLOCK = 8  # elements that a user's comparison sorts in registers, before the merges
_SORT_COST, MERGE_COST = 128, 32  # as bytes streamed in the time that one element takes
_SHUFFLED = surveys.NOT_SORTED | surveys.NOT_REVERSED
_INDEX = np.dtype(np.int64)


def piece_length(length: int, ordering: Ordering) -> int:
    """How many elements a task writes: a power of two. A user's comparison may be slow, and Ctrl-C waits for a task."""
    longest = 1 << 14 if type(ordering) is Natural else 1 << 12
    return longest if length >= 8 * longest else 1 << 11 if length < 1 << 14 else 1 << length.bit_length() - 4


class Kernel:
    """A routine that is loaded when it is first run."""

    def __init__(self, settings: Settings, emitter: Callable[..., None], *options: Any) -> None:
        self._routine, self._threads = Routine(emitter, settings.target, options), settings.threads
        self._job = lru_cache(maxsize=256)(self._prepare)

    def _prepare(self, tasks: int, work_bits: int) -> Callable[..., int]:
        return job(self._routine, tasks, 1 << work_bits >> 1, self._threads).run

    def over(self, tasks: int, work: int) -> Callable[..., int]:
        """What runs that many tasks on its arguments."""
        return self._job(tasks, work.bit_length())  # rounded, so that similar lengths share a job


class Sorter:
    """Sorts arrays of one type and layout, giving their elements or, if `indexed`, their indices."""

    carried: bool
    merge_runs: Kernel

    def __init__(self, settings: Settings, access: Access, stride: int, ordering: Ordering, indexed: bool) -> None:
        self.settings, self.ordering, self.indexed, self.element = settings, ordering, indexed, access.element
        self.stride, self.strides, self.result = stride, (stride,), _INDEX if indexed else access.element.dtype
        self.follow_trend = Kernel(settings, surveys.follow_trend, ordering, access, indexed)

    def sorted(self, x: Array) -> Any:
        """The result, or NotImplemented for another layout."""
        if x.strides != self.strides:
            return NotImplemented
        out = np.empty(length := len(x), self.result)
        if length >= _SURVEY_FROM:
            follow_trend = self.follow_trend.over(groups_of(length, _SURVEYED), x.nbytes + out.nbytes)
            trend = follow_trend(x, self.stride, length, _SURVEYED, out)
            if trend & _SHUFFLED != _SHUFFLED or self.counted(out, x, length, trend):
                return out
        if length:
            self.fill(out, x, self.stride, length)
        return out

    def counted(self, out: Array, x: Array, length: int, trend: int) -> bool:
        """Sort by counting, if that is faster, and say whether it was."""
        return False

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        """Write the result for an `x` that is not empty."""
        raise NotImplementedError

    def merge_into(
        self, out: Array, run: int, write_runs: Callable[[Array, Array, Array], object], mask: int = 0
    ) -> None:
        """Merge the sorted runs that `write_runs(elements, results, spare)` writes into one, and then `mask` it.

        The first two arrays are the same, unless elements are `carried` beside their indices.
        """
        length, passes = len(out), (groups_of(len(out), run) - 1).bit_length()
        # One block, larger than `out`: glibc keeps twice its largest block, and what it gives back faults in again.
        more = 2 * length * self.element.size if self.carried else min(out.nbytes // 2, 1 << 20)
        scratch = np.empty(out.nbytes + more, np.uint8)
        spare = scratch[: out.nbytes].view(out.dtype)
        results = (spare, out) if passes % 2 else (out, spare)  # so that the last pass lands in `out`
        elements = tuple(scratch[out.nbytes :].reshape(2, -1)) if self.carried else results
        write_runs(elements[0], *results)
        piece = piece_length(length, self.ordering)
        merge = self.merge_runs.over(groups_of(length, piece), length * MERGE_COST)
        for done in range(passes):
            step = -1 if done % 2 else 1
            merge(length, run << done, piece, *elements[::step], *results[::step], mask * (done == passes - 1))


class ComparisonSorter(Sorter):
    """A merge sort."""

    def __init__(self, settings: Settings, access: Access, stride: int, ordering: Comparison, indexed: bool) -> None:
        super().__init__(settings, access, stride, ordering, indexed)
        self.sort_blocks = Kernel(settings, chunks.sort_blocks, ordering, access, _BLOCK, indexed)
        self.merge_runs, self.carried = Kernel(settings, merging.merge_runs, ordering, indexed), indexed

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        def write_runs(*runs: Array) -> None:
            piece = piece_length(length, self.ordering)
            self.sort_blocks.over(groups_of(length, piece), length * MERGE_COST)(x, stride, length, piece, *runs[:2])

        self.merge_into(out, _BLOCK, write_runs)


class NaturalSorter(Sorter):
    """Counts where the keys fall into few bins, and otherwise gives each thread a chunk to quicksort."""

    def __init__(self, settings: Settings, access: Access, stride: int, ordering: Natural, indexed: bool) -> None:
        super().__init__(settings, access, stride, ordering, indexed)
        key, self.descending = access.element.signed, ordering.descending
        if indexed:
            self.word = INT64 if key.bits > 16 else INT32
        else:
            self.word = key if key.bits > 16 else INT16 if quicksort.VECTORISES_INT16 else INT32
        self.quicksort, self.sorts_in_place = quicksort.address_for(self.word), self.word is key
        # A word of 32 bits has room for a short key and an index of 16.
        self.longest = 1 << 16 if indexed and self.word is INT32 else _LONGEST_CHUNK
        # Counting needs this many elements to repay setting it up, and this many for each bin.
        self.counts_from = 0 if key.bits == 8 else 8192 if indexed else 1 << 15 if key.bits == 16 else math.inf
        self.per_bin = 1 if indexed else 32 if self.word is INT16 else 8
        emitter = chunks.sort_indices if indexed else chunks.sort_values
        self.sort_chunks = Kernel(settings, emitter, ordering, access, self.word)
        self.carried = indexed and key is INT64  # a shorter key shares a word with its index
        self.merge_runs = Kernel(settings, merging.merge_runs, Natural(INT64) if indexed else ordering, self.carried)
        self.spans = Kernel(settings, surveys.spans, ordering, access)
        self.counting_sort = Kernel(settings, counting.counting_sort, ordering, access, indexed)
        self.tally_sort = Kernel(settings, tallies.tally_sort, ordering, access, indexed)

    def _chunk_length(self, length: int, longest: int) -> int:
        """Ties keep their order, so the result does not depend on the chunks and they can follow the threads."""
        sharers = min(self.settings.threads, 2 * length // _SHARE_FROM)
        count = sharers * groups_of(length, sharers * longest)
        half = piece_length(length, self.ordering) // 2
        return groups_of(length, count * half) * half

    def fill(self, out: Array, x: Array, stride: int, length: int) -> None:
        chunk = length if length < _SHARE_FROM else self._chunk_length(length, self.longest)
        if chunk >= length:
            scratch = 0 if self.indexed else out if self.sorts_in_place else np.empty(length, self.word.dtype)
            self.sort_chunks.over(1, length * _SORT_COST)(x, stride, length, length, out, scratch, self.quicksort, 0)
            return

        if self.indexed and not self.carried and length > _MOST_PACKED:  # float64 holds any shorter key
            wide = Natural(FLOAT64, self.descending)
            sorter = NaturalSorter(self.settings, Access(FLOAT64), FLOAT64.size, wide, True)
            sorter.fill(out, x.astype(np.float64), FLOAT64.size, length)
            return

        def write_runs(elements: Array, results: Array, spare: Array) -> None:
            scratch = elements if self.indexed or self.sorts_in_place else np.empty(length, self.word.dtype)
            tasks, work = groups_of(length, chunk), length * _SORT_COST
            self.sort_chunks.over(tasks, work)(x, stride, length, chunk, results, scratch, self.quicksort, spare)

        is_packed = self.indexed and not self.carried
        self.merge_into(out, chunk, write_runs, (1 << chunks.PACKED_INDEX_BITS) - 1 if is_packed else 0)

    def _binning(self, x: Array, stride: int, length: int, chunk: int) -> tuple[int, int, int]:
        """How many bins the keys need, the least key, and how many low bits all keys share."""
        if self.element.bits == 8:
            return 256, -128, 0
        spans = np.empty((groups_of(length, chunk), 3), _INDEX)
        self.spans.over(len(spans), x.nbytes)(x, stride, length, chunk, spans)
        rows = spans.tolist()
        low, high, differing = min(rows)[0], max(row[1] for row in rows), 0
        for least, _, bits in rows:
            differing |= bits | least ^ low
        shared = max((differing & -differing).bit_length() - 1, 0)
        return (high - low >> shared) + 1, low, shared

    def counted(self, out: Array, x: Array, length: int, trend: int) -> bool:
        chunk = length if length < _SHARE_FROM else self._chunk_length(length, _LONGEST_CHUNK)
        tallied = chunk if self.indexed or x.nbytes >= SHARE_BYTES else length  # a tally is about as quick as a copy
        if trend & surveys.HAS_TWINS and self._count(self.tally_sort, out, x, tallied, tallies.TABLE_ROW):
            return True
        if length < self.counts_from:
            return False
        binning = self._binning(x, self.stride, length, chunk)
        are_few = binning[0] <= max(256, min(counting.MOST_BINS, chunk // self.per_bin))
        return are_few and self._count(self.counting_sort, out, x, chunk, binning[0], *binning)

    def _count(self, kernel: Kernel, out: Array, x: Array, chunk: int, row: int, *binning: int) -> bool:
        """Take the `counting.Steps`, unless one gives up."""
        length = len(x)
        count, work = groups_of(length, chunk), length * MERGE_COST
        table = np.empty((count + 1) * row, _INDEX)
        for first, tasks in ((0, count), (count, 1), (count + 1, count)) if count > 1 else ((0, 1),):
            if kernel.over(tasks, work)(first, x, self.stride, length, chunk, table, out, *binning):
                return False
        return True
