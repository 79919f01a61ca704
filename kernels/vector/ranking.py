"""IEEE min and max at vector speed, for every element type."""

from dataclasses import dataclass
from functools import reduce
from operator import add, and_, or_

from kernels.elements import BFLOAT16, FLOAT16, INT64, UINT64, Element
from kernels.vector.context import builder, call_symbol, overload_suffix, target
from kernels.vector.convert import as_llvm_half
from kernels.vector.values import Value, constant, is_nan, maximum, minimum, multiply_add, select, unify


def flip_negatives(bits: Value) -> Value:
    """A float's bits, as a signed integer, in the order -NaN, -inf, -0, +0, +inf, +NaN. It is its own inverse."""
    mask = bits.type.magnitude_mask
    if bits.type.bits == 8 or bits.type.bits > max(32, target().widest_ordered_bits):  # no arithmetic shift
        return select(bits < 0, bits ^ mask, bits)
    return bits ^ ((bits >> (bits.type.bits - 1)) & mask)


@dataclass(frozen=True)
class Ranking:
    """Turns elements into keys, of the same width, for which the best of two is one instruction.

    -0.0 ranks below +0.0. NaN beats everything; with `skip_nan` it loses to everything, and `worst` decodes to NaN.
    """

    element: Element
    greatest: bool
    skip_nan: bool = False

    @property
    def is_native(self) -> bool:
        """Whether the target ranks these floats by itself, so that they are their own keys."""
        element = self.element
        standard = element.is_float and element is not BFLOAT16
        return standard and not self.skip_nan and element.bits in target().ieee_extreme_bits

    @property
    def _is_encoded(self) -> bool:
        return self.element.is_float and not self.is_native

    @property
    def _is_offset(self) -> bool:
        """Whether unsigned elements are held as signed keys, because the target compares only those."""
        return self.element is UINT64 and target().widest_ordered_bits < 64

    @property
    def _rotation(self) -> int:
        """Added with wrap-around, this carries the NaNs of one end over to join those of the other."""
        return self.element.nan_codes if self.greatest == self.skip_nan else -self.element.nan_codes

    def worst(self, *, tied: bool = False) -> Value:
        """The key, or the tied key, that loses to every other."""
        type_ = self.element.signed if self._is_encoded or (tied and self.is_native) else self.element
        type_ = INT64 if self._is_offset and not tied else type_
        return constant(type_.lowest if self.greatest else type_.highest, type_)

    def encode(self, value: Value) -> Value:
        """Elements to keys."""
        if not self._is_encoded:
            return value.view(INT64) ^ INT64.lowest if self._is_offset else value
        bits = value.view(self.element.signed)
        if target().narrowest_masked_bits == 8:  # a masked subtraction does the flip and the rotation at once
            return select(bits < 0, (self.element.magnitude_mask + self._rotation) - bits, bits + self._rotation)
        return flip_negatives(bits) + self._rotation

    def decode(self, key: Value) -> Value:
        """Keys to elements."""
        if self._is_offset:
            return (key ^ INT64.lowest).view(UINT64)
        return flip_negatives(key - self._rotation).view(self.element) if self._is_encoded else key

    def best(self, left: Value, right: Value) -> Value:
        """The better of two keys."""
        if not self.is_native:
            return (maximum if self.greatest else minimum)(left, right)
        left, right = unify(left, right)
        operands = [as_llvm_half(key) if self.element is FLOAT16 else key.ir for key in (left, right)]
        name = f"llvm.{'maximum' if self.greatest else 'minimum'}.{overload_suffix(operands[0].type)}"
        return left.holding(builder().bitcast(call_symbol(name, operands[0].type, operands), left.ir.type))

    def better(self, left: Value, right: Value) -> Value:
        """The better of two elements, for less than going through keys where the type allows."""
        if not self._is_encoded or self.element.is_narrow or self.skip_nan:
            return self.decode(self.best(self.encode(left), self.encode(right)))
        # The two orders disagree only on zeros and NaN. Or-ing them keeps a NaN, and the sign that `min` wants.
        pick, sign = maximum if self.greatest else minimum, ~self.element.magnitude_mask
        one, other = (pick(*pair).view(self.element.signed) for pair in ((left, right), (right, left)))
        return ((one | other) ^ ((one ^ other) & sign) if self.greatest else one | other).view(self.element)

    def tied(self, elements: Value) -> Value:
        """Elements as integers in rank order, the same for both zeros and for all NaNs."""
        if not self.element.is_float:
            return elements
        signed = self.element.signed
        bits, magnitude = elements.view(signed), abs(elements).view(signed)
        nan = signed.highest if self.greatest != self.skip_nan else signed.lowest
        return select(is_nan(elements), nan, select(bits < 0, -magnitude, magnitude))

    def untied(self, tied: Value) -> Value:
        """An element that has this tied key."""
        if not self.element.is_float:
            return tied
        magnitude = minimum(abs(tied).view(self.element.unsigned), self.element.magnitude_mask).view(tied.type)
        return (magnitude | (tied & ~self.element.magnitude_mask)).view(self.element)

    def beats(self, challenger: Value, holder: Value) -> Value:
        """Where `challenger` is strictly better, for tied keys or for float32 and float64 elements."""
        if not challenger.type.is_float:
            return challenger > holder if self.greatest else challenger < holder
        no_better = challenger <= holder if self.greatest else challenger >= holder
        return ~no_better & ~is_nan(challenger if self.skip_nan else holder)


def equals(elements: Value, wanted: Value) -> Value:
    """`==` for every type, where `wanted` is not NaN."""
    if not elements.type.is_narrow:
        return elements == wanted
    signed = elements.type.signed
    sign_or_not = select(abs(wanted).view(signed) == 0, constant(elements.type.magnitude_mask, signed), -1)
    return elements.view(signed) & sign_or_not == wanted.view(signed) & sign_or_not


@dataclass(frozen=True)
class Survey:
    """A cheaper pass than keys over many floats, which finds the least, the greatest and any NaN.

    As signed and unsigned integers, a float's bits have their extremes where the floats do. Where integers of that
    width compare slowly, plain float comparisons are used, and the signs and NaNs that they miss are gathered apart.
    """

    element: Element

    @staticmethod
    def serves(ranking: Ranking) -> bool:
        """Whether a survey can stand in for this ranking's keys."""
        return ranking.element.is_float and not ranking.skip_nan and not ranking.is_native

    @property
    def _by_bits(self) -> bool:
        return self.element.bits <= min(32, target().widest_ordered_bits)

    def start(self) -> tuple[Value, ...]:
        """The state before any element."""
        element, none, every = self.element, constant(0, self.element.unsigned), constant(-1, self.element.unsigned)
        if self._by_bits:
            return constant(element.signed.lowest, element.signed), none, every
        return (
            constant(element.lowest, element),
            constant(element.highest, element),
            every,
            none,
            constant(element.highest, element),
        )

    def step(self, state: tuple[Value, ...], elements: Value) -> tuple[Value, ...]:
        """The state after more elements."""
        bits = elements.view(self.element.unsigned)
        if self._by_bits:
            return self.merge(state, (bits.view(self.element.signed), bits, bits))
        # Infinity plus a square stays infinite, unless that is NaN.
        return *self.merge(state[:4], (elements, elements, bits, bits)), multiply_add(elements, elements, state[4])

    def merge(self, left: tuple[Value, ...], right: tuple[Value, ...]) -> tuple[Value, ...]:
        """Two states as one."""
        merges = (maximum, maximum, minimum) if self._by_bits else (maximum, minimum, and_, or_, add)
        return tuple(merge(*pair) for merge, *pair in zip(merges, left, right, strict=False))

    def key(self, state: tuple[Value, ...], ranking: Ranking) -> Value:
        """The best key among the elements, of which there must have been one."""
        element = self.element
        if self._by_bits:
            return reduce(ranking.best, (ranking.encode(bits.view(element)) for bits in state))
        value, signs = (state[0], state[2]) if ranking.greatest else (state[1], state[3])
        bits = abs(value).view(signs.type) | (signs & ~element.magnitude_mask)
        return ranking.encode(select(is_nan(state[4]), state[4], bits.view(element)))
