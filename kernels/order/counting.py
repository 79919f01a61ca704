"""A radix sort of one pass, for keys that fall into few bins: count each chunk, add up, then place each chunk.

Bins and places are clamped, in case another thread changes the input between the passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kernels.elements import INT64, UINT16
from kernels.jit.routine import Task
from kernels.order.chunks import restore_ties
from kernels.order.orderings import Natural
from kernels.order.surveys import read_line
from kernels.vector import (
    Access,
    Line,
    Pointer,
    Value,
    Var,
    ceil_divide,
    constant,
    convert,
    either,
    lanes_of,
    loop,
    minimum,
    select,
    stack,
    vectors,
    when,
)

MOST_BINS = 1 << 16
_STAGED = 512  # bins are worked out by vectors this many at a time, and then used one by one
_UNROLLED: dict[str, int | None] = {"unroll.count": 4, "isvectorized": 1}


@dataclass(frozen=True)
class _Binning:
    ordering: Natural
    bins: Value
    low: Value
    dropped: Value

    def each_bin(self, x: Line, count: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over (position, bin)."""
        unsigned, lanes = self.ordering.element.unsigned, lanes_of(self.ordering.element)
        low, dropped, last = (convert(number, unsigned) for number in (self.low, self.dropped, self.bins - 1))
        staged = stack(UINT16, _STAGED)
        for first in loop(0, count, _STAGED):
            size = minimum(count - first, _STAGED)
            for at, left in vectors(size, lanes):
                keys = self.ordering.key((x + (first + at)).load(lanes, left)).view(unsigned)
                (staged + at).store(convert(minimum((keys - low) >> dropped, last), UINT16))
            for at in loop(0, size, hints=_UNROLLED):
                yield first + at, convert(staged[at], INT64)

    def key_of(self, bin_: Value) -> Value:
        return convert((bin_ << self.dropped) + self.low, self.ordering.element.signed)


def _add_up(table: Pointer, chunks: Value, bins: Value) -> None:
    """Counts become the places where each chunk's share of a bin starts. The extra row says where the bin ends."""
    place = Var(0)
    for bin_ in loop(0, bins):
        for chunk in loop(0, chunks):
            cell = table + (chunk * bins + bin_)
            count = cell.load()
            cell.store(place.value)
            place.value += count
        table[chunks * bins + bin_] = place.value


def _fill(x: Line, count: Value, binning: _Binning, row: Pointer, out: Pointer) -> None:
    ordering, lanes = binning.ordering, lanes_of(binning.ordering.element)
    for bin_ in loop(0, binning.bins):
        first, stop, key = row[bin_], row[binning.bins + bin_], binning.key_of(bin_)
        with when(first < stop):
            for at, left in vectors(stop - first, lanes):
                (out + (first + at)).store(ordering.value(key).spread(lanes), left)
            if ordering.element.is_float:
                with when((key == 0) | (key == ordering.nan_key), likely=False):
                    restore_ties(x, count, ordering, key, out, first, stop)


def counting_sort(task: Task, ordering: Natural, access: Access, indexed: bool) -> None:
    """(chunks, table, bins, least key, bits dropped from each key, out, step of task 0).

    With c chunks, steps below c count, step c adds up, and c more place. The int64 table has c + 1 rows of bins.
    """
    whole, (length, chunk) = read_line(task, access), task.integers(2)
    table, binning = task.pointer(), _Binning(ordering, *task.integers(3))
    out, step = task.pointer(INT64 if indexed else ordering.element), task.index + task.integer()
    chunks = ceil_divide(length, chunk)
    index = select(step < chunks, step, step - chunks - 1)
    start, row = index * chunk, table + index * binning.bins
    x, count = whole + start, minimum(chunk, length - start)
    for is_counting in either(step < chunks):
        if is_counting:
            for at, left in vectors(binning.bins, lanes_of(INT64)):
                (row + at).store(constant(0, INT64, lanes_of(INT64)), left)
            for _, bin_ in binning.each_bin(x, count):
                row[bin_] += 1
            continue
        for is_adding in either(step == chunks):
            if is_adding:
                _add_up(table, chunks, binning.bins)
            elif indexed:
                for position, bin_ in binning.each_bin(x, count):
                    place = row[bin_]
                    row[bin_] = place + 1
                    out[minimum(place, length - 1)] = start + position
            else:
                _fill(x, count, binning, row, out)
