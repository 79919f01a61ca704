"""Conversions between element types, with `astype`'s rounding and no call to a runtime helper."""

from llvmlite import ir

from kernels.elements import (
    BFLOAT16,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    MASK,
    UINT16,
    UINT32,
    UINT64,
    Element,
)
from kernels.vector.context import builder, llvm_type, target
from kernels.vector.values import Value, is_nan, maximum, minimum, select


def convert(value: Value, type_: Element) -> Value:
    """`value` as `type_`: floats round once, to nearest even; integers wrap; a MASK or bool gives 0 or 1."""
    source = value.type
    if source is type_:
        return value
    if source.is_narrow:
        return convert(_widen(value), type_)
    if type_ is MASK:
        return value != 0
    if source is not MASK and "bool" in (source.kind, type_.kind):
        return convert(value != 0, type_)  # any byte but zero is true
    if type_.is_narrow:
        exact = source is FLOAT32 or source.bits <= 16
        return _narrow(convert(value, FLOAT32) if exact else _round_to_odd(convert(value, FLOAT64)), type_)
    if source is INT64 and type_ is FLOAT64 and value.lanes > 1 and not target().converts_int64:
        return _int64_to_float64(value)
    return Value(_instruction(source, type_)(value.ir, llvm_type(type_, value.lanes)), type_, value.lanes)


def _instruction(source: Element, type_: Element) -> ir.Value:
    signed = source.kind == "signed"
    if source.is_float and type_.is_float:
        name = "fpext" if type_.bits > source.bits else "fptrunc"
    elif type_.is_float:
        name = "sitofp" if signed else "uitofp"
    elif source.is_float:
        name = "fptosi" if type_.kind == "signed" else "fptoui"
    else:
        name = "trunc" if type_.bits < source.bits else "sext" if signed else "zext"
    return getattr(builder(), name)


def _int64_to_float64(value: Value) -> Value:
    # Each half is planted in the mantissa of a known float, so the only rounding is the last addition.
    bits = value.view(UINT64)
    low = ((bits & 0xFFFFFFFF) | 0x4330000000000000).view(FLOAT64)
    high = ((bits >> 32) ^ 0x4530000080000000).view(FLOAT64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def _half_type(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def as_llvm_half(value: Value) -> ir.Value:
    """A float16 value under LLVM's own half type, for the few instructions that take it."""
    return builder().bitcast(value.ir, _half_type(value.lanes))


def float8_as_half(high_bytes: Value, element: Element) -> tuple[Value, float]:
    """The float8 in the high byte of each int16 lane (its low byte clear) as float16, and the factor still owed."""
    if element.has_infinity:
        return high_bytes.view(FLOAT16), 1.0
    shifted = high_bytes >> 1
    # The sign now sits in bit 14 too. Only NaN's magnitude carries into that bit, so the xor sets it for NaN alone.
    return (shifted ^ ((shifted + 0x80) & 0x4000)).view(FLOAT16), 2.0 ** (FLOAT16.bias - element.bias)


def _widen(value: Value) -> Value:
    element = value.type
    if element is BFLOAT16:
        return (convert(value.view(UINT16), UINT32) << 16).view(FLOAT32)
    if element.bits == 8:
        half, factor = float8_as_half(convert(value.view(element.signed), INT16) << 8, element)
        return _widen(half) if factor == 1 else _widen(half) * factor
    if target().converts_half:
        return Value(builder().fpext(as_llvm_half(value), llvm_type(FLOAT32, value.lanes)), FLOAT32, value.lanes)
    bits = convert(value.view(INT16), INT32)
    magnitude, rebias = (bits & 0x7FFF) << 13, (FLOAT32.bias - element.bias) << 23
    normal = magnitude + rebias + select(magnitude >= element.highest_code << 13, bits * 0 + rebias, 0)
    subnormal = (normal + (1 << 23)).view(FLOAT32) - 2.0 ** (1 - element.bias)
    return (select(magnitude < 1 << 23, subnormal.view(INT32), normal) | (bits & (1 << 31))).view(FLOAT32)


def _round_to_odd(value: Value) -> Value:
    """float64 to float32, keeping enough of what was lost that a second rounding comes out right."""
    nearest = convert(value, FLOAT32)
    back = convert(nearest, FLOAT64)
    toward_zero = nearest.view(INT32) - convert(abs(back) > abs(value), INT32)
    return (toward_zero | convert(back != value, INT32)).view(FLOAT32)


def _narrow(value: Value, element: Element) -> Value:
    if element is FLOAT16 and target().converts_half:
        half = builder().fptrunc(value.ir, _half_type(value.lanes))
        return Value(builder().bitcast(half, llvm_type(element, value.lanes)), element, value.lanes)
    bits, dropped = value.view(UINT32), FLOAT32.mantissa_bits - element.mantissa_bits
    if element is FLOAT8_E5M2 and target().converts_half:
        # It is a float16's high byte. Adding a number whose last place is its own has the adder round it first.
        least, most = ((FLOAT32.bias + power) << 23 for power in (1 - element.bias, 1 + element.bias))
        coarse = (minimum(maximum(bits & FLOAT32.highest_code, least), most) + (dropped << 23 | 1 << 22)).view(FLOAT32)
        rounded = (((value + coarse) - coarse).view(UINT32) | (bits & (1 << 31))).view(FLOAT32)
        return convert(_narrow(rounded, FLOAT16).view(UINT16) >> 8, element.unsigned).view(element)
    half_to_even = ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
    if element is BFLOAT16:
        return convert(select(is_nan(value), 0x7FC00000, bits + half_to_even) >> 16, UINT16).view(element)
    magnitude = abs(value)
    normal = (magnitude.view(UINT32) + half_to_even - ((FLOAT32.bias - element.bias) << 23)) >> dropped
    # Adding a number whose last place is the subnormal step makes the adder do the rounding.
    aligner = 2.0 ** (dropped + 1 - element.bias)
    subnormal = (magnitude + aligner).view(UINT32) & element.magnitude_mask
    code = select(magnitude < 2.0 ** (1 - element.bias), subnormal, normal).view(INT32)
    if element.has_infinity:
        code = select(is_nan(value), element.magnitude_mask, minimum(code, element.highest_code))
    else:
        code = minimum(code, element.magnitude_mask)
    sign = (bits >> (32 - element.bits)).view(INT32) & (element.magnitude_mask + 1)
    return convert(code | sign, element.signed).view(element)
