"""Built-in Python functions that run compiled routines. They are emitted once and shared by every kernel.

Numba's own wrappers are compiled for each signature and refuse narrow and byte-swapped arrays; these take any array
as its address.
"""

import ctypes
import inspect
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from kernels.elements import FLOAT64, INT32, INT64
from kernels.jit import backend, cpython, memo, pool
from kernels.jit.cpython import C_ORDER, FORTRAN_ORDER, WRITABLE, ArrayObject, bound_words, type_of
from kernels.targets import GENERIC
from kernels.vector import Pointer, Value, Var, ceil_divide, constant, either, give, loop, select, stack, when
from kernels.vector.flow import call, function

Function = TypeVar("Function", bound=Callable[..., Any])

STATE_BYTES = 64  # room for the partial result of one piece, for any built-in operator
USER_FUNCTION_RAISED = -1  # a status, which no other can hide when they are or-ed
KEEP_GIL = 0  # as a thread count: run on the calling thread, so briefly that releasing the GIL would cost more
# Work is counted in bytes streamed; a kernel that computes much for each byte counts each several times.
SHARE_BYTES = 256 << 10  # sharing with a worker that is awake costs 0.4 us, and gains from here
RELEASE_GIL_BYTES = 64 << 10  # releasing costs 40 ns, and a wait of milliseconds if another thread takes the GIL
_FEW_ARGUMENTS = 64
_EQUAL = 2  # Py_EQ

# Never freed, as workers may outlive the interpreter's objects; and aligned, so that no seat straddles cache lines.
_POOL = -(-cpython.allocate_for_good(1, pool.POOL_BYTES + 128) // 128) * 128
if sys.platform != "win32":  # a child has none of the workers
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_POOL, 0, pool.POOL_BYTES))


class Pacing(NamedTuple):
    """How to run a kernel over contiguous arrays."""

    piece: Any  # elements in a task
    work: Any  # bytes of it in an element
    most_work: Any  # in a call
    threads: Any

    def threads_for(self, length: Value) -> Value:
        """The thread count for `length` elements."""
        work = length * self.work
        return select(work < RELEASE_GIL_BYTES, KEEP_GIL, select(work < SHARE_BYTES, 1, self.threads))


def _run(name: str, job: list[Value], threads: Value, work: Value) -> Value:
    status = Var(0)
    for brief in either(threads == KEEP_GIL):
        thread_state = None if brief else call("PyEval_SaveThread")
        status.value = call(f"{name}_share", *job, threads, work)
        if thread_state is not None:
            call("PyEval_RestoreThread", thread_state)
    return status.value


def _words(*values: Value) -> Pointer:
    words = stack(INT64, len(values))
    for index, value in enumerate(values):
        words[index] = value
    return words


def _new_reference(instance: Value) -> Value:
    call("Py_IncRef", instance)
    return instance


def _emit_launch(name: str) -> None:
    with function(f"{name}_launch", 3) as (bound, objects, count):
        routine, pool_address, array_type, int_type, float_type, error, message, work = bound_words(bound, 8)
        room = Var(stack(INT64, _FEW_ARGUMENTS).address)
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
            kind = type_of(argument)
            for is_array in either(_is_a(kind, array_type, int_type)):
                if is_array:
                    words[index] = ArrayObject(argument).data
                    continue
                for is_float in either(kind == float_type):
                    reader = ("PyFloat_AsDouble", FLOAT64) if is_float else ("PyLong_AsLongLong", INT64)
                    words[index] = call(reader[0], argument, returns=reader[1]).view(INT64)
                with when(words[index] == -1), when(call("PyErr_Occurred") != 0):
                    leave(0)
        status = _run(name, [pool_address, routine, (words + 3).address, words[1], words[2]], words[0], work)
        with when(status == USER_FUNCTION_RAISED, likely=False):
            call("PyErr_SetObject", error, message)
            leave(0)
        leave(call("PyLong_FromLongLong", status))


def _is_a(kind: Value, array_type: Value, int_type: Value) -> Value:
    matches = Var(kind == array_type)
    with when((kind != array_type) & (kind != int_type), likely=False):
        matches.value = call("PyType_IsSubtype", kind, array_type, returns=INT32) != 0
    return matches.value


def _emit_whole(name: str) -> None:
    with function(f"{name}_whole", 2) as (bound, instance):
        routine, pool_address, array_type, array_scalar, otherwise, *rest = bound_words(bound, 16)
        dtype, result_dtype, is_pair, one_axis, orders, shortest, ddof = rest[:7]
        pacing = Pacing(*rest[7:])

        def decline_if(condition: Value) -> None:
            with when(condition, likely=False):
                give(call("PyObject_CallOneArg", otherwise, instance))

        decline_if(type_of(instance) != array_type)
        array = ArrayObject(instance)
        with when(array.dtype != dtype, likely=False):
            same = call("PyObject_RichCompareBool", array.dtype, dtype, constant(_EQUAL, INT32), returns=INT32)
            decline_if(same != 1)
        length = array.size()
        decline_if((array.flags & orders == 0) | ((one_axis != 0) & (array.rank != 1)))
        decline_if((length < shortest) | (length * pacing.work > pacing.most_work))

        results = stack(INT64, 2)
        words = _words(array.data, length, pacing.piece, results.address, constant(0), ddof)
        threads = pacing.threads_for(length)
        for brief in either(threads == KEEP_GIL):
            if brief:
                call(routine, words.address, 0, 0)
                continue
            pieces = ceil_divide(length, pacing.piece)
            with when(threads > 1):
                words[4] = call("PyMem_RawMalloc", pieces * STATE_BYTES)
            shared = words[4] != 0
            job = [pool_address, routine, words.address, constant(0), select(shared, pieces, 1)]
            _run(name, job, threads, length * pacing.work)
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


def _emit_pair(name: str) -> None:
    with function(f"{name}_pair", 3) as (bound, objects, _):
        routine, pool_address, declined, dst_size, src_size, *rest = bound_words(bound, 9)
        pacing, instances = Pacing(*rest), Pointer.at(objects, INT64)
        dst, src = ArrayObject(instances[0]), ArrayObject(instances[1])

        def decline_if(condition: Value) -> None:
            with when(condition, likely=False):
                give(_new_reference(declined))

        unlike = (dst.flags & src.flags & (C_ORDER | FORTRAN_ORDER) == 0) | (dst.rank != src.rank)
        decline_if(unlike | (dst.flags & WRITABLE == 0))
        for axis in loop(0, dst.rank):
            decline_if(dst.shape[axis] != src.shape[axis])
        length = dst.size()
        overlap = (dst.data < src.data + length * src_size) & (src.data < dst.data + length * dst_size)
        decline_if(overlap | (length * pacing.work > pacing.most_work))
        words = _words(dst.data, src.data, length, pacing.piece)
        job = [pool_address, routine, words.address, constant(0), ceil_divide(length, pacing.piece)]
        _run(name, job, pacing.threads_for(length), length * pacing.work)
        give(_new_reference(instances[0]))


def _emit(name: str) -> None:
    pool.emit_share(f"{name}_share")
    memo.emit_memo(f"{name}_memo")
    for emit in (_emit_launch, _emit_whole, _emit_pair):
        emit(name)


@cache
def _method(entry: str, convention: int, name: str = "", doc: str = "") -> int:
    library, symbol = backend.load(_emit, GENERIC, __name__, "entries")
    return cpython.method(backend.address(library, f"{symbol}_{entry}"), convention, name or entry, doc)


def launcher(routine: int, work: int) -> Callable[..., int]:
    """`launch(threads, first, stop, *arguments)`: run the routine's tasks in `range(first, stop)`, unchecked.

    An array is passed as its address, a float as its bits and an int as itself. `work` is that of one launch.
    """
    complaint = "the function that was passed in raised an exception on these values; call it directly to see which"
    described = _method("launch", cpython.POSITIONAL)
    return cpython.builtin(described, routine, _POOL, np.ndarray, int, float, ValueError, complaint, work)


def whole_array_caller(
    routine: int,
    dtype: np.dtype[Any],
    results: tuple[np.dtype[Any], ...],
    otherwise: Callable[[Any], Any],
    pacing: Pacing,
    *,
    one_axis: bool,
    any_order: bool,
    shortest: int,
    ddof: float,
) -> Callable[[Any], Any]:
    """`call(x)`: one NumPy scalar, or a pair, from `routine(x, length, piece, results, partials, ddof)`.

    It takes a plain, contiguous array of `dtype`, 1-d if `one_axis`; all else goes to `otherwise`. Threads share the
    pieces as tasks that fill `partials`, which one more task then merges.
    """
    linkage = (routine, _POOL, np.ndarray, cpython.ARRAY_SCALAR, otherwise, dtype, results[0], len(results) - 1)
    accepted = (one_axis, C_ORDER | FORTRAN_ORDER * any_order, shortest, int(np.float64(ddof).view(np.int64)))
    return cpython.builtin(_method("whole", cpython.ONE_ARGUMENT), *linkage, *accepted, *pacing)


def pair_caller(routine: int, dst_size: int, src_size: int, pacing: Pacing) -> Callable[[Any, Any], Any]:
    """`call(dst, src) -> dst`, by `routine(dst, src, length, piece)`, for two ndarrays of the routine's types.

    It gives NotImplemented unless they are contiguous, of one shape and apart, and `dst` is writable.
    """
    linkage = (routine, _POOL, NotImplemented, dst_size, src_size)
    return cpython.builtin(_method("pair", cpython.POSITIONAL), *linkage, *pacing)


def with_memo(
    in_full: Function, converting: Any, variable: ContextVar[Any], identify: Callable[[Any], Any]
) -> Function:
    """`in_full` behind a built-in that remembers what it returns through `memo.repeatable`. See `memo.Bound`."""
    full = inspect.signature(in_full)
    bare = [parameter.replace(annotation=full.empty) for parameter in full.parameters.values()]
    doc = f"{in_full.__name__}{inspect.Signature(bare)}\n--\n\n{inspect.getdoc(in_full) or ''}"
    described = _method("memo", cpython.KEYWORDS, in_full.__name__, doc)
    bound = memo.Memo().bound(in_full, converting, variable, identify)
    return cast(Function, cpython.builtin(described, *bound, module=in_full.__module__))
