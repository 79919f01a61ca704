"""Rolling along memory without a transpose, for statistics whose states merge as cheaply as they take a value.

A window of `q * lanes + r` elements is `q` stretches of `lanes` elements, and then one of `r`. Shuffles give both kinds
for each position of a vector. What remains is a window of `q` over whole vectors, which `Chunks` slides.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernels.elements import INT16, Element
from kernels.jit.routine import Task
from kernels.odometer import walk
from kernels.operators import State
from kernels.rolling.geometry import COUNTERS, Geometry
from kernels.rolling.passes import Blocks, Call, Chunks, Column, Records
from kernels.rolling.statistics import Statistic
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
    either,
    is_nan,
    loop,
    maximum,
    minimum,
    select,
    slide,
    stack,
    when,
)
from kernels.vector.context import target
from kernels.window.program import MODES
from kernels.window.rows import Loader, clamp, copy_converted

_MOST_DELAYS = 3  # up to this `q`, adding each stretch to every window that has it beats two passes
_TILE_ROWS = 48


class _StateChunks(Chunks):
    """Passes over rows that hold states. A leaving row also has the `r` elements that its successor's window adds."""

    def lift(self, values: Value) -> State:
        lifted = self.statistic.lift(values)
        if not self.counted:
            return (lifted,)
        missing = is_nan(values)
        return select(missing, self.empty[0], lifted), convert(~missing, INT16)

    def add(self, state: State, held: State, share: Value | None = None, earlier: Value | None = None) -> State:
        return self.statistic.add(state[0], held[0], held[0]), *([state[1] + held[1]] if self.counted else [])

    def suffix(self, state: State, leaving: Any, row: Value) -> State:
        return self.add(state, leaving.rests[row])


@dataclass(frozen=True, eq=False)
class _Leaving:
    """The stretches of the last `q` vectors."""

    wholes: Records
    rests: Records

    def __add__(self, row: Value) -> "_Leaving":
        return _Leaving(self.wholes + row, self.rests + row)

    def __getitem__(self, row: Value) -> State:
        return self.wholes[row]

    def unless(self, condition: Value, other: "_Leaving") -> "_Leaving":
        return _Leaving(self.wholes.unless(condition, other.wholes), self.rests.unless(condition, other.rests))


class _Vectors(Column):
    """Consecutive vectors. The backward passes are pauses, in which hardware would stop prefetching them."""

    def place(self, row: Operand) -> Pointer:
        Line(place := super().place(row), Access(place.type)).prefetch(self.lanes)
        return place


class _Stretches:
    """For each position of consecutive vectors, the states of the `lanes` and of the `r` elements that end there."""

    def __init__(self, chunks: _StateChunks, window: Value) -> None:
        self._chunks, self._window = chunks, window
        sizes = [1 << bit for bit in range(chunks.lanes.bit_length() - 1)]
        self._earlier = {size: (Var(chunks.empty), Var(chunks.empty)) for size in sizes}

    def of(self, values: Value) -> tuple[State, State]:
        chunks = self._chunks
        whole, rest = chunks.lift(values), chunks.empty
        for size, (whole_before, rest_before) in self._earlier.items():
            longer = whole if size == 1 else chunks.add(whole, slide(rest_before.value, rest, size))
            doubled = chunks.add(whole, slide(whole_before.value, whole, size))
            whole_before.value, rest_before.value = whole, rest
            whole, rest = doubled, select(self._window & size != 0, longer, rest)
        return whole, rest


@dataclass(frozen=True, eq=False)
class _Entering:
    """Rows that are read once each, in order, and then take the place of those that leave."""

    values: Column
    stretches: _Stretches
    leaving: _Leaving

    def __getitem__(self, row: Value) -> State:
        whole, self.leaving.rests[row] = self.stretches.of(self.values[row])
        self.leaving.wholes[row] = whole
        return whole


class _Segment:
    """Part of a series, as rows of one vector. They start a window early, and those results are dropped."""

    def __init__(self, call: Call, lanes: int, x: Line, out: Pointer, start: Value) -> None:
        geometry, self._work = call.geometry, call.statistic.work
        self._geometry, self._lanes, self._x, self._out = geometry, lanes, x, out + start
        self._start, self._count = start, minimum(geometry.segment_rows, geometry.length - start)
        self._lead = start + geometry.ahead
        self._call, self._first = call, self._lead - ceil_divide(geometry.window - 1, lanes) * lanes
        if not call.padded:
            self._first = maximum(self._first, 0)
        self.rows = ceil_divide(self._lead + self._count - self._first, lanes)
        self._values = self._results = stack(self._work, (_TILE_ROWS + 1) * lanes)
        if call.statistic.result is not self._work:
            self._results = stack(call.statistic.result, (_TILE_ROWS + 1) * lanes)

    def _stage(self, position: Value, count: Value, length: Value) -> None:
        """Convert `count` values from `position` on. Some may lie outside the series of `length`."""
        call, geometry, work, line = self._call, self._geometry, self._work, self._x + position
        loader = Loader(self._lanes // 2, lambda elements: [convert(elements, work)], [call.outside])
        low = clamp(-position, 0, count)
        high, ahead = clamp(length - position, low, count), (line + count).start.address - line.start.address
        loader.padded_copy([self._values], line, low, high, count, ahead)
        if call.padded:
            used = minimum(count, geometry.length + geometry.ahead - position)
            for margin in loop(0, select(geometry.mode == MODES.index("constant"), 0, used - (high - low))):
                cell = margin + select(margin < low, 0, high - low)
                loader.copy_one([self._values], cell, self._x.plus_bytes(call.offset_of(position + cell)))

    def tile(self, row: Value, rows: Value) -> Iterator[tuple[Column, Column]]:
        """Some rows' values and results. They are staged if they meet an end, or need converting."""
        lanes, staged = self._lanes, self._results
        length = self._geometry.cells if self._call.padded else self._geometry.length
        position, count = self._first + row * lanes, rows * lanes
        line, offset = self._x + position, position - self._lead
        stages_values = (position < 0) | (position + count > length) | (line.access != Access(self._work))
        stages_results = (offset < 0) | (offset + count > self._count) | (self._out.type is not staged.type)
        with when(stages_values):
            self._stage(position, count, length)
        values = Pointer.at(select(stages_values, self._values.address, line.start.address), self._work)
        results = Pointer.at(select(stages_results, staged.address, (self._out + offset).address), staged.type)
        yield _Vectors(values, lanes, lanes), _Vectors(results, lanes, lanes)
        with when(stages_results):
            low, high = maximum(-offset, 0), minimum(self._count - offset, count)
            copy_converted(self._out + (offset + low), staged + low, high - low, count)

    def blank_short_windows(self) -> None:
        """Write NaN wherever a window crosses the end of a series."""
        geometry, out = self._geometry, self._out
        period = select(geometry.period > 0, geometry.period, geometry.length)
        for edge in loop(self._start // period * period - self._lead, self._count, period):
            low, high = maximum(edge, 0), minimum(edge + geometry.window - 1, self._count)
            for is_long in either(high - low >= 4):
                step = 4 if is_long else 1
                for index in loop(low, high, step):
                    (out + minimum(index, high - step)).store(constant(np.nan, out.type, step))


def _slide(chunks: _StateChunks, geometry: Geometry, scratch: Pointer, segment: _Segment) -> None:
    window, chunk, stretches = geometry.tile_rows, chunks.statistic.chunk, _Stretches(chunks, geometry.window)
    wholes, first_rows = Records(scratch, chunks.empty), minimum(window, chunk)

    def rows_at(start: Operand, count: Operand) -> _Leaving:
        return _Leaving(wholes + start, wholes + (start + count))

    leaving = rows_at(0, first_rows)
    for row in loop(0, 2 * first_rows):
        wholes[row] = chunks.empty
    with when(window <= chunk):
        step = select(window <= _MOST_DELAYS, 1, window)
        most = _TILE_ROWS // step * step
        for first in loop(0, segment.rows, most):
            rows = minimum(most, segment.rows - first)
            for values, results in segment.tile(first, rows):
                for row in loop(0, select(window <= _MOST_DELAYS, rows, 0)):
                    whole, rest = stretches.of(values[row])
                    state = Var(rest)
                    for delay in range(_MOST_DELAYS):
                        with when(window > delay):
                            state.value, wholes[delay] = chunks.add(wholes[delay], whole), state.value
                    results[row] = chunks.result(chunks.empty, state.value, row)
                for row in loop(0, select(window <= _MOST_DELAYS, 0, rows), window):
                    entering = _Entering(values + row, stretches, leaving)
                    chunks.slide(leaving, entering, results + row, window, minimum(window, rows - row), None)
    with when(window > chunk):
        # The first block follows an empty chunk over and over, and rows that will never leave go to a spare one.
        spare, ring = rows_at(2 * chunk, chunk), rows_at(4 * chunk, window)
        blocks = Blocks(chunks, Records((ring.rests + window).start, chunks.no_total), window, 1)

        def columns(row: Value, rows: Value) -> Iterator[tuple[Any, ...]]:
            place = ring + blocks.place.value
            old, new = place.unless(row < window, leaving), place.unless(row + window >= segment.rows, spare)
            for values, results in segment.tile(row, rows):
                yield 0, old, _Entering(values, stretches, new), results

        blocks.clear(all_chunks=True)
        blocks.advance(segment.rows, columns, None)


def emit_stream(task: Task, statistic: Statistic, access: Access, result: Element, counted: bool, padded: bool) -> None:
    """Takes the arguments of `Call`."""
    call = Call(task, statistic, access, result, padded)
    chunks = _StateChunks(call, statistic.traits(target()).stream_lanes, INT16 if counted else None)
    for _, (source, destination, start, _) in walk(call.table, COUNTERS, *call.units):
        segment = _Segment(call, chunks.lanes, call.x.plus_bytes(source), call.out + destination, start)
        _slide(chunks, call.geometry, call.scratch, segment)
        if not (counted or padded):
            segment.blank_short_windows()
