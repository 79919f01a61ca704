"""Operators that select an element: by rank, or by position."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from kernels.elements import Element
from kernels.operators.base import Monoid, Reducer, Run, State
from kernels.vector import (
    Ranking,
    Value,
    Var,
    any_lane,
    constant,
    convert,
    each,
    is_nan,
    maximum,
    minimum,
    select,
    when,
)
from kernels.vector.ranking import Survey


def best_keys(run: Run, *rankings: Ranking) -> tuple[Value, ...]:
    """Each ranking's best key in the run, from one pass."""
    if run.is_one_row and Survey.serves(rankings[0]):
        survey = Survey(rankings[0].element)
        found = run.fold(survey.start(), survey.step, survey.merge)
        return tuple(survey.key(found, ranking) for ranking in rankings)

    def merge(left: State, right: State) -> State:
        return each(Ranking.best, rankings, left, right)

    def step(keys: State, elements: Value) -> State:
        return merge(keys, tuple(ranking.encode(elements) for ranking in rankings))

    return run.fold(each(Ranking.worst, rankings), step, merge)


@dataclass(frozen=True)
class Max(Monoid):
    """The greatest element, with -0.0 below +0.0."""

    greatest: ClassVar[bool] = True
    idempotent: ClassVar[bool] = True
    depth: ClassVar[int] = 1 << 12
    ranks: ClassVar[bool] = True
    exact: ClassVar[bool] = True
    takes_initial: ClassVar[bool] = True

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

    def summarise(self, run: Run, total: State | None) -> Value:
        return best_keys(run, self.ranking)[0]

    @property
    def shortcut(self) -> Reducer | None:
        if self.element.is_float and not self.element.is_narrow and not self.ranking.is_native:
            return _HastyExtreme(self.element, self.skip_nan, greatest=self.greatest)
        return None


@dataclass(frozen=True)
class _PlainExtreme(Monoid):
    """One float comparison for a merge. It is right unless a total is NaN, or a zero whose sign might be wrong."""

    greatest: bool = field(kw_only=True)
    idempotent: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return self.element

    def identity(self) -> Value:
        return constant(-np.inf if self.greatest else np.inf, self.element)

    def lift(self, elements: Value) -> Value:
        return self.merge(elements, self.identity()) if self.skip_nan else elements

    def merge(self, left: Value, right: Value) -> Value:
        return (maximum if self.greatest else minimum)(left, right)  # a NaN on the right always shows

    def lower(self, total: Value) -> Value:
        return total

    def doubts(self, state: Value) -> Value:
        return -convert(~((state < 0) | (state > 0)), self.element.signed)


@dataclass(frozen=True)
class _HastyExtreme(Max):
    greatest: bool = field(kw_only=True)  # type: ignore[misc]

    @property
    def running(self) -> Monoid:
        return _PlainExtreme(self.element, self.skip_nan, greatest=self.greatest)

    def to_running(self, total: Value) -> Value:
        return self.lower(total)

    def from_running(self, state: Value) -> Value:
        return self.lift(state)


@dataclass(frozen=True)
class Min(Max):
    """The least element, with -0.0 below +0.0."""

    greatest: ClassVar[bool] = False


@dataclass(frozen=True)
class MinMax(Monoid):
    """The pair (least, greatest)."""

    ranks: ClassVar[bool] = True
    exact: ClassVar[bool] = True
    depth: ClassVar[int] = Max.depth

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

    def summarise(self, run: Run, total: State | None) -> State:
        return best_keys(run, *(side.ranking for side in self._sides))


@dataclass(frozen=True)
class AbsMax(Monoid):
    """The greatest magnitude. A float's bits without the sign are already in order, with NaN on top."""

    exact: ClassVar[bool] = True
    depth: ClassVar[int] = Max.depth
    takes_initial: ClassVar[bool] = True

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
    exact: ClassVar[bool] = True
    idempotent: ClassVar[bool] = True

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
