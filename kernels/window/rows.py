"""Moving rows between users' arrays and scratch memory. Scratch rows have a vector of slack after them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernels.elements import UINT8
from kernels.vector import (
    CACHE_LINE,
    Line,
    Operand,
    Pointer,
    Value,
    atomics,
    convert,
    either,
    lanes_of,
    loop,
    maximum,
    minimum,
    select,
    stack,
    when,
)

_STACK_BYTES = 32 << 10
ROWS_AHEAD = 4  # hardware does not see the jump from one row to the next coming, so kernels prefetch


def shared_bytes(size: int, workers: int) -> int:
    """How large a scratch array must be for each worker to have `size` bytes. A few come from the stack instead."""
    return 0 if size <= _STACK_BYTES else workers * size + CACHE_LINE


def own_scratch(scratch: Pointer, worker: Value, size: Value) -> Pointer:
    """A worker's `size` bytes, on a cache line boundary. `scratch` has `shared_bytes`."""
    shared = ((scratch.address + (CACHE_LINE - 1)) & -CACHE_LINE) + worker * size
    return Pointer.at(select(size <= _STACK_BYTES, stack(UINT8, _STACK_BYTES).address, shared), UINT8)


def is_stopped(plan: Pointer) -> Value:
    """Whether the caller has given up, and has set the first word of its `plan`. Long tasks keep asking."""
    return atomics.read(plan) != 0


def clamp(value: Value, low: Operand, high: Operand) -> Value:
    """The number from `low` to `high` that is nearest to `value`."""
    return maximum(minimum(value, high), low)


def copy_exactly(destination: Pointer, source: Pointer, count: Value) -> None:
    """Copy `count` elements and touch no others, in little code."""
    for is_long in either(count * source.type.size >= 16):
        step = 16 // source.type.size if is_long else 1
        for start in loop(0, count, step):
            index = minimum(start, count - step)
            (destination + index).store((source + index).load(step))


def cover(count: Value, lanes: int) -> Iterator[tuple[Value | int, Value | None]]:
    """Like `vectors`, for work that may be repeated: the last vector is drawn back, so only short rows are partial."""
    for long_enough in either(count >= lanes):
        if long_enough:
            last = count - lanes
            for start in loop(0, count, lanes):
                yield minimum(start, last), None
        else:
            with when(count > 0):
                yield 0, count


def copy_converted(destination: Pointer, source: Pointer, count: Value, ahead: Value) -> None:
    """Copy `count` elements out of scratch memory, if that is any, and prefetch `ahead` elements further on."""
    lanes = lanes_of(source.type)
    for index, partial in cover(count, lanes):
        (destination + index + ahead).prefetch()
        (destination + index).store(convert((source + index).load(lanes), destination.type), partial)


@dataclass(frozen=True, eq=False)
class Loader:
    """Fills scratch rows from left to right. `lift` turns a vector of elements into one vector for each plane."""

    lanes: int
    lift: Callable[[Value], Sequence[Value]]
    padding: Sequence[Value]
    each_step: Callable[[], None] = lambda: None

    def pad(self, planes: Sequence[Pointer], start: Operand, stop: Value) -> None:
        """Padding from `start` to `stop`."""
        for index in loop(start, stop, self.lanes):
            self._store(planes, index, [value.spread(self.lanes) for value in self.padding])

    def copy_one(self, planes: Sequence[Pointer], start: Operand, line: Line) -> None:
        """The first element of `line`, at `start`."""
        self._store(planes, start, self.lift(line.load()))

    def padded_copy(
        self, planes: Sequence[Pointer], line: Line, low: Value, high: Value, count: Value, ahead: Value
    ) -> None:
        """`count` elements, of which those from `low` to `high` are `line`'s own and the others are padding.

        What lies `ahead` bytes from them is prefetched.
        """
        self.pad(planes, 0, low)
        own, destinations = line + low, [plane + low for plane in planes]
        for index, partial in cover(high - low, self.lanes):
            (own + index).start.plus_bytes(ahead).prefetch()
            self._store(destinations, index, self.lift((own + index).load(self.lanes, partial)))
        self.pad(planes, high, count)

    def _store(self, planes: Sequence[Pointer], index: Operand, values: Sequence[Value]) -> None:
        self.each_step()
        for plane, value in zip(planes, values, strict=True):
            (plane + index).store(value)
