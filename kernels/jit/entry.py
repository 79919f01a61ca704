"""Built-in Python functions that run compiled routines. They are emitted once and shared by every kernel.

Numba's own wrappers are compiled for each signature and refuse narrow and byte-swapped arrays; these take any array
as its address.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API

from kernels.elements import FLOAT64, INT32, INT64
from kernels.jit import backend, pool
from kernels.targets import GENERIC
from kernels.vector import Pointer, Value, Var, ceil_divide, constant, either, give, loop, select, stack, when
from kernels.vector.flow import call, function

STATE_BYTES = 64  # room for the partial result of one piece, for any built-in operator
USER_FUNCTION_RAISED = -1  # a status, which no other can hide when they are or-ed
KEEP_GIL = 0  # as a thread count: run on the calling thread, so briefly that releasing the GIL would cost more

# Words of a NumPy array object after its header, as NumPy's stable C interface lays them out.
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 0, 1, 2, 5, 6
_C_ORDER, _FORTRAN_ORDER = 1, 2
_ARRAY_SCALAR_SLOT = 60  # PyArray_Scalar in NumPy's table of C functions
_FEW_ARGUMENTS = 64
_METH_O, _METH_FASTCALL, _EQUAL = 0x08, 0x80, 2


def _api(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


# Workers may outlive the interpreter's objects, so what they touch is never freed.
_allocate_for_good = _api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_new_builtin = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_capsule_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_POOL = _allocate_for_good(1, pool.POOL_BYTES)
_ARRAY_SCALAR = ctypes.cast(_capsule_pointer(_ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))[_ARRAY_SCALAR_SLOT]

if sys.platform != "win32":  # a child has none of the workers
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_POOL, 0, pool.POOL_BYTES))


def _bound_words(bound: Value, count: int) -> list[Value]:
    words = Pointer.at(call("PyBytes_AsString", call("PyTuple_GetItem", bound, 0)), INT64)
    return [words[index] for index in range(count)]


def _type_of(instance: Value) -> Value:
    return Pointer.at(instance + object.__basicsize__, INT64)[-1]


def _array_fields(array: Value) -> Pointer:
    return Pointer.at(array + object.__basicsize__, INT64)


def _run(share: str, job: list[Value], threads: Value) -> Value:
    status = Var(0)
    for brief in either(threads == KEEP_GIL):
        thread_state = None if brief else call("PyEval_SaveThread")
        status.value = call(share, *job, threads)
        if thread_state is not None:
            call("PyEval_RestoreThread", thread_state)
    return status.value


def _emit_launch(name: str, share: str) -> None:
    with function(name, 3) as (bound, objects, count):
        routine, pool_address, array_type, int_type, float_type, error, message = _bound_words(bound, 7)
        few = stack(INT64, _FEW_ARGUMENTS)
        room = Var(few.address)
        with when(count > _FEW_ARGUMENTS, likely=False):
            room.value = call("PyMem_RawMalloc", count * INT64.size)
            with when(room.value == 0):
                give(call("PyErr_NoMemory"))
        words = Pointer.at(room.value, INT64)

        def leave(result: Value | int) -> None:
            with when(count > _FEW_ARGUMENTS, likely=False):
                call("PyMem_RawFree", words.address)
            give(result)

        for index in loop(0, count):
            argument = Pointer.at(objects, INT64)[index]
            kind = _type_of(argument)
            for is_array in either(_is_a(kind, array_type, int_type)):
                if is_array:
                    words[index] = _array_fields(argument)[_DATA]
                    continue
                for is_float in either(kind == float_type):
                    reader = ("PyFloat_AsDouble", FLOAT64) if is_float else ("PyLong_AsLongLong", INT64)
                    words[index] = call(reader[0], argument, returns=reader[1]).view(INT64)
                with when(words[index] == -1), when(call("PyErr_Occurred") != 0):
                    leave(0)
        job = [pool_address, routine, (words + 3).address, words[1], words[2]]
        status = _run(share, job, words[0])
        with when(status == USER_FUNCTION_RAISED, likely=False):
            call("PyErr_SetObject", error, message)
            leave(0)
        leave(call("PyLong_FromLongLong", status))


def _is_a(kind: Value, array_type: Value, int_type: Value) -> Value:
    matches = Var(kind == array_type)
    with when((kind != array_type) & (kind != int_type), likely=False):
        matches.value = call("PyType_IsSubtype", kind, array_type, returns=INT32) != 0
    return matches.value


def _emit_whole(name: str, share: str) -> None:
    with function(name, 2) as (bound, array):
        routine, pool_address, array_type, array_scalar, otherwise, *rest = _bound_words(bound, 16)
        dtype, result_dtype, is_pair, most_dimensions, orders, shortest, longest, *sharing = rest
        piece, release_from, share_from, threads = sharing

        def decline_if(condition: Value) -> None:
            with when(condition, likely=False):
                give(call("PyObject_CallOneArg", otherwise, array))

        decline_if(_type_of(array) != array_type)
        fields, size = _array_fields(array), Var(1)
        rank = fields[_RANK] & 0xFFFFFFFF
        decline_if((fields[_FLAGS] & orders == 0) | (rank > most_dimensions))
        with when(fields[_DTYPE] != dtype, likely=False):
            decline_if(
                call("PyObject_RichCompareBool", fields[_DTYPE], dtype, constant(_EQUAL, INT32), returns=INT32) != 1
            )
        for axis in loop(0, rank):
            size.value *= Pointer.at(fields[_SHAPE], INT64)[axis]
        length = size.value
        decline_if((length < shortest) | (length > longest))

        results, words = stack(INT64, 2), stack(INT64, 5)
        for index, word in enumerate((fields[_DATA], length, piece, results.address, constant(0))):
            words[index] = word
        for brief in either(length < release_from):
            if brief:
                call(routine, words.address, 0, 0)
                continue
            pieces = ceil_divide(length, piece)
            with when(length >= share_from):
                words[4] = call("PyMem_RawMalloc", pieces * STATE_BYTES)
            shared = words[4] != 0
            _run(share, [pool_address, routine, words.address, constant(0), select(shared, pieces, 1)], threads)
            with when(shared):
                call(routine, words.address, pieces, 0)
                call("PyMem_RawFree", words[4])

        first = call(array_scalar, results.address, result_dtype, 0)
        with when((is_pair == 0) | (first == 0)):
            give(first)
        both = call("PyTuple_New", 2)
        with when(both != 0):
            call("PyTuple_SetItem", both, 0, first, returns=INT32)
            call("PyTuple_SetItem", both, 1, call(array_scalar, (results + 1).address, result_dtype, 0), returns=INT32)
        give(both)


def _emit(name: str) -> None:
    pool.emit_share(f"{name}_share")
    _emit_launch(f"{name}_launch", f"{name}_share")
    _emit_whole(f"{name}_whole", f"{name}_share")


@cache
def _method(entry: bytes, convention: int) -> int:
    """A PyMethodDef for one of the entries, followed by its name."""
    library, name = backend.load(_emit, GENERIC, __name__, "entries")
    code, layout = backend.address(library, f"{name}_{entry.decode()}"), struct.Struct("PPiP16s")
    method = _allocate_for_good(1, layout.size)
    ctypes.memmove(method, layout.pack(method + layout.size - 16, code, convention, 0, entry), layout.size)
    return int(method)


def _bind(method: int, *words: object) -> Any:
    """A built-in that sees `words` as int64s: an int as itself, any other object as its address, kept alive."""
    numbers = [word if isinstance(word, int) else id(word) for word in words]
    return _new_builtin(method, (struct.pack(f"{len(numbers)}q", *numbers), words), None)


def launcher(routine: int) -> Callable[..., int]:
    """`launch(threads, first, stop, *arguments)`: run the routine's tasks in `range(first, stop)`, unchecked.

    An array is passed as its address, a float as its bits and an int as itself.
    """
    complaint = "the function that was passed in raised an exception on these values; call it directly to see which"
    return _bind(_method(b"launch", _METH_FASTCALL), routine, _POOL, np.ndarray, int, float, ValueError, complaint)


def whole_array_caller(
    routine: int,
    dtype: np.dtype[Any],
    results: tuple[np.dtype[Any], ...],
    otherwise: Callable[[Any], Any],
    *,
    most_dimensions: int,
    any_order: bool,
    shortest: int,
    longest: int,
    piece: int,
    release_from: int,
    share_from: int,
    threads: int,
) -> Callable[[Any], Any]:
    """`call(x)`: one NumPy scalar, or a pair, from `routine(x, length, piece, results, partials)`.

    It takes a plain, contiguous array of `dtype` with `shortest` to `longest` elements; all else goes to `otherwise`.
    Lengths decide when it releases the GIL, and when it shares the pieces among threads as tasks that fill `partials`,
    which one more task then merges.
    """
    linkage = (routine, _POOL, np.ndarray, _ARRAY_SCALAR, otherwise, dtype, results[0], len(results) - 1)
    accepted = (most_dimensions, _C_ORDER | _FORTRAN_ORDER * any_order, shortest, longest)
    return _bind(_method(b"whole", _METH_O), *linkage, *accepted, piece, release_from, share_from, threads)
