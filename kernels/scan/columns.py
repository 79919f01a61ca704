"""Scans down the rows of a tile, with a column in each lane."""

from typing import Any

from kernels.jit.routine import Task
from kernels.operators import Reducer
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals, state_bytes
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.blocks import attempts
from kernels.scan.relay import Relay
from kernels.segments.cursors import Pair
from kernels.vector import (
    CACHE_LINE,
    Access,
    Line,
    Value,
    Var,
    constant,
    each,
    leaves,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    when,
)

_BLOCK_ROWS = 8  # 4 spend more on totals; 16 take twice as long when rows are a power of two apart
_NARROW_BLOCK_ROWS = 64  # for a pair that is less than a cache line
_AHEAD_COLUMNS, _AHEAD_BYTES = 128, 512  # the least by which to prefetch
_TILE_BYTES = 16 << 10  # of totals; the stack holds two such tiles


def tile_capacity(reducer: Reducer) -> int:
    """The most columns whose totals are kept at once."""
    return max(2 * reducer.running.lanes(mixed=False), 1 << (_TILE_BYTES // state_bytes(reducer)).bit_length() - 1)


def scan_columns(task: Task, scan: Scan, lanes: int) -> None:
    """Scan tiles of columns, as `Pair`s of vectors that have `lanes` each."""
    work = Assignment(task, scan)
    for cursor, outputs, columns in work.tracks():
        tile = _Tile(work, cursor, outputs, columns, lanes)
        tile.relay.receive(tile.summarise)
        tile.scan()


class _Tile:
    """Elements and their results, with the rows counted in the direction of the scan."""

    def __init__(self, work: Assignment, cursor: Cursor, outputs: Any, columns: Value, lanes: int) -> None:
        self._work, self._lanes, self._width = work, lanes, columns
        self.relay = Relay(work, columns, 2 * lanes, tile_capacity(work.reducer))
        widest = max(output.type.size for output in leaves(outputs))
        ahead = constant(max(_AHEAD_COLUMNS, _AHEAD_BYTES // widest))
        self._blocks_ahead, self._columns_ahead = ahead // work.plan.tile, ahead % work.plan.tile
        self._narrow = 2 * lanes * widest < CACHE_LINE
        skipped = select(work.plan.output_stride < 0, 1 - work.plan.length, 0)
        self._top = cursor.moved(work.row_strides, skipped)
        self._outputs = each(lambda output: output + skipped * work.plan.output_stride, outputs)

    def summarise(self, start: Value, stop: Value, into: Totals) -> None:
        self.relay.clear(into)
        self._stretch(into, start, stop, write=False)

    def scan(self) -> None:
        work, totals = self._work, self.relay.totals
        if not work.offsets:
            self._stretch(totals, work.start, work.stop, write=True)
            return
        row, segment = Var(work.start), Var(work.offsets.segment_at(work.start))
        with repeat() as leave_if:
            leave_if((row.value >= work.stop) | (segment.value >= work.offsets.segments))
            stop = maximum(row.value, minimum(work.offsets[segment.value + 1], work.stop))
            with when(work.offsets[segment.value] == row.value):
                self.relay.clear(totals)
            self._stretch(totals, row.value, stop, write=True)
            row.value, segment.value = stop, segment.value + 1

    def _stretch(self, totals: Totals, start: Value, stop: Value, *, write: bool) -> None:
        work, lanes = self._work, self._lanes
        height = min(_NARROW_BLOCK_ROWS, 2 * work.reducer.running.depth) if self._narrow else _BLOCK_ROWS
        for first in loop(start, stop, height):
            last = minimum(first + height, stop)
            for place in loop(0, self._width, 2 * lanes):
                pair, total = Pair.at(place, self._width, lanes), Var((totals + place).load(2 * lanes))
                wraps = place + self._columns_ahead >= self._width
                soon = place + self._columns_ahead - select(wraps, self._width, 0)
                rows_ahead = (self._blocks_ahead + select(wraps, 1, 0)) * height
                for block in attempts(work.reducer, total, work.seed, 2 * lanes):
                    for row in loop(first, last):
                        self._prefetch(row + rows_ahead, soon, write=write)
                        before, elements = (
                            block.state.value,
                            pair.of(self._top).moved(work.row_strides, row).load(2 * lanes),
                        )
                        block.state.value = block.running.step(before, elements)
                        block.watch(block.state.value)
                        if write:
                            results = block.results(before if work.exclusive else block.state.value, self._outputs)
                            self._write(row, pair, results)
                (totals + place).store(total.value)

    def _prefetch(self, row: Value, column: Value, *, write: bool) -> None:
        """The hardware does not follow this many short streams."""
        if self._narrow:
            return
        (self._top + column).moved(self._work.row_strides, row).prefetch(2 * self._lanes, 0)
        for output in leaves(self._outputs) if write else ():
            at = output + (row * self._work.plan.output_stride + column)
            Line(at, Access(output.type)).prefetch(2 * self._lanes, 0)

    def _write(self, row: Value, pair: Pair, results: Any) -> None:
        for column, half in pair.halves(results):
            for output, values in zip(leaves(self._outputs), leaves(half), strict=True):
                (output + (row * self._work.plan.output_stride + column)).store(values)
