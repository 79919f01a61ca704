"""Widening without shuffles, for when it does not matter which lane an element lands in."""

import operator

from kernels.elements import BFLOAT16, ELEMENTS, FLOAT32, INT16, INT32, UINT8, UINT32, UINT64
from kernels.vector.context import call_symbol, target, unit
from kernels.vector.convert import convert, float8_as_half
from kernels.vector.lanes import merge_all, register_parts
from kernels.vector.values import Value, constant


def _x86(instruction: str, result: Value, *operands: Value) -> Value:
    family = {128: "sse2.{}", 256: "avx2.{}", 512: "avx512.{}.512"}[target().vector_bits]
    name = instruction.replace("pmadd.wd", "pmaddw.d") if target().vector_bits == 512 else instruction
    return result.holding(
        call_symbol(f"llvm.x86.{family.format(name)}", result.ir.type, [each.ir for each in operands])
    )


def _halves(value: Value) -> Value:
    """Each lane of twice the width holds the sum of the two that it covers."""
    bits = value.type.bits
    pairs = value.view(ELEMENTS[f"{'int' if value.type.kind == 'signed' else 'uint'}{2 * bits}"])
    return ((pairs << bits) >> bits) + (pairs >> bits)


def group_sums(value: Value) -> tuple[Value, float]:
    """One register of integers under 32 bits, or of narrow floats, as one register of partial sums.

    Floats give float32, with the factor by which the sum is still to be multiplied. Integers give int32, with
    the factor 1.
    """
    element, on_x86 = value.type, unit().architecture == "x86_64"
    if element is BFLOAT16:
        return operator.add(*unzip_bfloat16(value)), 1
    if element.is_float:
        halves, factor = [value], 1.0
        if element.bits == 8:
            pairs = value.view(INT16)
            (low, factor), (high, _) = (float8_as_half(part, element) for part in (pairs << 8, pairs & 0xFF00))
            halves = [low, high]
        return merge_all(
            [part for half in halves for part in register_parts(convert(half, FLOAT32))], operator.add
        ), factor
    # x86's instructions take one signedness each. Flipping the top bit shifts the other into it, by a known amount.
    if on_x86 and element.bits == 8:
        shift, zero = 128 if element.kind == "signed" else 0, constant(0, UINT8, value.lanes)
        eights = _x86("psad.bw", zero.view(UINT64), value.view(UINT8) ^ shift, zero)
        return eights.view(INT32) - 4 * shift, 1
    if on_x86 and element.bits == 16:
        shift, ones = 0 if element.kind == "signed" else 32768, constant(1, INT16, value.lanes)
        return _x86("pmadd.wd", ones.view(INT32), value.view(INT16) ^ shift, ones) + 2 * shift, 1
    sums = _halves(_halves(value)) if element.bits == 8 else _halves(value)
    return sums.view(INT32), 1


def unzip_bfloat16(value: Value) -> tuple[Value, Value]:
    """The even and the odd lanes as float32, with no shuffle."""
    pairs = value.view(UINT32)
    return (pairs << 16).view(FLOAT32), (pairs & 0xFFFF0000).view(FLOAT32)


def zip_bfloat16(parts: tuple[Value, Value]) -> Value:
    """Undo `unzip_bfloat16`, rounding to nearest even. A NaN must have its low 16 bits clear, as arithmetic leaves it."""
    even, odd = (bits + ((bits >> 16) & 1) + 0x7FFF for bits in (part.view(UINT32) for part in parts))
    return ((even >> 16) | (odd & 0xFFFF0000)).view(BFLOAT16)
