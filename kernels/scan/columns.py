"""Scans down the rows of a tile, with a column in each lane."""

from typing import Any

from kernels.jit.routine import Task
from kernels.operators import Reducer
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals, state_bytes
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.relay import Relay
from kernels.vector import Value, Var, each, loop, maximum, minimum, repeat, select, when

_TILE_BYTES = 16 << 10  # of totals; the stack holds two such tiles


def tile_capacity(reducer: Reducer) -> int:
    """The most columns whose totals are kept at once."""
    return max(reducer.running.lanes(mixed=False), 1 << (_TILE_BYTES // state_bytes(reducer)).bit_length() - 1)


def scan_columns(task: Task, scan: Scan, lanes: int) -> None:
    """Scan tiles of columns. The array has at least `lanes` of them, so no vector is ever partial."""
    work = Assignment(task, scan)
    for cursor, outputs, columns in work.tracks():
        tile = _Tile(work, cursor, outputs, columns, lanes)
        tile.relay.receive(tile.summarise)
        tile.scan()


class _Tile:
    """Elements and their results, with the rows counted in the direction of the scan."""

    def __init__(self, work: Assignment, cursor: Cursor, outputs: Any, columns: Value, lanes: int) -> None:
        self._work, self._lanes, self._width = work, lanes, columns
        self.relay = Relay(work, columns, lanes, tile_capacity(work.reducer))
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
        for first in loop(start, stop, work.steps):
            last = minimum(first + work.steps, stop)
            for place in loop(0, self._width, lanes):
                # The last vector is drawn back to end with the tile. What it does again, it does with the same bits.
                column, total = minimum(place, self._width - lanes), (totals + place).load(lanes)
                base, opened = work.opening(total, lanes)
                state = Var(opened)
                for row in loop(first, last):
                    elements = (self._top + column).moved(work.row_strides, row).load(lanes)
                    before = state.value
                    state.value = work.running.step(before, elements)
                    if write:
                        self._write(row, column, work.results(base, before if work.exclusive else state.value))
                (totals + place).store(work.closing(total, base, state.value))

    def _write(self, row: Value, column: Value, results: Any) -> None:
        at = row * self._work.plan.output_stride + column
        each(lambda output, values: (output + at).store(values), self._outputs, results)
