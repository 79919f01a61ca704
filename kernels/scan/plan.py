"""How a scan is cut into tasks, and which loop runs them.

Like a reduction's plan, this is integer arithmetic in the subset of Python that Numba compiles.
"""

from typing import Any, NamedTuple

from kernels.jit.entry import SHARE_BYTES
from kernels.odometer import dense_steps, groups_of, volume
from kernels.segments.tracks import SHORT_ROWS, Header, lie_end_to_end, loop_for, other_axes, table_for
from kernels.vector import CACHE_LINE
from kernels.vector.memory import PREFETCH_BYTES

LONGEST_SHORT_ROW = 32
HALVES = 2  # pieces that need no relay

_TASK_BYTES = 128 << 10  # a piece is read twice, and the second time must find it in the second-level cache
_COST = 2  # time for a byte in the cache, against streaming it
_FEWEST_PIECES = 20  # that gain from a relay
_HALVED_BYTES = (256 << 10, 768 << 10)  # the least that gain from being halved: of a row, and of columns
_CACHED_BYTES = 36 << 20  # below this, a relay of wide rows takes 1.1 to 2 times as long as two halves do
_NEAR_BYTES = 3 << 20  # prefetching columns costs up to 40% below this, and gains 5 to 20% above
_ENOUGH_ROWS, _ENOUGH_TILES = 8, 2  # cutting costs a row a fifth more time, and a tile a half
_LONGEST_TASK_BYTES = 64 << 20  # Ctrl-C waits for a task
_PIECE_ROWS = 64
_TURN_ELEMENTS, _TURN_ROWS = 2048, 8  # in a task of an operator that may be very slow, for the sake of Ctrl-C
_NARROWEST_SHARE_BYTES = 2 << 10  # of a row; between distant cores, the cache lines at its edges cost as much as this


class Traits(NamedTuple):
    """What planning needs to know of an operator on a target."""

    item_bytes: int  # of one element of every input and output
    column_lanes: int
    state_bytes: int
    tile_capacity: int
    cost: int  # as `Reducer.cost`
    exact: bool  # whether the cuts leave the results' bits alone
    may_be_slow: bool


class Plan(NamedTuple):
    """A loop, and the table for it."""

    loop: int
    lane_strides: list[int]
    tasks: int
    work_bytes: int
    relay_bytes: int  # of zeroed memory, through which pieces hand on their totals
    table: list[int]


def plan_scan(
    shape: list[int], strides: list[list[int]], axis: int, reverse: bool, segmented: bool, threads: int, traits: Traits
) -> Plan:
    """Plan a scan of non-empty arrays of one `shape`. The number of `threads` never changes a result."""
    steps, length, sign = dense_steps(shape, strides[0]), shape[axis], -1 if reverse else 1
    others, row_strides = other_axes(shape, strides, steps, axis), [sign * each[axis] for each in strides]
    columns, slabs = others[-1][0], volume(others[:-1])
    loop, tile, lane_strides = loop_for(shape, strides[0], axis, columns, traits.column_lanes), 1, row_strides
    total_bytes = slabs * columns * length * traits.item_bytes
    # An even number of tasks, whatever the threads: short rows' cuts change their bits.
    task_bytes = groups_of(total_bytes, groups_of(total_bytes, 2 * _TASK_BYTES) * 2)
    task_bytes = _TURN_ELEMENTS * traits.item_bytes if traits.may_be_slow else task_bytes
    short = min(LONGEST_SHORT_ROW, 2 * traits.column_lanes + 4)  # a longer row does better with a tail of its own
    row_bytes, piece = (columns if loop > 0 else 1) * traits.item_bytes, length
    if loop > 0:
        shares = slabs * max(1, row_bytes * traits.cost // _NARROWEST_SHARE_BYTES)
        piece, lane_strides = _piece(length, row_bytes, shares, True, segmented, threads, traits), others[-1][3:]
        tile = _columns_in_tile(columns, piece, slabs, 2 * loop, threads if piece == length else 1, traits)
    elif length <= short and lie_end_to_end(others, length, strides, axis):
        loop, tile = SHORT_ROWS, min(columns, groups_of(task_bytes, length * traits.item_bytes))
    else:
        piece = _piece(length, row_bytes, slabs * columns, False, segmented, threads, traits)
    if traits.may_be_slow and loop != SHORT_ROWS:
        piece = min(length, groups_of(_TURN_ELEMENTS, tile * _TURN_ROWS) * _TURN_ROWS)

    tracks, pieces = slabs * groups_of(columns, tile), groups_of(length, piece)
    per_task = groups_of(task_bytes, tile * length * traits.item_bytes) if pieces == 1 else 1
    # While it scans a piece, a thread fetches the one that it is likely to reduce next.
    lookahead = threads * piece * abs(row_strides[0]) if pieces > HALVES and threads <= 2 else PREFETCH_BYTES
    if loop > 0 and slabs * length * row_bytes < _NEAR_BYTES:
        lookahead = 0
    abreast = min(threads, tracks) if loop > 0 and tile < columns and lookahead else 1
    header = Header(length, sign * steps[axis], columns, tile, tracks, per_task, pieces, piece, lookahead, abreast)
    tasks, table = groups_of(tracks, per_task) * pieces, table_for(header, lane_strides, row_strides, others)
    slots = (tracks if pieces > 1 else 0) if traits.may_be_slow else (tasks if pieces > HALVES else 0)
    relay_bytes = CACHE_LINE + slots * slot_bytes(tile, max(1, 2 * loop), traits.state_bytes) if slots else 0
    return Plan(loop, lane_strides, tasks, _COST * traits.cost * total_bytes, relay_bytes, table)


def slot_bytes(tile: Any, lanes: int, state_bytes: int) -> Any:
    """The room, in the relay, for one piece's flag and totals. `tile` is an int, or a kernel's Value."""
    return (((tile + (lanes - 1)) & -lanes) * state_bytes + (2 * CACHE_LINE - 1)) & -CACHE_LINE


def _piece(
    length: int, row_bytes: int, shares: int, across: bool, segmented: bool, threads: int, traits: Traits
) -> int:
    """How much of a track's `length` a task takes, where threads could have so many `shares` without cutting any.

    Where the cuts change the results' bits, they follow from the shape alone.
    """
    if traits.may_be_slow:
        return length
    piece = max(_PIECE_ROWS, _TASK_BYTES // row_bytes // _PIECE_ROWS * _PIECE_ROWS)
    enough = threads if traits.exact else _ENOUGH_TILES if across else _ENOUGH_ROWS
    wide, track_bytes = row_bytes >= CACHE_LINE, length * row_bytes
    cached = length < _FEWEST_PIECES * piece or (wide and track_bytes < _CACHED_BYTES)
    if (shares < enough and not cached) or length * min(row_bytes, _NARROWEST_SHARE_BYTES) > _LONGEST_TASK_BYTES:
        return piece
    if shares == 1 < enough and track_bytes >= _HALVED_BYTES[int(across)] and (wide or not across):
        sixteenths = 8 if segmented else 9  # the second piece's thread must reduce the first too, from its last head
        return min(length, groups_of(length * sixteenths, 16 * _PIECE_ROWS) * _PIECE_ROWS)
    return length


def _columns_in_tile(columns: int, length: int, slabs: int, lanes: int, threads: int, traits: Traits) -> int:
    """As many as possible, short of leaving a thread idle or making a task long. No result's bits depend on it."""
    row_bytes = columns * traits.item_bytes
    fewest = groups_of(columns, traits.tile_capacity)
    if traits.may_be_slow:
        fewest = max(fewest, groups_of(columns, _TURN_ELEMENTS // _TURN_ROWS))
    tiles = max(fewest, groups_of(length * row_bytes, _LONGEST_TASK_BYTES))
    if slabs < 4 * threads and _COST * traits.cost * length * row_bytes >= SHARE_BYTES:
        tiles = groups_of(tiles, threads) * threads
    tiles = max(fewest, min(tiles, row_bytes * traits.cost // _NARROWEST_SHARE_BYTES))
    tile = groups_of(columns, tiles * lanes) * lanes
    while tile > lanes and 0 < columns % tile < lanes // 2:  # a vector would be drawn back into another thread's tile
        tile -= lanes
    return min(columns, tile)
