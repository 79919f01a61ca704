"""Which calls the stencil kernel takes, and how they are cut into bands of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels.elements import Element
from kernels.odometer import groups_of
from kernels.vector import CACHE_LINE
from kernels.window.folds import Fold
from kernels.window.program import MODES, Sweep
from kernels.window.tiling import long_axis

# These bound the set of kernels. Past them, passes over a tile are as fast.
_LONGEST_SIDE, _DEEPEST, _LONGEST_STRIDE, _WIDEST_GAP, _MOST_LOADS = 7, 5, 7, 4, 5
_LONGEST_IN_TWO_LOADS, _MANY_ROWS = 11, 32  # the longest side on a long walk that needs only two vectors of each row
_LONGEST_PAIRED = 5  # up to this side, two registers of results a step gain 10-20%, unless one fills a cache line
_MOST_UNROLLED = 18  # loads in the loop, for the sake of the time to compile it
_WIDEST_SPAN = 1024  # cells along a row, all of which are copied at the corners of x
_LONGEST_ROW, _FEWEST_ROWS = 1 << 16, 3
_BAND_BYTES, _TASK_BYTES = 16 << 10, 64 << 10
_BAND_WINDOWS = 6  # a band rereads the rows that it shares with the one before
_CROWDED_BAND_WINDOWS = 2  # up to twice as fast on rows of 4 KB
_PREFETCH_BYTES = 256
_PAGE = 4096
_NARROW_BYTES = 8  # rows as short as this leave most lanes idle


class Shape(NamedTuple):
    """What is compiled in."""

    depth: int  # the window's three sides
    height: int
    width: int
    down: int  # the strides from row to row, and along a row
    along: int
    gap: int | None  # between a window's cells in a row; None if it is wide, and known only at run time
    parts: int  # vectors loaded from a row: consecutive ones, or with no `gap`, one for each of the window's columns
    repeats: bool  # whether padding repeats cells of x
    lanes: int  # results in a step


class Walk(NamedTuple):
    """The head of the program. The `Sweep`s of the depth, the height and the row follow it."""

    stopped: Any  # unused, as tasks are short
    bands: Any
    task_bands: Any
    slice_bands: Any
    band_rows: Any
    batch_stride: Any
    reach: Any  # the cells from the start of the first part to the end of the last
    readable: Any  # the number of byte offsets in x from which that many cells can be read
    prefetch: Any  # bytes ahead in x
    prefetch_results: Any
    mode: Any
    unit: Any  # the channels of a pixel, if they have become part of the row
    table_size: Any  # room in each of the two tables of rows' offsets, which start the scratch memory
    scratch_bytes: Any


def _as_slices(sweeps: Sequence[Sweep]) -> tuple[Sweep, ...]:
    """The sweeps as (batch, depth, height, row), or as more than four if they do not fit."""
    *outer, row = sweeps
    is_pixel = row.is_plain and len(outer) > 1 and outer[-1].x_stride == row.length * row.x_stride
    if is_pixel and outer[-1].stride == 1 and outer[-1].span * row.length <= _WIDEST_SPAN:
        pixels, unit = outer.pop(), row.length  # channels become part of the row, as a dilation
        row = Sweep(
            pixels.length * unit, row.x_stride, pixels.window, 1, pixels.dilation * unit, pixels.before * unit,
            pixels.outputs * unit,
        )  # fmt: skip
    single = Sweep.plain(1, 0)
    height = outer.pop() if outer else single
    depth = outer.pop() if outer and (len(outer) > 1 or not outer[-1].is_plain) else single
    return *(outer or [single]), depth, height, row


def _dense_bytes(sweeps: Sequence[Sweep], size: int) -> int:
    """The bytes from x's first element to the end of its last, or 0 if it is not safe to read all of them."""
    end = size
    for sweep in reversed(sweeps):
        if sweep.length == 0 or (sweep.length > 1 and not 0 < sweep.x_stride < end + _PAGE):
            return 0
        end += (sweep.length - 1) * sweep.x_stride
    return end


def _crowds_cache(pitch: int) -> bool:
    """Whether rows this many bytes apart fall in the same few sets of the first-level cache."""
    period, slack = _PAGE // 2, CACHE_LINE // 8
    return pitch > slack and (pitch + slack) % period <= 2 * slack


@dataclass(frozen=True)
class Bands:
    """How a call with a small window is carried out."""

    shape: Shape
    walk: Walk
    sweeps: tuple[Sweep, ...]
    work_bytes: int

    @staticmethod
    def of(
        sweeps: Sequence[Sweep], mode: str, element: Element, result: Element, fold: Fold, lanes: int
    ) -> "Bands | None":
        """The bands for merged `sweeps`, if the stencil kernel suits them."""
        if max([sweep.window for sweep in sweeps]) > _LONGEST_IN_TWO_LOADS:
            return None
        is_narrow = sweeps[-1].length * fold.size <= _NARROW_BYTES or (mode != "constant" and sweeps[-1].padding)
        if is_narrow and long_axis(sweeps, fold, lanes) < len(sweeps) - 1:
            return None
        *outer, batch, depth, height, row = slices = _as_slices(sweeps)
        size, cells, planes = element.size, row.extent(row.outputs), fold.planes
        gap = row.dilation if row.dilation <= _WIDEST_GAP else None
        is_light = row.stride == depth.window == planes == 1 and max(height.window, row.window) <= _LONGEST_PAIRED
        if gap and is_light and 2 * groups_of(row.outputs, 2 * lanes) <= 1.1 * groups_of(row.outputs, lanes):
            lanes *= 2 if lanes * fold.size < CACHE_LINE else 1
        parts = groups_of(min(cells, row.extent(lanes)), lanes) if gap else row.window
        repeats = mode != "constant" and any(sweep.padding for sweep in sweeps)
        shape = Shape(depth.window, height.window, row.window, height.stride, row.stride, gap, parts, repeats, lanes)
        end = _dense_bytes(slices, size)
        longest = _LONGEST_IN_TWO_LOADS if parts <= 2 and height.outputs >= _MANY_ROWS else _LONGEST_SIDE
        if (
            outer
            or not (end and batch.is_plain and row.x_stride == size and height.dilation == 1)
            or (row.stride > 1 and row.dilation > 1)
            or (repeats and not gap)
            or max(shape.height, shape.width) > longest
            or max(shape.down, shape.along) > _LONGEST_STRIDE
            or row.span > _WIDEST_SPAN
            or shape.depth > _DEEPEST
            or max(1, depth.window // depth.stride) * parts > _MOST_LOADS
            or depth.window * min(height.window, height.stride) * parts * planes > _MOST_UNROLLED
            or (height.outputs < _FEWEST_ROWS and row.outputs > lanes)
            or max(cells, row.length) > _LONGEST_ROW
        ):
            return None
        row_bytes = max((cells + lanes) * size * height.stride * depth.window, row.outputs * result.size)
        crowded = _crowds_cache(height.x_stride) or _crowds_cache(row.outputs * result.size)
        windows = _CROWDED_BAND_WINDOWS if crowded else _BAND_WINDOWS
        rows = max(_BAND_BYTES // row_bytes, windows * (height.window - height.stride) // height.stride, 4)
        rows = groups_of(height.outputs, groups_of(height.outputs, rows))
        slice_bands = groups_of(height.outputs, rows)
        bands = batch.length * depth.outputs * slice_bands
        reach = parts * lanes if gap else row.span - 1 + lanes
        if max(row.length * size, row.outputs * result.size) > 4 * _PREFETCH_BYTES:  # in the row, past any load
            prefetch = _PREFETCH_BYTES + (0 if gap else (row.span - 1) * size), _PREFETCH_BYTES // result.size
        else:  # in the next band
            ahead = max(rows, groups_of(8 * _PREFETCH_BYTES, row.length * size * height.stride))
            prefetch = ahead * height.stride * height.x_stride, ahead * row.outputs
        extent, unit = height.extent(rows), 1 if row == sweeps[-1] else sweeps[-1].length
        scratch_bytes = (
            groups_of(extent * (2 * 8 + depth.window * reach * size) + lanes * size, CACHE_LINE) * CACHE_LINE
        )
        walk = Walk(
            0, bands, groups_of(_TASK_BYTES, rows * row_bytes), slice_bands, rows, batch.x_stride, reach,
            end - reach * size + 1, *prefetch, MODES.index(mode), unit, extent, scratch_bytes,
        )  # fmt: skip
        return Bands(shape, walk, (depth, height, row), 3 * bands * rows * row_bytes)

    @property
    def tasks(self) -> int:
        """How many tasks the bands make."""
        return groups_of(self.walk.bands, self.walk.task_bands)

    @property
    def scratch_bytes(self) -> int:
        """Scratch memory for each worker."""
        return int(self.walk.scratch_bytes)

    @cached_property
    def program(self) -> NDArray[np.int64]:
        """What the kernel reads."""
        return np.array([field for record in (self.walk, *self.sweeps) for field in record], np.int64)
