"""How a scan is cut into tasks, and which loop runs them.

Like a reduction's plan, this is integer arithmetic in the subset of Python that Numba compiles.
"""

from typing import Any, NamedTuple

from kernels.jit.entry import SHARE_BYTES
from kernels.odometer import dense_steps, groups_of, volume
from kernels.segments.tracks import ROWS, Header, loop_for, other_axes, table_for
from kernels.vector import CACHE_LINE
from kernels.vector.memory import PREFETCH_BYTES

SHORT_ROWS = -1  # as a plan's `loop`
LONGEST_SHORT_ROW = 32
HALVES = 2  # pieces that need no relay

_TASK_BYTES = 128 << 10  # a piece is read twice, and the second time must find it in the second-level cache
_COST = 2  # time for a byte in the cache, against streaming it
_FEWEST_PIECES, _HALVED_BYTES = 20, 256 << 10  # the least that gains from a relay, and from being halved
_CACHED_BYTES = 24 << 20  # below this, two threads in a relay of wide rows take 1.3 to 2 times as long as one alone
_NEAR_BYTES = 3 << 20  # prefetching columns costs up to 40% below this, and gains 5 to 20% above
_ENOUGH_ROWS, _ENOUGH_TILES = 8, 2  # cutting costs a row a fifth more time, and a tile a half
_LONGEST_TASK_BYTES = 64 << 20  # Ctrl-C waits for a task
_PIECE_ROWS = 64
_TURN_ELEMENTS = 2048  # in a task of an operator that may be very slow, for the sake of Ctrl-C
_NARROWEST_SHARE_BYTES = 1 << 10  # of a row, for threads that share the columns


class Traits(NamedTuple):
    """What planning needs to know of an operator on a target."""

    item_bytes: int  # of one element of every input and output
    column_lanes: int
    state_bytes: int
    tile_capacity: int
    cost: int  # as `Reducer.cost`
    exact: bool  # whether the cuts leave the results' bits alone
    divisible: bool  # whether reducing a piece of a row takes much less time than scanning it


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
    shares = slabs * columns  # tracks that threads can have without cutting any
    total_bytes = slabs * columns * length * traits.item_bytes
    work_bytes, task_bytes = _COST * traits.cost * total_bytes, _TURN_ELEMENTS * traits.item_bytes
    if traits.divisible:  # an even number of tasks, whatever the threads: short rows' cuts change their bits
        task_bytes = groups_of(total_bytes, groups_of(total_bytes, 2 * _TASK_BYTES) * 2)
    short = min(LONGEST_SHORT_ROW, 2 * traits.column_lanes + 4)  # a longer row does better with a tail of its own
    if loop > 0:
        tile, lane_strides = _columns_in_tile(columns, length, slabs, 2 * loop, threads, traits), others[-1][3:]
        shares = slabs * max(1, columns * traits.item_bytes // _NARROWEST_SHARE_BYTES)
    elif length <= short and not segmented and others[-1][3:] == [length * each[axis] for each in strides]:
        loop, tile = SHORT_ROWS, min(columns, groups_of(task_bytes, length * traits.item_bytes))

    # Where the cuts change the results' bits, they follow from the shape alone.
    row_bytes = (columns if loop > 0 else 1) * traits.item_bytes
    piece = max(_PIECE_ROWS, _TASK_BYTES // row_bytes // _PIECE_ROWS * _PIECE_ROWS)
    enough = threads if traits.exact else _ENOUGH_TILES if loop > 0 else _ENOUGH_ROWS
    needless = shares >= enough or length < _FEWEST_PIECES * piece
    needless = needless or (row_bytes >= CACHE_LINE and length * row_bytes < _CACHED_BYTES)
    if not traits.divisible:
        piece = (
            length if loop == SHORT_ROWS else min(length, groups_of(_TURN_ELEMENTS, tile * _PIECE_ROWS) * _PIECE_ROWS)
        )
    elif needless and length * min(row_bytes, _NARROWEST_SHARE_BYTES) <= _LONGEST_TASK_BYTES:
        halved = shares == 1 and loop != SHORT_ROWS and (loop == ROWS or row_bytes >= CACHE_LINE)
        halved = halved and enough > 1 and total_bytes >= _HALVED_BYTES
        # The first piece is the longer, as the second's thread must reduce it too.
        piece = (
            min(length, groups_of(length * (8 if segmented else 9), 16 * _PIECE_ROWS) * _PIECE_ROWS)
            if halved
            else length
        )
    elif loop > 0:
        tile = _columns_in_tile(columns, piece, slabs, 2 * loop, 1, traits)
    tracks, pieces = slabs * groups_of(columns, tile), groups_of(length, piece)
    per_task = groups_of(task_bytes, tile * length * traits.item_bytes) if pieces == 1 else 1
    # While it scans a piece, a thread fetches the one that it is likely to reduce next.
    lookahead = threads * piece * abs(row_strides[0]) if pieces > HALVES and threads <= 2 else PREFETCH_BYTES
    if loop > 0 and slabs * length * row_bytes < _NEAR_BYTES:
        lookahead = 0
    header = Header(length, sign * steps[axis], columns, tile, tracks, per_task, pieces, piece, lookahead)
    tasks, table = groups_of(tracks, per_task) * pieces, table_for(header, lane_strides, row_strides, others)
    slots = (tasks if pieces > HALVES else 0) if traits.divisible else (tracks if pieces > 1 else 0)
    relay_bytes = CACHE_LINE + slots * slot_bytes(tile, max(1, 2 * loop), traits.state_bytes) if slots else 0
    return Plan(loop, lane_strides, tasks, work_bytes, relay_bytes, table)


def slot_bytes(tile: Any, lanes: int, state_bytes: int) -> Any:
    """The room, in the relay, for one piece's flag and totals. `tile` is an int, or a kernel's Value."""
    return (((tile + (lanes - 1)) & -lanes) * state_bytes + (2 * CACHE_LINE - 1)) & -CACHE_LINE


def _columns_in_tile(columns: int, length: int, slabs: int, lanes: int, threads: int, traits: Traits) -> int:
    """As many as possible, short of leaving a thread idle or making a task long. No result's bits depend on it."""
    row_bytes = columns * traits.item_bytes
    fewest = groups_of(columns, traits.tile_capacity)
    tiles = max(fewest, groups_of(length * row_bytes, _LONGEST_TASK_BYTES))
    if slabs < 4 * threads and _COST * traits.cost * length * row_bytes >= SHARE_BYTES:
        tiles = groups_of(tiles, threads) * threads
    tiles = max(fewest, min(tiles, row_bytes // _NARROWEST_SHARE_BYTES))
    tile = groups_of(columns, tiles * lanes) * lanes
    while tile > lanes and 0 < columns % tile < lanes // 2:  # a vector would be drawn back into another thread's tile
        tile -= lanes
    return min(columns, tile)
