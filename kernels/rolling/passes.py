"""The passes of a rolling kernel: van Herk's and Gil and Werman's method, on two levels.

The axis is cut into blocks as long as the window, so each window is the end of one block and the start of the next.
Blocks are cut into short chunks. A window is then the end of a leaving chunk, some whole chunks, and the start of an
entering one: a backward pass gives the first part, totals give the second, and a forward pass gives the third.
Nothing is ever subtracted, and no value outside a window enters its result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernels.elements import FLOAT32, FLOAT64, UINT8, Element
from kernels.jit.routine import Task
from kernels.odometer import groups_of
from kernels.operators import State
from kernels.rolling.geometry import HEAD, Geometry
from kernels.rolling.statistics import Counts, Statistic
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    ceil_divide,
    constant,
    convert,
    each,
    either,
    iota,
    is_nan,
    lanes_of,
    leaves,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    spread,
    stack,
    when,
)
from kernels.window.modes import cell_offset
from kernels.window.program import MODES, Sweep, read_record
from kernels.window.rows import is_stopped, own_scratch


def _bytes(value: Value) -> int:
    return value.lanes * value.type.size


class Records:
    """An array of states that are shaped like `like`, on the stack if `start` is a count."""

    def __init__(self, start: Pointer | int, like: State) -> None:
        register = lanes_of(UINT8)
        self._like, self._size = like, groups_of(sum(map(_bytes, leaves(like))), register) * register
        self.start = stack(UINT8, start * self._size) if isinstance(start, int) else start

    def __add__(self, index: Operand) -> "Records":
        return Records(self.start.plus_bytes(index * self._size), self._like)

    def unless(self, condition: Value, other: "Records") -> "Records":
        """These records, or the `other` ones if `condition` holds."""
        return Records(Pointer.at(select(condition, other.start.address, self.start.address), UINT8), self._like)

    def _fields(self, index: Operand) -> Callable[[Value], Pointer]:
        record, offset = self.start.plus_bytes(index * self._size), 0

        def next_field(like: Value) -> Pointer:
            nonlocal offset
            offset += _bytes(like)
            return record.plus_bytes(offset - _bytes(like)).view(like.type)

        return next_field

    def __getitem__(self, index: Operand) -> State:
        field = self._fields(index)
        return each(lambda like: field(like).load(like.lanes), self._like)

    def __setitem__(self, index: Operand, state: State) -> None:
        field = self._fields(index)
        each(lambda like, value: field(like).store(value.spread(like.lanes)), self._like, state)


@dataclass(frozen=True, eq=False)
class Column:
    """One vector from each row of a tile."""

    start: Pointer
    pitch: Operand
    lanes: int

    def __add__(self, row: Operand) -> "Column":
        return replace(self, start=self.start + row * self.pitch)

    def place(self, row: Operand) -> Pointer:
        """Where a row is read or written."""
        return self.start + row * self.pitch

    def __getitem__(self, row: Operand) -> Value:
        return self.place(row).load(self.lanes)

    def __setitem__(self, row: Operand, value: Value) -> None:
        self.place(row).store(value)


class Call:
    """A task, from the arguments: x, the C-ordered result, scratch (see `own_scratch`), the plan, ddof as a float.

    If it is `padded`, the last is instead the fill, as an array of x's type.
    """

    def __init__(self, task: Task, statistic: Statistic, access: Access, result: Element, padded: bool) -> None:
        x, self.out, shared, self.plan = task.pointer(), task.pointer(result), task.pointer(), task.pointer()
        self.statistic, self.table = statistic, self.plan + HEAD
        self.padded, work = padded, statistic.work
        self.outside = convert(task.pointer(access.element).load(), work) if padded else constant(np.nan, work)
        self.ddof = constant(0, FLOAT64) if padded else task.real()
        geometry = self.geometry = read_record(Geometry, self.plan)
        self.x = Line(x, access, geometry.column_stride)
        self.scratch = own_scratch(shared, task.worker, geometry.scratch_bytes).view(work)
        first = task.index * geometry.task_units
        self.units = first, select(is_stopped(self.plan), first, minimum(first + geometry.task_units, geometry.units))

    def offset_of(self, position: Value) -> Value:
        """Where along x's rolling axis a `position` finds its value, or PADDING if that is `outside`."""
        mode = self.geometry.mode if self.padded else constant(MODES.index("constant"))
        return cell_offset(position, Sweep.plain(self.geometry.cells, self.geometry.row_stride), mode)


class Chunks:
    """The passes over one chunk. States and totals are tuples, which end in a count if there is a `counter` type."""

    def __init__(self, call: Call, lanes: int, counter: Element | None) -> None:
        counted = counter is not None
        statistic, geometry = call.statistic, call.geometry
        work = FLOAT32 if statistic.work is FLOAT32 else FLOAT64  # what counts are taken in
        self.statistic, self.counted, self.lanes, self._work = statistic, counted, lanes, work
        self.is_stopped = partial(is_stopped, call.plan)
        self.no_total = spread((statistic.reducer.identity(), *[constant(0, FLOAT64)] * counted), lanes)
        self.empty = spread((statistic.empty(), *([constant(0, counter)] if counter else [])), lanes)
        self._suffixes = Records(statistic.chunk, self.empty)
        self._min_count, self._ddof = convert(geometry.min_count, FLOAT64), convert(call.ddof, work)
        # Where no value is missing, counts follow from positions, and what would be divided for is looked up.
        window = self._window = convert(geometry.window, work)
        self._per_freedom = 1 / maximum(window - self._ddof, 0)
        taken = convert(iota(statistic.chunk) + 1, work)
        self._shares, self._left_shares, self._balances = (stack(work, statistic.chunk) for _ in range(3))
        self._shares.store(1 / taken)
        self._left_shares.store(1 / (window - taken))
        self._balances.store((window - taken) * taken / window)

    def lift(self, values: Value) -> Any:
        """Values as tiles hold them: lifted, unless NaNs are still to be found."""
        return values if self.counted else self.statistic.lift(values)

    def merge(self, left: State, right: State) -> State:
        """Two totals as one. Only `left` keeps all its precision, so the one that is still growing goes there."""
        return self.statistic.reducer.merge(left[0], right[0]), *([left[1] + right[1]] if self.counted else [])

    def add(self, state: State, held: Any, share: Value, earlier: Value | None = None) -> State:
        """`state` with one more row. If counted, `share` follows from its count and that of any `earlier` values."""
        if not self.counted:
            return (self.statistic.add(state[0], held, share),)
        missing, count = is_nan(held), state[1] + 1
        share = 1 / (count if earlier is None else count + earlier)
        added = self.statistic.add_unless(missing, state[0], self.statistic.lift(held), share)
        return added, state[1] + select(missing, constant(0, self._work), 1)

    def total(self, state: State, length: Value) -> State:
        """The state of a whole chunk as a total."""
        count = convert(state[1] if self.counted else length, FLOAT64).spread(self.lanes)
        return self.statistic.total(state[0], count), *[count] * self.counted

    def summarise(self, entering: Any, length: Value) -> State:
        """The state of a chunk that has no results."""
        state = Var(self.empty)
        for row in loop(0, length):
            state.value = self.add(state.value, entering[row], self._shares[row])
        return state.value

    def suffix(self, state: State, leaving: Any, row: Value) -> State:
        """What the window at `row` has of the leaving chunk, given the `state` of the rows after that one."""
        return state

    def slide(self, leaving: Any, entering: Any, results: Any, length: Value, rows: Value, middle: State) -> State:
        """Give the results of a chunk's first `rows`, and return their state.

        `middle` is the total that its windows share, or None.
        """
        statistic, state = self.statistic, Var(self.empty)
        between = middle[1] if middle is not None and self.counted else None
        earlier = None if between is None else convert(between, self._work)

        def keep_suffix(row: Value) -> None:
            suffix = self.suffix(state.value, leaving, row)
            self._suffixes[row] = suffix if middle is None else (statistic.settle(suffix[0], middle[0]), *suffix[1:])

        if middle is not None:
            state.value = statistic.resume(middle[0]), *self.empty[1:]
        keep_suffix(length - 1)
        for row in loop(length - 2, -1, -1):
            state.value = self.add(state.value, leaving[row + 1], self._left_shares[row], earlier)
            keep_suffix(row)
        state.value = self.empty
        for row in loop(0, rows):
            state.value = self.add(state.value, entering[row], self._shares[row])
            results[row] = self.result(self._suffixes[row], state.value, row, between)
        return state.value

    def result(self, left: State, right: State, row: Value, between: Value | None = None) -> Value:
        """The statistic of a window in two parts. `between`, a float64, counts any values that `left` does not."""
        statistic, work = self.statistic, self._work
        if not self.counted:
            counts = Counts(self._window, self._balances[row], self._per_freedom)
            return statistic.finish(left[0], right[0], counts)
        counted = convert(left[1] + right[1], work)
        count, later = counted if between is None else counted + convert(between, work), convert(right[1], work)
        counts = Counts(count, (count - later) * later / count, 1 / maximum(count - self._ddof, 0))
        needed = convert(self._min_count if between is None else self._min_count - between, work)
        return select(counted < needed, np.nan, statistic.finish(left[0], right[0], counts))


class Blocks:
    """Slides a `window` that is longer than a chunk down `width` columns.

    For each column, `totals` holds that of this block so far; then, for each chunk, its own total once it has entered,
    and until then that of the chunks which follow it in the block before.
    """

    def __init__(self, chunks: Chunks, totals: Records, window: Value, width: Operand) -> None:
        self._chunks, self._totals, self._window, self._width = chunks, totals, window, width
        self._count, self.place = ceil_divide(window, chunks.statistic.chunk), Var(0)  # the row in the block

    def clear(self, *, all_chunks: bool) -> None:
        """Start with an empty block; with `all_chunks`, after an empty one too."""
        for index in loop(0, (self._count + 1 if all_chunks else 1) * self._width):
            self._totals[index] = self._chunks.no_total

    def advance(self, rows: Value, columns: Callable[[Value, Value], Iterator[Any]], early: Value | None) -> None:
        """Take chunks until `rows` are done, and slide each down the `columns(row, rows)`. Only the last may be cut.

        Those come as their number and the first arguments of `slide`. If `early` holds, only totals are gathered.
        """
        chunks, totals, place, done = self._chunks, self._totals, self.place, Var(0)
        with repeat() as leave_if:
            leave_if((done.value >= rows) | chunks.is_stopped())
            length = minimum(chunks.statistic.chunk, self._window - place.value)
            records = (place.value // chunks.statistic.chunk + 1) * self._width
            wanted = minimum(length, rows - done.value)
            for column, leaving, new, results in columns(done.value, wanted):
                own = Var(chunks.no_total)
                for is_early in (False,) if early is None else either(early):
                    if is_early:
                        own.value = chunks.total(chunks.summarise(new, length), length)
                    else:
                        middle = chunks.merge(totals[records + column], totals[column])
                        own.value = chunks.total(chunks.slide(leaving, new, results, length, wanted, middle), length)
                        totals[column] = chunks.merge(totals[column], own.value)
                totals[records + column] = own.value
            done.value += length
            place.value += length
            with when(place.value == self._window):
                place.value = 0
                self._close()

    def _close(self) -> None:
        chunks, totals = self._chunks, self._totals
        for column in loop(0, self._width):
            following = Var(chunks.no_total)
            for number in loop(self._count, 0, -1):
                own = totals[number * self._width + column]
                totals[number * self._width + column] = following.value
                following.value = chunks.merge(following.value, own)
            totals[column] = chunks.no_total
