"""The passes that fold a tile, outermost axis first.

A pass merges a few shifted copies of the tile. Each multiplies the length of the windows so far by up to eight, so
the work grows with the logarithm of the window, and sums are balanced trees.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from kernels.odometer import groups_of
from kernels.window.folds import Fold
from kernels.window.program import MOST_TAPS, PASS_KINDS, RUNNING, STORED_TAPS, Pass, Sweep

_SLACK_VECTORS = 4  # a pass that takes every third lane reads this far past its last element


_PASS_COST = 3  # as taps: a pass's trip through the second-level cache
_HALVING_TAPS = max(taps for taps, lane_step in PASS_KINDS if lane_step == 2)
_LONGEST_SEARCHED = 1024
_RUNNING_VECTORS = 6  # a running sum must not wait for the store of the row before

Level = tuple[int, list[int], list[int]]  # a window as shorter ones and single cells: their length, starts, the cells


@lru_cache(maxsize=4096)
def _levels(window: int, most_taps: int, overlaps: bool) -> tuple[int, tuple[Level, ...]]:
    """The cheapest way to build a window, from its last pass back to its first, after the cost."""
    ways: list[tuple[int, tuple[Level, ...]]] = []
    for parts in range(min(window, most_taps), min(window, 2) - 1, -1):
        part = groups_of(window, parts) if overlaps else window // parts
        starts = [*range(0, window - part, part), window - part] if overlaps else [*range(0, parts * part, part)]
        cells = [*range(starts[-1] + part, window)]
        if len(starts) + len(cells) <= most_taps and not (ways and window > _LONGEST_SEARCHED):
            cost, levels = _levels(part, MOST_TAPS, overlaps) if part > 1 else (0, ())
            ways.append((cost + _PASS_COST + len(starts) + len(cells), ((part, starts, cells), *levels)))
    return min(ways)


class Schedule:
    """The `passes` over a dense tile of `rooms` cells. They leave `rooms`, whose results merge the `result_taps`."""

    def __init__(
        self,
        sweeps: Sequence[Sweep],
        outputs: Sequence[int],
        rooms: Sequence[int],
        lanes: int,
        fold: Fold,
        *,
        merges_to_store: bool,
    ) -> None:
        self.rooms, self.result_taps = list(rooms), [0]
        self.passes: list[Pass] = []
        self._lanes, self._overlaps, self._subtracts = lanes, fold.overlaps, fold.subtracts
        self.size = self._buffer = (math.prod(rooms) // lanes + 1 + _SLACK_VECTORS) * lanes
        self._current = 0  # where the tile now is
        self._kept: int | None = None  # where its single cells are, if they are still needed
        folded = [axis for axis, sweep in enumerate(sweeps) if sweep.window > 1 or sweep.stride > 1]
        for axis in folded:
            self._axis, self._inner = axis, math.prod(self.rooms[axis + 1 :])
            self._fold_axis(sweeps[axis], outputs[axis], is_last=merges_to_store and axis == folded[-1])

    def _fold_axis(self, sweep: Sweep, outputs: int, *, is_last: bool) -> None:
        window, dilation = sweep.window, sweep.dilation
        stride = sweep.stride if outputs > 1 else sweep.span  # any stride will do, and this one packs the results
        # A factor of both window and stride is folded first, over tiles that do not overlap, which thins the rest.
        for factor in (2, 3) if self._inner == 1 else range(MOST_TAPS, 1, -1):
            while dilation == 1 and window % factor == stride % factor == 0:
                window, stride = window // factor, stride // factor
                self._last_pass(
                    [self._current + cell * self._inner for cell in range(factor)],
                    factor,
                    (outputs - 1) * stride + window,
                )
        is_wide = self._inner >= _RUNNING_VECTORS * self._lanes
        if self._subtracts and is_wide and stride == dilation == 1 and MOST_TAPS < window <= 4 * outputs:
            self._running_sums(window, outputs)
            return
        stored = is_last and stride == 1
        most_taps = STORED_TAPS if stored else _HALVING_TAPS if self._inner == 1 and stride == 2 else MOST_TAPS
        levels = list(_levels(window, MOST_TAPS if window <= 5 else most_taps, self._overlaps)[1])
        single_cells, distance = self._current, dilation * self._inner
        while levels:
            _, starts, cells = levels.pop()
            taps = [self._current + start * distance for start in starts]
            taps += [single_cells + cell * distance for cell in cells]
            self._kept = single_cells if cells or any(level[2] for level in levels) else None
            if levels:
                self._pass(taps, (outputs - 1) * stride + (window - levels[-1][0]) * dilation + 1, pack=False)
            elif stored and len(taps) <= STORED_TAPS:
                self.result_taps = taps
            else:
                self._last_pass(taps, stride, outputs)
        self._kept = None

    def _running_sums(self, window: int, outputs: int) -> None:
        """Add up the first window. Each of the others is the one before, with a cell more and a cell less."""
        inner, room, source = self._inner, self.rooms[self._axis], self._current
        sheets = (math.prod(self.rooms[: self._axis]), room * inner, room * inner)
        self._add([source], 1, inner, sheets)
        sums = self._current
        for cell in range(1, window, MOST_TAPS - 1):
            cells = range(cell, min(cell + MOST_TAPS - 1, window))
            self._add([sums, *[source + each * inner for each in cells]], 1, inner, sheets, in_place=True)
        self._add([sums, source + window * inner, source], 1, (outputs - 1) * inner, sheets, in_place=True)
        self.passes[-1] = self.passes[-1]._replace(kind=RUNNING, destination=sums + inner)
        self.rooms[self._axis] = outputs if sheets[0] == 1 else room

    def _last_pass(self, taps: list[int], stride: int, outputs: int) -> None:
        """Merge `taps` at every `stride`th cell."""
        if stride == 1:
            if len(taps) > 1:
                self._pass(taps, outputs, pack=True)
        elif self._inner > 1 or (len(taps), stride) in PASS_KINDS:
            self._strided_pass(taps, stride, outputs)
        elif len(taps) > 1:
            self._pass(taps, (outputs - 1) * stride + 1, pack=False)
            self._last_pass([self._current], stride, outputs)
        elif stride == 4:
            self._strided_pass(taps, 2, 2 * outputs - 1)
            self._strided_pass([self._current], 2, outputs)
        else:
            self._strided_pass(taps, stride, outputs)

    def _pass(self, taps: list[int], cells: int, *, pack: bool) -> None:
        sheets, room, inner = math.prod(self.rooms[: self._axis]), self.rooms[self._axis], self._inner
        if sheets == 1 or (room - cells) * inner <= 2 * self._lanes:  # running through the gaps beats stopping for them
            self._add(taps, 1, ((sheets - 1) * room + cells) * inner, in_place=True)
            self.rooms[self._axis] = cells if pack and sheets == 1 else room
        else:
            self.rooms[self._axis] = cells if pack else room
            self._add(taps, 1, cells * inner, (sheets, room * inner, self.rooms[self._axis] * inner), in_place=not pack)

    def _strided_pass(self, taps: list[int], stride: int, cells: int) -> None:
        sheets, room, inner = math.prod(self.rooms[: self._axis]), self.rooms[self._axis], self._inner
        self.rooms[self._axis] = cells
        spare = room // stride - cells
        if inner > 1:
            rows = (cells, stride * inner, inner)
            if room == cells * stride:
                sheets, rows = 1, (sheets * cells, *rows[1:])
            self._add(taps, 1, inner, (sheets, room * inner, cells * inner), rows)
        elif room % stride == 0 and 0 <= spare <= (self._lanes if (len(taps), stride) in PASS_KINDS else 0):
            self.rooms[self._axis] += spare
            self._add(taps, stride, (sheets - 1) * (cells + spare) + cells, in_place=True)
        else:
            self._add(taps, stride, cells, (sheets, room, cells))

    def _add(
        self,
        taps: list[int],
        lane_step: int,
        length: int,
        sheets: tuple[int, int, int] = (1, 0, 0),
        rows: tuple[int, int, int] = (1, 0, 0),
        *,
        in_place: bool = False,
    ) -> None:
        """Taps only look ahead, so a pass that skips nothing it wrote may work `in_place`, in less cache."""
        if not in_place or self._current == self._kept:
            taken = (self._current, self._kept)
            self._current = next(start for start in range(0, 3 * self._buffer, self._buffer) if start not in taken)
            self.size = max(self.size, self._current + self._buffer)
        kind = (len(taps), lane_step)
        number = PASS_KINDS.index(kind if kind in PASS_KINDS else (1, None))
        padded_taps = (taps + [0] * MOST_TAPS)[:MOST_TAPS]
        self.passes.append(Pass(number, lane_step, length, *sheets, *rows, self._current, *padded_taps))
        self.result_taps = [self._current]
