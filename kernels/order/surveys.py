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
    either,
    first_set,
    fold_lanes,
    give,
    intrinsic,
    iota,
    lanes_of,
    loop,
    mask_bits,
    maximum,
    minimum,
    repeat,
    select,
    slide,
    spread,
    vectors,
    when,
)

NOT_SORTED, NOT_REVERSED, HAS_TWINS = 1, 2, 4
_TWIN_PAIRS = 256  # of 32 distinct values, two of these pairs match 997 times in 1,000


def read_line(task: Task, access: Access) -> Line:
    """The next two arguments: an array and its stride."""
    return Line(task.pointer(access.element), access, task.integer())


def read_chunk(task: Task, access: Access) -> tuple[Line, Value, Value]:
    """From the arguments (x, stride, length, chunk length): this task's elements, their start and their count."""
    x, (length, chunk) = read_line(task, access), task.integers(2)
    start = task.index * chunk
    return x + start, start, minimum(chunk, length - start)


def count_lanes(mask: Value) -> Value:
    """How many lanes hold."""
    return intrinsic("ctpop", mask_bits(mask)).view(INT64)


def find(start: Operand, stop: Value, lanes: int, holds: Callable[[Value, int], Value]) -> Value:
    """The first position from `start` where the mask `holds(position, lanes)` is set; `stop` if none is."""
    at, found = Var(as_value(start)), Var(stop)
    for is_long in either(at.value + lanes <= stop):
        step = lanes if is_long else 1
        with repeat() as leave_if:
            leave_if(at.value >= stop)
            position = minimum(at.value, stop - step)  # the last vector is drawn back
            mask = holds(position, step)
            with when(any_lane(mask), likely=False):
                found.value, at.value = position + first_set(mask), stop
            at.value += step
    return found.value


def breaks_trend(x: Line, start: Value, stop: Value, ordering: Ordering, *, falling: bool = False) -> Value:
    """Whether an element from `start` to `stop` comes before its predecessor; with `falling`, whether one does not."""

    def breaks(at: Value, lanes: int) -> Value:
        falls = ordering.before((x + at).load(lanes), (x + (at - 1)).load(lanes))
        return ~falls if falling else falls

    return find(maximum(start, 1), stop, ordering.lanes, breaks) < stop


def follow_trend(task: Task, ordering: Ordering, access: Access, indexed: bool) -> None:
    """(chunks, out) -> NOT_SORTED | NOT_REVERSED | HAS_TWINS. `out` holds the result, unless the first two are given.

    It stops at the first evidence, so shuffled input costs nothing. Twins hint that there are few distinct values.
    """
    whole, (length, chunk) = read_line(task, access), task.integers(2)
    out, start = task.pointer(INT64 if indexed else ordering.element), task.index * chunk
    stop, lanes = minimum(start + chunk, length), lanes_of(out.type)
    for falling in (False, True):
        with when(~breaks_trend(whole, start, stop, ordering, falling=falling)):
            place = Line(out + (length - 1), Access(out.type, -1)) if falling else Line(out, Access(out.type))
            for at, left in vectors(stop - start, lanes):
                items = iota(lanes) + (start + at) if indexed else (whole + (start + at)).load(lanes, left)
                (place + (start + at)).store(items, left)
            give(NOT_SORTED if falling else NOT_REVERSED)
    if isinstance(ordering, Natural):
        twins, lanes = Var(0), lanes_of(ordering.element)
        for at in loop(0, select((start == 0) & (stop > _TWIN_PAIRS + lanes), _TWIN_PAIRS, 0), lanes):
            bits = (whole + at).load(lanes).view(ordering.element.signed)
            twins.value += count_lanes(bits == slide(bits, bits, 1))
        with when(twins.value >= 2):
            give(NOT_SORTED | NOT_REVERSED | HAS_TWINS)
    give(NOT_SORTED | NOT_REVERSED)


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
