"""Totals in memory, and on their way out as results."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernels.elements import FLOAT64
from kernels.jit.routine import Task
from kernels.operators import Reducer, State
from kernels.vector import Operand, Pointer, Value, convert, each, either, leaves, loop, stack, width


def state_bytes(reducer: Reducer) -> int:
    """The size of one total."""
    return sum(value.type.size for value in leaves(reducer.identity()))


@dataclass(frozen=True, eq=False)
class Totals:
    """An array of totals, kept field by field so that vectors of them load directly."""

    fields: Any

    @staticmethod
    def at(memory: Pointer, reducer: Reducer, capacity: Operand) -> Totals:
        """Lay out `capacity` totals in `capacity * state_bytes` bytes."""

        def starts() -> Iterator[Pointer]:
            start = memory
            for value in leaves(reducer.identity()):
                yield start.view(value.type)
                start = start.view(value.type) + capacity

        remaining = starts()
        return Totals(each(lambda _: next(remaining), reducer.identity()))

    def __add__(self, index: Operand) -> Totals:
        return Totals(each(lambda field: field + index, self.fields))

    def load(self, lanes: int = 1, count: Value | None = None) -> State:
        """Like `Pointer.load`."""
        return each(lambda field: field.load(lanes, count), self.fields)

    def store(self, state: State, count: Value | None = None) -> None:
        """Like `Pointer.store`."""
        lanes = width(state)
        each(lambda field, value: field.store(value.spread(lanes), count), self.fields, state)


@dataclass(frozen=True)
class Outcome:
    """How totals become results."""

    reducer: Reducer
    result: Any  # the Element that is stored, or a tuple of them
    seeded: bool = False  # whether `initial` is given


class Sink:
    """Writes results. It reads its arguments from the task: the outputs, then `initial` if the outcome is seeded."""

    def __init__(self, task: Task, outcome: Outcome) -> None:
        self._reducer = outcome.reducer
        self._outputs = each(task.pointer, outcome.result)
        initial = each(lambda element: task.pointer(element).load(), self._reducer.result) if outcome.seeded else None
        self._seed = None if initial is None else self._reducer.seed(initial)

    def finish(self, total: State, elements: Value, ddof: Value) -> Any:
        """The results of totals over `elements` elements, in the operator's own types."""
        if self._seed is not None:
            total = self._reducer.merge(each(lambda value: value.spread(width(total)), self._seed), total)
        return self._reducer.finish(total, convert(elements, FLOAT64), ddof)

    def store(self, results: Any, lanes: int, at: Operand, count: Value | None = None, stride: Operand = 1) -> None:
        """Store what `finish` gave, at index `at` and every `stride`th after it."""
        for output, result in zip(leaves(self._outputs), leaves(results), strict=True):
            _scatter(output + at, convert(result, output.type).spread(lanes), count, stride)


def _scatter(first: Pointer, values: Value, count: Value | None, stride: Operand) -> None:
    if values.lanes == 1 or not isinstance(stride, Value):
        first.store(values, count)
        return
    for adjacent in either(stride == 1, likely=True):
        if adjacent:
            first.store(values, count)
            continue
        staged = stack(values.type, values.lanes)
        staged.store(values)
        for lane in loop(0, values.lanes if count is None else count):
            first[lane * stride] = staged[lane]
