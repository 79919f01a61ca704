"""The `offsets` and `ends` arguments."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dispatch.arrays import Array, access_of, as_array
from dispatch.selection import Settings
from dispatch.threads import job
from kernels.jit.routine import Routine
from kernels.odometer import groups_of
from kernels.segments.offsets import CHECKED_BY_A_TASK, INVALID, SOME_EMPTY, check_offsets
from kernels.vector import Access

Layouts = tuple[tuple[np.dtype[Any], int], ...]  # the type and stride of `offsets`, and of `ends` if it is given


class Positions(NamedTuple):
    """Segments of an axis of this `length`, short of the values that say where they lie."""

    length: int
    segments: int
    layouts: Layouts

    @property
    def numbers(self) -> tuple[int, ...]:
        """What `Offsets.read` takes."""
        return self.segments, *[stride for _, stride in self.layouts]

    def checker(self, settings: Settings) -> Callable[[Array, Array], tuple[int, bool]]:
        """Given the first array and the last: about how many elements the segments hold, and whether one is empty.

        It raises unless they all lie inside the axis.
        """
        length, count, numbers, layouts = self.length, self.segments, self.numbers, self.layouts
        run = _check(settings, layouts, max(1, groups_of(count, CHECKED_BY_A_TASK)), 16 << count.bit_length() >> 1)
        stride, verdicts = numbers[1], {0: (length, False), SOME_EMPTY: (length, True)}

        def check_both(starts: Array, ends: Array) -> tuple[int, bool]:
            if (status := run(starts, ends, length, *numbers, counter := np.zeros(1, np.int64))) & INVALID:
                refuse((starts, ends), length)
            return 1 << counter.item().bit_length() >> 1, status == SOME_EMPTY  # rounded, so that calls share a plan

        if len(layouts) > 1:
            return check_both
        return lambda offsets, _: verdicts.get(run(offsets, length, count, stride)) or refuse((offsets,), length)


@lru_cache(maxsize=256)
def _check(settings: Settings, layouts: Layouts, tasks: int, work_bytes: int) -> Callable[..., int]:
    return job(
        Routine(check_offsets, settings.target, (accesses_of(layouts),)), tasks, work_bytes, settings.threads
    ).run


def accesses_of(layouts: Layouts) -> tuple[Access, ...]:
    """How a kernel reads each array."""
    return tuple(access_of(*layout) for layout in layouts)


def plain_offsets(length: int, segments: int) -> Positions:
    """Those of a contiguous array of int64."""
    return Positions(length, segments, ((np.dtype(np.int64), 8),))


def positions_in(offsets: Any, ends: Any, length: int) -> tuple[tuple[Array, ...], Positions]:
    """`offsets` and any `ends` as arrays, and how they cut an axis of this `length`."""
    arrays = (as_positions(offsets, "offsets"), *([] if ends is None else [as_positions(ends, "ends")]))
    count = len(arrays[0])
    if len(arrays[-1]) != count:
        raise ValueError(f"ends has {len(arrays[-1])} positions, and offsets has {count} starts")
    if ends is None and not count:
        refuse(arrays, length)
    layouts = tuple([(array.dtype, array.strides[0]) for array in arrays])
    return arrays, Positions(length, count - (ends is None), layouts)


def bounds_of(arrays: Sequence[Array]) -> Sequence[Array]:
    """The starts and the ends of the segments, from the arrays that `positions_in` gave."""
    return (arrays[0][:-1], arrays[0][1:]) if len(arrays) == 1 else arrays


def needs_converting(x: Any, cutter: Any) -> bool:
    """Whether a call should be made again with `x` and its offsets or keys as ndarrays, to be remembered."""
    return not (type(x) is type(cutter) is np.ndarray or isinstance(x, tuple))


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


def refuse(arrays: Sequence[Array], length: int) -> NoReturn:
    """Say what is wrong with the arrays that `positions_in` gave."""
    offsets, (starts, ends) = arrays[0], bounds_of(arrays)
    if len(arrays) == 1 and (not len(offsets) or offsets.item(0) != 0 or offsets.item(-1) != length):
        shown = np.array2string(offsets, threshold=8, separator=", ")
        raise ValueError(f"offsets={shown} must start at 0 and end at the axis length {length}, as in CSR")
    index = int(np.argmax((starts < 0) | (ends < starts) | (ends > length)))
    raise ValueError(
        f"offsets{' and ends' * (len(arrays) > 1)} make segment {index} run from {starts[index]} to "
        f"{ends[index]}; each must run forward, between 0 and the axis length {length}"
    )
