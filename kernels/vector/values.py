"""Typed scalars and vectors whose Python operators emit instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir

from kernels.elements import INT64, MASK, Element
from kernels.vector.context import builder, call_symbol, llvm_type, overload_suffix, target

Tree = TypeVar("Tree")  # a Value, or tuples of them to any depth


def _arithmetic(signed: str | None, unsigned: str | None, floating: str | None, *, swap: bool = False) -> Any:
    def operator(self: Value, other: Operand) -> Value:
        left, right = unify(other, self) if swap else unify(self, other)
        instruction = {"signed": signed, "float": floating}.get(left.type.kind, unsigned)
        if instruction is None or left.type.is_narrow:
            raise TypeError(f"{left.type} has no {signed or floating}; convert it first")
        return left.holding(getattr(builder(), instruction)(left.ir, right.ir))

    return operator


def _comparison(symbol: str) -> Any:
    def operator(self: Value, other: Operand) -> Value:
        left, right = unify(self, other)
        if left.type.is_narrow:
            raise TypeError(f"{left.type} has no {symbol}; convert it first")
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        compare = {"signed": "icmp_signed", "float": floating}.get(left.type.kind, "icmp_unsigned")
        return Value(getattr(builder(), compare)(symbol, left.ir, right.ir), MASK, left.lanes)

    return operator


class Value:
    """A run-time scalar (one lane) or vector. Any number of lanes will do: LLVM splits or pads to registers.

    Operands must have one type; Python numbers take it, and scalars spread over the lanes. Integers wrap, `//` and `%`
    truncate, and comparisons give a MASK, which combines with `&`, `|` and `~`.
    """

    __slots__ = ("ir", "lanes", "type")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: ir.Value, type_: Element, lanes: int = 1) -> None:
        self.ir, self.type, self.lanes = value, type_, lanes

    def holding(self, value: ir.Value) -> Value:
        """Another value of this type and width."""
        return Value(value, self.type, self.lanes)

    def view(self, type_: Element) -> Value:
        """The same bits as `type_`; the number of lanes follows from its width."""
        lanes = self.lanes * self.type.bits // type_.bits
        return Value(builder().bitcast(self.ir, llvm_type(type_, lanes)), type_, lanes)

    def spread(self, lanes: int) -> Value:
        """A scalar in each of `lanes` lanes; a vector of that width as it is."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot spread {self.lanes} lanes over {lanes}")
        vector, index = llvm_type(self.type, lanes), ir.IntType(32)
        first = builder().insert_element(ir.Constant(vector, ir.Undefined), self.ir, index(0))
        everywhere = ir.Constant(ir.VectorType(index, lanes), None)
        return Value(builder().shuffle_vector(first, first, everywhere), self.type, lanes)

    def __getitem__(self, lane: Operand) -> Value:
        if self.lanes == 1:
            return self
        return Value(builder().extract_element(self.ir, as_value(lane).ir), self.type)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth while code is emitted; use when() or select()")

    def __neg__(self) -> Value:
        return self.holding(builder().fneg(self.ir)) if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.is_float:
            return (self.view(self.type.signed) & self.type.magnitude_mask).view(self.type)
        return intrinsic("abs", self, flag=False) if self.type.kind == "signed" else self

    _Operator = Callable[["Value", "Operand"], "Value"]
    __add__: _Operator = _arithmetic("add", "add", "fadd")
    __sub__: _Operator = _arithmetic("sub", "sub", "fsub")
    __mul__: _Operator = _arithmetic("mul", "mul", "fmul")
    __truediv__: _Operator = _arithmetic(None, None, "fdiv")
    __floordiv__: _Operator = _arithmetic("sdiv", "udiv", None)
    __mod__: _Operator = _arithmetic("srem", "urem", None)
    __and__: _Operator = _arithmetic("and_", "and_", None)
    __or__: _Operator = _arithmetic("or_", "or_", None)
    __xor__: _Operator = _arithmetic("xor", "xor", None)
    __lshift__: _Operator = _arithmetic("shl", "shl", None)
    __rshift__: _Operator = _arithmetic("ashr", "lshr", None)
    __radd__: _Operator = __add__
    __rmul__: _Operator = __mul__
    __rsub__: _Operator = _arithmetic("sub", "sub", "fsub", swap=True)
    __rtruediv__: _Operator = _arithmetic(None, None, "fdiv", swap=True)
    __rfloordiv__: _Operator = _arithmetic("sdiv", "udiv", None, swap=True)
    __rlshift__: _Operator = _arithmetic("shl", "shl", None, swap=True)
    __lt__: _Operator = _comparison("<")
    __le__: _Operator = _comparison("<=")
    __gt__: _Operator = _comparison(">")
    __ge__: _Operator = _comparison(">=")
    __eq__: _Operator = _comparison("==")  # type: ignore[assignment]
    __ne__: _Operator = _comparison("!=")  # type: ignore[assignment]


Operand = Value | int | float


def constant(number: float | list[int], type_: Element = INT64, lanes: int = 1) -> Value:
    """`number` in every lane, or a list with one number a lane."""
    if isinstance(number, list):
        if len(number) == 1:
            return constant(number[0], type_)
        return Value(ir.Constant(llvm_type(type_, len(number)), number), type_, len(number))
    if type_.is_narrow:
        number = np.array(number, type_.dtype).view(type_.unsigned.dtype).item()
    elif not type_.is_float:
        number = int(number) % (1 << type_.bits)
    scalar = llvm_type(type_)(float(number) if type_.is_float and not type_.is_narrow else number)
    if lanes == 1:
        return Value(scalar, type_)
    splat = ir.values.FormattedConstant(scalar.type, f"splat ({scalar})")
    splat.type = llvm_type(type_, lanes)  # set afterwards, or llvmlite would repeat the text for each lane
    return Value(splat, type_, lanes)


def as_value(operand: Operand, type_: Element = INT64) -> Value:
    """A Python number as a constant; a Value as it is."""
    return operand if isinstance(operand, Value) else constant(operand, type_)


def unify(*operands: Operand, lanes: int = 1) -> list[Value]:
    """The operands with one type and one width. Python numbers alone are int64."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    type_ = values[0].type if values else INT64
    if any(value.type is not type_ for value in values):
        raise TypeError(f"operands of different types: {[value.type for value in values]}")
    lanes = max([lanes, *(value.lanes for value in values)])
    return [each.spread(lanes) if isinstance(each, Value) else constant(each, type_, lanes) for each in operands]


def each(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of equally nested tuples."""
    if isinstance(tree, tuple):
        return tuple(each(function, *branches) for branches in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    """The leaves of nested tuples, left to right."""
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, tuple) else [tree]


def spread(tree: Tree, lanes: int) -> Tree:
    """Every Value of `tree` at `lanes` lanes."""
    return each(lambda value: value.spread(lanes), tree)


def select(mask: Value, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `mask` holds and `otherwise` elsewhere, for operands or tuples of them."""

    def pick(left: Operand, right: Operand) -> Value:
        first, second = unify(left, right, lanes=mask.lanes)
        return first.holding(builder().select(mask.ir, first.ir, second.ir))

    return each(pick, chosen, otherwise)


def intrinsic(name: str, *operands: Operand, flag: bool | None = None) -> Value:
    """The lane-wise `llvm.<name>`, such as sqrt, ctpop or bswap. `flag` is the trailing i1 that abs and cttz take."""
    values = unify(*operands)
    arguments = [value.ir for value in values] + ([] if flag is None else [ir.IntType(1)(int(flag))])
    type_ = values[0].ir.type
    return values[0].holding(call_symbol(f"llvm.{name}.{overload_suffix(type_)}", type_, arguments))


def maximum(left: Operand, right: Operand) -> Value:
    """The greater operand; for floats, `right` if they tie or either is NaN. `Ranking` has the IEEE order."""
    left, right = unify(left, right)
    if left.type.is_float:
        return select(left > right, left, right)
    return intrinsic("smax" if left.type.kind == "signed" else "umax", left, right)


def minimum(left: Operand, right: Operand) -> Value:
    """The lesser operand; for floats, `right` if they tie or either is NaN."""
    left, right = unify(left, right)
    if left.type.is_float:
        return select(left < right, left, right)
    return intrinsic("smin" if left.type.kind == "signed" else "umin", left, right)


def multiply_add(left: Operand, right: Operand, addend: Operand) -> Value:
    """`left * right + addend` for floats, rounded once where the target can."""
    left, right, addend = unify(left, right, addend)
    return intrinsic("fma", left, right, addend) if target().fuses_multiply_add else left * right + addend


def ceil_divide(count: Value, size: Operand) -> Value:
    """How many groups of `size` cover a `count` that is not negative."""
    return (count + (size - 1)) // size


def is_nan(value: Value) -> Value:
    """Which lanes are NaN, for any element type."""
    if value.type.is_narrow:
        return abs(value).view(value.type.signed) > value.type.highest_code
    return value != value if value.type.is_float else constant(0, MASK, value.lanes)
