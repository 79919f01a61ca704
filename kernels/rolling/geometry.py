"""How a rolling call is cut into lanes and tasks. These functions keep to the Python that Numba can compile.

`shape` and `strides` (in bytes) are those of a non-empty `x`, with its axes in the result's memory order.
"""

from typing import Any, NamedTuple

from kernels.odometer import Axis, coalesced, groups_of, table_of, volume
from kernels.vector import CACHE_LINE

# What a vector's lanes hold: neighbouring columns, stretches of the axis that lie far apart, or neighbours on the axis.
ACROSS, ALONG, STREAM = range(3)
UNPADDED = -1
COUNTERS = 4  # of a unit: its series' offset in x, its first column's in the result, its first row, its first column

_MOST_INTERLEAVED = 12  # with more columns than this, lanes are better spent on the columns than on stretches of them
_MOST_PICKED = 7  # the same, where rows do not follow on from each other and so are read an element at a time
_SHORTEST_STREAM = 192  # shorter series are mostly ends, and are better transposed
_STRIP_BYTES = 1024  # of each row: enough for the prefetcher, while a tile's rows stay in the second-level cache
_TILE_VECTORS = 192  # so that a tile's input and results share the first-level cache
_KEPT_BYTES = 256 << 10  # a tile grows to hold a block up to this size, which is then transposed only once
_SEGMENT_WINDOWS, _STREAM_WINDOWS = 6, 32  # a segment rereads one window before its start
_SEGMENT_ELEMENTS = 2048
_START_ROWS = 24  # what starting a segment costs
_PACKED_BYTES, _PACKED_VECTORS = 128, 128  # series no longer than this share a lane, up to this many elements
_SMALLEST_TASK, _LARGEST_TASK = 2048, 32768  # elements, unless one group of segments has more
ONE_SEGMENT = 2 * _SMALLEST_TASK  # a lone stream that is shorter than this has the same plan at any `length`
_SLACK_VECTORS = 16


class Traits(NamedTuple):
    """What planning needs to know of the target and the `Statistic`."""

    lanes: int
    vector_bytes: int
    chunk: int
    total_registers: int
    stream_lanes: int  # 0 if it cannot stream


class Windows(NamedTuple):
    """Where the windows lie, and what they need. The fields are as in `Geometry` and `Plan`."""

    window: int
    ahead: int
    min_count: int
    counted: bool
    cells: int
    mode: int


class Geometry(NamedTuple):
    """The head of a plan. After it comes the odometer's table of units, which are segments of strips of series."""

    stopped: Any  # see `is_stopped`
    scratch_bytes: Any  # for each worker
    length: Any  # of the rolling axis
    cells: Any  # that axis' length in x, which differs if it is padded
    mode: Any  # its index in `MODES`, or else UNPADDED
    row_stride: Any  # x's, along that axis
    row_step: Any  # the result's, in elements
    columns: Any  # the elements after that axis that lie evenly spaced, and are taken as one axis
    column_stride: Any
    window: Any
    ahead: Any  # how far a window reaches past its own position
    min_count: Any
    segment_rows: Any  # in a stretch of the axis, which is worked on independently
    period: Any  # if not 0, series of this length lie end to end along the axis
    strip_columns: Any
    units: Any
    task_units: Any
    tile_rows: Any
    tile_vectors: Any  # room for a tile, slack included


class Plan(NamedTuple):
    """Which kernel a call needs, and what that kernel reads."""

    method: int
    counted: bool  # whether values are counted; if not, every window needs all of its own, and a NaN may simply spread
    lane_stride: int
    tasks: int
    scratch_bytes: int
    words: list[int]


HEAD = len(Geometry._fields)


def _find_columns(shape: list[int], strides: list[int], axis: int) -> tuple[int, int, int]:
    """The first axis of the columns, their number and their stride."""
    first, columns, stride = len(shape), 1, strides[axis]
    while first > axis + 1 and (shape[first - 1] == 1 or columns == 1 or strides[first - 1] == stride * columns):
        first -= 1
        if columns == 1 and shape[first] > 1:
            stride = strides[first]
        columns *= shape[first]
    return first, columns, stride


def _cut_segments(series: int, length: int, window: int, columns: int, together: int) -> int:
    """How many rows each segment gets, when `together` segments are worked on at once."""
    shortest = max(_SEGMENT_WINDOWS * window, _SEGMENT_ELEMENTS // columns, 64)
    fewest = groups_of(series * groups_of(length, shortest), together)
    rows, least = length, -1
    for groups in range(fewest, fewest + 4):  # one of these leaves few lanes idle
        tried = groups_of(length, max(1, groups * together // series))
        # Large calls are shared among threads, which mostly come in pairs.
        turns = groups + groups % 2 if series * length * columns >= 2 * _SMALLEST_TASK else groups
        cost = turns * (tried + window // 2 + _START_ROWS)
        if least < 0 or cost < least:
            rows, least = tried, cost
    # An odd number of cache lines apart, lanes do not compete for the same sets of the cache.
    return min(length, (groups_of(rows, 16) | 1) * 16) if rows > 256 else rows


def _cut_stream(series: int, length: int, window: int, spared: int, task_elements: int) -> int:
    """How many rows each segment of a stream gets. Each rereads a window, of which the first is `spared` some."""
    size = series * length
    rows = max(4 * task_elements, min(_STREAM_WINDOWS * window, max(_SEGMENT_WINDOWS * window, size // 16)))
    segments = groups_of(length, rows)
    if series == 1 and length >= max(2 * window, ONE_SEGMENT):
        segments += segments % 2
    shared = length + spared if series == 1 and segments == 2 else length  # so that two threads finish together
    rows = groups_of(shared, segments * CACHE_LINE) * CACHE_LINE
    return max(rows, ONE_SEGMENT) if series == segments == 1 else min(rows, length)


def plan_rolling(
    shape: list[int], strides: list[int], axis: int, window: int, min_count: int, center: bool, traits: Traits
) -> Plan:
    """The plan for a call of `rolling`."""
    length, ahead = shape[axis], (window - 1) // 2 if center else 0
    counted = min_count < window or window > length
    window = min(window - 1 - ahead, length - 1) + 1 + min(ahead, length - 1)
    windows = Windows(window, min(ahead, length - 1), min_count, counted, length, UNPADDED)
    return plan_windows(shape, strides, axis, windows, traits)


def plan_windows(shape: list[int], strides: list[int], axis: int, windows: Windows, traits: Traits) -> Plan:
    """The plan for a result of this `shape`. `ALONG` cannot pad."""
    lanes, vector_bytes, chunk, total_registers, stream_lanes = traits
    window, ahead, min_count, counted, cells, mode = windows
    first, columns, column_stride = _find_columns(shape, strides, axis)
    length, row_stride = shape[axis], strides[axis]

    outer: list[Axis] = [[1, 0, 0, 0, 0]]
    size, row_step = columns, columns
    for other in range(first - 1, -1, -1):
        if other == axis:
            row_step = size
        else:
            outer.insert(0, [shape[other], strides[other], size, 0, 0])
        size *= shape[other]
    outer = coalesced(outer)
    series, task_elements = volume(outer), min(max(size // 16, _SMALLEST_TASK), _LARGEST_TASK)
    follow_on = len(outer) > 0 and outer[-1][1] == length * row_stride  # whether series lie end to end

    most_columns = _MOST_INTERLEAVED if row_stride == column_stride * columns else _MOST_PICKED
    method = ALONG if first == axis + 1 and columns <= most_columns else ACROSS
    is_endless = follow_on and not counted and mode == UNPADDED
    is_long = is_endless or series == 1 or length >= _SHORTEST_STREAM
    if mode != UNPADDED:
        method = STREAM if axis == len(shape) - 1 else ACROSS
    elif stream_lanes and method == ALONG and columns == 1 and is_long:
        method = STREAM

    strips, strip_columns, width, together, period = 1, columns, columns, lanes if method == ALONG else 1, 0
    if method == ACROSS:
        vectors = groups_of(columns, lanes)
        width = groups_of(vectors, groups_of(vectors * vector_bytes, _STRIP_BYTES))
        strips, strip_columns = groups_of(vectors, width), min(columns, width * lanes)
    if method == STREAM:
        if is_endless:
            period, length = length, length * outer.pop()[0]
        spared = window - 1 - ahead if mode == UNPADDED else 0
        segment_rows = _cut_stream(volume(outer), length, window, spared, task_elements)
        tile_rows = window // stream_lanes
        states = 2 * tile_rows + (4 * chunk if tile_rows > chunk else 0)  # each with a register for its count
        tile_vectors, registers = 0, stream_lanes // lanes
        totals = (groups_of(tile_rows, chunk) + 1) * total_registers * registers
        scratch_vectors = states * (registers + counted) + totals
    else:
        if (
            method == ALONG
            and follow_on
            and len(outer) == 1
            and length * columns * vector_bytes <= _PACKED_BYTES * lanes
        ):
            packed = min(_PACKED_VECTORS // (length * columns), groups_of(series, lanes))
            period, segment_rows, width, tile_rows = length, packed * length, packed * columns, length + window
            length *= outer.pop()[0]
        else:
            segment_rows = _cut_segments(series * strips, length, window, width, together)
            tile_rows = max(2, _TILE_VECTORS // width // chunk) * chunk
            if method == ALONG and window * width * vector_bytes <= _KEPT_BYTES:
                tile_rows = max(tile_rows, window)
        tile_vectors = tile_rows * width + _SLACK_VECTORS
        scratch_vectors = 5 * tile_vectors + (groups_of(window, chunk) + 1) * width * total_registers

    outer.append([groups_of(length, segment_rows), 0, 0, segment_rows, 0])
    outer.append([strips, 0, strip_columns, 0, strip_columns])
    units, task_units = volume(outer), groups_of(task_elements, together * segment_rows * strip_columns) * together
    scratch_bytes = groups_of(scratch_vectors * vector_bytes, CACHE_LINE) * CACHE_LINE
    head = Geometry(
        0, scratch_bytes, length, cells, mode, row_stride, row_step, columns, column_stride, window, ahead, min_count,
        segment_rows, period, strip_columns, units, task_units, tile_rows, tile_vectors,
    )  # fmt: skip
    words = list(head) + table_of(coalesced(outer), COUNTERS)
    return Plan(method, counted, column_stride, groups_of(units, task_units), scratch_bytes, words)
