"""A radix sort of one pass, for keys that fall into few bins: count each chunk, add up, then place each chunk.

Bins and places are clamped, in case another thread changes the input between the passes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from kernels.elements import INT64, UINT16
from kernels.jit.routine import Task
from kernels.order.chunks import restore_ties
from kernels.order.orderings import Natural
from kernels.order.surveys import count_lanes, find, read_line
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    as_value,
    ceil_divide,
    constant,
    convert,
    lanes_of,
    loop,
    mask_bits,
    minimum,
    repeat,
    select,
    set_bits,
    stack,
    vectors,
    when,
)

MOST_BINS = 1 << 16
_STAGED = 512  # bins are worked out by vectors this many at a time, and then used one by one
_RUN = 32
_UNROLLED: dict[str, int | None] = {"unroll.count": 4, "isvectorized": 1}


@dataclass(frozen=True)
class Binning(ABC):
    """One bin for each key, in the keys' order."""

    ordering: Natural

    @abstractmethod
    def bins_of(self, keys: Value) -> Value:
        """As uint16, and in range for any key."""

    @abstractmethod
    def key_of(self, bin_: Value) -> Value:
        """The key in a bin that is not empty."""

    def batches(self, x: Line, count: Value) -> Iterator[tuple[Value, Pointer, Value]]:
        """Loop over (first position, the bins from there on, how many)."""
        lanes, staged = lanes_of(self.ordering.element), stack(UINT16, _STAGED)
        for first in loop(0, count, _STAGED):
            size = minimum(count - first, _STAGED)
            for at, left in vectors(size, lanes):
                (staged + at).store(self.bins_of(self.ordering.key((x + (first + at)).load(lanes, left))))
            yield first, staged, size


@dataclass(frozen=True)
class _Range(Binning):
    bins: Value
    low: Value
    dropped: Value

    def bins_of(self, keys: Value) -> Value:
        unsigned = keys.type.unsigned
        low, dropped, last = (convert(number, unsigned) for number in (self.low, self.dropped, self.bins - 1))
        return convert(minimum((keys.view(unsigned) - low) >> dropped, last), UINT16)

    def key_of(self, bin_: Value) -> Value:
        return convert((bin_ << self.dropped) + self.low, self.ordering.element.signed)


class Steps:
    """A task, from the arguments (step of task 0, chunks, table, out).

    With c chunks, steps below c count, step c adds up, and c more place; with one chunk, step 0 does all three.
    The int64 table has c + 1 rows of bins.
    """

    def __init__(self, task: Task, ordering: Natural, access: Access, indexed: bool, bins: int | None = None) -> None:
        step, whole = task.index + task.integer(), read_line(task, access)
        self._length, chunk = task.integers(2)
        self._table, self._out = task.pointer(), task.pointer(INT64 if indexed else ordering.element)
        self.bins: Operand = bins or task.integer()
        self._indexed, self.chunks = indexed, ceil_divide(self._length, chunk)
        self.is_counting, alone = step < self.chunks, self.chunks == 1
        self.is_adding, self.is_placing = alone | (step == self.chunks), alone | (step > self.chunks)
        self.index = select(self.is_counting, step, step - self.chunks - 1)
        self._start = self.index * chunk
        self.x, self.count = whole + self._start, minimum(chunk, self._length - self._start)

    def row(self, chunk: Value) -> Pointer:
        """A chunk's row of the table."""
        return self._table + chunk * self.bins

    def add_up(self) -> None:
        """Counts become the places where each chunk's share of a bin starts. The extra row says where the bin ends."""
        place = Var(0)
        for bin_ in loop(0, self.bins):
            for chunk in loop(0, self.chunks):
                count = self.row(chunk)[bin_]
                self.row(chunk)[bin_] = place.value
                place.value += count
            self.row(self.chunks)[bin_] = place.value

    def place(self, binning: Binning) -> None:
        """Write this chunk's share of each bin."""
        x, out, row, ordering = self.x, self._out, self.row(self.index), binning.ordering
        if self._indexed:
            for first, bins, size in binning.batches(x, self.count):
                for at in loop(0, size, hints=_UNROLLED):
                    cell = row + convert(bins[at], INT64)
                    place = cell.load()
                    cell.store(place + 1)
                    out[minimum(place, self._length - 1)] = self._start + first + at
            return
        lanes = lanes_of(out.type)
        for bin_ in loop(0, self.bins):
            first, stop = row[bin_], row[bin_ + self.bins]
            with when(first < stop):
                key = binning.key_of(bin_)
                for at, left in vectors(stop - first, lanes):
                    (out + (first + at)).store(ordering.value(key).spread(lanes), left)
                if out.type.is_float:
                    with when((key == 0) | (key == ordering.nan_key), likely=False):
                        lost = find(0, self.count, lanes, lambda at, lanes: ordering.is_lost((x + at).load(lanes)))
                        restore_ties(x, self.count, ordering, key, out, first, select(lost < self.count, stop, first))


def _count(counts: Pointer, bins: Pointer, size: Value) -> None:
    """Adding to one bin over and over waits on memory, so a bin that fills much of a vector takes its share at once."""
    at = Var(0)
    with repeat() as leave_if:
        start = at.value
        leave_if(start + _RUN > size)
        common = bins[start + _RUN // 2]
        differs = (bins + start).load(_RUN) != common
        leave_if(count_lanes(differs) > _RUN * 3 // 4)
        counts[convert(common, INT64)] += _RUN - count_lanes(differs)
        for lane in set_bits(mask_bits(differs)):
            counts[convert(bins[start + lane], INT64)] += 1
        at.value += _RUN
    for index in loop(at.value, size, hints=_UNROLLED):
        counts[convert(bins[index], INT64)] += 1


def counting_sort(task: Task, ordering: Natural, access: Access, indexed: bool) -> None:
    """(`Steps`, bins, least key, bits dropped from each key)."""
    steps = Steps(task, ordering, access, indexed)
    binning, row = _Range(ordering, as_value(steps.bins), *task.integers(2)), steps.row(steps.index)
    with when(steps.is_counting):
        for at, left in vectors(binning.bins, lanes_of(INT64)):
            (row + at).store(constant(0, INT64, lanes_of(INT64)), left)
        for _, bins, size in binning.batches(steps.x, steps.count):
            _count(row, bins, size)
    with when(steps.is_adding):
        steps.add_up()
    with when(steps.is_placing):
        steps.place(binning)
