"""IEEE min and max at vector speed, for every element type."""

from dataclasses import dataclass

from kernels.elements import BFLOAT16, FLOAT16, Element
from kernels.vector.context import builder, call_symbol, overload_suffix, target
from kernels.vector.convert import as_llvm_half
from kernels.vector.values import Value, constant, is_nan, maximum, minimum, select, unify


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
    def _rotation(self) -> int:
        """Added with wrap-around, this carries the NaNs of one end over to join those of the other."""
        return self.element.nan_codes if self.greatest == self.skip_nan else -self.element.nan_codes

    def worst(self, *, ordered: bool = False) -> Value:
        """The key that loses to every other; with `ordered`, as `tied` gives it."""
        type_ = self.element.signed if self._is_encoded or (ordered and self.is_native) else self.element
        return constant(type_.lowest if self.greatest else type_.highest, type_)

    def encode(self, value: Value) -> Value:
        """Elements to keys."""
        return flip_negatives(value.view(self.element.signed)) + self._rotation if self._is_encoded else value

    def decode(self, key: Value) -> Value:
        """Keys to elements."""
        return flip_negatives(key - self._rotation).view(self.element) if self._is_encoded else key

    def best(self, left: Value, right: Value) -> Value:
        """The better of two keys."""
        if not self.is_native:
            return (maximum if self.greatest else minimum)(left, right)
        left, right = unify(left, right)
        operands = [as_llvm_half(key) if self.element is FLOAT16 else key.ir for key in (left, right)]
        name = f"llvm.{'maximum' if self.greatest else 'minimum'}.{overload_suffix(operands[0].type)}"
        return left.holding(builder().bitcast(call_symbol(name, operands[0].type, operands), left.ir.type))

    def tied(self, key: Value) -> Value:
        """A key as an integer that `<` and `==` compare, the same for both zeros and for all NaNs."""
        if not self.element.is_float:
            return key
        value, signed = self.decode(key), self.element.signed
        bits = value.view(signed)
        magnitude = bits & self.element.magnitude_mask
        nan = signed.highest if self.greatest != self.skip_nan else signed.lowest
        return select(is_nan(value), nan, select(bits < 0, -magnitude, magnitude))

    def pattern(self, tied: Value) -> tuple[Value, ...]:
        """What `matches` needs to find the elements that have this tied key."""
        if not self.element.is_float:
            return (tied,)
        # Zeros and NaNs are matched without their sign, and all NaNs as the least of them.
        element, unsigned = self.element, self.element.unsigned
        nan = abs(tied).view(unsigned) > element.highest_code
        signless = nan | (tied == 0)
        wanted = select(nan, element.highest_code + 1, select(tied < 0, -tied | ~element.magnitude_mask, tied))
        kept = select(signless, constant(element.magnitude_mask, element.signed), -1)
        return kept, wanted

    def matches(self, elements: Value, *pattern: Value) -> Value:
        """Which elements fit a `pattern`."""
        if not self.element.is_float:
            return elements == pattern[0]
        kept, wanted = pattern
        return minimum(elements.view(kept.type) & kept, self.element.highest_code + 1) == wanted
