"""Code that the vector layer emits into a user's `@njit` function, and Numba's values as that layer sees them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels.elements import BOOL, ELEMENTS, FLOAT64, INT64, MASK, Element
from kernels.jit import backend, host
from kernels.jit.backend import rewrites
from kernels.jit.backend import values as numba_values
from kernels.targets import GENERIC, Target
from kernels.vector import Operand, Pointer, Value, as_value, constant, convert, each, leaves, stack, when
from kernels.vector.context import Unit, builder, emitting, llvm_type, unit
from kernels.vector.flow import call, function

NUMBA_TYPES = {element: numba.from_dtype(element.dtype) for element in ELEMENTS.values() if not element.is_narrow}
ELEMENT_OF = {type_: element for element, type_ in NUMBA_TYPES.items()}
_MOST_INLINED_BLOCKS = 30


@dataclass(frozen=True, eq=False)
class ArrayValue:
    """An array at run time. Its rank and its layout, "C", "F" or "A" for any, are known when the code is emitted."""

    start: Pointer
    shape: list[Value]
    strides: list[Value]  # in bytes
    layout: str
    owner: tuple[Any, ir.Value] | None = None  # Numba's type and value, if it is one of Numba's arrays

    @property
    def size(self) -> Value:
        """The number of elements."""
        return as_value(math.prod(self.shape))  # type: ignore[arg-type]


def dense_strides(element: Element, shape: list[Value], layout: str) -> list[Value]:
    """The strides of a new array: in Fortran's order for "F", else in C's."""
    inner = [shape[:axis] if layout == "F" else shape[axis + 1 :] for axis in range(len(shape))]
    return [as_value(math.prod(lengths, start=element.size)) for lengths in inner]  # type: ignore[arg-type]


def word(value: Operand | Pointer) -> Value:
    """A routine's int64 for an address, an integer, or a float's bits."""
    if isinstance(value, Pointer):
        return value.address
    value = as_value(value)
    return convert(value, FLOAT64).view(INT64) if value.type.is_float else convert(value, INT64)


def words(*values: Operand | Pointer) -> Pointer:
    """The `word` of each value, on the stack."""
    room = stack(INT64, len(values))
    for index, value in enumerate(values):
        room[index] = word(value)
    return room


class Site:
    """One call in a user's function, while it is emitted."""

    def __init__(self, context: Any) -> None:
        self._context, self._refused = context, builder().append_basic_block()

    def refuse(self) -> None:
        """Leave, without a result."""
        builder().branch(self._refused)
        builder().position_at_end(builder().append_basic_block())

    def refuse_if(self, condition: Value) -> None:
        """`refuse` if `condition` holds."""
        with when(condition, likely=False):
            self.refuse()

    def addresses(self, parcels: Sequence[backend.Parcel]) -> Pointer:
        """A table of where the `parcels` are, which is filled in whenever the function is loaded."""
        module, word_type = unit().module, llvm_type(INT64)
        declared = [parcel.declare(self._context, module) for parcel in parcels]
        entries = [ir.FormattedConstant(word_type, f"ptrtoint ({named} to i64)") for named in map(_named, declared)]
        table = ir.GlobalVariable(module, ir.ArrayType(word_type, len(entries)), module.get_unique_name("routines"))
        table.linkage, table.global_constant, table.initializer = "internal", True, table.value_type(entries)
        return _pointer_to(table)

    def shared_words(self, name: str, count: int) -> Pointer:
        """Memory that starts as zeros, and that functions which use the same `name` may share."""
        memory = ir.GlobalVariable(unit().module, ir.ArrayType(llvm_type(INT64), count), name)
        memory.linkage, memory.align, memory.initializer = "common", 64, memory.value_type(None)
        return _pointer_to(memory)

    def new_array(self, like: ArrayValue) -> ArrayValue:
        """A new dense array for the user, with the type, shape and strides of `like`."""
        element = like.start.type
        type_ = types.Array(NUMBA_TYPES[element], len(like.shape), like.layout)
        shape, strides = ([value.ir for value in values] for values in (like.shape, like.strides))
        array, failed = numba_values.new_array(self._context, type_, (like.size * element.size).ir, shape, strides)
        self.refuse_if(Value(failed, MASK))
        return _read(self._context, type_, array)

    def release(self, array: ArrayValue) -> None:
        """Drop what `new_array` gave."""
        numba_values.release_array(self._context, *array.owner)  # type: ignore[misc]

    def _written(self, type_: Any, value: Any) -> ir.Value:
        if value is None:
            return self._context.get_constant_null(type_)
        if isinstance(value, tuple):
            return self._context.make_tuple(builder(), type_, list(map(self._written, type_, value)))
        if isinstance(value, ArrayValue):
            return value.owner[1]  # type: ignore[index]
        return (convert(value, MASK) if value.type is BOOL else value).ir


def _read(context: Any, type_: Any, value: ir.Value) -> Any:
    if isinstance(type_, types.NoneType):
        return None
    if isinstance(type_, types.BaseTuple):
        return tuple(_read(context, item, builder().extract_value(value, index)) for index, item in enumerate(type_))
    if isinstance(type_, types.Array):
        address, *fields = numba_values.array_fields(context, type_, value)
        shape, strides = (list(_read(context, types.UniTuple(types.int64, type_.ndim), field)) for field in fields)
        start = Pointer.at(Value(address, INT64), ELEMENT_OF[type_.dtype])
        if type_.layout != "A":  # the same, but known to the optimiser, and regular on axes of one element
            strides = dense_strides(start.type, shape, type_.layout)
        return ArrayValue(start, shape, strides, type_.layout, (type_, value))
    element = ELEMENT_OF[types.unliteral(type_)]
    return convert(Value(value, MASK), BOOL) if element is BOOL else Value(value, element)


def _named(declared: ir.Function) -> str:
    return f"ptr {declared.get_reference()}"


def _pointer_to(variable: ir.GlobalVariable) -> Pointer:
    return Pointer.at(Value(builder().ptrtoint(variable, llvm_type(INT64)), INT64), INT64)


def _outline(value: Any) -> list[Value]:
    return [] if value is None else value.shape + value.strides if isinstance(value, ArrayValue) else [word(value)]


def process_words() -> Pointer:
    """`rewrites.process`."""
    module, name = unit().module, rewrites.PROCESS_SYMBOL
    return _pointer_to(module.globals.get(name) or ir.GlobalVariable(module, llvm_type(INT64), name))


def pure_call(name: str, emit: Callable[[Value], None], argument: Value) -> Value:
    """Call the function `name`, which `emit` fills once. Its result must depend on `argument` alone."""
    if name not in unit().module.globals:
        with function(name, 1, exported=False) as (parameter,):
            emit(parameter)
        set.update(unit().module.globals[name].attributes, ["memory(none)", "willreturn"])  # so that it leaves loops
    return call(name, argument)


def lowered(emit: Callable[..., ir.Value | None], target: Target = GENERIC) -> Callable[..., Any]:
    """An intrinsic's code generator, from `emit(context, *(type, LLVM value) for each argument)`."""

    def generate(context: Any, emitter: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        with emitting(Unit(emitter.module, target, host.ARCHITECTURE, emitter)):
            result = emit(context, *zip(signature.args, values, strict=True))
        return context.get_dummy_value() if result is None else result

    return generate


def _apart(context: Any, emit: Callable[..., Any], given: Any, returns: Any, like: ir.Value) -> ir.Function:
    """A function from a tuple of arguments to (whether they were refused, the result)."""
    module = unit().module
    answer = ir.LiteralStructType([ir.IntType(1), context.get_value_type(returns)])
    body = ir.Function(module, ir.FunctionType(answer, [like.type]), module.get_unique_name("call"))
    entry, inner = ir.IRBuilder(body.append_basic_block()), ir.IRBuilder(body.append_basic_block())
    entry.branch(inner.block)
    with emitting(replace(unit(), builder=inner)):
        site = Site(context)
        result = site._written(returns, emit(site, *_read(context, given, body.args[0])))
        inner.ret(inner.insert_value(answer(None), result, 1))
        ir.IRBuilder(site._refused).ret(answer([1, None]))
    # Numba drops its atomic reference counting only around simple code, so long code stays out of line.
    body.linkage = "internal"
    body.attributes.add("noinline" if len(body.blocks) > _MOST_INLINED_BLOCKS else "alwaysinline")
    return body


def emitted(emit: Callable[..., Any], returns: Any, error: type[Exception], call: str, target: Target) -> Any:
    """An intrinsic that takes a tuple of arguments, and gives `emit(site, *arguments)`.

    `emit` gets and gives Values, ArrayValues, None and tuples of them; `returns` is Numba's type for its result. A
    refusal raises `error(call, outline)`, a tuple of each array's shape and strides and each number's `word`.
    """

    def generate(context: Any, arguments: tuple[Any, ir.Value]) -> ir.Value:
        given, value = arguments
        answer = builder().call(_apart(context, emit, given, returns, value), [value])
        with when(Value(builder().extract_value(answer, 0), MASK), likely=False):
            outline = [number.ir for part in leaves(each(_outline, _read(context, given, value))) for number in part]
            numba_values.raise_error(context, error, (call,), [*outline, constant(0).ir])  # never empty
        return builder().extract_value(answer, 1)

    return intrinsic(lambda _, given: (returns(given), lowered(generate, target)))
