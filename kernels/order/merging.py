"""Stable merges, a vector at a step. Whatever the ordering answers, each element is written exactly once."""

from dataclasses import dataclass

from kernels.elements import INT32, INT64
from kernels.jit.routine import Task
from kernels.order.networks import exchange_keys, exchange_tagged, merging_steps
from kernels.order.orderings import Natural, Ordering
from kernels.order.surveys import breaks_trend, read_line
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    any_lane,
    constant,
    convert,
    each,
    either,
    give,
    intrinsic,
    iota,
    is_nan,
    lanes_of,
    loop,
    mask_bits,
    maximum,
    minimum,
    repeat,
    reverse,
    select,
    vectors,
    when,
)

A_NOT_SORTED, B_NOT_SORTED = 1, 2
Items = tuple[Value, ...]  # elements, and then their indices if there are any


@dataclass(frozen=True)
class _Columns:
    """Elements, and optionally the indices that travel with them."""

    lines: tuple[Line, ...]

    def __add__(self, index: Operand) -> "_Columns":
        return _Columns(tuple(line + index for line in self.lines))

    def __getitem__(self, index: Operand) -> Value:
        return (self.lines[0] + index).load()

    def load(self, lanes: int = 1, count: Value | None = None) -> Items:
        return tuple(line.load(lanes, count) for line in self.lines)

    def store(self, items: Items, count: Value | None = None) -> None:
        each(lambda line, value: line.start.store(value, count), self.lines, items)


def _packed(*pointers: Pointer) -> _Columns:
    return _Columns(tuple(Line(pointer, Access(pointer.type)) for pointer in pointers))


@dataclass(frozen=True)
class _Merge:
    """`a` and `b` going into `out`. A cut (i, j) is the moment when i elements of `a` and j of `b` have gone."""

    ordering: Ordering
    a: _Columns
    b: _Columns
    out: _Columns

    def _cut_at(self, total: Value, first: Items, last: Items) -> Items:
        low, high = Var(maximum(first[0], total - last[1])), Var(minimum(last[0], total - first[1]))
        with repeat() as leave_if:
            leave_if(low.value >= high.value)
            i = (low.value + high.value) >> 1
            too_many = self.ordering.before(self.b[total - i - 1], self.a[i])
            low.value, high.value = select(too_many, (low.value, i), (i + 1, high.value))
        return low.value, total - low.value

    def cuts_around(self, position: Value, piece: Value, lengths: Items) -> tuple[Items, Items]:
        """The cuts at both ends of the piece of the output that holds `position`.

        All tasks halve the merge in the same way, each cut within the last, so pieces never overlap or leave a gap.
        """
        first, last = Var((0, 0)), Var(lengths)
        with repeat() as leave_if:
            start, stop = (cut.value[0] + cut.value[1] for cut in (first, last))
            leave_if(stop - start <= piece)
            middle = start + ((stop - start + piece - 1) // piece >> 1) * piece
            cut = self._cut_at(middle, first.value, last.value)
            first.value, last.value = select(position < middle, (first.value, cut), (cut, last.value))
        return first.value, last.value

    def _try_network(self, i: Value, j: Value, cut: Var[Items]) -> None:
        """Pair a vector of `a` with a reversed one of `b`: the winners come next, and they rise and then fall."""
        ordering, lanes = self.ordering, self.ordering.lanes
        ours, theirs = (self.a + i).load(lanes), reverse((self.b + j).load(lanes))
        stays = ~ordering.before(theirs[0], ours[0])
        winners, bits = select(stays, ours, theirs), mask_bits(stays)
        usable = bits & (bits + 1) == 0  # the winners of each side are its first elements, unless the order is faulty
        keyed = ordering if isinstance(ordering, Natural) and len(winners) == 1 else None
        by_value = winners[0].type.is_float and not winners[0].type.is_narrow  # which saves making keys
        if keyed and keyed.element.is_float:
            usable &= ~any_lane(keyed.is_lost(winners[0]) | is_nan(winners[0]))
        with when(usable, likely=True):
            if keyed:
                keys = winners[0] if by_value else keyed.key(winners[0])
                for step in merging_steps(lanes):
                    keys = exchange_keys(keys, step, by_value and keyed.descending)
                merged: Items = (keys if by_value else keyed.value(keys),)
            else:
                places = iota(lanes, INT32)
                tagged = (winners[0], winners[1] if winners[1:] else select(stays, places, 2 * lanes - places))
                for step in merging_steps(lanes):
                    tagged = exchange_tagged(tagged, step, ordering)
                merged = tagged[: len(winners)]
            (self.out + (i + j)).store(merged)
            taken = intrinsic("cttz", bits + 1, flag=True).view(INT64)
            cut.value = (i + taken, j + lanes - taken)

    def _step_singly(self, cut: Var[Items], last: Items) -> None:
        goal = cut.value[0] + cut.value[1] + self.ordering.lanes
        with repeat() as leave_if:
            i, j = cut.value
            leave_if((i == last[0]) | (j == last[1]) | (i + j == goal))
            ours, theirs = (self.a + i).load(), (self.b + j).load()
            overtakes = self.ordering.before(theirs[0], ours[0])
            (self.out + (i + j)).store(select(overtakes, theirs, ours))
            cut.value = (i + convert(~overtakes, INT64), j + convert(overtakes, INT64))

    def run(self, first: Items, last: Items) -> None:
        """Merge from one cut to another."""
        before, lanes, cut = self.ordering.before, self.ordering.lanes, Var(first)
        with repeat() as leave_if:
            i, j = cut.value
            leave_if((i == last[0]) | (j == last[1]))
            a_is_long, b_is_long, out = i + lanes <= last[0], j + lanes <= last[1], self.out + (i + j)

            def is_stuck() -> Value:
                return cut.value[0] + cut.value[1] == i + j

            with when(a_is_long), when(~before(self.b[j], self.a[i + lanes - 1])):
                out.store((self.a + i).load(lanes))
                cut.value = (i + lanes, j)
            with when(is_stuck() & b_is_long), when(before(self.b[j + lanes - 1], self.a[i])):
                out.store((self.b + j).load(lanes))
                cut.value = (i, j + lanes)
            with when(is_stuck() & a_is_long & b_is_long):
                self._try_network(i, j, cut)
            with when(is_stuck()):
                self._step_singly(cut, last)
        i, j = cut.value
        for a_remains in either(j == last[1]):
            rest, count = (self.a + i, last[0] - i) if a_remains else (self.b + j, last[1] - j)
            for at, left in vectors(count, lanes):
                (self.out + (i + j + at)).store((rest + at).load(lanes, left), left)


def merge_words(first_run: Pointer, words: Pointer, middle: Value, stop: Value) -> None:
    """Merge the ascending integers before and after `middle` in place, given a copy of the `first_run`."""
    merge = _Merge(Natural(words.type), _packed(first_run), _packed(words + middle), _packed(words))
    merge.run((constant(0), constant(0)), (middle, stop - middle))


def merge_arrays(task: Task, ordering: Ordering, a_access: Access, b_access: Access) -> None:
    """(a, stride, b, stride, a's length, b's length, piece, out) -> A_NOT_SORTED | B_NOT_SORTED. A task is a piece."""
    a, b, lengths, piece = read_line(task, a_access), read_line(task, b_access), task.integers(2), task.integer()
    merge = _Merge(ordering, _Columns((a,)), _Columns((b,)), _packed(task.pointer(ordering.element)))
    first, last = merge.cuts_around(task.index * piece, piece, tuple(lengths))
    a_breaks, b_breaks = (breaks_trend(*side, ordering) for side in zip((a, b), first, last, strict=True))
    merge.run(first, last)
    give(select(a_breaks, A_NOT_SORTED, 0) | select(b_breaks, B_NOT_SORTED, 0))


def merge_runs(task: Task, ordering: Ordering, indexed: bool) -> None:
    """(length, run, piece, source, out, their indices, mask): merge sorted runs in pairs.

    A task is a piece of the output. Either of `piece` and twice `run` must be a multiple of the other. A `mask` other
    than 0 is and-ed with int64 results.
    """
    length, run, piece = task.integers(3)
    elements, indices = [task.pointer(ordering.element) for _ in "so"], [task.pointer() for _ in "so"]
    source, out = (_packed(*pointers[: 1 + indexed]) for pointers in zip(elements, indices, strict=True))
    start = task.index * piece
    for pair in loop(start - start % (2 * run), minimum(start + piece, length), 2 * run):
        middle, stop = minimum(pair + run, length), minimum(pair + 2 * run, length)
        merge = _Merge(ordering, source + pair, source + middle, out + pair)
        merge.run(*merge.cuts_around(start - pair, piece, (middle - pair, stop - middle)))
    if ordering.element is INT64:
        mask, words, lanes = task.integer(), elements[1] + start, lanes_of(INT64)
        for at, left in vectors(select(mask != 0, minimum(piece, length - start), 0), lanes):
            (words + at).store((words + at).load(lanes, left) & mask, left)
