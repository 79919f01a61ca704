"""The `offsets` and `ends` arguments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, as_array
from dispatch.selection import Settings
from dispatch.threads import job
from kernels.elements import element_of
from kernels.jit.routine import Routine
from kernels.reduce.plan import groups_of
from kernels.segments.offsets import CHECKED_BY_A_TASK, INVALID, SOME_EMPTY, check_offsets
from kernels.vector import Access


class Segments(NamedTuple):
    """Segments that are known to lie inside their axis."""

    starts: Array
    ends: Array
    adjacent: bool  # whether each ends where the next starts, and together they cover the axis
    covered: int  # elements in all of them
    some_empty: bool

    @staticmethod
    def between(offsets: Array, length: int, *, some_empty: bool) -> "Segments":
        """The segments between valid `offsets`."""
        return Segments(offsets[:-1], offsets[1:], True, length, some_empty)


@lru_cache(maxsize=256)
def access_of(dtype: np.dtype[Any], stride: int) -> Access:
    """How a kernel reads an array of `dtype` whose lanes lie `stride` bytes apart."""
    return Access.of(element_of(dtype), stride, swapped=not dtype.isnative)


def _positions(value: Any, argument: str) -> Array:
    array = as_array(value, argument)
    if array.dtype.kind not in "iu":
        if array.size or isinstance(value, np.ndarray):
            raise TypeError(f"{argument} has type {array.dtype}, and must hold integers")
        array = array.astype(np.int64)  # an empty list
    if array.ndim != 1:
        raise ValueError(f"{argument} has shape {array.shape}, and must be 1-d")
    return array


@lru_cache(maxsize=1024)
def _checker(settings: Settings, segments: int, *layouts: Any) -> Callable[..., int]:
    routine = Routine(check_offsets, settings.target, (access_of(*layouts[:2]), access_of(*layouts[2:])))
    return job(routine, groups_of(segments, CHECKED_BY_A_TASK), 16 * segments, settings.threads).run


def _status(settings: Settings, starts: Array, ends: Array, length: int, covered: Array | int) -> int:
    count, start_stride, end_stride = len(starts), starts.strides[0], ends.strides[0]
    check = _checker(settings, count, starts.dtype, start_stride, ends.dtype, end_stride)
    status = check(starts, start_stride, count, ends, end_stride, count, length, covered)
    if status & INVALID:
        index = int(np.argmax((starts < 0) | (ends < starts) | (ends > length)))
        raise ValueError(
            f"offsets{' and ends' if isinstance(covered, np.ndarray) else ''} make segment {index} run from "
            f"{starts[index]} to {ends[index]}; each must run forward, between 0 and the axis length {length}"
        )
    return status


def checked_segments(settings: Settings, offsets: Any, ends: Any, length: int) -> Segments:
    """The segments that `offsets`, with or without `ends`, cut from an axis of this `length`."""
    offsets = _positions(offsets, "offsets")
    if ends is None:
        if not len(offsets) or offsets.item(0) != 0 or offsets.item(-1) != length:
            shown = np.array2string(offsets, threshold=8, separator=", ")
            raise ValueError(f"offsets={shown} must start at 0 and end at the axis length {length}, as in CSR")
        starts, ends = offsets[:-1], offsets[1:]
        return Segments(starts, ends, True, length, bool(_status(settings, starts, ends, length, 0) & SOME_EMPTY))
    ends, covered = _positions(ends, "ends"), np.zeros(1, np.int64)
    if len(ends) != len(offsets):
        raise ValueError(f"ends has {len(ends)} positions, and offsets has {len(offsets)} starts")
    status = _status(settings, offsets, ends, length, covered)
    return Segments(offsets, ends, False, max(0, covered.item()), bool(status & SOME_EMPTY))
