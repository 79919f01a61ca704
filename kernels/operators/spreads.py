"""Variance and standard deviation."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from kernels.elements import FLOAT64, INT16, INT32, INT64, Element
from kernels.operators.base import Reducer, Run, State
from kernels.operators.sums import add_each, mean_type
from kernels.operators.wide import wide_add, wide_value, wide_zero, widened
from kernels.vector import (
    Value,
    Var,
    any_lane,
    constant,
    convert,
    each,
    intrinsic,
    is_nan,
    lanes_of,
    maximum,
    multiply_add,
    select,
    when,
)
from kernels.vector.widening import group_sums, unzip_integers


@dataclass(frozen=True)
class _Spread(Reducer):
    root: bool = field(default=False, kw_only=True)  # whether the result is the standard deviation

    cost: ClassVar[int] = 2
    of_nothing: ClassVar[float | None] = np.nan
    computes: ClassVar[bool] = True
    takes_ddof: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return mean_type(self.element)

    def _spread(self, squares: Value, count: Value, ddof: Value) -> Value:
        variance = convert(maximum(0, squares) / select(count > 0, maximum(count - ddof, 0), 0), self.result)
        return intrinsic("sqrt", variance) if self.root else variance


@dataclass(frozen=True)
class Variance(_Spread):
    """A total is (count, mean, sum of squared deviations), and totals merge by Chan's formula.

    A run sums deviations from a centre, and their squares. The mean so far is centre enough once it stands for as many
    elements as the run has: what cancels is then no more than the merge adds back. Until then a run finds its own.
    """

    depth: ClassVar[int] = 16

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

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return self._spread(wide_value(total[2]), total[0], ddof)


@dataclass(frozen=True)
class ByteVariance(_Spread):
    """The variance of one-byte integers, from the exact sums of the elements and of their squares."""

    exact: ClassVar[bool] = True

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self.element if mixed else INT32)

    def identity(self) -> State:
        return constant(0), constant(0)

    def summarise(self, run: Run, total: State | None) -> State:
        def step(sums: State, elements: Value) -> State:
            if not run.mixes_lanes:
                values = convert(elements, INT32)
                return add_each(sums, (values, values * values))
            even, odd = unzip_integers(elements)
            squares = group_sums(even * even)[0] + group_sums(odd * odd)[0]
            return add_each(sums, (group_sums((even + odd).view(INT16))[0], squares))

        zero = constant(0, INT32, lanes_of(INT32) if run.mixes_lanes else 1)
        return each(lambda own: convert(own, INT64), run.fold((zero, zero), step, add_each, zero_is_neutral=True))

    def merge(self, left: State, right: State) -> State:
        return add_each(left, right)

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        # Deviations from the whole number nearest the mean are exact, and at most half of their squares cancels.
        share = 1 / maximum(count, 1)
        centre = convert(convert(convert(total[0], FLOAT64) * share + 128.5, INT32) - 128, INT64)
        deviations = total[0] - centre * convert(count, INT64)
        squares, rest = convert(total[1] - centre * (total[0] + deviations), FLOAT64), convert(deviations, FLOAT64)
        return self._spread(squares - rest * rest * share, count, ddof)


def spread_of(element: Element, skip_nan: bool, *, root: bool) -> Reducer:
    """The variance, or with `root` the standard deviation."""
    return (ByteVariance if element.bits == 8 and not element.is_float else Variance)(element, skip_nan, root=root)
