"""Scans down the rows of a tile, with a column in each lane."""

from typing import Any

from kernels.jit.routine import Task
from kernels.operators import Reducer, State
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals, state_bytes
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.blocks import Attempts
from kernels.scan.pages import claim_page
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
    either,
    leaves,
    loop,
    minimum,
    select,
    spread,
    when,
)

_BLOCK_ROWS = 8  # 4 spend more on totals; 16 take twice as long when rows are a power of two apart
_NEAR_BLOCK_ROWS, _CLASHING_BYTES = 32, 512  # for rows that are cached or short, and not a multiple of this apart
_NARROW_BLOCK_ROWS = 64  # for a pair that is less than a cache line
_AHEAD_COLUMNS, _AHEAD_BYTES = 128, 512  # the least by which to prefetch
_TILE_BYTES = 16 << 10  # of totals; the stack holds two such tiles


def widest_tile(reducer: Reducer) -> int:
    """The most columns whose totals are kept at once."""
    return max(2 * reducer.running.lanes(mixed=False), 1 << (_TILE_BYTES // state_bytes(reducer)).bit_length() - 1)


def scan_columns(task: Task, scan: Scan, lanes: int) -> None:
    """Scan tiles of columns, as `Pair`s of vectors that have `lanes` each."""
    work = Assignment(task, scan)
    for cursor, outputs, columns in work.tracks():
        _Tile(work, cursor, outputs, columns, lanes).scan()


class _Tile:
    """Elements and their results, with the rows counted in the direction of the scan."""

    def __init__(self, work: Assignment, cursor: Cursor, outputs: Any, columns: Value, lanes: int) -> None:
        self._work, self._lanes, self._width = work, lanes, columns
        self._relay = Relay(work, columns, 2 * lanes, widest_tile(work.reducer))
        self._attempts, self._track = Attempts(work.reducer, work.seed, 2 * lanes), outputs
        widest = max(output.type.size for output in leaves(outputs))
        ahead = constant(max(_AHEAD_COLUMNS, _AHEAD_BYTES // widest))
        self._blocks_ahead, self._columns_ahead = ahead // work.plan.tile, ahead % work.plan.tile
        self._narrow = 2 * lanes * widest < CACHE_LINE
        tallest, spacing = 2 * work.reducer.running.depth, work.plan.output_stride * widest
        self._height = constant(min(_NARROW_BLOCK_ROWS, tallest))
        if not self._narrow:
            near = (work.plan.lookahead == 0) | (abs(spacing) < _CLASHING_BYTES)
            cheap = near & (spacing & (_CLASHING_BYTES - 1) != 0)
            self._height = select(cheap, min(_NEAR_BLOCK_ROWS, tallest), _BLOCK_ROWS)
        skipped = select(work.plan.output_stride < 0, 1 - work.plan.length, 0)
        self._top = cursor.moved(work.row_strides, skipped)
        self._outputs = each(lambda output: output + skipped * work.plan.output_stride, outputs)

    def scan(self) -> None:
        work, totals = self._work, self._relay.totals
        if work.cuts:
            for piece in self._relay.stretches(self._summarise, self._track):
                for start, stop, has_head in work.cuts.stretches(*piece):
                    with when(has_head):
                        self._relay.clear(totals)
                    self._stretch(totals, start, stop, write=True)
            return
        for one_block in either((work.plan.length <= self._height) & (work.plan.pieces == 1)):
            if one_block:  # keeping totals would cost more than these few rows do
                for place in loop(0, self._width, 2 * self._lanes):
                    nothing = spread(work.reducer.identity(), 2 * self._lanes)
                    self._block(nothing, constant(0), work.plan.length, place, write=True)
            else:
                for start, stop in self._relay.stretches(self._summarise, self._track):
                    self._stretch(totals, start, stop, write=True)

    def _summarise(self, start: Value, stop: Value, into: Totals) -> None:
        self._relay.clear(into)
        self._stretch(into, start, stop, write=False)

    def _stretch(self, totals: Totals, start: Value, stop: Value, *, write: bool) -> None:
        for first in loop(start, stop, self._height):
            last = minimum(first + self._height, stop)
            if write and not self._narrow:
                with when(self._work.plan.abreast > 1):
                    claim_page(self._work, self._track, first, last, self._work.plan.abreast)
            for place in loop(0, self._width, 2 * self._lanes):
                before = (totals + place).load(2 * self._lanes)
                (totals + place).store(self._block(before, first, last, place, write=write))

    def _block(self, above: State, first: Value, last: Value, place: Value, *, write: bool) -> State:
        """The total after some rows of the pair at `place`."""
        work, lanes = self._work, self._lanes
        pair, total = Pair.at(place, self._width, lanes), Var(above)
        wraps = place + self._columns_ahead >= self._width
        soon = place + self._columns_ahead - select(wraps, self._width, 0)
        rows_ahead = (self._blocks_ahead + select(wraps, 1, 0)) * self._height
        for block in self._attempts.blocks(total):
            for row in loop(first, last):
                self._prefetch(row + rows_ahead, soon, write=write)
                before, elements = block.state.value, pair.of(self._top).moved(work.row_strides, row).load(2 * lanes)
                block.state.value = block.running.step(before, elements)
                block.watch(block.state.value)
                if write:
                    self._write(
                        row, pair, block.results(before if work.exclusive else block.state.value, self._outputs)
                    )
        return total.value

    def _prefetch(self, row: Value, column: Value, *, write: bool) -> None:
        """The hardware does not follow this many short streams."""
        if self._narrow:
            return
        with when(self._work.plan.lookahead != 0):
            (self._top + column).moved(self._work.row_strides, row).prefetch(2 * self._lanes, 0)
            for output in leaves(self._outputs) if write else ():
                at = output + (row * self._work.plan.output_stride + column)
                Line(at, Access(output.type)).prefetch(2 * self._lanes, 0)

    def _write(self, row: Value, pair: Pair, results: Any) -> None:
        for column, half in pair.halves(results):
            for output, values in zip(leaves(self._outputs), leaves(half), strict=True):
                (output + (row * self._work.plan.output_stride + column)).store(values)
