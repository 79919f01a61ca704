"""Choosing the tiles of a window call, and writing its program."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels.odometer import groups_of
from kernels.vector import CACHE_LINE
from kernels.window.folds import Fold
from kernels.window.passes import Schedule
from kernels.window.program import MODES, STORED_TAPS, Axis, Head, Pass, ResultRow, Sweep

# A tile grows past each of these sizes in bytes only while a doubling saves that share of the work. They stand for the
# first and second levels of cache.
_GROWTH = ((16 << 10, 0.05), (256 << 10, 0.2))
# What starting a row and a tile cost, as bytes that could be folded in that time.
_ROW_COST, _TILE_COST = 256, 1024
_TASK_BYTES = 32 << 10
# Two stages pay once tiles load each cell this often and this many cells more, or need this many bytes.
_MOST_LOADS, _STAGE_CELLS, _LARGEST_TILE = 4, 1 << 19, 16 << 20
# Narrow axes are transposed: the longest last axis, the most cells and results in them all, and the shortest new row.
_NARROW_CELLS, _MOST_TRANSPOSED, _MOST_WOVEN, _SHORTEST_WOVEN = 15, 256, 8, 32


def merge_axes(sweeps: Sequence[Sweep]) -> list[Sweep]:
    """The same work over as few axes as possible, and at least one. Windows that tile an axis run on into the next."""
    merged: list[Sweep] = []
    for sweep in sweeps:
        tiles_exactly = sweep.outputs * sweep.stride == sweep.length and not sweep.padding
        if sweep.is_plain and sweep.length == 1:
            continue
        if merged and merged[-1].is_plain and tiles_exactly and merged[-1].x_stride == sweep.x_stride * sweep.length:
            repeats = merged.pop().length
            sweep = sweep._replace(length=repeats * sweep.length, outputs=repeats * sweep.outputs)
        merged.append(sweep)
    return merged or [Sweep.plain(1, 0)]


def long_axis(sweeps: Sequence[Sweep], fold: Fold, lanes: int) -> int:
    """The axis that a tile's rows run along. It is the last, unless that would make them a few cells each."""
    for axis in reversed(range(len(sweeps) - 1)):
        inner = sweeps[axis + 1 :]
        cells = math.prod([max(sweep.length, sweep.extent(sweep.outputs)) for sweep in inner])
        woven = math.prod([sweep.outputs for sweep in inner])
        if sweeps[-1].length > _NARROW_CELLS or cells > _MOST_TRANSPOSED or woven > _MOST_WOVEN:
            break
        is_long = sweeps[axis].outputs >= max(lanes, _SHORTEST_WOVEN) and sweeps[axis].stride <= 2
        has_windows = not all(sweep.is_plain for sweep in inner)
        if is_long and has_windows and (cells * fold.size < CACHE_LINE // 2 or any(sweep.padding for sweep in inner)):
            return axis
    return len(sweeps) - 1


class Tile(NamedTuple):
    """A tile's shape."""

    outputs: list[int]
    extents: list[int]
    row_axis: int  # the axes inside this one are whole and evenly spaced in x, so a row runs through them

    @staticmethod
    def of(sweeps: Sequence[Sweep], counts: Sequence[int]) -> "Tile":
        """The shape at which `counts` tiles cover each axis."""
        outputs = [groups_of(sweep.outputs, count) for sweep, count in zip(sweeps, counts, strict=True)]
        extents = [sweep.extent(size) for sweep, size in zip(sweeps, outputs, strict=True)]
        axis = len(sweeps) - 1
        while axis and counts[axis] == 1:
            sweep = sweeps[axis]
            unpadded = sweep.before == 0 and extents[axis] <= sweep.length <= 2 * extents[axis]
            if not unpadded or sweeps[axis - 1].x_stride != sweep.x_stride * sweep.length:
                break
            extents[axis] = sweep.length
            axis -= 1
        return Tile(outputs, extents, axis)

    @property
    def rows(self) -> int:
        """How many rows are loaded."""
        return math.prod(self.extents[: self.row_axis])


def _choose_tile(sweeps: Sequence[Sweep], cell_bytes: int, whole_axes: int) -> Tile:
    """Start too small, and keep doubling along whichever axis saves most. Threads mostly come in pairs.

    This many `whole_axes` before the last are not cut.
    """

    def judged(counts: list[int]) -> tuple[int, int, list[int]]:
        tile = Tile.of(sweeps, counts)
        size, tiles = math.prod(tile.extents) * cell_bytes, math.prod(counts)
        return (tiles + tiles % 2) * (size + tile.rows * _ROW_COST + _TILE_COST), size, counts

    if (whole := judged([1] * len(sweeps)))[1] <= _GROWTH[0][0]:
        return Tile.of(sweeps, whole[2])
    sizes = [max(1, sweep.span // sweep.stride // 2) for sweep in sweeps]
    sizes[-1] = max(sizes[-1], 4 * _ROW_COST // cell_bytes // sweeps[-1].stride, 1)
    sizes[-1 - whole_axes : -1] = [sweep.outputs for sweep in sweeps[-1 - whole_axes : -1]]
    cost, _, counts = judged([groups_of(sweep.outputs, size) for sweep, size in zip(sweeps, sizes, strict=True)])
    while True:
        grown = [
            judged([*counts[:axis], groups_of(count, 2), *counts[axis + 1 :]])
            for axis, count in enumerate(counts)
            if count > 1
        ]
        worthwhile = [
            (new_cost, size, new_counts)
            for new_cost, size, new_counts in grown
            if all(size <= limit or new_cost <= (1 - saving) * cost for limit, saving in _GROWTH)
        ]
        if not worthwhile:
            return Tile.of(sweeps, counts)
        cost, _, counts = min(worthwhile)


class Layout:
    """How a call is carried out. Sweeps come in the order in which the result is C-ordered, and none is empty.

    Narrow axes inside the `long_axis` come before it in a tile. Their rows of results are `woven` together again.
    """

    def __init__(self, sweeps: Sequence[Sweep], fold: Fold, lanes: int, mode: str) -> None:
        along = long_axis(sweeps, fold, lanes)
        steps = [math.prod(sweep.outputs for sweep in sweeps[axis + 1 :]) for axis in range(len(sweeps))]
        order = [*range(along), *range(along + 1, len(sweeps)), along]
        self._steps, sweeps = [steps[axis] for axis in order], [sweeps[axis] for axis in order]
        self._sweeps, self._mode, self.woven, self.lane_stride = sweeps, mode, steps[along], sweeps[-1].x_stride
        self._tile = tile = _choose_tile(sweeps, fold.size * fold.planes, len(sweeps) - 1 - along)
        self._unit = math.prod(tile.extents[tile.row_axis + 1 :])
        rooms = list(tile.extents)
        if all(sweep.is_plain for sweep in sweeps[tile.row_axis + 1 :]):
            rooms[tile.row_axis] = self._row_room(lanes)
        self._pitch = rooms[tile.row_axis] * self._unit
        self._schedule = Schedule(sweeps, tile.outputs, rooms, lanes, fold, merges_to_store=self.woven == 1)
        repeats = 0 if mode == "constant" else min(tile.extents[tile.row_axis], sweeps[tile.row_axis].padding)
        self._table_size = max(tile.rows, repeats * self._unit)
        self._counts = [groups_of(sweep.outputs, size) for sweep, size in zip(sweeps, tile.outputs, strict=True)]
        self._tile_bytes = math.prod(tile.extents) * fold.size * fold.planes + tile.rows * _ROW_COST + _TILE_COST
        self._task_tiles = groups_of(_TASK_BYTES, self._tile_bytes)

        scratch_bytes = self._schedule.size * fold.size * fold.planes + 2 * 8 * self._table_size
        self.scratch_bytes = groups_of(scratch_bytes, CACHE_LINE) * CACHE_LINE
        self.tasks = groups_of(math.prod(self._counts), self._task_tiles)
        passes = sum([each.length * each.sheets * each.rows for each in self._schedule.passes]) // math.prod(rooms) + 1
        self.work_bytes = math.prod(self._counts) * self._tile_bytes * (2 + passes)

    @cached_property
    def is_mostly_margin(self) -> bool:
        """Whether tiles are so thick with margins that it pays to fold some axes first, in a call of their own."""
        sweeps, cells = self._sweeps, math.prod(self._counts) * math.prod(self._tile.extents)
        if cells < _STAGE_CELLS:
            return False
        needed = math.prod([max(sweep.outputs, min(sweep.length, sweep.outputs * sweep.span)) for sweep in sweeps])
        is_wasteful = cells > _MOST_LOADS * needed + _STAGE_CELLS or self.scratch_bytes > _LARGEST_TILE
        return is_wasteful and sum(sweep.span > sweep.stride for sweep in sweeps) > 1

    def _row_room(self, lanes: int) -> int:
        """Cells from one row to the next. A few spare ones align the rows, and let a strided pass run across them."""
        tile, stride = self._tile, self._sweeps[self._tile.row_axis].stride
        extent = tile.extents[tile.row_axis]
        for multiple in (math.lcm(lanes // math.gcd(lanes, self._unit), stride), stride):
            if -extent % multiple <= extent // 4 and tile.rows > 1:
                return extent + -extent % multiple
        return extent

    def _result_rows(self, steps: Sequence[int]) -> tuple[NDArray[np.int64], int]:
        """The `ResultRow` records, and the length of each."""
        rooms, outputs, axis = self._schedule.rooms, self._tile.outputs, len(self._sweeps) - 1
        while axis and self.woven == 1 and rooms[axis] == outputs[axis] == self._sweeps[axis].outputs:
            axis -= 1
        rows = np.zeros((1, 2), np.int64)
        for outer in range(axis):
            moves = np.arange(outputs[outer])[:, None] * (math.prod(rooms[outer + 1 :]), steps[outer])
            rows = (rows[:, None] + moves).reshape(-1, 2)
        return rows, math.prod(outputs[axis:])

    @property
    def is_one_tile(self) -> bool:
        """Whether there is one axis, and one tile holds it."""
        return self._counts == [1]

    def shortened(self, fewer: int) -> NDArray[np.int64]:
        """If it `is_one_tile`, with a stride of 1: the program for an axis of `fewer` cells less."""
        return self.program - self._lengths * fewer

    @cached_property
    def _lengths(self) -> NDArray[np.bool]:
        """Which words of such a program follow the axis' length."""
        fields: list[Any] = [(Head, ["result_length"]), (Axis, ["outputs", "extent", "length"])]
        fields += [(Pass, ["length"])] * len(self._schedule.passes) + [(ResultRow, [])]
        return np.array([name in some for kind, some in fields for name in kind._fields])

    @cached_property
    def program(self) -> NDArray[np.int64]:
        """What the kernel reads."""
        sweeps, tile, schedule, steps = self._sweeps, self._tile, self._schedule, self._steps
        axes = [
            Axis(
                count,
                size,
                sweep.outputs - size,
                sweep.stride,
                sweep.before,
                extent,
                sweep.length,
                sweep.x_stride,
                step,
            )
            for sweep, count, size, extent, step in zip(sweeps, self._counts, *tile[:2], steps, strict=True)
        ][: tile.row_axis + 1]
        result_rows, result_length = self._result_rows(steps)
        head = Head(
            0, math.prod(self._counts), self._task_tiles, self.scratch_bytes, schedule.size, self._table_size,
            MODES.index(self._mode), math.prod(sweep.window for sweep in sweeps), len(axes), self._unit,
            self.lane_stride, self._pitch, len(schedule.passes), len(result_rows), result_length,
            len(schedule.result_taps), *(schedule.result_taps + [0] * STORED_TAPS)[:STORED_TAPS],
        )  # fmt: skip
        records = [field for record in (head, *axes, *schedule.passes) for field in record]
        return np.concatenate([np.array(records, np.int64), result_rows.ravel()])
