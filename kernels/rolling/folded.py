"""`reduce_window` along memory, by the stream kernel, whose cost does not depend on the window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels.elements import Element
from kernels.operators import Monoid
from kernels.rolling.geometry import Windows, plan_windows
from kernels.rolling.statistics import Counts, MovingMax, MovingSum, Statistic
from kernels.targets import Target
from kernels.vector import Value
from kernels.window.folds import Extreme, Fold, Total
from kernels.window.program import MODES, Sweep

_SHORTEST_SUM, _SHORTEST_EXTREME_BYTES = 12, 512  # windows; passes over a tile are as quick for shorter ones
_SHORTEST_ROW, _SHORTEST_SERIES_BYTES = 1024, 16 << 10  # a shorter lone series is one tile, and shares its plan
_CELLS_PER_REPEAT = 16  # each row looks up its own repeated cells, which a tile does once for all its rows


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


def _suit(sweeps: Sequence[Sweep], mode: str, fold: Fold) -> bool:
    """Whether streams beat tiles. If not, they do not for a shorter series either, which may share the tile's plan."""
    *outer, row = sweeps
    if not all(sweep.is_plain for sweep in outer) or max(row.stride, row.dilation, fold.planes) > 1:
        return False
    if row.window < (_SHORTEST_EXTREME_BYTES // fold.size if fold.overlaps else _SHORTEST_SUM):
        return False
    cells = row.extent(row.outputs)
    if not outer:
        return cells * fold.size > _SHORTEST_SERIES_BYTES
    return cells >= max(_SHORTEST_ROW, 0 if mode == "constant" else _CELLS_PER_REPEAT * row.padding)


class Streams(NamedTuple):
    """How a call with a long window along its last axis is carried out."""

    statistic: Statistic
    tasks: int
    work_bytes: int
    scratch_bytes: int
    words: list[int]

    @staticmethod
    def of(sweeps: Sequence[Sweep], mode: str, fold: Fold, target: Target) -> "Streams | None":
        """The streams for merged `sweeps`, if they beat tiles."""
        if not _suit(sweeps, mode, fold):
            return None
        assert isinstance(fold, Extreme | Total)
        statistic = _Total(fold.work, fold) if isinstance(fold, Total) else _Extreme(fold.monoid.element, fold.monoid)
        shape, strides, row = [sweep.outputs for sweep in sweeps], [sweep.x_stride for sweep in sweeps], sweeps[-1]
        windows = Windows(row.window, row.window - 1 - row.before, 0, False, row.length, MODES.index(mode))
        plan = plan_windows(shape, strides, len(shape) - 1, windows, statistic.traits(target))
        work_bytes = math.prod(shape[:-1]) * row.extent(row.outputs) * fold.size * statistic.cost
        return Streams(statistic, plan.tasks, work_bytes, plan.scratch_bytes, plan.words)

    @property
    def program(self) -> NDArray[np.int64]:
        """What the kernel reads."""
        return np.array(self.words, np.int64)
