"""What emitted code knows of CPython's and NumPy's C interfaces, and how it becomes a built-in function."""

import ctypes
import struct
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from numpy._core._multiarray_umath import _ARRAY_API, __cpu_features__

from kernels.elements import INT32, INT64, UINT8
from kernels.vector import Pointer, Value, Var, constant, convert, loop, repeat, stack
from kernels.vector.flow import call

# Calling conventions: (self, argument), (self, arguments, count) and (self, arguments, count, keyword names).
ONE_ARGUMENT, POSITIONAL, KEYWORDS = 0x08, 0x80, 0x82
C_ORDER, FORTRAN_ORDER, WRITABLE = 0x1, 0x2, 0x400
_BASE_SLOT = 48  # Py_tp_base
_METHOD = struct.Struct("PPiP")  # PyMethodDef


def _api(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


allocate_for_good = _api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_new_builtin = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
_capsule_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
NUMPY_FUNCTIONS = ctypes.cast(_capsule_pointer(_ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
NUMPY_CPU_FEATURES = __cpu_features__
ARRAY_SCALAR = NUMPY_FUNCTIONS[60]  # PyArray_Scalar


def type_of(instance: Value) -> Value:
    """`type(instance)`."""
    return Pointer.at(instance + object.__basicsize__, INT64)[-1]


def has_base_named(kind: Value, name: str) -> Value:
    """Whether a class, or one that it takes its layout from, has this name. It needs no GIL."""
    text, base = stack(UINT8, len(name) + 1), Var(kind)
    for index, letter in enumerate(name.encode() + b"\0"):
        text[index] = letter
    with repeat() as leave_if:
        leave_if(base.value == 0)
        own = Pointer.at(base.value + object.__basicsize__, INT64)[1]  # tp_name
        leave_if(call("strcmp", own, text.address, returns=INT32) == 0)
        base.value = call("PyType_GetSlot", base.value, constant(_BASE_SLOT, INT32))
    return base.value != 0


def tuple_items(instance: Value) -> tuple[Pointer, Value]:
    """A tuple's items, and how many there are."""
    return Pointer.at(instance + tuple.__basicsize__, INT64), Pointer.at(instance + object.__basicsize__, INT64)[0]


class ArrayObject:
    """The fields of an ndarray, as NumPy's stable C interface lays them out."""

    def __init__(self, instance: Value) -> None:
        fields = Pointer.at(instance + object.__basicsize__, INT64)
        self.data, self.dtype, self.shape = fields[0], fields[5], Pointer.at(fields[2], INT64)
        self.strides = Pointer.at(fields[3], INT64)
        self.rank, self.flags = (convert((fields + word).view(INT32).load(), INT64) for word in (1, 6))

    @property
    def item_bytes(self) -> Value:
        """`itemsize`, which NumPy 2 keeps after a type's class, its four codes, its number and its flags."""
        return Pointer.at(self.dtype + object.__basicsize__, INT64)[3]

    @property
    def is_swapped(self) -> Value:
        """`not dtype.isnative`, from the third of those codes."""
        return Pointer.at(self.dtype + object.__basicsize__, UINT8)[10] == ord(
            ">" if sys.byteorder == "little" else "<"
        )

    def size(self) -> Value:
        """The number of elements."""
        size = Var(1)
        for axis in loop(0, self.rank):
            size.value *= self.shape[axis]
        return size.value


class _Bound(ModuleType):
    """A built-in's `self`. As a module, it lets the built-in print and pickle as a plain function."""

    __slots__ = ("words",)


def bound_words(bound: Value, count: int) -> list[Value]:
    """The first `count` values that were given to `builtin`."""
    packed = Pointer.at(bound + ModuleType.__basicsize__, INT64)[0]
    words = Pointer.at(packed + (bytes.__basicsize__ - 1), INT64)
    return [words[index] for index in range(count)]


def method(code: int, convention: int, name: str, doc: str = "") -> int:
    """The address of a description of `code`, for `builtin`."""
    label, text = name.encode() + b"\0", doc.encode() + b"\0"
    start = allocate_for_good(1, _METHOD.size + len(label) + len(text))
    record = _METHOD.pack(start + _METHOD.size, code, convention, start + _METHOD.size + len(label)) + label + text
    ctypes.memmove(start, record, len(record))
    return int(start)


def builtin(described: int, *values: object, module: str = __name__) -> Callable[..., Any]:
    """A built-in that sees `values` as int64s: an int as itself, any other object as its address, kept alive."""
    bound: Any = _Bound(module)
    numbers = [value if isinstance(value, int) else id(value) for value in values]
    bound.words, bound.values = struct.pack(f"{len(numbers)}q", *numbers), values
    return _new_builtin(described, bound, module)
