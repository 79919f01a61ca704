"""Products. A float product is held as a mantissa and an exponent, so that regrouping cannot overflow it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kernels.elements import FLOAT64, INT64, Element
from kernels.operators.base import Monoid, Reducer, Run, State
from kernels.operators.sums import sum_type, without_nan
from kernels.vector import Value, Var, any_lane, constant, convert, is_nan, lanes_of, maximum, minimum, select, when

Scaled = tuple[Value, Value]  # mantissa * 2**exponent


def _smallest_normal(element: Element) -> float:
    return 2.0 ** (1 - element.bias)


def _split_normal(value: Value) -> Scaled:
    """A normal float as a mantissa of magnitude 1 to 2, and an exponent."""
    element = value.type
    bits, shift = value.view(element.unsigned), element.mantissa_bits
    mantissa = (bits & ~element.highest_code) | (element.bias << shift)
    return mantissa.view(element), ((bits & element.highest_code) >> shift).view(element.signed) - element.bias


def split_exponent(value: Value) -> Scaled:
    """Any float32 or float64 as a mantissa and an exponent. Zero, infinity and NaN are their own mantissas."""
    element, magnitude = value.type, abs(value)
    subnormal = magnitude < _smallest_normal(element)
    mantissa, exponent = _split_normal(select(subnormal, value * 2.0**element.bits, value))
    ordinary = (magnitude > 0) & (magnitude < np.inf)
    return select(ordinary, mantissa, value), select(subnormal, exponent - element.bits, exponent)


def multiply_scaled(left: Scaled, right: Scaled) -> Scaled:
    """The product, with the mantissa left to grow."""
    return left[0] * right[0], left[1] + right[1]


def normalised(scaled: Scaled) -> Scaled:
    """The same number, with the mantissa back between 1 and 2."""
    mantissa, exponent = _split_normal(scaled[0])
    magnitude = abs(scaled[0])
    return select((magnitude > 0) & (magnitude < np.inf), mantissa, scaled[0]), scaled[1] + exponent


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + FLOAT64.bias) << FLOAT64.mantissa_bits).view(FLOAT64)


def scaled_value(scaled: Scaled) -> Value:
    """A float64 mantissa times its power of two, rounded once."""
    mantissa, exponent = scaled
    exponent = maximum(minimum(exponent, 2 * FLOAT64.bias - 2), 2 - 2 * FLOAT64.bias)
    half = exponent >> 1
    for part in (half, exponent - half):
        mantissa = mantissa * _power_of_two(part)
    return mantissa


@dataclass(frozen=True)
class IntegerProduct(Monoid):
    """The product of integers, wrapping at 64 bits."""

    cost: ClassVar[int] = 4
    of_nothing: ClassVar[float | None] = 1
    computes: ClassVar[bool] = True
    takes_initial: ClassVar[bool] = True
    exact: ClassVar[bool] = True

    @property
    def vectorises(self) -> bool:
        return lanes_of(INT64) >= 8  # narrower registers multiply 64 bits in pieces

    @property
    def result(self) -> Element:
        return sum_type(self.element)

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(INT64)

    def identity(self) -> Value:
        return constant(1, self.result)

    def lift(self, elements: Value) -> Value:
        return convert(elements, self.result)

    def merge(self, left: Value, right: Value) -> Value:
        return left * right

    def lower(self, total: Value) -> Value:
        return total


@dataclass(frozen=True)
class PlainProduct(Monoid):
    """The product of floats in float64, which is right while every running product is from 2**-255 to 2**257.

    Any stretch of the factors is a ratio of two of those, so no grouping of them can leave the normal range.
    """

    doubtful_bits: ClassVar[int] = 3 << 61  # only the 512 exponents about 0 leave these clear

    @property
    def result(self) -> Element:
        return FLOAT64

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(FLOAT64)

    def identity(self) -> State:
        return constant(1, FLOAT64)

    def lift(self, elements: Value) -> State:
        factors = convert(elements, FLOAT64)
        return without_nan(factors, 1) if self.skip_nan else factors

    def merge(self, left: State, right: State) -> State:
        return left * right

    def lower(self, total: State) -> Value:
        return total

    def doubts(self, state: State) -> Value | None:
        return state.view(INT64) - (768 << 52)


@dataclass(frozen=True)
class ScaledProduct(PlainProduct):
    """The product of floats as a float64 mantissa and an exponent."""

    depth: ClassVar[int] = 32  # each lane of each step can double the mantissa

    def identity(self) -> Scaled:
        return constant(1, FLOAT64), constant(0)

    def lift(self, elements: Value) -> Scaled:
        return split_exponent(super().lift(elements))

    def merge(self, left: Scaled, right: Scaled) -> Scaled:
        return multiply_scaled(left, right)

    def lower(self, total: Scaled) -> Value:
        return scaled_value(total)

    def doubts(self, state: State) -> None:
        return None


@dataclass(frozen=True)
class FloatProduct(Reducer):
    """The product of floats. A run is multiplied plainly, and again with care only if a lane left the normal range."""

    cost: ClassVar[int] = 2
    of_nothing: ClassVar[float | None] = 1
    computes: ClassVar[bool] = True
    takes_initial: ClassVar[bool] = True

    @property
    def depth(self) -> int:  # type: ignore[override]
        return 64 if self.element is FLOAT64 else 16  # everyday values stay normal for this many steps

    @property
    def result(self) -> Element:
        return self.element.computed

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self.result)

    def identity(self) -> Scaled:
        return constant(1, FLOAT64), constant(0)

    def seed(self, initial: Value) -> Scaled:
        return split_exponent(convert(initial, FLOAT64))

    def _factors(self, elements: Value) -> Value:
        factors = convert(elements, self.result)
        return without_nan(factors, 1) if self.skip_nan else factors

    def _plainly(self, run: Run) -> Scaled:
        """The run's product, or a NaN mantissa if it cannot be trusted."""

        def step(state: tuple[Value, Value], elements: Value) -> State:
            product = state[0] * self._factors(elements)
            return product, minimum(abs(product), state[1])

        def checked(state: tuple[Value, Value]) -> Scaled:
            product, least = state
            mantissa, exponent = _split_normal(product)
            return select(
                (least >= _smallest_normal(self.result)) & (abs(product) < np.inf), mantissa, np.nan
            ), exponent

        return run.fold((constant(1, self.result),) * 2, step, multiply_scaled, then=checked)

    def _carefully(self, run: Run) -> Scaled:
        return run.fold(
            (constant(1, self.result), constant(0, self.result.signed)),
            lambda state, elements: multiply_scaled(state, split_exponent(self._factors(elements))),
            multiply_scaled,
            then=normalised,
        )

    def summarise(self, run: Run, total: State | None) -> Scaled:
        product = Var(self._plainly(run))
        with when(any_lane(is_nan(product.value[0])), likely=False):
            product.value = self._carefully(run)
        return convert(product.value[0], FLOAT64), convert(product.value[1], INT64)

    def merge(self, left: Scaled, right: Scaled) -> Scaled:
        return normalised(multiply_scaled(left, right))

    def finish(self, total: Scaled, count: Value, ddof: Value) -> Value:
        return convert(scaled_value(total), self.result)

    @property
    def running(self) -> Monoid:
        return ScaledProduct(self.element, self.skip_nan)

    @property
    def shortcut(self) -> Reducer | None:
        return _HastyProduct(self.element, self.skip_nan)

    def from_running(self, state: State) -> Scaled:
        return normalised(state)


@dataclass(frozen=True)
class _HastyProduct(FloatProduct):
    @property
    def running(self) -> Monoid:
        return PlainProduct(self.element, self.skip_nan)

    def to_running(self, total: Scaled) -> Value:
        """NaN for a total that is out of range, unless it is so far out that no trusted block can bring it back."""
        (mantissa, exponent), magnitude = total, abs(total[0])
        value = Var(mantissa * _power_of_two(exponent))
        with when(any_lane((exponent + 512) & -1024 != 0), likely=False):
            near = (abs(exponent) >= FLOAT64.bias) & (abs(exponent) < 1400) & (magnitude > 0) & (magnitude < np.inf)
            value.value = select(near, np.nan, scaled_value(total))
        return value.value

    def from_running(self, state: State) -> Scaled:
        """A mantissa so far from 1 is harmless until the next merge."""
        return state, constant(0, INT64, state.lanes)
