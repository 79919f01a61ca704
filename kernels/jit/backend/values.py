"""Numba's arrays and exceptions, in code that is emitted into a user's function."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.callconv import RETCODE_USEREXC
from numba.np.arrayobj import populate_array

from kernels.vector.context import unit


def array_fields(context: Any, type_: Any, array: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The address, shape and strides of one of Numba's arrays."""
    fields = context.make_array(type_)(context, unit().builder, array)
    return unit().builder.ptrtoint(fields.data, ir.IntType(64)), fields.shape, fields.strides


def array_origin(context: Any, type_: Any, array: ir.Value) -> ir.Value:
    """The address of the Python object that one of Numba's arrays came from or is a view of, or 0."""
    return unit().builder.ptrtoint(context.make_array(type_)(context, unit().builder, array).parent, ir.IntType(64))


def new_array(context: Any, type_: Any, size: ir.Value, shape: list[ir.Value], strides: list[ir.Value]) -> Any:
    """Emit the allocation of one of Numba's arrays, of `size` bytes: (the array, whether that failed)."""
    builder = unit().builder
    fields = context.make_array(type_)(context, builder)
    owner = context.nrt.meminfo_alloc_aligned_unchecked(builder, size, 64)
    with builder.if_then(builder.not_(failed := builder.icmp_unsigned("==", owner, owner.type(None))), likely=True):
        data = builder.bitcast(context.nrt.meminfo_data(builder, owner), fields.data.type)
        populate_array(fields, data, shape, strides, np.dtype(str(type_.dtype)).itemsize, owner)
    return fields._getvalue(), failed


def release_array(context: Any, type_: Any, array: ir.Value) -> None:
    """Emit the loss of a reference to one of Numba's arrays."""
    context.nrt.decref(unit().builder, type_, array)


def raise_error(context: Any, kind: type[Exception], text: tuple[str, ...], numbers: Sequence[ir.Value] = ()) -> None:
    """Emit `raise kind(*text)`, with a tuple of any `numbers` as one more argument. This ends the current block.

    Numba drops its atomic reference counting only where each way out is one block with a marked store. It marks no
    exception that holds run-time values, so those are built out of line.
    """
    builder, convention, types = unit().builder, context.call_conv, (numba.int64,) * len(numbers)
    if not numbers:
        convention.return_user_exc(builder, kind, text)
        return
    signature, tuple_type = convention.get_function_type(numba.none, types), numba.types.Tuple(types)
    raiser = ir.Function(builder.module, signature, builder.module.get_unique_name("raise"))
    raiser.linkage, inner = "internal", ir.IRBuilder(raiser.append_basic_block())
    raiser.attributes.add("noinline")
    packed = context.make_tuple(inner, tuple_type, convention.get_arguments(raiser))
    convention.return_dynamic_user_exc(inner, kind, (*text, packed), (*[None] * len(text), tuple_type))
    status, _ = convention.call_function(builder, raiser, numba.none, types, numbers)
    stored = builder.store(status.excinfoptr, convention._get_excinfo_argument(builder.function))
    stored.set_metadata("numba_exception_output", builder.module.add_metadata([ir.IntType(1)(1)]))
    builder.ret(RETCODE_USEREXC)


def raise_pending_error(context: Any) -> None:
    """Emit the raising of an exception that has been set on this thread, if there is one."""
    builder, python = unit().builder, context.get_python_api(unit().builder)
    held = python.gil_ensure()
    is_pending = python.c_api_error()
    python.gil_release(held)
    with builder.if_then(is_pending, likely=False):
        context.call_conv.return_exc(builder)
