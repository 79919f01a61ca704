"""Positions that cut an axis into segments.

`check_offsets` runs first, for the sake of a clear error. Other kernels still bound what they read here, because
another thread could change it in between.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

from kernels.elements import INT64
from kernels.jit.routine import Task
from kernels.vector import (
    Access,
    Line,
    Operand,
    Value,
    Var,
    any_lane,
    atomics,
    constant,
    convert,
    first_lanes,
    fold_lanes,
    give,
    lanes_of,
    minimum,
    repeat,
    select,
    vectors,
    when,
)

CHECKED_BY_A_TASK = 1 << 15
INVALID, SOME_EMPTY = 1, 2


@dataclass(frozen=True, eq=False)
class Offsets:
    """Integers of any type and layout, read as int64."""

    line: Line
    segments: Value

    @staticmethod
    def read(task: Task, access: Access) -> Offsets:
        """Take three arguments: the array, the bytes between its elements, and the number of segments."""
        return Offsets(Line(task.pointer(access.element), access, task.integer()), task.integer())

    def load(self, first: Operand, lanes: int = 1, count: Value | None = None) -> Value:
        """Like `Pointer.load`."""
        return convert((self.line + first).load(lanes, count), INT64)

    __getitem__ = load

    def segment_at(self, position: Value) -> Value:
        """The last segment that starts at or before `position`; 0 if there is none."""
        first, count = Var(0), Var(self.segments)
        with repeat() as leave_if:
            leave_if(count.value <= 1)
            half = count.value >> 1
            first.value += select(self[first.value + half] <= position, half, 0)
            count.value -= half
        return first.value


def check_offsets(task: Task, start_access: Access, end_access: Access) -> None:
    """Give INVALID unless 0 <= start <= end <= length for each segment, and SOME_EMPTY if one has no elements.

    Arguments: the starts, the ends, the length, and the address of an int64 that counts the segments' elements, or 0.
    """
    starts, ends = Offsets.read(task, start_access), Offsets.read(task, end_access)
    length, counter = task.integer(), task.pointer()
    first, lanes = task.index * CHECKED_BY_A_TASK, lanes_of(INT64)
    invalid, empty, covered = (Var(constant(0, INT64, lanes)) for _ in range(3))  # two in their sign bits
    for at, count in vectors(minimum(CHECKED_BY_A_TASK, starts.segments - first), lanes):
        start, end = (side.load(first + at, lanes, count) for side in (starts, ends))
        size = end - start
        invalid.value |= start | end | size | (length - end)
        empty.value |= size - 1 if count is None else select(first_lanes(count, lanes, INT64), size - 1, 0)
        covered.value += size
    with when(counter.address != 0):
        atomics.update("add", counter, fold_lanes(covered.value, operator.add))
    give(select(any_lane(invalid.value < 0), INVALID, 0) | select(any_lane(empty.value < 0), SOME_EMPTY, 0))
