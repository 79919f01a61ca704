"""How a reduction of segments is cut into tasks, and which loop runs them."""

from functools import cache
from typing import NamedTuple

from kernels.odometer import dense_steps, groups_of, volume
from kernels.operators import Reducer
from kernels.operators.custom import Custom
from kernels.reduce.drivers import lanes_across, tile_capacity
from kernels.segments.tracks import ROWS, SHORT_ROWS, Header, lie_end_to_end, loop_for, other_axes, table_for
from kernels.targets import Target
from kernels.vector.context import planning

SEGMENT_WEIGHT = {True: 32, False: 2}  # a segment's fixed cost in elements, by whether they lie along the lanes
FEW_SEGMENTS = 128  # rows with no more than these share their bundles

_TASK_BYTES = 128 << 10
_MOST_STACKED_COLUMNS = 4  # 5 to 7 take more shuffles than they save
_TILE_ROW_BYTES = 8 << 10
_FEWEST_SHARED_BYTES = 4 << 20  # a smaller segment takes less time than planning a reduction of its own
_LONGEST_TASK_BYTES = 64 << 20  # Ctrl-C waits for a task
_SLOW_TASK_ELEMENTS, _FEWEST_SHARED_ROWS = 4096, 64  # for a user's function that may take any time


class Plan(NamedTuple):
    """A loop, and the table for it."""

    loop: int
    lanes: int
    stacked: int  # the columns, if they suit a `StackRun`, or else 0
    lane_strides: list[int]
    tasks: int
    work_bytes: int
    longest: int  # the kernel leaves out longer segments, each of which is worth sharing among threads
    table: list[int]


@cache
def _limits(reducer: Reducer, target: Target) -> tuple[int, int, int, int, bool]:
    """The most lanes across columns; the widest tile; the fewest and most lanes along a short row; if it is quick."""
    with planning(target):
        row = reducer.lanes(mixed=True)
        widens = reducer.commutative and row == reducer.lanes(mixed=False)
        return (
            max(1, lanes_across(reducer, 1, 1) // 2),
            tile_capacity(reducer),
            min(8, row) if widens else row,
            max(row, min(16, 4 * row)) if widens else row,
            not reducer.may_be_slow,
        )


def plan_segments(
    shape: list[int],
    strides: list[list[int]],
    axis: int,
    segments: int,
    covered: int,
    item_bytes: int,
    reducer: Reducer,
    target: Target,
) -> Plan:
    """Plan for `segments` along `axis`, which have about `covered` elements in all. No other axis is empty."""
    most_lanes, capacity, lanes, most_row_lanes, quick = _limits(reducer, target)
    steps = dense_steps([*shape[:axis], segments, *shape[axis + 1 :]], strides[0])
    others, row_strides = other_axes(shape, strides, steps, axis), [each[axis] for each in strides]
    columns = others[-1][0]
    loop, tile, lane_strides = loop_for(shape, strides[0], axis, columns, most_lanes), 1, row_strides
    if loop > 0:
        widest = _TILE_ROW_BYTES // item_bytes if quick else _SLOW_TASK_ELEMENTS // _FEWEST_SHARED_ROWS
        tiles = groups_of(columns, min(capacity, max(2 * loop, widest)))
        tile, lane_strides = min(columns, groups_of(columns, tiles * 2 * loop) * 2 * loop), others[-1][3:]
    dense = lane_strides == [item_bytes] and row_strides == [columns * item_bytes] and not isinstance(reducer, Custom)
    stacked = dense and 1 < columns <= min(2 * loop, _MOST_STACKED_COLUMNS, most_lanes // 2)
    weight = covered + segments * SEGMENT_WEIGHT[loop == ROWS]
    task_bytes = _TASK_BYTES if quick else _SLOW_TASK_ELEMENTS * item_bytes
    rows = min(columns, task_bytes // (weight * item_bytes))
    if loop == ROWS and segments <= FEW_SEGMENTS and rows > 1 and lie_end_to_end(others, shape[axis], strides, axis):
        loop, tile = SHORT_ROWS, rows
    # A segment that takes one step, as most then do, costs no mispredicted branch.
    while lanes < most_row_lanes and lanes * segments < 1.4 * covered:
        lanes *= 2
    tracks, row_bytes = volume(others[:-1]) * groups_of(columns, tile), tile * item_bytes
    pieces = min(segments, groups_of(weight * row_bytes, task_bytes))
    per_task = max(1, task_bytes // (weight * row_bytes))
    work_bytes = tracks * weight * row_bytes * max(1, _TASK_BYTES // task_bytes)  # a slow function's task is as dear
    longest_bytes = min(max(_FEWEST_SHARED_BYTES, work_bytes // 4), _LONGEST_TASK_BYTES) if quick else 4 * task_bytes
    longest = max(_FEWEST_SHARED_ROWS, longest_bytes // row_bytes)
    header = Header(shape[axis], steps[axis], columns, tile, tracks, per_task, pieces, groups_of(weight, pieces), 0)
    tasks, table = groups_of(tracks, per_task) * pieces, table_for(header, lane_strides, row_strides, others)
    return Plan(loop, loop if loop > 0 else lanes, columns * stacked, lane_strides, tasks, work_bytes, longest, table)
