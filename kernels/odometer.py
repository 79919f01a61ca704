"""Walking any number of axes in a kernel, from a table that says what a step along each one adds."""

from collections.abc import Iterator
from typing import Any

from kernels.vector import Operand, Pointer, Value, Var, loop, minimum, repeat, when

Axis = list[int]  # its length, then what one step adds to each of the walk's counters


def groups_of(count: int, size: int) -> int:
    """How many groups of `size` cover `count`."""
    return -(-count // size)


def rounded_length(length: int) -> int:
    """At most a quarter more. Planning takes longer than a small call does, so like lengths share a plan."""
    step = 1 << max(0, length.bit_length() - 3)
    return groups_of(length, step) * step


def with_length(table: Any, length: int) -> Any:
    """A copy of a kernel's table, as an array, for a shorter `length`: the table's first word."""
    own = table.copy()
    own[0] = length
    return own


def table_of(axes: list[Axis], counters: int) -> list[int]:
    """The table for `axes`, which are given outermost first."""
    table = [max(1, len(axes))]
    for index in range(len(axes) - 1, -1, -1):
        table.extend(axes[index])
    if not axes:
        table.extend([1] + [0] * counters)
    return table


def volume(axes: list[Axis]) -> int:
    """How many places the axes have."""
    places = 1
    for axis in axes:
        places *= axis[0]
    return places


def coalesced(axes: list[Axis]) -> list[Axis]:
    """The same walk over as few axes as possible."""
    merged = axes[:0]
    for axis in axes:
        joins = len(merged) > 0
        for counter in range(1, len(axis)):
            joins = joins and merged[-1][counter] == axis[0] * axis[counter]
        if axis[0] != 1 and joins:
            merged[-1] = [merged[-1][0] * axis[0]] + axis[1:]
        elif axis[0] != 1:
            merged.append(axis)
    return merged


def take(axes: list[Axis], index: int) -> Axis:
    """`axes.pop(index)`, which in Numba leaves a stale reference behind for the next `append` to free."""
    axis = axes[index]
    for place in range(index, len(axes) - 1):
        axes[place] = axes[place + 1]
    axes.pop()
    return axis


def turn_forward(axes: list[Axis], lead: int, start: Axis) -> None:
    """Reverse each axis whose item at `lead` is negative, so that it may join its neighbours and needs no shuffles.

    The counters at the far ends, where the walk then begins, are added to `start`.
    """
    for axis in axes:
        if axis[lead] < 0:
            for counter in range(1, len(axis)):
                start[counter] += (axis[0] - 1) * axis[counter]
                axis[counter] *= -1


def memory_order(strides: list[int]) -> list[int]:
    """The indices of axes from the longest stride to the shortest. Broadcast axes come first, and ties keep order."""
    order = strides[:0]
    for axis, stride in enumerate(strides):
        place = len(order)
        while place > 0 and strides[order[place - 1]] != 0 and not 0 < abs(stride) <= abs(strides[order[place - 1]]):
            place -= 1
        order.insert(place, axis)
    return order


def dense_steps(shape: list[int], strides: list[int]) -> list[int]:
    """The strides, in elements, of a dense array that is laid out like one with these `strides`."""
    steps, order, step = list(shape), memory_order(strides), 1
    for place in range(len(order) - 1, -1, -1):
        steps[order[place]] = step
        step *= max(1, shape[order[place]])
    return steps


def end_of(table: Pointer, counters: int) -> Pointer:
    """What follows a table."""
    return table + (table[0] * (counters + 1) + 1)


def walk(table: Pointer, counters: int, first: Operand, stop: Value) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over the places from `first` to `stop`, in C order, giving each one's number and its counters."""
    row = counters + 1
    rank, length, steps = table[0], table[1], [table[2 + counter] for counter in range(counters)]
    place = Var(first)
    with repeat() as leave_if:
        start = place.value
        leave_if(start >= stop)
        inner, totals = Var(start), Var((0,) * counters)
        with when(start >= length):
            inner.value, outer = start % length, Var(start // length)
            for axis in loop(1, rank):
                entry = table + (axis * row + 1)
                index = outer.value % entry[0]
                totals.value = tuple(total + index * entry[1 + at] for at, total in enumerate(totals.value))
                outer.value //= entry[0]
        place.value = minimum(stop, start + length - inner.value)
        line_start, bases = start - inner.value, totals.value
        for number in loop(start, place.value):
            yield number, [base + (number - line_start) * step for base, step in zip(bases, steps, strict=True)]
