"""Operators that select an element: by rank, or by position."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kernels.elements import ELEMENTS, INT64, Element
from kernels.operators.base import Monoid, Reducer, Run, State
from kernels.vector import (
    Operand,
    Ranking,
    Value,
    Var,
    any_lane,
    constant,
    convert,
    is_nan,
    maximum,
    minimum,
    select,
    spread,
    when,
    width,
)

NO_INDEX = int(INT64.highest)  # what argmin and argmax give where every element was skipped


@dataclass(frozen=True)
class Max(Monoid):
    """The greatest element, with -0.0 below +0.0."""

    greatest: ClassVar[bool] = True
    is_exact: ClassVar[bool] = True
    depth: ClassVar[int] = 1 << 12
    ranks: ClassVar[bool] = True
    needs_elements: ClassVar[bool] = True

    @property
    def ranking(self) -> Ranking:
        """The keys that totals are held as."""
        return Ranking(self.element, self.greatest, self.skip_nan)

    @property
    def result(self) -> Element:
        return self.element

    def identity(self) -> Value:
        return self.ranking.worst()

    def lift(self, elements: Value) -> Value:
        return self.ranking.encode(elements)

    def merge(self, left: Value, right: Value) -> Value:
        return self.ranking.best(left, right)

    def lower(self, total: Value) -> Value:
        return self.ranking.decode(total)


@dataclass(frozen=True)
class Min(Max):
    """The least element, with -0.0 below +0.0."""

    greatest: ClassVar[bool] = False


@dataclass(frozen=True)
class MinMax(Monoid):
    """The pair (least, greatest)."""

    ranks: ClassVar[bool] = True
    depth: ClassVar[int] = Max.depth
    needs_elements: ClassVar[bool] = True

    @property
    def _sides(self) -> tuple[Min, Max]:
        return Min(self.element, self.skip_nan), Max(self.element, self.skip_nan)

    @property
    def result(self) -> tuple[Element, Element]:
        return self.element, self.element

    def identity(self) -> State:
        return tuple(side.identity() for side in self._sides)

    def lift(self, elements: Value) -> State:
        return tuple(side.lift(elements) for side in self._sides)

    def merge(self, left: State, right: State) -> State:
        return tuple(side.merge(*keys) for side, *keys in zip(self._sides, left, right, strict=True))

    def lower(self, total: State) -> State:
        return tuple(side.lower(key) for side, key in zip(self._sides, total, strict=True))


@dataclass(frozen=True)
class AbsMax(Monoid):
    """The greatest magnitude. A float's bits without the sign are already in order, with NaN on top."""

    depth: ClassVar[int] = Max.depth
    needs_elements: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return self.element.unsigned if self.element.kind == "signed" else self.element

    @property
    def _rotation(self) -> int:
        return self.element.nan_codes if self.skip_nan else 0  # wraps NaNs round to the bottom

    def identity(self) -> Value:
        if self.element.is_float:
            return constant(self.element.signed.lowest if self.skip_nan else 0, self.element.signed)
        return constant(0, self.result)

    def lift(self, elements: Value) -> Value:
        if self.element.is_float:
            return abs(elements).view(self.element.signed) + self._rotation
        return abs(elements).view(self.result)

    def merge(self, left: Value, right: Value) -> Value:
        return maximum(left, right)

    def lower(self, total: Value) -> Value:
        return (total - self._rotation if self.element.is_float else total).view(self.result)


@dataclass(frozen=True)
class Last(Monoid):
    """The last element, or the last that is not NaN. A total is the element and whether there is one."""

    commutative: ClassVar[bool] = False
    is_exact: ClassVar[bool] = True
    needs_elements: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return self.element

    def identity(self) -> State:
        return constant(np.nan if self.element.is_float else 0, self.element), constant(0, self.element.signed)

    def lift(self, elements: Value) -> State:
        present = constant(-1, self.element.signed, elements.lanes)
        return elements, select(is_nan(elements), 0, present) if self.skip_nan else present

    def merge(self, left: State, right: State) -> State:
        return select(right[1] < 0, right[0], left[0]), left[1] | right[1]

    def lower(self, total: State) -> Value:
        return total[0]


@dataclass(frozen=True)
class First(Last):
    """The first element, or the first that is not NaN."""

    def merge(self, left: State, right: State) -> State:
        return super().merge(right, left)

    def summarise(self, run: Run, total: State | None) -> State:
        """Reads nothing once every result has its element."""
        if total is None:
            return super().summarise(run, total)
        found = Var(total)
        with when(any_lane(total[1] == 0)):
            found.value = super().summarise(run, total)
        return found.value


@dataclass(frozen=True)
class ArgMax(Reducer):
    """The first index of the greatest element, or of NaN. A total is (key, index).

    A run is read once for its best key, as fast as `max`, and again for the index only if that key could win.
    """

    greatest: ClassVar[bool] = True
    depth: ClassVar[int] = 64  # keeps offsets in a run within 16 bits
    positional: ClassVar[bool] = True
    ranks: ClassVar[bool] = True
    needs_elements: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return INT64

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.element, self.greatest, self.skip_nan)

    def identity(self) -> State:
        return self._ranking.worst(ordered=True), constant(NO_INDEX)

    def _best(self, run: Run) -> Value:
        ranking = self._ranking
        best = run.fold(
            ranking.worst(), lambda key, elements: ranking.best(key, ranking.encode(elements)), ranking.best
        )
        return ranking.tied(best)

    def _locate(self, run: Run, best: Value) -> Value:
        ranking, offsets = self._ranking, ELEMENTS[f"int{max(16, self.element.bits)}"]

        def step(earliest: Value, elements: Value, *given: Value) -> Value:
            *wanted, offset = given
            return select(ranking.matches(elements, *wanted), minimum(earliest, offset), earliest)

        none = constant(offsets.highest, offsets)
        earliest = run.fold(none, step, minimum, given=ranking.pattern(best), offsets=offsets)
        index = run.position(convert(earliest, INT64))
        return select(best == ranking.worst(ordered=True), NO_INDEX, index) if self.skip_nan else index

    def _beats(self, left: Value, right: Value) -> Value:
        return left > right if self.greatest else left < right

    def summarise(self, run: Run, total: State | None) -> State:
        best = self._best(run)
        if total is None:
            return best, self._locate(run, best)
        index = Var(spread(constant(NO_INDEX), width(best)))
        with when(any_lane(self._wins((best, run.position(constant(0))), total))):
            index.value = self._locate(run, best)
        return best, index.value

    def total_of(self, runs: Callable[[], Iterator[Run]], run_at: Callable[[Value], Run], before: State) -> State:
        """Reads only the winning run again, so sorted input costs no more than any other."""
        winner = Var(self.identity())
        for run in runs():
            winner.value = self.merge(winner.value, (self._best(run), run.position(constant(0))))
        total = Var(before)
        with when(self._wins(winner.value, before)):
            best, start = winner.value
            total.value = self.merge(before, (best, self._locate(run_at(start), best)))
        return total.value

    def _wins(self, challenger: State, holder: State) -> Value:
        return self._beats(challenger[0], holder[0]) | ((challenger[0] == holder[0]) & (challenger[1] < holder[1]))

    def merge(self, left: State, right: State) -> State:
        return select(self._wins(right, left), right, left)

    def moved(self, total: State, distance: Operand) -> State:
        return total[0], select(total[1] == NO_INDEX, total[1], total[1] + distance)

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return total[1]


@dataclass(frozen=True)
class ArgMin(ArgMax):
    """The first index of the least element, or of NaN."""

    greatest: ClassVar[bool] = False
