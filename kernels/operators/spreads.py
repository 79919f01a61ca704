"""Variance and standard deviation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kernels.elements import FLOAT64, Element
from kernels.operators.base import Reducer, Run, State
from kernels.operators.sums import add_each, mean_type
from kernels.operators.wide import wide_add, wide_value, wide_zero, widened
from kernels.vector import (
    Value,
    Var,
    any_lane,
    constant,
    convert,
    intrinsic,
    is_nan,
    lanes_of,
    maximum,
    multiply_add,
    select,
    when,
)


@dataclass(frozen=True)
class Variance(Reducer):
    """A total is (count, mean, sum of squared deviations), and totals merge by Chan's formula.

    A run sums deviations from a centre, and their squares. The mean so far is centre enough once it stands for as many
    elements as the run has: what cancels is then no more than the merge adds back. Until then a run finds its own.
    """

    depth: ClassVar[int] = 16
    cost: ClassVar[int] = 2

    @property
    def result(self) -> Element:
        return mean_type(self.element)

    @property
    def _compensated(self) -> bool:
        return self.result is FLOAT64

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self.result)

    def identity(self) -> State:
        return constant(0, FLOAT64), wide_zero(compensated=self._compensated), wide_zero(compensated=self._compensated)

    def _deviations(self, run: Run, centre: Value) -> tuple[Value, Value, Value]:
        """The count, the sum of deviations from `centre`, and the sum of their squares."""

        def step(state: State, elements: Value, centre: Value) -> State:
            values = convert(elements, self.result)
            deviation = values - centre
            updated = (state[0] + deviation, multiply_add(deviation, deviation, state[1]))
            return select(is_nan(values), state, (*updated, state[2] + 1)) if self.skip_nan else updated

        sums = run.fold((constant(0, self.result),) * (2 + self.skip_nan), step, add_each, given=(centre,))
        return sums[2] if self.skip_nan else convert(run.length, self.result), sums[0], sums[1]

    def _own_centre(self, run: Run) -> Value:
        """The run's mean, reached from one of its elements so that it is exact for constant data."""
        if self.skip_nan:
            lowest = constant(-np.finfo(self.result.dtype).max, self.result)
            anchor = run.fold(lowest, lambda most, elements: maximum(convert(elements, self.result), most), maximum)
        else:
            anchor = convert(run.first(), self.result)
        count, deviations, _ = self._deviations(run, anchor)
        return anchor + deviations / maximum(count, 1)

    def summarise(self, run: Run, total: State | None) -> State:
        if total is None:
            centre = self._own_centre(run)
        else:
            chosen = Var(convert(total[1][0], self.result))
            with when(any_lane(total[0] < convert(run.length, FLOAT64))):
                chosen.value = self._own_centre(run)
            centre = chosen.value
        count, deviations, squares = self._deviations(run, centre)
        shift = deviations / maximum(count, 1)
        overflowed = (squares == np.inf) & (abs(shift) < np.inf)
        squares = select(overflowed, squares, squares - deviations * shift)
        wide = [widened(term, compensated=self._compensated) for term in (centre, shift, squares)]
        return convert(count, FLOAT64).spread(squares.lanes), wide_add(wide[0], wide[1]), wide[2]

    def merge(self, left: State, right: State) -> State:
        count = left[0] + right[0]
        gap = sum(
            (ahead - behind for ahead, behind in zip(right[1][1:], left[1][1:], strict=True)), right[1][0] - left[1][0]
        )
        shift = gap * (right[0] / count)
        mean = wide_add(left[1], widened(shift, compensated=self._compensated))
        squares = wide_add(
            left[2], widened(wide_value(right[2]) + gap * shift * left[0], compensated=self._compensated)
        )
        return select(left[0] == 0, right, select(right[0] == 0, left, (count, mean, squares)))

    def _variance(self, total: State, ddof: Value) -> Value:
        freedom = select(total[0] > 0, maximum(total[0] - ddof, 0), 0)
        return maximum(0, wide_value(total[2])) / freedom

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return convert(self._variance(total, ddof), self.result)


@dataclass(frozen=True)
class StandardDeviation(Variance):
    """The square root of the variance."""

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return intrinsic("sqrt", super().finish(total, count, ddof))
