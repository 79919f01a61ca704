"""The rolling kernel that gives each lane a series of its own, and the choice of kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernels.elements import Element
from kernels.jit.routine import Routine, Task
from kernels.rolling.geometry import ALONG, STREAM
from kernels.rolling.passes import Blocks, Call, Chunks, Column, Records
from kernels.rolling.statistics import Statistic
from kernels.rolling.streams import emit_stream
from kernels.rolling.tiles import Across, Along, Tiles
from kernels.targets import Target
from kernels.vector import (
    Access,
    Operand,
    Pointer,
    Value,
    Var,
    constant,
    either,
    lanes_of,
    loop,
    minimum,
    repeat,
    select,
    when,
)


class _Sweep:
    """One pass along a group of segments, tile by tile. A tile holds whole blocks, or whole chunks of one block."""

    def __init__(self, chunks: Chunks, tiles: Tiles, scratch: Pointer, width: Value, rows: Value) -> None:
        self._chunks, self._tiles, self._geometry = chunks, tiles, tiles.geometry
        self._width, self._rows = width, rows
        room = self._geometry.tile_vectors * tiles.lanes
        self._inputs = scratch.view(chunks.lift(constant(0, scratch.type)).type)
        self._results = (scratch + 2 * room).view(chunks.statistic.result)
        self._blocks = Blocks(chunks, Records(scratch + 3 * room, chunks.no_total), self._geometry.window, width)

    def run(self) -> None:
        """Emit the pass. A long window starts one block early, to gather that block's totals."""
        geometry, chunk = self._geometry, self._chunks.statistic.chunk
        window, tile_rows = geometry.window, geometry.tile_rows
        is_long, fits = window > chunk, window <= tile_rows
        lag, whole_blocks = minimum(window, tile_rows), tile_rows // window * window
        position, place = Var(select(is_long, -window, 0)), self._blocks.place
        self._blocks.clear(all_chunks=False)
        with repeat() as leave_if:
            first = position.value
            leave_if((first >= self._rows) | self._chunks.is_stopped())
            early = first < 0
            most = select(fits & ~early, whole_blocks, minimum(tile_rows, window - place.value))
            rows = minimum(most, self._rows - first)
            entering = self._inputs + lag * self._width * self._tiles.lanes
            is_joined = ~is_long & (first == 0)  # the leaving rows and the entering ones are read as one
            for part in loop(select(is_joined | ~(early | fits), 0, 1), select(is_joined, 1, 2)):
                tile = Pointer.at(select(part == 0, self._inputs.address, entering.address), entering.type)
                start, count = select(
                    part == 0, (first - window, select(is_joined, window + rows, most)), (first, rows)
                )
                self._tiles.load(tile, start + geometry.ahead, count)
            for long in either(is_long):
                if long:
                    self._blocks.advance(rows, partial(self._columns, entering), early)
                else:
                    self._short_windows(entering, rows)
            with when(~early):
                self._tiles.store(self._results, first, rows)
            position.value = first + rows
            with when(fits & (position.value < self._rows)):
                self._keep_last_block(rows)

    def _keep_last_block(self, rows: Value) -> None:
        """It leaves in the next tile, and is cheaper to move than to read again."""
        lanes = self._tiles.lanes
        block = self._inputs + rows * self._width * lanes
        for index in loop(0, self._geometry.window * self._width * lanes, lanes):
            (self._inputs + index).store((block + index).load(lanes))

    def _columns(self, entering: Pointer, row: Operand, _: Value) -> Iterator[tuple[Any, ...]]:
        lanes = self._tiles.lanes
        for column in loop(0, self._width):
            tiles = (self._inputs, entering, self._results)
            yield column, *(Column(tile + column * lanes, self._width * lanes, lanes) + row for tile in tiles)

    def _short_windows(self, entering: Pointer, rows: Value) -> None:
        window = self._geometry.window
        for _, leaving, new, results in self._columns(entering, 0, rows):
            for row in loop(0, rows, window):
                self._chunks.slide(leaving + row, new + row, results + row, window, window, None)


def emit_rolling(
    task: Task, statistic: Statistic, access: Access, result: Element, along: bool, counted: bool, padded: bool
) -> None:
    """Takes the arguments of `Call`."""
    call = Call(task, statistic, access, result, padded)
    chunks = Chunks(call, lanes_of(statistic.work), statistic.work if counted else None)
    tiles = (Along if along else Across)(call, chunks.lift)
    for width, rows in tiles.each(*call.units):
        _Sweep(chunks, tiles, call.scratch + 2 * call.geometry.tile_vectors * tiles.lanes, width, rows).run()


def rolling_routine(
    target: Target,
    statistic: Statistic,
    access: Access,
    result: Element,
    method: int,
    counted: bool,
    padded: bool = False,
) -> Routine:
    """The kernel for a plan."""
    if method == STREAM:
        return Routine(emit_stream, target, (statistic, access, result, counted, padded))
    return Routine(emit_rolling, target, (statistic, access, result, method == ALONG, counted, padded))
