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

    @staticmethod
    def read_both(task: Task, starts: Access, ends: Access | None) -> tuple[Offsets, Offsets]:
        """The segments' starts and their ends. Without `ends`, each ends where the next starts."""
        first = Offsets.read(task, starts)
        return first, Offsets.read(task, ends) if ends else Offsets(first.line + 1, first.segments)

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


def check_offsets(task: Task, start_access: Access, end_access: Access | None) -> None:
    """Give INVALID unless 0 <= start <= end <= length for each segment, and SOME_EMPTY if one has no elements.

    Arguments: the length, then what `Offsets.read_both` takes. With ends, an int64 follows that counts the segments'
    elements. Without, the segments must cover the whole length.
    """
    length = task.integer()
    starts, ends = Offsets.read_both(task, start_access, end_access)
    if not end_access:
        with when((starts[0] != 0) | (starts[starts.segments] != length)):
            give(INVALID)
    first, lanes = task.index * CHECKED_BY_A_TASK, lanes_of(INT64)
    invalid, empty, covered = (Var(constant(0, INT64, lanes)) for _ in range(3))  # two in their sign bits
    for at, count in vectors(minimum(CHECKED_BY_A_TASK, starts.segments - first), lanes):
        start, end = (side.load(first + at, lanes, count) for side in (starts, ends))
        size = end - start
        invalid.value |= start | end | size | (length - end)
        empty.value |= size - 1 if count is None else select(first_lanes(count, lanes, INT64), size - 1, 0)
        covered.value += size
    if end_access:
        atomics.update("add", task.pointer(), fold_lanes(covered.value, operator.add))
    give(select(any_lane(invalid.value < 0), INVALID, 0) | select(any_lane(empty.value < 0), SOME_EMPTY, 0))
