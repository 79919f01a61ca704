"""Positions that cut an axis into segments.

`check_offsets` runs first if a refusal must leave an output as it was. Other kernels still test what they read here,
because another thread could change it in between.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from kernels.elements import INT64
from kernels.jit.routine import Task
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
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
    def read(task: Task, accesses: Sequence[Access], addresses: Sequence[Value]) -> tuple[Offsets, Offsets]:
        """The starts and the ends, from two arrays or from one in which each segment ends where the next starts.

        It takes the number of segments, and each array's stride.
        """
        segments = task.integer()
        lines = [
            Line(Pointer.at(address, access.element), access, task.integer())
            for access, address in zip(accesses, addresses, strict=True)
        ]
        return Offsets(lines[0], segments), Offsets(lines[1] if lines[1:] else lines[0] + 1, segments)

    def load(self, first: Operand, lanes: int = 1, count: Value | None = None) -> Value:
        """Like `Pointer.load`."""
        return convert((self.line + first).load(lanes, count), INT64)

    __getitem__ = load

    def check_cover(self, length: Value) -> None:
        """Give INVALID unless these run from 0 to `length`."""
        with when((self[0] != 0) | (self[self.segments] != length), likely=False):
            give(INVALID)

    def segment_at(self, position: Value) -> Value:
        """The last segment that starts at or before `position`; 0 if there is none."""
        first, count = Var(0), Var(self.segments)
        with repeat() as leave_if:
            leave_if(count.value <= 1)
            half = count.value >> 1
            first.value += select(self[first.value + half] <= position, half, 0)
            count.value -= half
        return first.value


def misfits(start: Value, end: Value, length: Value) -> Value:
    """Negative unless 0 <= start <= end <= length."""
    return start | end | (end - start) | (length - end)


def check_offsets(task: Task, accesses: tuple[Access, ...]) -> None:
    """Give INVALID unless 0 <= start <= end <= length for each segment, and SOME_EMPTY if one has no elements.

    Arguments: each array, the length, and what `Offsets.read` takes. With two arrays, an int64 follows that counts the
    segments' elements. With one, the segments must cover the whole length.
    """
    addresses, length = task.integers(len(accesses)), task.integer()
    starts, ends = Offsets.read(task, accesses, addresses)
    if len(accesses) == 1:
        starts.check_cover(length)
    first, lanes = task.index * CHECKED_BY_A_TASK, lanes_of(INT64)
    invalid, empty, covered = (Var(constant(0, INT64, lanes)) for _ in range(3))  # two in their sign bits
    for at, count in vectors(minimum(CHECKED_BY_A_TASK, starts.segments - first), lanes):
        start, end = (side.load(first + at, lanes, count) for side in (starts, ends))
        size = end - start
        invalid.value |= misfits(start, end, length)
        empty.value |= size - 1 if count is None else select(first_lanes(count, lanes, INT64), size - 1, 0)
        covered.value += size
    if len(accesses) > 1:
        atomics.update("add", task.pointer(), fold_lanes(covered.value, operator.add))
    give(select(any_lane(invalid.value < 0), INVALID, 0) | select(any_lane(empty.value < 0), SOME_EMPTY, 0))
