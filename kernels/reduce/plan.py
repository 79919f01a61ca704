"""How a reduction is cut into tasks, and which loop runs them.

A plan depends on shape and strides alone, never on addresses or threads, so results repeat bit for bit. It is integer
arithmetic in the subset of Python that Numba compiles, because calls inside `@njit` make the same plans.
"""

from typing import Any, NamedTuple

from kernels.odometer import Axis, coalesced, groups_of, memory_order, table_of, take, turn_forward, volume
from kernels.operators.base import ACCUMULATORS
from kernels.vector.memory import PREFETCH_BYTES

ALONG, BUNDLES = -1, 0  # as a plan's `cell`; a positive one is a `ColumnRun`'s
LONGEST_CELL, MOST_CHANNELS = 8, 16
SLOWNESS = 16  # how many times dearer scalar code is taken to be
BUNDLE_VECTORS = 64  # past this, a row pays for a fold of its own

_TASK_BYTES = 128 << 10  # a task's fixed cost is about 30 ns, and this much takes 500 from the second-level cache
_MOST_PIECES = 1 << 14
_PARTIAL_BYTES = 4 << 20
_PIECE_ROWS = 96  # at least, and four times that once there are tasks enough: each piece adds a row of totals

_STREAMS = 8  # rows read at once; twice as many are 15% slower, unless updating the totals is dear
_NEAR_BYTES = 12 << 10  # a run of narrow rows; the next one is fetched beside it
_CELL_ELEMENTS = 128  # in a run of cells, whose accumulators are merged without being widened
_SCATTERED_ELEMENTS = 256  # in a result, from which it costs little to write results one by one
_TILE_ROW_BYTES = 8 << 10


class Traits(NamedTuple):
    """What planning needs to know of an operator on a target."""

    item_bytes: int  # of one element of every input
    row_lanes: int
    column_lanes: int
    bundle_size: int
    most_channels: int
    depth: int
    state_bytes: int
    tile_capacity: int
    commutative: bool
    positional: bool  # whether results depend on the elements' positions
    may_be_slow: bool


class Header(NamedTuple):
    """The start of a kernel's table.

    Three strides and an offset for each input follow, and two odometers: over the kept axes and the reduced ones.
    """

    elements: Any  # of one result
    columns: Any  # results along the axis that is cut into tiles
    output_stride: Any
    tile: Any
    tiles: Any
    tiles_per_task: Any
    pieces: Any
    lines: Any
    lines_per_piece: Any
    length: Any  # of a row that lies along the lanes
    spacing: Any  # between the positions of a run's elements
    cuts: Any  # pieces that one row is cut into
    cut_length: Any
    rows: Any
    height: Any  # rows in a run
    folds: Any  # narrow rows that are read as one wide one
    leftover_rows: Any
    lookahead: Any  # bytes by which to prefetch
    output_offset: Any


class Plan(NamedTuple):
    """A driver, and the table for it."""

    cell: int
    one_run: bool
    channels: int  # a `ColumnRun`'s
    lane_strides: list[int]
    tasks: int
    settling_tasks: int  # 0 if the tasks write the results themselves
    partial_bytes: int
    table: list[int]


def piece_length(length: int, item_bytes: int, results: int = 1) -> int:
    """How many of a result's `length` elements one task takes."""
    piece = max(1, _TASK_BYTES // item_bytes)
    while piece < length and results * groups_of(length, piece) > _MOST_PIECES:
        piece *= 2
    return piece


def plan_reduction(
    shape: list[int], strides: list[list[int]], reduced: list[bool], steps: list[int], traits: Traits
) -> Plan:
    """Plan a reduction of non-empty arrays, of one `shape` and each with its `strides`, over the `reduced` axes.

    `steps` are the output's strides along the other axes, in elements.
    """
    # An axis is [length, step in the output or in position, 0, step in each input].
    axes = [
        [shape[axis], 0 if reduced[axis] else steps[axis], 0] + [each[axis] for each in strides]
        for axis in range(len(shape))
    ]
    kept = [axes[axis] for axis in memory_order(strides[0]) if not reduced[axis]]
    folded = [axes[axis] for axis in range(len(shape)) if reduced[axis]]
    start = [0] * (3 + len(strides))  # where the walk begins, in the form of an axis
    if traits.positional:
        _number_densely(folded)
    if traits.commutative:
        folded = [axes[axis] for axis in memory_order(strides[0]) if reduced[axis]]
        if not traits.positional:
            turn_forward(folded, 3, start)
    if volume(folded) >= _SCATTERED_ELEMENTS:
        turn_forward(kept, 3, start)
    kept, folded = coalesced(kept), coalesced(folded)
    if not folded:
        folded.append([1, 1, 0] + [1 << 62] * len(strides))
    channels = _merge_channels(kept, folded[-1], traits)
    cell = folded[-1][0] if channels > 1 else _cell(kept, folded, traits)
    header, lanes = (
        _along(kept, folded, start, traits) if cell == ALONG else _across(kept, folded, cell, channels, start, traits)
    )
    arrays, groups, shared = len(strides), groups_of(header.tiles, header.tiles_per_task), header.pieces > 1
    return Plan(
        cell,
        cell != ALONG
        and header.lines == 1
        and header.folds == 1
        and not _is_large(cell, header.height, header.length, traits),
        channels,
        lanes[:arrays],
        groups * header.pieces,
        groups if shared else 0,
        header.pieces * header.tiles * header.tile * traits.state_bytes if shared else 0,
        list(header) + lanes + start[3:] + table_of(kept, arrays + 2) + table_of(folded, arrays + 2),
    )


def _merge_channels(kept: list[Axis], row: Axis, traits: Traits) -> int:
    """If a few kept channels lie within a short `row`, as in pixels, join them to the next kept axis and count them."""
    if traits.may_be_slow or len(kept) < 2 or not (1 < row[0] <= LONGEST_CELL and kept[-1][0] <= traits.most_channels):
        return 1
    pixels, channel = kept[-2], kept[-1]
    dense = channel[3] == traits.item_bytes and _follows(row, channel) and _follows(pixels, row)
    if not (dense and pixels[1] == channel[0] * channel[1] and pixels[0] >= 4):
        return 1
    kept.pop()
    kept[-1] = [pixels[0] * channel[0], channel[1], 0] + _scaled(channel, row[0])  # true where a pixel starts
    row[3:] = channel[3:]
    return channel[0]


def _cell(kept: list[Axis], folded: list[Axis], traits: Traits) -> int:
    """Which loop suits these axes."""
    if not kept:
        return ALONG
    length, stride, across = folded[-1][0], folded[-1][3], kept[-1]
    if 0 < abs(across[3]) < abs(stride) or (stride == 0 and across[3] != 0):
        return 1
    if traits.may_be_slow:
        return 1 if length < traits.row_lanes * BUNDLE_VECTORS and volume(kept) >= 4 else ALONG
    if 1 < length <= LONGEST_CELL and stride == traits.item_bytes and _follows(across, folded[-1]):
        return length
    if length > traits.row_lanes * min(ACCUMULATORS * traits.depth, BUNDLE_VECTORS):
        return ALONG
    if volume(kept) < 4 and not (len(folded) > 1 and length < traits.row_lanes * 4 and folded[-2][0] >= 64):
        return ALONG
    scattered = stride != traits.item_bytes and length < 2 * traits.row_lanes
    return 1 if length <= 3 or scattered else BUNDLES


def _is_large(cell: int, height: int, row_length: int, traits: Traits) -> bool:
    """Whether a run is too large for the lean loops, which keep no totals."""
    if cell == BUNDLES:
        return height > 1 or row_length > traits.depth * traits.row_lanes
    return cell > 1 and (height > 3 or height * cell > traits.depth)


def _number_densely(axes: list[Axis]) -> None:
    step = 1
    for index in range(len(axes) - 1, -1, -1):
        axes[index][1] = step
        step *= axes[index][0]


def _longest(axes: list[Axis]) -> int:
    best = len(axes) - 1
    for index in range(len(axes)):
        if axes[index][0] > axes[best][0]:
            best = index
    return best


def _scaled(axis: Axis, factor: int) -> list[int]:
    return [stride * factor for stride in axis[3:]]


def _follows(outer: Axis, inner: Axis) -> bool:
    """Whether, in every input, a step along `outer` lands where `inner` ends."""
    return outer[3:] == _scaled(inner, inner[0])


def _task_bytes(traits: Traits) -> int:
    return _TASK_BYTES // (SLOWNESS if traits.may_be_slow else 1)


def _along(kept: list[Axis], folded: list[Axis], start: Axis, traits: Traits) -> tuple[Header, list[int]]:
    """The header, and the three strides of each input. The axes are left as the odometers are to walk them."""
    elements, results = volume(folded), volume(kept)
    piece = piece_length(elements, traits.item_bytes * (SLOWNESS if traits.may_be_slow else 1), results)
    # Rows too short to fill a vector give way to a longer axis. A piece then takes them all, so memory is read once.
    short = folded[-1][0] if traits.commutative and folded[-1][0] < 16 else 1
    row = take(folded, _longest(folded) if short > 1 else len(folded) - 1)
    cut_length = min(row[0], max(1, piece // min(short, volume(folded))))
    lines, lines_per_piece, cuts = volume(folded), max(1, piece // cut_length), groups_of(row[0], cut_length)
    pieces = cuts * groups_of(lines, lines_per_piece)
    per_task = max(1, _task_bytes(traits) // (elements * traits.item_bytes))
    lookahead, row_bytes = PREFETCH_BYTES, row[0] * row[3]
    if folded and 0 < row_bytes < min(_NEAR_BYTES, folded[-1][3]):
        lookahead = folded[-1][3] * groups_of(PREFETCH_BYTES, row_bytes)  # what follows a row is not ours
    header = Header(
        elements=elements, columns=1, output_stride=1, output_offset=start[1],
        tile=1, tiles=results, tiles_per_task=per_task, pieces=pieces, lines=lines, lines_per_piece=lines_per_piece,
        length=row[0], spacing=max(1, row[1]), cuts=cuts, cut_length=cut_length,
        rows=1, height=1, folds=1, leftover_rows=0, lookahead=lookahead,
    )  # fmt: skip
    return header, row[3:] * 3


def _power_of_two(count: int) -> int:
    """The greatest one up to `count`. A few tasks divide evenly among threads only if they number one."""
    power = 1
    while 2 * power <= count:
        power *= 2
    return power


def _folds(across: Axis, down: Axis, lanes: int, traits: Traits) -> int:
    """How many narrow rows to read as one, so that together they fill whole vectors."""
    folds = 1
    # Up to a cell's length, columns add in the order that interleaved channels do, and so give the same bits.
    if traits.commutative and _follows(down, across) and down[0] > LONGEST_CELL:
        while (folds * across[0] % lanes or folds * across[0] < lanes) and folds * across[0] < 4 * lanes:
            if 2 * folds * across[0] > traits.tile_capacity or (8 if folds * across[0] < 8 else 32) * folds > down[0]:
                break
            folds *= 2
    return folds


def _height(cell: int, rows: int, row_length: int, columns: int, traits: Traits) -> int:
    """How many of the `rows` make a run, when `columns` results have `row_length` elements in each."""
    steps = groups_of(row_length, traits.row_lanes) if cell == BUNDLES else 1
    streams = _STREAMS * (2 if traits.state_bytes > 2 * traits.item_bytes or rows <= 2 * _STREAMS else 1)
    allowed = min(traits.depth // steps, 64 if cell <= 1 else _CELL_ELEMENTS // cell)
    wanted = max(streams, _NEAR_BYTES // (columns * row_length * traits.item_bytes))
    return groups_of(rows, groups_of(rows, max(1, min(allowed, wanted))))


def _even_share(columns: int, most: int, grain: int) -> int:
    """A tile's width: at most `most`, a multiple of `grain` unless it is all, and as even a share as that allows."""
    count = groups_of(columns, most // grain * grain)
    count = count if count > 8 else _power_of_two(2 * count - 1)
    return min(columns, groups_of(groups_of(columns, count), grain) * grain)


def _across(
    kept: list[Axis], folded: list[Axis], cell: int, channels: int, start: Axis, traits: Traits
) -> tuple[Header, list[int]]:
    """As `_along`."""
    elements, unit = volume(folded), [1, 1, 0] + [0] * (len(kept[0]) - 3)
    lanes = traits.bundle_size if cell == BUNDLES else traits.column_lanes
    row = unit if cell == 1 else folded.pop()
    # Runs go down the innermost axis, unless it is so short that they would do little but update their totals.
    level = _longest(folded) if folded and traits.commutative and folded[-1][0] < _STREAMS else len(folded) - 1
    down = take(folded, level) if folded else unit
    folds = 1 if channels > 1 else _folds(kept[-1], down, lanes, traits)
    place = len(kept) - 1
    meagre = (kept[-1][0] * folds < 8 and down[0] <= 32) or (kept[-1][0] < 8 and kept[-1][0] * elements <= 128)
    if cell <= 1 and meagre and kept[_longest(kept)][0] >= 16:
        place, folds = _longest(kept), 1  # gathering full vectors beats nearly empty ones, and a tile's fixed cost
    across, beside = kept[place], volume(kept[place + 1 :])

    rows, leftover_rows = down[0] // folds, down[0] % folds
    height = _height(cell, rows, row[0], across[0] * folds, traits)
    lookahead = PREFETCH_BYTES if cell > 1 or height == 1 else 512
    if cell == 1 and 0 < height * folds * down[3] <= 2 * _NEAR_BYTES:
        lookahead = max(PREFETCH_BYTES, height * folds * down[3])
    folded.insert(max(0, level), [groups_of(rows, height) + min(1, leftover_rows), 0, height] + unit[3:])
    lines = volume(folded)

    result_bytes = elements * traits.item_bytes
    tile = across[0]
    if folds == 1:
        # Tiles hold whole pixels, and the lanes that are left over after them need totals too.
        grain, spare = (lanes, 0) if channels == 1 else (4 * channels, lanes)
        most = _TILE_ROW_BYTES // (row[0] * traits.item_bytes)
        if lines == 1 and beside == 1:
            most = _task_bytes(traits) // result_bytes
        if lines > 1 or _is_large(cell, height, row[0], traits):
            most = min(most, traits.tile_capacity - spare)
        most = max(grain, most // beside)
        if volume(kept) <= most and elements < 2 * _PIECE_ROWS and across[0] * result_bytes >= 4 * _task_bytes(traits):
            most = max(grain, across[0] // 2)  # too few rows for pieces, so threads share the columns
        tile = _even_share(across[0], most, grain)
    kept[place] = [groups_of(across[0], tile), across[1] * tile, tile] + _scaled(across, tile)
    tiles, tile_bytes = volume(kept), tile * result_bytes

    room = _PARTIAL_BYTES // (tiles * tile * traits.state_bytes)
    deep = elements // (folds * _PIECE_ROWS)
    wanted = _power_of_two(
        min(tile_bytes // _task_bytes(traits), max(deep // 4, min(deep, 8 // tiles)), room, _MOST_PIECES)
    )
    if tiles >= 32 and tile_bytes <= 64 * _task_bytes(traits):
        wanted = 1
    lines_per_piece = groups_of(lines, wanted)
    per_task, pieces = max(1, _task_bytes(traits) // tile_bytes), groups_of(lines, lines_per_piece)
    header = Header(
        elements=elements, columns=across[0], output_stride=across[1], output_offset=start[1],
        tile=tile, tiles=tiles, tiles_per_task=per_task, pieces=pieces, lines=lines, lines_per_piece=lines_per_piece,
        length=row[0], spacing=folds, cuts=1, cut_length=1,
        rows=rows, height=height, folds=folds, leftover_rows=leftover_rows, lookahead=lookahead,
    )  # fmt: skip
    return header, (across if cell == 1 else row)[3:] + _scaled(down, folds) + across[3:]
