"""How a scan is cut into tasks, and which loop runs them.

Like a reduction's plan, this is integer arithmetic in the subset of Python that Numba compiles.
"""

from typing import Any, NamedTuple

from kernels.odometer import volume
from kernels.reduce.plan import groups_of
from kernels.segments.tracks import Header, dense_steps, loop_for, other_axes, table_for
from kernels.vector import CACHE_LINE

SHORT_ROWS = -1  # as a plan's `loop`
LONGEST_SHORT_ROW = 96

_TASK_BYTES = 128 << 10  # a piece is read twice, and the second time must find it in the second-level cache
_FEWEST_PIECES = 8
_ENOUGH_TRACKS = 16  # to keep the threads busy without cutting any
_LONGEST_TASK_BYTES = 64 << 20  # Ctrl-C waits for a task
_PIECE_ROWS = 64
_TILE_ROW_BYTES = 8 << 10
_NARROWEST_SHARE_BYTES = 1 << 10  # of a row, for threads that share the columns


class Traits(NamedTuple):
    """What planning needs to know of an operator on a target."""

    item_bytes: int  # of one element of every input and output
    column_lanes: int
    state_bytes: int
    tile_capacity: int
    exact: bool  # whether the cuts leave the results' bits alone


class Plan(NamedTuple):
    """A loop, and the table for it."""

    loop: int
    lane_strides: list[int]
    tasks: int
    relay_bytes: int  # of zeroed memory, through which pieces hand on their totals
    table: list[int]


def plan_scan(
    shape: list[int], strides: list[list[int]], axis: int, reverse: bool, segmented: bool, alone: bool, traits: Traits
) -> Plan:
    """Plan a scan of non-empty arrays of one `shape`. That one thread works `alone` never changes a result."""
    steps, length, sign = dense_steps(shape, strides[0]), shape[axis], -1 if reverse else 1
    others, row_strides = other_axes(shape, strides, steps, axis), [sign * each[axis] for each in strides]
    columns, slabs = others[-1][0], volume(others[:-1])
    loop, tile, lane_strides = loop_for(shape, strides[0], axis, columns, traits.column_lanes), 1, row_strides
    if loop > 0:
        tile, lane_strides = _columns_in_tile(columns, length, slabs, loop, traits), others[-1][3:]
    elif length <= LONGEST_SHORT_ROW and not segmented and others[-1][3:] == [length * each[axis] for each in strides]:
        loop, tile = SHORT_ROWS, min(columns, max(1, _TASK_BYTES // (length * traits.item_bytes)))

    tracks, track_bytes = slabs * groups_of(columns, tile), tile * length * traits.item_bytes
    piece = max(_PIECE_ROWS, _TASK_BYTES // (tile * traits.item_bytes) // _PIECE_ROWS * _PIECE_ROWS)
    needless = tracks >= _ENOUGH_TRACKS or (alone and traits.exact) or length < _FEWEST_PIECES * piece
    if needless and track_bytes <= _LONGEST_TASK_BYTES:
        piece = length
    pieces, per_task = groups_of(length, piece), max(1, _TASK_BYTES // track_bytes)
    header = Header(length, sign * steps[axis], columns, tile, tracks, per_task, pieces, piece)
    tasks, table = groups_of(tracks, per_task) * pieces, table_for(header, lane_strides, row_strides, others)
    relay_bytes = CACHE_LINE + tasks * slot_bytes(tile, max(1, loop), traits.state_bytes) if pieces > 1 else 0
    return Plan(loop, lane_strides, tasks, relay_bytes, table)


def slot_bytes(tile: Any, lanes: int, state_bytes: int) -> Any:
    """The room, in the relay, for one piece's flag and totals. `tile` is an int, or a kernel's Value."""
    return (((tile + (lanes - 1)) & -lanes) * state_bytes + (2 * CACHE_LINE - 1)) & -CACHE_LINE


def _columns_in_tile(columns: int, length: int, slabs: int, lanes: int, traits: Traits) -> int:
    tiles = groups_of(columns, min(traits.tile_capacity, max(lanes, _TILE_ROW_BYTES // traits.item_bytes)))
    row_bytes = columns * traits.item_bytes
    if slabs * tiles < _ENOUGH_TRACKS and length * row_bytes >= 4 * _TASK_BYTES:
        if row_bytes >= _ENOUGH_TRACKS * _NARROWEST_SHARE_BYTES // slabs:
            tiles = groups_of(_ENOUGH_TRACKS, slabs)
        elif length < _FEWEST_PIECES * _PIECE_ROWS:
            tiles = max(tiles, row_bytes // _NARROWEST_SHARE_BYTES)
    return min(columns, groups_of(groups_of(columns, tiles), lanes) * lanes)
