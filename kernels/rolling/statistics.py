"""The moving statistics. Each keeps a cheap state within a short chunk, and its operator's wide total across chunks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from kernels.elements import FLOAT32, FLOAT64, Element
from kernels.operators import Reducer, State
from kernels.operators.extremes import Max, Min
from kernels.operators.spreads import Variance
from kernels.operators.sums import Sum
from kernels.operators.wide import wide_value, widened
from kernels.rolling.geometry import Traits
from kernels.targets import Target
from kernels.vector import Value, constant, convert, intrinsic, multiply_add, select


class Counts(NamedTuple):
    """What follows from the numbers of values in a window's two parts."""

    total: Value
    balance: Value  # their product over their sum
    per_freedom: Value  # 1 / (total - ddof)


@dataclass(frozen=True)
class Statistic(ABC):
    """A statistic that is computed in `work`. For `rolling`, that is float32 or float64."""

    work: Element

    chunk: ClassVar[int]  # the most values that a state takes
    total_registers: ClassVar[int]  # room for a total and its count
    cost: ClassVar[int] = 4  # as in `Reducer`
    selects: ClassVar[bool] = False  # whether a result is one of the elements
    streams: ClassVar[bool] = False  # whether a state is like one lifted value, so that `add` takes either

    def traits(self, target: Target) -> Traits:
        """What planning needs to know."""
        lanes = target.vector_bits // self.work.bits
        stream_lanes = 2 * lanes * self.streams  # two registers, which halves the cost of the loops themselves
        return Traits(lanes, target.vector_bits // 8, self.chunk, self.total_registers, stream_lanes)

    @property
    def result(self) -> Element:
        """The type that `finish` gives."""
        return self.work

    @property
    @abstractmethod
    def reducer(self) -> Reducer:
        """The operator whose totals stand for whole chunks."""

    def lift(self, values: Value) -> Value:
        """Values as `add` takes them."""
        return values

    @abstractmethod
    def empty(self) -> State:
        """The state of no values."""

    @abstractmethod
    def add(self, state: State, lifted: Value, share: Value) -> State:
        """`state` with one more value, whose `share` is 1 over the new count."""

    def add_unless(self, missing: Value, state: State, lifted: Value, share: Value) -> State:
        """`add`, but for the `missing` lanes. Choosing the value, not the state, keeps each step short."""
        return self.add(state, select(missing, self.empty(), lifted), share)

    @abstractmethod
    def total(self, state: State, count: Value) -> State:
        """A chunk's state as a total."""

    @abstractmethod
    def resume(self, total: State) -> State:
        """The state from which to go on adding to `total`."""

    def settle(self, state: State, total: State) -> State:
        """The state of `total` and of all that was added since `resume(total)`."""
        return state

    @abstractmethod
    def finish(self, left: State, right: State, counts: Counts) -> Value:
        """The result for a window in two parts."""


@dataclass(frozen=True)
class MovingMax(Statistic):
    """The greatest value."""

    chunk: ClassVar[int] = 32
    total_registers: ClassVar[int] = 3
    selects: ClassVar[bool] = True
    streams: ClassVar[bool] = True

    @property
    def reducer(self) -> Max:
        return Max(self.work)

    def lift(self, values: Value) -> Value:
        return self.reducer.lift(values)

    def empty(self) -> Value:
        return self.reducer.identity()

    def add(self, state: Value, lifted: Value, share: Value) -> Value:
        return self.reducer.merge(state, lifted)

    def total(self, state: Value, count: Value) -> Value:
        return state

    def resume(self, total: Value) -> Value:
        return total

    def finish(self, left: Value, right: Value, counts: Counts) -> Value:
        return self.reducer.lower(self.reducer.merge(left, right))


@dataclass(frozen=True)
class MovingMin(MovingMax):
    """The least value."""

    @property
    def reducer(self) -> Min:
        return Min(self.work)


@dataclass(frozen=True)
class MovingSum(Statistic):
    """The sum. A value meets 23 roundings in its chunk and at most 9 outside it, of the 32 allowed."""

    chunk: ClassVar[int] = 24
    total_registers: ClassVar[int] = 4
    streams: ClassVar[bool] = True

    @property
    def reducer(self) -> Sum:
        return Sum(self.work)

    def empty(self) -> Value:
        return constant(0, self.work)

    def add(self, state: Value, lifted: Value, share: Value) -> Value:
        return state + lifted

    def total(self, state: Value, count: Value) -> State:
        return self.reducer.seed(state)

    def resume(self, total: State) -> Value:
        return self.empty()  # adding to the total itself would round it at every step

    def settle(self, state: Value, total: State) -> Value:
        return state + convert(wide_value(total) if self.work.is_float else total, self.work)

    def finish(self, left: Value, right: Value, counts: Counts) -> Value:
        return left + right


@dataclass(frozen=True)
class MovingMean(MovingSum):
    """The mean."""

    def finish(self, left: Value, right: Value, counts: Counts) -> Value:
        return (left + right) / counts.total


@dataclass(frozen=True)
class MovingVariance(Statistic):
    """The variance. A state is (mean, sum of squared deviations); it grows by Welford's rule and merges by Chan's."""

    chunk: ClassVar[int] = 16
    total_registers: ClassVar[int] = 8
    cost: ClassVar[int] = 8

    @property
    def reducer(self) -> Variance:
        return Variance(self.work)

    def empty(self) -> State:
        return constant(0, self.work), constant(0, self.work)

    def add(self, state: State, lifted: Value, share: Value) -> State:
        mean, squares = state
        gap = lifted - mean
        return multiply_add(gap, share, mean), multiply_add(gap, multiply_add(-gap, share, gap), squares)

    def add_unless(self, missing: Value, state: State, lifted: Value, share: Value) -> State:
        return select(missing, state, self.add(state, lifted, share))

    def total(self, state: State, count: Value) -> State:
        return count, *(widened(term, compensated=self.work is FLOAT64) for term in state)

    def resume(self, total: State) -> State:
        return tuple(convert(wide_value(term), self.work) for term in total[1:])

    def finish(self, left: State, right: State, counts: Counts) -> Value:
        gap = right[0] - left[0]
        return multiply_add(gap * counts.balance, gap, left[1] + right[1]) * counts.per_freedom


@dataclass(frozen=True)
class MovingDeviation(MovingVariance):
    """The standard deviation."""

    def finish(self, left: State, right: State, counts: Counts) -> Value:
        return intrinsic("sqrt", super().finish(left, right, counts))


STATISTICS: dict[str, type[Statistic]] = {
    "sum": MovingSum,
    "mean": MovingMean,
    "min": MovingMin,
    "max": MovingMax,
    "var": MovingVariance,
    "std": MovingDeviation,
}


def statistic_for(name: str, element: Element, wanted: Element | None) -> tuple[Statistic, Element]:
    """The statistic `name` over `element`, precise enough for any `wanted` type, and the type of its own result."""
    widens = wanted is FLOAT64 and not STATISTICS[name].selects
    work = FLOAT32 if element.computed is FLOAT32 and not widens else FLOAT64
    statistic = STATISTICS[name](work)
    return statistic, element if statistic.selects and element.is_float else work
