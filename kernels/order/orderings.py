"""What it means for one element to come before another."""

from dataclasses import dataclass

from kernels.elements import BOOL, INT32, Element
from kernels.jit.functions import UserFunction
from kernels.vector import Value, is_nan, lanes_of, select


@dataclass(frozen=True)
class Natural:
    """Ascending or descending, with tied zeros and NaNs last. Each element has an integer key that ascends."""

    element: Element
    descending: bool = False

    @property
    def lanes(self) -> int:
        """How many elements to merge at a step: enough work to cover the wait for the next step's addresses."""
        return max(8, min(32, 4 * lanes_of(self.element)))

    @property
    def nan_key(self) -> int:
        """The key of every NaN, which is also the bit pattern of the usual one."""
        return self.element.highest_code | 1 << (self.element.mantissa_bits - 1) | (not self.element.has_infinity)

    @property
    def _flipped_bits(self) -> int:
        return (0 if self.element.kind == "signed" else self.element.signed.magnitude_mask + 1) ^ -self.descending

    def key(self, value: Value) -> Value:
        """Signed integers of the elements' width, equal exactly where the elements tie."""
        bits = value.view(self.element.signed)
        if not self.element.is_float:
            return bits ^ self._flipped_bits
        magnitude = bits & self.element.magnitude_mask
        ranked = select(bits >= 0 if self.descending else bits < 0, -magnitude, magnitude)
        return select(is_nan(value), self.nan_key, ranked)

    def value(self, key: Value) -> Value:
        """The elements that have these keys: +0.0 for either zero, and one NaN for all."""
        if not self.element.is_float:
            return (key ^ self._flipped_bits).view(self.element)
        negative = (key > 0) & (key != self.nan_key) if self.descending else key < 0
        return select(negative, abs(key) | ~self.element.magnitude_mask, abs(key)).view(self.element)

    def is_lost(self, value: Value) -> Value:
        """Which floats their keys do not give back: -0.0 and unusual NaNs."""
        bits = value.view(self.element.signed)
        return (bits == ~self.element.magnitude_mask) | (is_nan(value) & (bits != self.nan_key))

    def before(self, left: Value, right: Value) -> Value:
        """Where `left` must come first."""
        if self.element.is_float and not self.element.is_narrow:
            return ~(left <= right if self.descending else left >= right) & ~is_nan(left)
        return self.key(left) < self.key(right)


@dataclass(frozen=True)
class Comparison:
    """A user's `before(a, b)`. Kernels only move elements on its word, so a faulty one cannot lose or repeat any."""

    element: Element
    function: UserFunction

    @property
    def lanes(self) -> int:
        """How many elements to merge at a step."""
        return max(4, min(lanes_of(self.element), lanes_of(INT32)))

    def before(self, left: Value, right: Value) -> Value:
        """Where `left` must come first."""
        return self.function(left, right, returns=BOOL) != 0


Ordering = Natural | Comparison
