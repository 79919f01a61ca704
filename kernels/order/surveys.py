"""Passes that look at the input to choose how it is sorted."""

from collections.abc import Callable

from kernels.elements import INT64, UINT64
from kernels.jit.routine import Task
from kernels.order.orderings import Natural, Ordering
from kernels.vector import (
    Access,
    Line,
    Operand,
    Value,
    Var,
    any_lane,
    as_value,
    convert,
    first_set,
    fold_lanes,
    give,
    lanes_of,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    spread,
    when,
)

NOT_SORTED, NOT_REVERSED = 1, 2


def read_line(task: Task, access: Access) -> Line:
    """The next two arguments: an array and its stride."""
    return Line(task.pointer(access.element), access, task.integer())


def read_chunk(task: Task, access: Access) -> tuple[Line, Value, Value]:
    """From the arguments (x, stride, length, chunk length): this task's elements, their start and their count."""
    x, (length, chunk) = read_line(task, access), task.integers(2)
    start = task.index * chunk
    return x + start, start, minimum(chunk, length - start)


def find(start: Operand, stop: Value, lanes: int, holds: Callable[[Value, int], Value]) -> Value:
    """The first position from `start` where the mask `holds(position, lanes)` is set; at least `stop` if none is."""
    at, end = Var(as_value(start)), Var(stop)
    for step in (lanes, 1):
        with repeat() as leave_if:
            leave_if(at.value + step > end.value)
            mask = holds(at.value, step)
            with when(any_lane(mask)):
                end.value = at.value + first_set(mask)
                at.value = end.value - step
            at.value += step
    return at.value


def breaks_trend(x: Line, start: Value, stop: Value, ordering: Ordering, *, falling: bool = False) -> Value:
    """Whether an element from `start` to `stop` comes before its predecessor; with `falling`, whether one does not."""

    def breaks(at: Value, lanes: int) -> Value:
        falls = ordering.before((x + at).load(lanes), (x + (at - 1)).load(lanes))
        return ~falls if falling else falls

    return find(maximum(start, 1), stop, ordering.lanes, breaks) < stop


def trend(task: Task, ordering: Ordering, access: Access) -> None:
    """(chunks) -> NOT_SORTED | NOT_REVERSED. It stops at the first evidence, so shuffled input costs nothing."""
    x, start, count = read_chunk(task, access)
    unsorted, unreversed = (
        breaks_trend(x + -start, start, start + count, ordering, falling=falling) for falling in (False, True)
    )
    give(select(unsorted, NOT_SORTED, 0) | select(unreversed, NOT_REVERSED, 0))


def key_span(x: Line, count: Value, ordering: Natural) -> tuple[Value, Value, Value]:
    """As int64: the least key, the greatest, and the bits in which any two differ."""
    first = ordering.key(x.load())

    def merge(left: tuple[Value, ...], right: tuple[Value, ...]) -> tuple[Value, ...]:
        return minimum(left[0], right[0]), maximum(left[1], right[1]), left[2] | right[2]

    span: tuple[Value, ...] = (first, first, first ^ first)
    done = as_value(0)
    for lanes in (2 * lanes_of(ordering.element), 1):
        seen, stop = Var(spread(span, lanes)), count & -lanes
        for at in loop(done, stop, lanes):
            keys = ordering.key((x + at).load(lanes))
            seen.value = merge(seen.value, (keys, keys, keys ^ first))
        span, done = fold_lanes(seen.value, merge), stop
    return convert(span[0], INT64), convert(span[1], INT64), convert(span[2], UINT64).view(INT64)


def spans(task: Task, ordering: Natural, access: Access) -> None:
    """(chunks, int64 table): the `key_span` of each chunk, as a row of the table."""
    x, _, count = read_chunk(task, access)
    row = task.pointer() + 3 * task.index
    for column, word in enumerate(key_span(x, count, ordering)):
        row[column] = word
