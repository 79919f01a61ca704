"""The shape that scans and segments share: tracks along one axis, and a result that is laid out like the input.

A track is a row, some short rows end to end, or a tile of columns side by side. The planning here is integer
arithmetic in the subset of Python that Numba compiles.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kernels.jit.routine import Task
from kernels.odometer import Axis, coalesced, groups_of, memory_order, table_of, walk
from kernels.reduce.source import Cursor, Source
from kernels.vector import Value, minimum

ROWS, SHORT_ROWS = 0, -1  # as a plan's `loop`; a positive one is the number of columns in each vector of a `Pair`


class Header(NamedTuple):
    """The start of a kernel's table. Two strides an input, and an odometer over the tracks, follow."""

    length: Any
    output_stride: Any  # along the tracks
    columns: Any  # or short rows: the length of the axis that is cut into tiles
    tile: Any
    tracks: Any
    tracks_per_task: Any
    pieces: Any  # tasks that share one track
    piece_size: Any
    lookahead: Any  # bytes by which a row is prefetched; for columns, 0 if they are not
    abreast: Any = 1  # threads that write to the same pages


def other_axes(shape: list[int], strides: list[list[int]], steps: list[int], axis: int) -> list[Axis]:
    """At least one [length, step in the output, 0, step in each input], outermost first, for all axes but `axis`."""
    axes = [[shape[index], steps[index], 0] + [each[index] for each in strides] for index in range(len(shape))]
    others = coalesced([axes[index] for index in memory_order(strides[0]) if index != axis])
    if not others:
        others.append([1, 0, 0] + [0] * len(strides))
    return others


def loop_for(shape: list[int], strides: list[int], axis: int, columns: int, most_lanes: int) -> int:
    """ROWS if `axis` is the innermost, else the lanes in each vector of a `Pair` that suits the `columns`."""
    order = [index for index in memory_order(strides) if index == axis or shape[index] > 1]
    lanes = ROWS if order[-1] == axis else most_lanes
    while lanes >= max(2, columns):
        lanes //= 2
    return lanes


def lie_end_to_end(others: list[Axis], length: int, strides: list[list[int]], axis: int) -> bool:
    """Whether rows of this `length` follow one another in every input, so that many can be read as one."""
    return others[-1][3:] == [length * each[axis] for each in strides]


def table_for(header: Header, lane_strides: list[int], row_strides: list[int], others: list[Axis]) -> list[int]:
    """The table that `Tracks` reads, with the last of `others` cut into tiles."""
    axes, last, tile = others[:-1], others[-1], header.tile
    axes.append([groups_of(last[0], tile), last[1] * tile, tile] + [stride * tile for stride in last[3:]])
    return list(header) + lane_strides + row_strides + table_of(coalesced(axes), len(row_strides) + 2)


class Track(NamedTuple):
    """Where a track starts in the input and in the output, and how many columns or short rows it has."""

    cursor: Cursor
    at: Value
    width: Value


class Tracks:
    """Reads a task's first arguments: the table, then each input."""

    def __init__(self, task: Task, source: Source) -> None:
        table, arrays, fields = task.pointer(), len(source.accesses), len(Header._fields)
        self.plan = Header(*(table[index] for index in range(fields)))
        self.row_strides = [table[fields + arrays + array] for array in range(arrays)]
        self._odometer, self._counters = table + (fields + 2 * arrays), arrays + 2
        starts = [task.pointer(access.element) for access in source.accesses]
        self._origin = source.cursor(starts, [table[fields + array] for array in range(arrays)])

    def of_group(self, group: Value) -> Iterator[Track]:
        """Loop over the tracks of one task."""
        plan, first = self.plan, group * self.plan.tracks_per_task
        stop = minimum(first + plan.tracks_per_task, plan.tracks)
        for _, (at, column, *offsets) in walk(self._odometer, self._counters, first, stop):
            yield Track(self._origin.moved(offsets), at, minimum(plan.tile, plan.columns - column))
