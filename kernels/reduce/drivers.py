"""Kernels for any axes and layout. `kernels.reduce.plan` chooses among them and writes the table that they read.

Arguments: the table, partials, ddof, each input, each output, and `initial` if there is one. A task reduces one piece
of the elements of some results. If there are several pieces it leaves totals in `partials`, which `settle` finishes.
The status is 1 if a result is an index and there is none.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kernels.elements import UINT8
from kernels.jit.routine import Task
from kernels.odometer import end_of, walk
from kernels.operators import Reducer, Run, State
from kernels.operators.indices import NO_INDEX
from kernels.reduce.abreast import BundleRun, ColumnRun, bundle_size
from kernels.reduce.plan import BUNDLE_VECTORS, BUNDLES, Header
from kernels.reduce.runs import row_total
from kernels.reduce.source import Cursor, Source
from kernels.reduce.totals import Outcome, Sink, Totals, state_bytes
from kernels.vector import (
    Value,
    Var,
    any_lane,
    constant,
    either,
    first_lanes,
    give,
    leaves,
    loop,
    minimum,
    repeat,
    select,
    spread,
    stack,
    vectors,
    when,
    width,
)

_TILE_BYTES = 32 << 10  # of totals, on the stack
_MOST_LANES = 64
_SMALLEST_PAGE = 4096


class _Tile(NamedTuple):
    """Some results that lie side by side."""

    number: Value
    cursor: Cursor
    at: Value  # the first one's index in the output
    width: Value


class _Group(NamedTuple):
    """The results of a tile that are reduced at once."""

    column: Value
    lanes: int
    count: Value | None  # type: ignore[assignment]
    loads_all: bool = False  # whether all lanes have elements to load


class _Job:
    """A task's arguments."""

    def __init__(self, task: Task, source: Source, outcome: Outcome) -> None:
        table, partials, self.ddof = task.pointer(), task.pointer(UINT8), task.real()
        arrays, fields = len(source.accesses), len(Header._fields)
        self.plan = plan = Header(*(table[index] for index in range(fields)))
        self.lane_strides, self.row_strides, self.bundle_strides, offsets = (
            [table[fields + group * arrays + array] for array in range(arrays)] for group in range(4)
        )
        self._counters = arrays + 2
        self._kept = table + (fields + 4 * arrays)
        starts = [task.pointer(access.element) for access in source.accesses]
        self._origin = source.cursor(starts, self.lane_strides).moved(offsets)
        self._sink = Sink(task, outcome)
        self.partials = Totals.at(partials, outcome.reducer, plan.pieces * plan.tiles * plan.tile)
        self.index = task.index
        self._may_find_nothing = outcome.reducer.positional and outcome.reducer.skip_nan

    def tiles(self, group: Value) -> Iterator[_Tile]:
        plan, first = self.plan, group * self.plan.tiles_per_task
        stop = minimum(first + plan.tiles_per_task, plan.tiles)
        for number, (at, column, *offsets) in walk(self._kept, self._counters, first, stop):
            results = minimum(plan.tile, plan.columns - column)
            yield _Tile(number, self._origin.moved(offsets), at + plan.output_offset, results)

    def lines(self, tile: _Tile, band: Value) -> Iterator[tuple[Cursor, Value, Value]]:
        """The cursor, position and first row of each line in one band of the reduced axes."""
        first = band * self.plan.lines_per_piece
        stop = minimum(first + self.plan.lines_per_piece, self.plan.lines)
        for _, (position, row, *offsets) in walk(end_of(self._kept, self._counters), self._counters, first, stop):
            yield tile.cursor.moved(offsets), position, row

    def partial(self, piece: Value, tile: _Tile) -> Totals:
        return self.partials + (piece * self.plan.tiles + tile.number) * self.plan.tile

    def write(self, total: State, tile: _Tile, column: Value | int = 0, count: Value | None = None) -> None:
        stride = self.plan.output_stride
        results = self._sink.finish(total, self.plan.elements, self.ddof)
        if self._may_find_nothing:
            missing = (results == NO_INDEX) & first_lanes(results.lanes if count is None else count, results.lanes)
            with when(any_lane(missing), likely=False):
                give(1)
        self._sink.store(results, width(total), tile.at + column * stride, count, stride)


def along(task: Task, source: Source, outcome: Outcome) -> None:
    """One result at a time, with the lanes along its elements."""
    job, reducer = _Job(task, source, outcome), outcome.reducer
    plan = job.plan
    piece = job.index % plan.pieces
    band, start = piece // plan.cuts, piece % plan.cuts * plan.cut_length
    length = minimum(plan.cut_length, plan.length - start)
    for tile in job.tiles(job.index // plan.pieces):
        total = Var(reducer.identity())
        for line, position, _ in job.lines(tile, band):
            origin = position + start * plan.spacing
            row = replace(line + start, ahead=plan.lookahead)
            total.value = row_total(reducer, row, length, total.value, origin=origin, spacing=plan.spacing)
        for alone in either(plan.pieces == 1):
            if alone:
                job.write(total.value, tile)
            else:
                job.partial(piece, tile).store(total.value)


def lanes_across(reducer: Reducer, cell: int, step: int | None) -> int:
    """How many results `across` takes at a time."""
    if cell == BUNDLES:
        return bundle_size()
    lanes = reducer.lanes(mixed=False)
    if cell > 1 or step != 1:
        return lanes if step is not None else min(lanes, 16)
    # Several registers of adjacent columns are this loop's accumulators, as far as the totals leave room for them.
    growth = state_bytes(reducer) // sum(element.size for element in leaves(reducer.element))
    return max(lanes, min(_MOST_LANES, lanes * (1 if growth > 4 else 4 if reducer.cost == 1 else 2)))


def tile_capacity(reducer: Reducer) -> int:
    """The most results whose totals `across` keeps at once."""
    return max(_MOST_LANES, 1 << (_TILE_BYTES // state_bytes(reducer)).bit_length() - 1)


def across(task: Task, source: Source, outcome: Outcome, cell: int, one_run: bool, channels: int) -> None:
    """Many results at a time, one a lane. With `one_run`, no total is kept.

    `cell` is BUNDLES, or with `channels` says how a `ColumnRun`'s elements lie.
    """
    job, reducer = _Job(task, source, outcome), outcome.reducer
    plan, lanes = job.plan, lanes_across(reducer, cell, source.accesses[0].step)
    piece = job.index % plan.pieces

    def run_at(top: Cursor, group: _Group, height: Value, origin: Value | int) -> Run:
        column, lanes, count, _ = group
        if cell != BUNDLES:
            down_first = not one_run and reducer.commutative and not reducer.positional
            shape = (height, job.row_strides, cell, plan.lookahead, down_first, channels)
            loaded = None if group.loads_all else count
            return ColumnRun(top + column * cell, lanes, loaded, *shape, origin=origin, spacing=plan.spacing)
        assert count is not None
        corner, apart = top.moved(job.bundle_strides, column), job.bundle_strides[0]
        # The tile's earlier rows can be read, and gaps between them that are too short to hold a page of their own.
        size = source.accesses[0].element.size
        close = (apart > 0) & (apart - plan.length * size < _SMALLEST_PAGE)
        rows = (
            height,
            job.row_strides,
            plan.length,
            select(close, column * apart // size, 0) if source.reads_gaps else 0,
        )
        together = 4 if reducer.cost == 1 and source.accesses[0].step == 1 else 2
        depth = BUNDLE_VECTORS if one_run else reducer.depth  # one run's rows are short enough as they are
        return BundleRun(corner, count, job.bundle_strides, *rows, reducer.lanes(mixed=True), together, depth)

    def groups(results: Value) -> Iterator[_Group]:
        """Whole blocks of columns, then the rest a register at a time."""
        rest, done = lanes if cell == BUNDLES else min(lanes, reducer.lanes(mixed=False)), Var(0)
        if cell != BUNDLES:
            spare = lanes % channels
            for column in loop(0, results - (lanes - 1), lanes - spare):
                yield _Group(column, lanes, constant(lanes - spare) if spare else None, loads_all=True)
                done.value = column + (lanes - spare)
        used = rest - rest % channels
        yield from (_Group(column, rest, minimum(results - column, used)) for column in loop(done.value, results, used))

    for tile in job.tiles(job.index // plan.pieces):
        if one_run:
            for group in groups(tile.width):
                height = constant(1) if cell == BUNDLES else plan.height  # a constant spares bundles a loop
                total = reducer.summarise(run_at(tile.cursor, group, height, 0), None)
                job.write(spread(total, group.lanes), tile, group.column, group.count)
            continue
        capacity = tile_capacity(reducer)
        totals = Totals.at(stack(UINT8, capacity * state_bytes(reducer)), reducer, capacity)
        for column in loop(0, tile.width * plan.folds + (lanes if channels > 1 else 0), lanes):
            (totals + column).store(spread(reducer.identity(), lanes))
        for line, position, row in job.lines(tile, piece):
            # Past the whole rows comes what folding left over, as one narrower row.
            whole, row = row < plan.rows, minimum(row, plan.rows)
            top, height = line.moved(job.row_strides, row), select(whole, minimum(plan.height, plan.rows - row), 1)
            for group in groups(tile.width * select(whole, plan.folds, plan.leftover_rows)):
                old = (totals + group.column).load(group.lanes)
                own = reducer.summarise(run_at(top, group, height, position + row * plan.spacing), old)
                new = reducer.merge(old, spread(own, group.lanes))
                if group.count is not None:
                    new = select(first_lanes(group.count, group.lanes), new, old)
                (totals + group.column).store(new)
        narrow = min(lanes, bundle_size())
        if reducer.commutative:
            _unfold(reducer, totals, plan.folds, tile.width, narrow)
        for column, count in vectors(tile.width, narrow):
            for alone in either(plan.pieces == 1):
                if alone:
                    job.write((totals + column).load(narrow), tile, column, count)
                else:
                    (job.partial(piece, tile) + column).store((totals + column).load(narrow), count)


def _unfold(reducer: Reducer, totals: Totals, folds: Value, columns: Value, lanes: int) -> None:
    """Merge the totals of `folds` rows that were reduced side by side, as if they were one wide row."""
    remaining = Var(folds)
    with repeat() as leave_if:
        leave_if(remaining.value == 1)
        remaining.value >>= 1
        half = remaining.value * columns
        for column in loop(0, half, lanes):
            count = minimum(half - column, lanes)
            left, right = (totals + column).load(lanes), (totals + (half + column)).load(lanes, count)
            right = select(first_lanes(count, lanes), reducer.moved(right, remaining.value), reducer.identity())
            (totals + column).store(reducer.merge(left, right))


def settle(task: Task, source: Source, outcome: Outcome, wide: bool) -> None:
    """Merge the pieces' totals left to right, and write the results."""
    job, reducer = _Job(task, source, outcome), outcome.reducer
    lanes = bundle_size() if wide else 1
    for tile in job.tiles(job.index):
        for column, count in vectors(tile.width, lanes):
            total = Var(spread(reducer.identity(), lanes))
            for piece in loop(0, job.plan.pieces):
                total.value = reducer.merge(total.value, (job.partial(piece, tile) + column).load(lanes, count))
            job.write(total.value, tile, column, count)
