"""The `offsets` and `ends` arguments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, access_of, as_array
from dispatch.selection import Settings
from dispatch.threads import job
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.segments.offsets import CHECKED_BY_A_TASK, INVALID, SOME_EMPTY, check_offsets
from kernels.vector import Access


class Segments(NamedTuple):
    """Segments that are known to lie inside their axis."""

    offsets: Array
    ends: Array | None  # None if each ends where the next starts
    covered: int  # elements in all of them
    some_empty: bool

    def bounds(self) -> tuple[Array, Array]:
        """The starts and the ends."""
        return (self.offsets[:-1], self.offsets[1:]) if self.ends is None else (self.offsets, self.ends)

    def arguments(self) -> tuple[Any, ...]:
        """What `Offsets.read_both` takes."""
        offsets, ends = self.offsets, self.ends
        if ends is None:
            return offsets, offsets.strides[0], len(offsets) - 1
        return offsets, offsets.strides[0], len(offsets), ends, ends.strides[0], len(ends)


def as_positions(value: Any, argument: str) -> Array:
    """`value` as a 1-d array of integers."""
    array = as_array(value, argument)
    if array.dtype.kind not in "iu":
        if array.size or isinstance(value, np.ndarray):
            raise TypeError(f"{argument} has type {array.dtype}, and must hold integers")
        array = array.astype(np.int64)  # an empty list
    if array.ndim != 1:
        raise ValueError(f"{argument} has shape {array.shape}, and must be 1-d")
    return array


@lru_cache(maxsize=1024)
def checker(settings: Settings, segments: int, starts: Access, ends: Access | None) -> Callable[..., int]:
    """`check_offsets`, ready to run on this many segments."""
    routine, tasks = Routine(check_offsets, settings.target, (starts, ends)), groups_of(segments, CHECKED_BY_A_TASK)
    return job(routine, max(1, tasks), 16 * segments, settings.threads).run


def plain_cuts(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[int, int, Access] | None:
    """The number of segments, the stride and the access of such an array, or None if it cannot be offsets."""
    if dtype.kind not in "iu" or len(shape) != 1 or not shape[0]:
        return None
    return shape[0] - 1, strides[0], access_of(dtype, strides[0])


def _complaint(segments: Segments, length: int) -> str:
    offsets, (starts, ends) = segments.offsets, segments.bounds()
    if segments.ends is None and (not len(offsets) or offsets.item(0) != 0 or offsets.item(-1) != length):
        shown = np.array2string(offsets, threshold=8, separator=", ")
        return f"offsets={shown} must start at 0 and end at the axis length {length}, as in CSR"
    index = int(np.argmax((starts < 0) | (ends < starts) | (ends > length)))
    return (
        f"offsets{'' if segments.ends is None else ' and ends'} make segment {index} run from {starts[index]} to "
        f"{ends[index]}; each must run forward, between 0 and the axis length {length}"
    )


def checked_segments(settings: Settings, offsets: Any, ends: Any, length: int) -> Segments:
    """The segments that `offsets`, with or without `ends`, cut from an axis of this `length`."""
    offsets = as_positions(offsets, "offsets")
    count, stride, covered = len(offsets), offsets.strides[0], length
    access = access_of(offsets.dtype, stride)
    if ends is None:
        status = checker(settings, count - 1, access, None)(length, offsets, stride, count - 1) if count else INVALID
    else:
        ends, counter = as_positions(ends, "ends"), np.zeros(1, np.int64)
        if len(ends) != count:
            raise ValueError(f"ends has {len(ends)} positions, and offsets has {count} starts")
        check = checker(settings, count, access, access_of(ends.dtype, ends.strides[0]))
        status = check(length, offsets, stride, count, ends, ends.strides[0], count, counter)
        covered = max(0, counter.item())
    segments = Segments(offsets, ends, covered, bool(status & SOME_EMPTY))
    if status & INVALID:
        raise ValueError(_complaint(segments, length))
    return segments
