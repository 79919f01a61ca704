"""What an operator does in a window kernel: how elements enter a tile, merge there, and leave it as results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kernels.elements import FLOAT32, FLOAT64, INT16, INT32, INT64, Element
from kernels.operators import Monoid, reducer_for
from kernels.operators.extremes import Max, Min
from kernels.operators.sums import mean_type, sum_type, without_nan
from kernels.targets import Target
from kernels.vector import (
    Value,
    Var,
    any_lane,
    constant,
    convert,
    is_nan,
    lanes_of,
    maximum,
    merge_all,
    minimum,
    select,
    split,
    spread,
)
from kernels.vector.context import planning
from kernels.vector.division import divide_whole_numbers


class Fold(ABC):
    """A tile holds one or more planes of one type, which are all merged alike."""

    overlaps: ClassVar[bool]  # whether an element may be merged in twice

    @property
    def subtracts(self) -> bool:
        """Whether an element can be taken out again without a trace."""
        return False

    @property
    def planes(self) -> int:
        """How many numbers stand for an element."""
        return 1

    @property
    @abstractmethod
    def size(self) -> int:
        """Bytes in each of those numbers."""

    @property
    @abstractmethod
    def result(self) -> Element:
        """The type that `lower` gives."""

    @abstractmethod
    def lift(self, elements: Value) -> Sequence[Value]:
        """Elements as a vector for each plane."""

    def padding(self, fill: Value) -> Sequence[Value]:
        """What each plane holds for constant padding."""
        return self.lift(fill)

    @abstractmethod
    def merge(self, left: Value, right: Value) -> Value:
        """Two vectors of a plane as one."""

    @abstractmethod
    def lower(self, planes: Sequence[Value], volume: Value) -> Value:
        """The results for windows of `volume` cells, a float64."""


@dataclass(frozen=True)
class Extreme(Fold):
    """`max`, `min` or `absmax`, over keys as wide as the elements."""

    monoid: Monoid

    overlaps: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return int(self.monoid.element.size)

    @property
    def result(self) -> Element:
        return self.monoid.result

    def lift(self, elements: Value) -> Sequence[Value]:
        return [self.monoid.lift(elements)]

    def merge(self, left: Value, right: Value) -> Value:
        return self.monoid.merge(left, right)

    def lower(self, planes: Sequence[Value], volume: Value) -> Value:
        return self.monoid.lower(planes[0])


@dataclass(frozen=True)
class Hasty(Extreme):
    """`max` or `min` by the target's own comparison of floats, which is right until it meets a NaN or -0.0."""

    def lift(self, elements: Value) -> Sequence[Value]:
        return [elements]

    def merge(self, left: Value, right: Value) -> Value:
        return (minimum if isinstance(self.monoid, Min) else maximum)(left, right)

    def lower(self, planes: Sequence[Value], volume: Value) -> Value:
        return planes[0]


class Watch:
    """Notes whether any elements were such as `Hasty` cannot take. Infinities of both signs raise a false alarm."""

    def __init__(self, element: Element) -> None:
        self._minus_zero = element.signed.lowest
        self._seen = Var(spread((constant(0, element), constant(0, element.signed)), lanes_of(element)))

    def see(self, elements: Value) -> None:
        """Take one register's worth or more."""
        total, least = self._seen.value
        parts = split(elements, elements.lanes // total.lanes)
        for bits in (part.view(least.type) for part in parts):
            by_order = least.type.bits <= 32  # wider integers may have no quick minimum
            least = minimum(least, bits) if by_order else least | select(bits == self._minus_zero, bits, 0)
        self._seen.value = total + merge_all(parts, Value.__add__), least

    def is_alarmed(self) -> Value:
        """Whether results may be wrong."""
        total, least = self._seen.value
        return any_lane(is_nan(total) | (least == self._minus_zero))


@dataclass(frozen=True)
class Total(Fold):
    """`sum` or `mean`. Windows are added up as balanced trees, so floats need no wider type to stay accurate."""

    element: Element
    work: Element
    averaged: bool
    skip_nan: bool
    skip_padding: bool

    overlaps: ClassVar[bool] = False

    @property
    def subtracts(self) -> bool:
        return not self.work.is_float

    @property
    def planes(self) -> int:
        return 2 if self.averaged and (self.skip_nan or self.skip_padding) else 1  # the second counts the cells

    @property
    def size(self) -> int:
        return self.work.size

    @property
    def result(self) -> Element:
        return FLOAT64 if self.work is FLOAT64 else (mean_type if self.averaged else sum_type)(self.element)

    def lift(self, elements: Value) -> Sequence[Value]:
        terms, ones = convert(elements, self.work), constant(1, self.work, elements.lanes)
        lifted = [without_nan(terms), select(is_nan(terms), 0, ones)] if self.skip_nan else [terms, ones]
        return lifted[: self.planes]

    def padding(self, fill: Value) -> Sequence[Value]:
        return [constant(0, self.work)] * 2 if self.skip_padding else self.lift(fill)

    def merge(self, left: Value, right: Value) -> Value:
        return left + right

    def lower(self, planes: Sequence[Value], volume: Value) -> Value:
        total = convert(planes[0], self.result)
        if not self.averaged:
            return total
        if self.planes == 2:
            return total / convert(planes[1], self.result)
        volume = convert(volume, self.result)
        return total / volume if self.element.is_float else divide_whole_numbers(total, volume)


def hasty_form(fold: Fold, target: Target) -> Hasty | None:
    """A quicker fold that may stand in for this one, under a `Watch`."""
    with planning(target):
        if isinstance(fold, Extreme) and isinstance(fold.monoid, Max) and fold.result in (FLOAT32, FLOAT64):
            return None if fold.monoid.ranking.is_native else Hasty(fold.monoid)
    return None


def fold_for(
    name: str, element: Element, volume: int, wanted: Element | None, *, skip_nan: bool, skip_padding: bool
) -> Fold:
    """The operator `name` for windows of `volume` cells and any `wanted` type. Only a mean can `skip_padding`."""
    reducer = reducer_for(name, element, skip_nan=skip_nan)
    if isinstance(reducer, Monoid):
        return Extreme(reducer)
    averaged = name == "mean"
    if element.is_float:
        work = FLOAT64 if wanted is FLOAT64 else element.computed
    elif volume << element.bits <= INT16.highest:
        work = INT16
    elif volume << element.bits <= INT32.highest:
        work = INT32
    else:
        never_wraps = averaged or (wanted is not None and wanted.is_float)
        work = FLOAT64 if never_wraps and volume << element.bits > INT64.highest else INT64
    return Total(element, work, averaged, reducer.skip_nan, averaged and skip_padding)
