"""How a rolling call is cut into lanes and tasks. These functions keep to the Python that Numba can compile.

`shape` and `strides` (in bytes) are those of a non-empty `x`, with its axes in the result's memory order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_INTERLEAVED = 12  # with more columns than this, lanes are better spent on the columns than on stretches of them
_MOST_PICKED = 7  # the same, where rows do not follow on from each other and so are read an element at a time
_STRIP_BYTES = 1024  # of each row: enough for the prefetcher, while a tile's rows stay in the second-level cache
_TILE_VECTORS = 192  # so that a tile's input and results share the first-level cache
_KEPT_BYTES = 256 << 10  # a tile grows to hold a block up to this size, which is then transposed only once
_SEGMENT_WINDOWS = 6  # a segment rereads one window before its start
_SEGMENT_ELEMENTS = 2048
_START_ROWS = 24  # what starting a segment costs
_PACKED_BYTES, _PACKED_VECTORS = 128, 128  # series no longer than this share a lane, up to this many elements
_SMALLEST_TASK, _LARGEST_TASK = 4096, 32768  # elements, unless one group of segments has more
_SLACK_VECTORS = 16


class Geometry(NamedTuple):
    """The head of a plan. After it come (size, x's stride, result's step) for each of the `outer_axes`, inner first."""

    tasks: Any
    scratch_bytes: Any  # for each worker
    length: Any  # of the rolling axis
    row_stride: Any  # x's, along that axis
    row_step: Any  # the result's, in elements
    columns: Any  # the elements after that axis that lie evenly spaced, and are taken as one axis
    column_stride: Any
    window: Any
    ahead: Any  # how far a window reaches past its own position
    min_count: Any
    segments: Any  # stretches of the axis, which are worked on independently
    segment_rows: Any
    period: Any  # if not 0, short series of this length lie end to end along the axis, a few to a segment
    strips: Any
    strip_columns: Any
    units: Any  # segments of strips, over all outer positions
    task_units: Any
    tile_rows: Any
    tile_vectors: Any  # room for a tile, slack included
    outer_axes: Any


HEAD = len(Geometry._fields)


def divide_up(count: int, size: int) -> int:
    """How many groups of `size` cover `count`."""
    return (count + size - 1) // size


def find_columns(shape: Sequence[int], strides: Sequence[int], axis: int) -> tuple[int, int, int, bool]:
    """(first axis of the columns, their number, their stride, whether lanes should hold stretches of the rolling axis).

    The last two pick the kernel: its `Access` and `along`.
    """
    first, columns, stride = len(shape), 1, strides[axis]
    while first > axis + 1 and (shape[first - 1] == 1 or columns == 1 or strides[first - 1] == stride * columns):
        first -= 1
        if columns == 1 and shape[first] > 1:
            stride = strides[first]
        columns *= shape[first]
    most = MOST_INTERLEAVED if strides[axis] == stride * columns else _MOST_PICKED
    return first, columns, stride, first == axis + 1 and columns <= most


def counts_values(length: int, window: int, min_count: int) -> bool:
    """Whether the kernel must count values. If not, every window needs all of its own, and a NaN may simply spread."""
    return min_count < window or window > length


def cut_segments(series: int, length: int, window: int, columns: int, together: int) -> int:
    """How many rows each segment gets, when `together` segments are worked on at once."""
    shortest = max(_SEGMENT_WINDOWS * window, _SEGMENT_ELEMENTS // columns, 64)
    fewest = divide_up(series * divide_up(length, shortest), together)
    rows, least = length, -1
    for groups in range(fewest, fewest + 4):  # one of these leaves few lanes idle
        tried = divide_up(length, max(1, groups * together // series))
        # Large calls are shared among threads, which mostly come in pairs.
        turns = groups + groups % 2 if series * length * columns >= 2 * _SMALLEST_TASK else groups
        cost = turns * (tried + window // 2 + _START_ROWS)
        if least < 0 or cost < least:
            rows, least = tried, cost
    # An odd number of cache lines apart, lanes do not compete for the same sets of the cache.
    return min(length, (divide_up(rows, 16) | 1) * 16) if rows > 256 else rows


def make_plan(
    shape: Sequence[int],
    strides: Sequence[int],
    axis: int,
    window: int,
    min_count: int,
    center: bool,
    lanes: int,
    vector_bytes: int,
    chunk: int,
    total_registers: int,
) -> NDArray[np.int64]:
    """The kernel's plan. The last four arguments describe the target and the `Statistic`."""
    first, columns, column_stride, along = find_columns(shape, strides, axis)
    length = shape[axis]
    ahead = (window - 1) // 2 if center else 0
    window = min(window - 1 - ahead, length - 1) + 1 + min(ahead, length - 1)
    ahead = min(ahead, length - 1)

    plan = np.zeros(HEAD + 3 * len(shape), np.int64)
    end, series, step, row_step = HEAD, 1, columns, columns
    for other in range(first - 1, -1, -1):
        if other == axis:
            row_step = step
        elif shape[other] > 1:
            series *= shape[other]
            if end > HEAD and strides[other] == plan[end - 3] * plan[end - 2] and step == plan[end - 3] * plan[end - 1]:
                plan[end - 3] *= shape[other]
            else:
                plan[end], plan[end + 1], plan[end + 2] = shape[other], strides[other], step
                end += 3
        step *= shape[other]

    if along:
        strips, strip_columns, width, together = 1, columns, columns, lanes
    else:
        vectors = divide_up(columns, lanes)
        width = divide_up(vectors, divide_up(vectors * vector_bytes, _STRIP_BYTES))
        strips, strip_columns, together = divide_up(vectors, width), min(columns, width * lanes), 1
    is_dense = end == HEAD + 3 and plan[HEAD + 1] == length * strides[axis]
    if along and is_dense and length * columns * vector_bytes <= _PACKED_BYTES * lanes:
        packed = min(_PACKED_VECTORS // (length * columns), divide_up(series, lanes))
        period, segment_rows, width, tile_rows = length, packed * length, packed * columns, length + window
        length, series, end = series * length, 1, HEAD
    else:
        period, segment_rows = 0, cut_segments(series * strips, length, window, width, together)
        tile_rows = max(2, _TILE_VECTORS // width // chunk) * chunk
        if along and window * width * vector_bytes <= _KEPT_BYTES:
            tile_rows = max(tile_rows, window)
    segments = divide_up(length, segment_rows)
    units = series * strips * segments
    task_elements = min(max(step // 16, _SMALLEST_TASK), _LARGEST_TASK)
    task_units = divide_up(task_elements, together * segment_rows * strip_columns) * together
    tile_vectors = tile_rows * width + _SLACK_VECTORS
    scratch_vectors = 5 * tile_vectors + (divide_up(window, chunk) + 1) * width * total_registers
    head = Geometry(
        divide_up(units, task_units), divide_up(scratch_vectors * vector_bytes, 64) * 64, length, strides[axis],
        row_step, columns, column_stride, window, ahead, min_count, segments, segment_rows, period, strips,
        strip_columns, units, task_units, tile_rows, tile_vectors, (end - HEAD) // 3,
    )  # fmt: skip
    for field in range(HEAD):
        plan[field] = head[field]
    return plan
