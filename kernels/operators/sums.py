"""Sums, means and counts. Runs are added in narrow lanes, at full speed, and their sums go into a wide total."""

import math
import operator
from dataclasses import dataclass
from typing import ClassVar

from kernels.elements import ELEMENTS, FLOAT64, INT16, INT32, INT64, UINT64, Element
from kernels.operators.base import Monoid, Reducer, Run, State
from kernels.operators.wide import wide_add, wide_value, wide_zero, widened
from kernels.vector import Value, constant, convert, each, is_nan, lanes_of, select
from kernels.vector.widening import group_sums


def sum_type(element: Element) -> Element:
    """The type of a sum or product."""
    return element.computed if element.is_float else UINT64 if element.kind == "unsigned" else INT64


def mean_type(element: Element) -> Element:
    """The type of a mean, variance or standard deviation."""
    return element.computed if element.is_float else FLOAT64


def without_nan(elements: Value, filler: float = 0) -> Value:
    """`filler` in place of each NaN."""
    return select(is_nan(elements), filler, elements)


def add_each(left: State, right: State) -> State:
    """Add two states field by field."""
    return each(operator.add, left, right)


def count_nans(run: Run, element: Element) -> Value:
    """How many of each result's elements are NaN, as int64."""
    counter = element.unsigned
    return convert(
        run.fold(
            constant(0, counter),
            lambda count, elements: select(is_nan(elements), count + 1, count),
            operator.add,
            then=lambda count: convert(count, ELEMENTS[f"uint{max(16, counter.bits)}"]),
            zero_is_neutral=True,
        ),
        INT64,
    )


@dataclass(frozen=True)
class PlainSum(Monoid):
    """The sum in the result's own type, which drifts if it goes on for long."""

    depth: ClassVar[int] = 8  # roundings that a scan can afford on top of those in the total that it starts from

    @property
    def result(self) -> Element:
        return sum_type(self.element)

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self.result)

    def identity(self) -> Value:
        return constant(0, self.result)

    def lift(self, elements: Value) -> Value:
        terms = convert(elements, self.result)
        return without_nan(terms) if self.skip_nan else terms

    def merge(self, left: Value, right: Value) -> Value:
        return left + right

    def lower(self, total: Value) -> Value:
        return total


def _sum_by_halves(run: Run, element: Element, result: Element) -> Value:
    """The sum of wide integers, without widening them: the high halves' sum restores what wraps round."""
    half = element.bits // 2
    wrapped, highs = run.fold(
        (constant(0, element),) * 2,
        lambda sums, elements: add_each(sums, (elements, elements >> half)),
        add_each,
        zero_is_neutral=True,
    )
    lows = wrapped - (highs << half)  # a run is too short for this to reach the sign bit
    return convert(highs.view(element.signed), result) * (1 << half) + convert(lows.view(element.signed), result)


@dataclass(frozen=True)
class Sum(Reducer):
    """The sum: wrapping at 64 bits for integers, and within 16 eps of the sum of magnitudes for floats.

    An element meets at most 16 roundings in its accumulator, 2 as it is widened, 3 among the accumulators (a row has
    up to four, and a cell eight), 4 among the lanes and 1 at the end: 26 half-eps, of the 32 allowed.
    """

    of_nothing: ClassVar[float | None] = 0
    computes: ClassVar[bool] = True
    takes_initial: ClassVar[bool] = True

    @property
    def depth(self) -> int:  # type: ignore[override]
        return 16 if self._lane.is_float else 64

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return not self.result.is_float

    @property
    def result(self) -> Element:
        return sum_type(self.element)

    @property
    def _lane(self) -> Element:
        """The type of the accumulators, where each lane is a result of its own."""
        if self.element.is_float or self.element.bits == 64:
            return self.result
        return INT16 if self.element.bits == 8 else INT32

    @property
    def _compensated(self) -> bool:
        return self.result is FLOAT64

    def _groups(self, *, mixed: bool) -> bool:
        return mixed and self.element.bits < self._lane.bits and not (self.skip_nan and self.element.bits == 16)

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self.element if self._groups(mixed=mixed) else self._lane)

    def identity(self) -> State:
        return wide_zero(compensated=self._compensated) if self.result.is_float else constant(0, self.result)

    def seed(self, initial: Value) -> State:
        return (
            widened(initial, compensated=self._compensated) if self.result.is_float else convert(initial, self.result)
        )

    def summarise(self, run: Run, total: State | None) -> State:
        spares_converting = self.element.bits == 64 and self.result.is_float and run.mixes_lanes
        if not self.element.is_float and (self.element.bits == 32 or spares_converting):
            return Sum.seed(self, _sum_by_halves(run, self.element, FLOAT64 if self.result.is_float else INT64))
        grouped, factor = self._groups(mixed=run.mixes_lanes), 1.0
        lane = INT32 if grouped and self._lane.bits < 32 else self._lane

        def step(partial: Value, elements: Value) -> Value:
            nonlocal factor
            if grouped:
                terms, factor = group_sums(without_nan(elements) if self.skip_nan else elements)
                return partial + terms
            terms = convert(elements, lane)
            return partial + (without_nan(terms) if self.skip_nan else terms)

        partial = run.fold(
            constant(0, lane, lanes_of(lane) if grouped else 1), step, operator.add, zero_is_neutral=True
        )
        return Sum.seed(self, partial if factor == 1 else partial * factor)

    def merge(self, left: State, right: State) -> State:
        return wide_add(left, right) if self.result.is_float else left + right

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return self.to_running(total)

    @property
    def running(self) -> Monoid:
        return PlainSum(self.element, self.skip_nan)

    def to_running(self, total: State) -> Value:
        return convert(wide_value(total), self.result) if self.result.is_float else total

    def from_running(self, state: Value) -> State:
        return self.seed(state)


def _quotient(total: Value, count: Value, result: Element) -> Value:
    # Multiplying is several times faster, and its extra rounding is far below a float32's last place.
    return total / count if result is FLOAT64 else convert(total * (1 / count), result)


@dataclass(frozen=True)
class Mean(Sum):
    """The mean. Integers cannot overflow on the way, as only a run is summed in integers."""

    of_nothing: ClassVar[float | None] = math.nan
    takes_initial: ClassVar[bool] = False

    @property
    def result(self) -> Element:
        return mean_type(self.element)

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return _quotient(wide_value(total), count, self.result)


@dataclass(frozen=True)
class Count(Reducer):
    """How many elements are not NaN. The total counts those that are."""

    of_nothing: ClassVar[float | None] = 0

    @property
    def result(self) -> Element:
        return INT64

    def identity(self) -> Value:
        return constant(0)

    def summarise(self, run: Run, total: State | None) -> Value:
        return count_nans(run, self.element)

    def merge(self, left: Value, right: Value) -> Value:
        return left + right

    def finish(self, total: Value, count: Value, ddof: Value) -> Value:
        return convert(count, INT64) - total


@dataclass(frozen=True)
class NanMean(Reducer):
    """The mean of the elements that are not NaN: a sum, and a count from a second pass over each cached run."""

    depth: ClassVar[int] = 16
    of_nothing: ClassVar[float | None] = math.nan
    computes: ClassVar[bool] = True

    @property
    def _sum(self) -> Sum:
        return Sum(self.element, skip_nan=True)

    @property
    def result(self) -> Element:
        return mean_type(self.element)

    def lanes(self, *, mixed: bool) -> int:
        return self._sum.lanes(mixed=mixed)

    def identity(self) -> State:
        return self._sum.identity(), constant(0)

    def summarise(self, run: Run, total: State | None) -> State:
        return self._sum.summarise(run, None), count_nans(run, self.element)

    def merge(self, left: State, right: State) -> State:
        return wide_add(left[0], right[0]), left[1] + right[1]

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return convert(wide_value(total[0]) / (count - convert(total[1], FLOAT64)), self.result)
