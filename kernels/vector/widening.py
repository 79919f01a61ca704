"""Widening without shuffles, for when it does not matter which lane an element lands in."""

import math
import operator

from kernels.elements import (
    BFLOAT16,
    ELEMENTS,
    FLOAT8_E4M3FN,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
    UINT32,
    UINT64,
    Element,
)
from kernels.vector.context import call_symbol, lanes_of, llvm_type, target, unit
from kernels.vector.convert import convert, float8_as_half
from kernels.vector.lanes import merge_all, register_parts
from kernels.vector.values import Operand, Value, as_value, constant, minimum, select

# LLVM's names for x86 instructions, by the width of the register.
_X86 = {
    "sum_eights": {128: "sse2.psad.bw", 256: "avx2.psad.bw", 512: "avx512.psad.bw.512"},
    "dot_words": {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"},
    "dot_bytes": {256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"},
    "look_up": {256: "avx2.pshuf.b", 512: "avx512.pshuf.b.512"},
}


def _has(instruction: str) -> bool:
    return unit().architecture == "x86_64" and target().vector_bits in _X86[instruction]


def _x86(instruction: str, result: Element, left: Value, right: Operand) -> Value:
    name, lanes = f"llvm.x86.{_X86[instruction][target().vector_bits]}", lanes_of(result)
    operands = [left.ir, as_value(right, left.type).spread(left.lanes).ir]
    return Value(call_symbol(name, llvm_type(result, lanes), operands), result, lanes)


def _e4m3_sums(value: Value) -> Value:
    """Sums of four float8_e4m3fn, in units of its least value. Integer dot products beat conversions here."""
    codes = value.view(INT8)
    magnitude = codes & 0x7F
    significand = minimum(magnitude, (codes & 7) | 8)
    signed, exponent = select(codes < 0, -significand, significand), (magnitude.view(INT16) >> 3).view(INT8) & 15
    scales = [1 << max(0, power - 1) for power in range(16)]  # up to 2**14, so they are taken a byte at a time
    parts = []
    for shift in (0, 8):
        table = constant([scale >> shift & 0xFF for scale in scales] * (value.lanes // 16), INT8)
        pairs = _x86("dot_bytes", INT16, _x86("look_up", INT8, table, exponent), signed)
        parts.append(_x86("dot_words", INT32, pairs, 1 << shift))
    has_nan = (magnitude + 1).view(INT32) & 0x80808080 != 0
    return select(has_nan, math.nan, convert(parts[0] + parts[1], FLOAT32))


def unzip_integers(value: Value) -> tuple[Value, Value]:
    """The even and the odd lanes at twice the width, with no shuffle."""
    bits = value.type.bits
    pairs = value.view(ELEMENTS[f"{'int' if value.type.kind == 'signed' else 'uint'}{2 * bits}"])
    return (pairs << bits) >> bits, pairs >> bits


def _halves(value: Value) -> Value:
    """Each lane of twice the width holds the sum of the two that it covers."""
    return operator.add(*unzip_integers(value))


def group_sums(value: Value) -> tuple[Value, float]:
    """One register of integers under 32 bits, or of narrow floats, as one register of partial sums.

    Floats give float32, with the factor by which the sum is still to be multiplied. Integers give int32, with
    the factor 1.
    """
    element = value.type
    if element is BFLOAT16:
        return operator.add(*unzip_bfloat16(value)), 1
    if element is FLOAT8_E4M3FN and _has("look_up"):
        return _e4m3_sums(value), 2.0 ** (1 - element.bias - element.mantissa_bits)
    if element.is_float:
        halves, factor = [value], 1.0
        if element.bits == 8:
            pairs = value.view(INT16)
            (low, factor), (high, _) = (float8_as_half(part, element) for part in (pairs << 8, pairs & 0xFF00))
            halves = [low, high]
        singles = [part for half in halves for part in register_parts(convert(half, FLOAT32))]
        return merge_all(singles, operator.add), factor
    # x86's instructions take one signedness each. Flipping the top bit shifts the other into it, by a known amount.
    if element.bits == 8 and _has("sum_eights"):
        shift = 128 if element.kind == "signed" else 0
        return _x86("sum_eights", UINT64, value.view(UINT8) ^ shift, 0).view(INT32) - 4 * shift, 1
    if element.bits == 16 and _has("dot_words"):
        shift = 0 if element.kind == "signed" else 32768
        return _x86("dot_words", INT32, value.view(INT16) ^ shift, 1) + 2 * shift, 1
    sums = _halves(_halves(value)) if element.bits == 8 else _halves(value)
    return sums.view(INT32), 1


def unzip_bfloat16(value: Value) -> tuple[Value, Value]:
    """The even and the odd lanes as float32, with no shuffle."""
    pairs = value.view(UINT32)
    return (pairs << 16).view(FLOAT32), (pairs & 0xFFFF0000).view(FLOAT32)


def zip_bfloat16(parts: tuple[Value, Value]) -> Value:
    """Undo `unzip_bfloat16`, rounding to nearest even. A NaN's low 16 bits must be clear, as sums leave them."""
    even, odd = (bits + ((bits >> 16) & 1) + 0x7FFF for bits in (part.view(UINT32) for part in parts))
    return ((even >> 16) | (odd & 0xFFFF0000)).view(BFLOAT16)
