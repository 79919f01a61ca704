"""The records that describe a call to the window kernel. A program is an int64 array of them, in this order.

Distances in `x` are in bytes, and all others in elements. Every tile has the same shape: the last along an axis is
drawn back to end with the results.
"""

import math
from typing import Any, NamedTuple

from kernels.odometer import groups_of
from kernels.vector import Operand, Pointer

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
MOST_TAPS, STORED_TAPS = 8, 5
# (taps, distance between the lanes' sources) of each kind of pass; None is a distance that is known only at run time.
PASS_KINDS = (*((taps, 1) for taps in range(1, MOST_TAPS + 1)), (1, 2), (2, 2), (3, 2), (1, 3), (1, None))
RUNNING = len(PASS_KINDS)  # one more kind, for integers: the first two taps less the third


def read_record(kind: Any, start: Pointer, index: Operand = 0) -> Any:
    """One of an array of records, with run-time values for its fields."""
    size = len(kind._fields)
    return kind(*(start[index * size + field] for field in range(size)))


class Sweep(NamedTuple):
    """How windows move along one axis of x."""

    length: int
    x_stride: int
    window: int
    stride: int
    dilation: int
    before: int  # padding
    outputs: int

    @staticmethod
    def plain(length: int, x_stride: int) -> "Sweep":
        """An axis that has no window."""
        return Sweep(length, x_stride, 1, 1, 1, 0, length)

    @property
    def is_plain(self) -> bool:
        """Whether each cell has its own result."""
        return self[2:] == (1, 1, 1, 0, self.length)

    @property
    def is_whole(self) -> bool:
        """Whether there is one window, which holds all of the axis and nothing else."""
        return self.window == self.length and self.padding == 0

    @property
    def span(self) -> int:
        """The cells from a window's first to its last."""
        return self.dilation * (self.window - 1) + 1

    @property
    def padding(self) -> int:
        """How many cells of padding the windows reach."""
        return max(self.before, self.extent(self.outputs) - self.length)

    def only_repeats(self, mode: str) -> bool:
        """Whether all that `mode` pads a window with are cells that the window holds anyway."""
        overhang = max(self.before, self.padding - self.before)
        most = {"edge": self.window - 1, "symmetric": self.window // 2, "reflect": (self.window - 1) // 2}.get(mode, 0)
        return overhang <= (most if self.dilation == 1 else 0)

    def trimmed(self) -> "Sweep":
        """Without the cells at a window's ends that lie in padding for every result."""
        if self.span <= self.length:
            return self
        reach = max(0, self.before - (self.outputs - 1) * self.stride)
        first = min(groups_of(reach, self.dilation), self.before // self.dilation, self.window - 1)
        window = max(1, min(self.window, groups_of(self.before + self.length, self.dilation)) - first)
        before = self.before - first * self.dilation
        return self._replace(window=window, before=before, dilation=self.dilation if window > 1 else 1)

    def thinned(self) -> tuple[int, "Sweep"]:
        """If windows skip cells in step: the first cell that they use, and the sweep over those cells alone."""
        step = math.gcd(self.stride * (self.outputs > 1), self.dilation * (self.window > 1))
        if step <= 1:
            return 0, self
        first = min(-self.before % step, self.length)
        stride, dilation = max(1, self.stride // step), max(1, self.dilation // step)
        length, before = groups_of(self.length - first, step), groups_of(self.before, step)
        return first, Sweep(
            length, self.x_stride * step * (length > 1), self.window, stride, dilation, before, self.outputs
        )

    def as_arguments(self) -> tuple[int, int, tuple[int, int], int]:
        """The window, stride, padding and dilation that give this sweep."""
        stride = self.stride if self.outputs > 1 else self.before + self.length + 1
        return self.window, stride, (self.before, self.padding - self.before), self.dilation

    def extent(self, outputs: int) -> int:
        """The cells that this many consecutive windows stretch over."""
        return (outputs - 1) * self.stride + self.dilation * (self.window - 1) + 1


class Head(NamedTuple):
    """What holds for the whole call."""

    stopped: Any  # see `is_stopped`
    tiles: Any
    task_tiles: Any
    scratch_bytes: Any  # for each worker: the planes, then the tables
    plane_size: Any
    table_size: Any  # room in each of the tables of offsets
    mode: Any
    volume: Any
    axes: Any  # the last of them runs along a tile's rows
    unit: Any  # the elements at each position of that axis, from the axes inside it that tiles hold whole
    lane_stride: Any
    pitch: Any  # from one loaded row to the next
    passes: Any
    result_rows: Any
    result_length: Any
    result_taps: Any  # the last pass is made as the results are stored
    tap_0: Any
    tap_1: Any
    tap_2: Any
    tap_3: Any
    tap_4: Any


class Axis(NamedTuple):
    """How tiles lie along one axis."""

    tiles: Any
    outputs: Any  # in a tile
    last: Any  # the first output of the last tile
    stride: Any  # of the windows
    before: Any  # padding
    extent: Any  # cells in a tile
    length: Any
    x_stride: Any
    result_step: Any


class Pass(NamedTuple):
    """`destination[i] = merge(tap[i * lane_step] for each tap)` over `length` elements of every row of every sheet."""

    kind: Any
    lane_step: Any
    length: Any
    sheets: Any
    source_sheet: Any
    destination_sheet: Any
    rows: Any
    source_row: Any
    destination_row: Any
    destination: Any
    tap_0: Any
    tap_1: Any
    tap_2: Any
    tap_3: Any
    tap_4: Any
    tap_5: Any
    tap_6: Any
    tap_7: Any


class ResultRow(NamedTuple):
    """Where a row of results lies in the tile, and where it goes from the tile's first result."""

    source: Any
    destination: Any
