"""`reduce_window` along one axis, by the rolling kernels, whose cost does not depend on the window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels.elements import FLOAT64, INT32, INT64, Element
from kernels.operators import Monoid
from kernels.rolling.geometry import Plan, Windows, plan_windows
from kernels.rolling.statistics import Counts, MovingMax, MovingSum, Statistic
from kernels.targets import Target
from kernels.vector import Value
from kernels.window.folds import Extreme, Fold, Total
from kernels.window.program import MODES, Sweep

_SHORTEST_SUM, _SHORTEST_EXTREME_BYTES = 12, 512  # windows; passes over a tile are as quick for shorter ones
_SHORTEST_ROW, _SHORTEST_SERIES_BYTES = 1024, 16 << 10  # a shorter lone series is one tile, and shares its plan
_CELLS_PER_REPEAT = 16  # each row looks up its own repeated cells, which a tile does once for all its rows
# Along an outer axis, tiles win until a window's rows crowd the cache. They last longer if they make a single pass, or
# if rows are too narrow to fill a vector.
_SMALLEST_BOXES, _NARROWEST_BYTES, _TILE_ROW_BYTES = (100 << 10, 2 << 20), 16, 512


@dataclass(frozen=True)
class _Extreme(MovingMax):
    monoid: Monoid

    @property
    def reducer(self) -> Any:
        return self.monoid

    @property
    def result(self) -> Element:
        return self.monoid.result


@dataclass(frozen=True)
class _Total(MovingSum):
    fold: Total

    @property
    def result(self) -> Element:
        return self.fold.result

    def lift(self, values: Value) -> Value:
        return self.fold.lift(values)[0]

    def finish(self, left: Value, right: Value, counts: Counts) -> Value:
        return self.fold.lower([left + right], counts.total)


def _statistic_for(fold: Fold, is_last: bool) -> Statistic:
    if isinstance(fold, Extreme):
        return _Extreme(fold.monoid.element, fold.monoid)
    assert isinstance(fold, Total)
    if fold.result.size > fold.size * (2 if is_last else 1):  # there is no room for results that much wider
        fold = replace(fold, work=INT32 if is_last else FLOAT64 if fold.result.is_float else INT64)
    return _Total(fold.work, fold)


def _beats_tiles(sweeps: Sequence[Sweep], axis: int, mode: str, fold: Fold) -> bool:
    """If this fails for a series, it fails for shorter ones too, which may share its tile's plan."""
    sweep = sweeps[axis]
    if axis < len(sweeps) - 1:
        row_bytes = min(sweeps[-1].length * fold.size, _TILE_ROW_BYTES)
        favours_tiles = fold.subtracts or row_bytes < 2 * _NARROWEST_BYTES
        return row_bytes >= _NARROWEST_BYTES and sweep.window * row_bytes >= _SMALLEST_BOXES[favours_tiles]
    if sweep.window < (_SHORTEST_EXTREME_BYTES // fold.size if fold.overlaps else _SHORTEST_SUM):
        return False
    cells = sweep.extent(sweep.outputs)
    if axis == 0:
        return cells * fold.size > _SHORTEST_SERIES_BYTES
    return cells >= max(_SHORTEST_ROW, 0 if mode == "constant" else _CELLS_PER_REPEAT * sweep.padding)


class Padded(NamedTuple):
    """How a call with a long window along one axis is carried out."""

    statistic: Statistic
    plan: Plan
    work_bytes: int

    @staticmethod
    def of(sweeps: Sequence[Sweep], mode: str, fold: Fold, target: Target) -> "Padded | None":
        """The plan for merged `sweeps`, if the rolling kernels suit them."""
        axis, *others = [axis for axis, sweep in enumerate(sweeps) if not sweep.is_plain] or [0]
        sweep = sweeps[axis]
        if others or max(sweep.stride, sweep.dilation, fold.planes) > 1 or not _beats_tiles(sweeps, axis, mode, fold):
            return None
        statistic = _statistic_for(fold, axis == len(sweeps) - 1)
        shape, strides = [each.outputs for each in sweeps], [each.x_stride for each in sweeps]
        windows = Windows(sweep.window, sweep.window - 1 - sweep.before, 0, False, sweep.length, MODES.index(mode))
        plan = plan_windows(shape, strides, axis, windows, statistic.traits(target))
        cells = math.prod([each.extent(each.outputs) for each in sweeps])
        return Padded(statistic, plan, cells * statistic.work.size * statistic.cost)

    @property
    def tasks(self) -> int:
        """How many tasks there are."""
        return self.plan.tasks

    @property
    def scratch_bytes(self) -> int:
        """Scratch memory for each worker."""
        return self.plan.scratch_bytes

    @property
    def program(self) -> NDArray[np.int64]:
        """What the kernel reads."""
        return np.array(self.plan.words, np.int64)
