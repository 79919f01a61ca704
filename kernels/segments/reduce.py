"""One reduction for each segment, built from the runs that `reduce` uses, so that every operator works.

Arguments: the plan's table, each input, the offsets and any ends, each output, each part of `initial` if there is one,
ddof, the length of the longest segment to reduce, and what `Offsets.read` takes.
"""

from dataclasses import dataclass, replace
from typing import Any

from kernels.elements import INT64, UINT8
from kernels.jit.routine import Routine, Task
from kernels.operators import Monoid, State
from kernels.operators.base import Run
from kernels.reduce.abreast import ColumnRun, bundle_size
from kernels.reduce.drivers import tile_capacity
from kernels.reduce.runs import row_total
from kernels.reduce.source import Source
from kernels.reduce.totals import Outcome, Sink, Totals, state_bytes
from kernels.segments.bundles import SegmentsRun, by_lane
from kernels.segments.cursors import Pair
from kernels.segments.offsets import INVALID, Offsets, misfits
from kernels.segments.plan import FEW_SEGMENTS, SEGMENT_WEIGHT, Plan
from kernels.segments.stacks import StackRun
from kernels.segments.tracks import ROWS, Track, Tracks
from kernels.targets import Target
from kernels.vector import (
    Access,
    Operand,
    Value,
    Var,
    any_lane,
    constant,
    either,
    first_lanes,
    give,
    loop,
    mask_bits,
    maximum,
    minimum,
    repeat,
    select,
    set_bits,
    spread,
    stack,
    when,
    width,
)

SOME_LEFT_OUT = 2  # the status if a segment was too long

_STREAMS = 16  # rows read at once
_BUNDLE_VECTORS = 16  # past this, a segment pays for a fold of its own


@dataclass(frozen=True)
class Segmented:
    """What is known of the reduction when its kernel is compiled."""

    source: Source
    outcome: Outcome
    positions: tuple[Access, ...]  # the offsets, or the starts and the ends
    only: int | None = None  # 0 or -1, if just that element of each segment matters


class _Work:
    """A task's arguments, and the segments from `first` to `stop` that it reduces on each of its tracks."""

    def __init__(self, task: Task, form: Segmented, *, rows: bool) -> None:
        self._form, self.reducer, self.status = form, form.outcome.reducer, Var(0)
        tracks, addresses = Tracks(task, form.source), task.integers(len(form.positions))
        self.sink, self._ddof, self.longest = Sink(task, form.outcome), task.real(), task.integer()
        self._starts, self._ends = Offsets.read(task, form.positions, addresses)
        self.plan, self.row_strides = tracks.plan, tracks.row_strides
        if len(form.positions) == 1:
            self._starts.check_cover(self.plan.length)
        piece = task.index % self.plan.pieces
        self.first, self.stop = (self._cut(at, SEGMENT_WEIGHT[rows]) for at in (piece, piece + 1))
        self.tracks = tracks.of_group(task.index // self.plan.pieces)

    def _cut(self, piece: Value, weight: int) -> Value:
        """A piece's first segment. Pieces have equal work if the offsets are in order, else equally many segments."""
        segments, pieces = self._starts.segments, self.plan.pieces
        if len(self._form.positions) > 1:
            return piece * (segments // pieces) + minimum(piece, segments % pieces)
        low, high = Var(select(piece == pieces, segments, 0)), Var(select(piece == 0, 0, segments))
        with repeat() as leave_if:
            leave_if(low.value >= high.value)
            middle = (low.value + high.value) >> 1
            early = self._starts[middle] + middle * weight < piece * self.plan.piece_size
            low.value, high.value = select(early, (middle + 1, high.value), (low.value, middle))
        return low.value

    def extents(self, segment: Value, lanes: int = 1, count: Value | None = None) -> tuple[Value, Value]:
        """The starts and lengths of segments. It gives INVALID unless they lie inside the axis."""
        start, end = (side.load(segment, lanes, count) for side in (self._starts, self._ends))
        with when(any_lane(misfits(start, end, self.plan.length) < 0), likely=False):
            give(INVALID)
        if self._form.only is None:
            return start, end - start
        length = minimum(end - start, 1)
        return start if self._form.only == 0 else end - length, length

    def results(self, total: State, length: Value, row_start: Operand = 0) -> Any:
        """The results of segments of this `length`."""
        reducer, results = self.reducer, self.sink.finish(total, length, self._ddof)
        if reducer.positional:
            results = minimum(results - row_start, self.plan.length)
        elif reducer.skip_nan and isinstance(reducer, Monoid) and not self._form.outcome.seeded:
            plain = replace(reducer, skip_nan=False)  # the greatest of nothing is -inf; of NaNs alone, NaN
            results = select(length == 0, plain.lower(plain.identity()), results)
        return spread(results, width(total))


def segments_routine(form: Segmented, plan: Plan, target: Target) -> Routine:
    """The kernel that runs a plan's tasks."""
    if plan.loop > 0:
        return Routine(reduce_columns, target, (form, plan.lanes, plan.stacked))
    return Routine(reduce_rows if plan.loop == ROWS else reduce_short_rows, target, (form, plan.lanes))


def reduce_rows(task: Task, form: Segmented, lanes: int) -> None:
    """Segments that lie along the lanes: the short ones in bundles, `lanes` elements a step, and the rest singly."""
    work, size = _Work(task, form, rows=True), bundle_size()
    for track in work.tracks:
        for first in loop(work.first, work.stop, size):
            count = minimum(work.stop - first, size)
            extents = Var((constant(0, INT64, size),) * 2)
            for whole in either(count == size, likely=True):
                extents.value = work.extents(first, size, None if whole else count)
            starts, lengths = extents.value
            _bundle(work, track, first, count, starts, lengths, lanes)
    give(work.status.value)


def reduce_short_rows(task: Task, form: Segmented, lanes: int) -> None:
    """Like `reduce_rows`, for rows that have few segments and lie end to end: a bundle runs on into the next rows."""
    work, size = _Work(task, form, rows=True), bundle_size()
    segments, length = work.stop, work.plan.length
    # A row's segments, then as many from the rows after it as a bundle can reach.
    starts, lengths, row_starts = (stack(INT64, FEW_SEGMENTS + size) for _ in range(3))
    for at in loop(0, segments):
        (starts[at], lengths[at]), row_starts[at] = work.extents(at), 0
    for at in loop(0, size):
        starts[segments + at], lengths[segments + at] = starts[at], lengths[at]
        row_starts[segments + at] = row_starts[at] + length
    advance = constant(size) % segments
    for track in work.tracks:
        phase, top = Var(0), Var(0)
        for first in loop(0, track.width * segments, size):
            count, at = minimum(track.width * segments - first, size), phase.value
            rows = (row_starts + at).load(size) + top.value
            own = select(first_lanes(count, size, INT64), (lengths + at).load(size), 0)
            _bundle(work, track, first, count, (starts + at).load(size) + rows, own, lanes, rows)
            top.value += row_starts[at + size]
            phase.value = at + advance - select(at + advance >= segments, segments, 0)
    give(work.status.value)


def _bundle(
    work: _Work, track: Track, first: Value, count: Value, starts: Value, lengths: Value, lanes: int, rows: Operand = 0
) -> None:
    """Reduce `count` segments, of `rows` that start so far along the track, into the results from `first` on."""
    results = work.results(_bundle_total(work, track, starts, lengths, count, lanes), lengths, rows)
    for whole in either(count == starts.lanes, likely=True):
        work.sink.store(results, starts.lanes, track.at + first, None if whole else count)


def _bundle_total(work: _Work, track: Track, starts: Value, lengths: Value, count: Value, lanes: int) -> State:
    reducer, size = work.reducer, starts.lanes
    is_long = lengths > lanes * min(reducer.depth, _BUNDLE_VECTORS)
    short = select(is_long, 0, lengths)
    total = Var(spread(reducer.identity(), size))
    with when(any_lane(short != 0)):
        run = SegmentsRun(track.cursor, track.width * work.plan.length, count, short, lanes, origin=starts)
        total.value = select(short == 0, total.value, reducer.summarise(run, None))
    with when(any_lane(is_long)):
        totals = Totals.at(stack(UINT8, size * state_bytes(reducer)), reducer, size)
        totals.store(total.value)
        start_of, length_of = by_lane(starts, size), by_lane(lengths, size)
        for lane in set_bits(mask_bits(is_long)):
            start, length = start_of[lane], length_of[lane]
            for left_out in either(length > work.longest, likely=False):
                if left_out:
                    work.status.value = SOME_LEFT_OUT
                else:
                    (totals + lane).store(row_total(reducer, track.cursor + start, length, origin=start))
        total.value = totals.load(size)
    return total.value


def reduce_columns(task: Task, form: Segmented, lanes: int, stacked: int) -> None:
    """Segments of rows, with a column in each lane of a `Pair` of vectors that have `lanes` each.

    `stacked` is as in the `Plan`.
    """
    work, reducer = _Work(task, form, rows=False), form.outcome.reducer
    capacity, height = tile_capacity(reducer), min(_STREAMS, reducer.depth)
    totals = Totals.at(stack(UINT8, capacity * state_bytes(reducer)), reducer, capacity)
    for track in work.tracks:
        columns = constant(stacked) if stacked else track.width
        for segment in loop(work.first, work.stop):
            start, length = work.extents(segment)
            work.status.value |= select(length > work.longest, SOME_LEFT_OUT, 0)
            for row in loop(0, select(length > work.longest, 0, maximum(length, 1)), height):
                top = track.cursor.moved(work.row_strides, start + row)
                rows = minimum(length - row, height)
                for place in loop(0, columns, 2 * lanes):
                    pair, total = Pair.at(place, columns, lanes), Var(spread(reducer.identity(), 2 * lanes))
                    with when(rows > 0, likely=True):
                        run: Run = ColumnRun(pair.of(top), 2 * lanes, None, rows, work.row_strides, origin=start + row)
                        if stacked:
                            room = (work.plan.length - start - row) * columns
                            run = StackRun(top, room, stacked, 2 * lanes, height, rows, origin=start + row)
                        total.value = reducer.summarise(run, None)
                    with when(row > 0):
                        total.value = reducer.merge((totals + place).load(2 * lanes), total.value)
                    for finished in either(row + height >= length):
                        if finished:
                            for column, results in pair.halves(work.results(total.value, length)):
                                work.sink.store(results, lanes, track.at + segment * work.plan.output_stride + column)
                        else:
                            (totals + place).store(total.value)
    give(work.status.value)
