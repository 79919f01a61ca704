"""NumPy's quicksort of integers, which is vectorised, as a function that kernels call on any thread."""

import ctypes
from functools import cache

from kernels.elements import INT32, Element
from kernels.jit import cpython, host
from kernels.vector import Pointer, Value
from kernels.vector.flow import call

# Both are fixed by NumPy 2's C interface: PyDataType_GetArrFuncs in its table, and `sort[0]` in PyArray_ArrFuncs.
_GET_FUNCTIONS_SLOT, _QUICKSORT_SLOT = 365, 33
VECTORISES_INT16 = "avx512vbmi2" in host.features()  # elsewhere NumPy sorts them faster as int32


@cache
def address_for(integer: Element) -> int:
    """Where NumPy's quicksort of this type is in this process."""
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    return int(functions_of(cpython.NUMPY_FUNCTIONS[_GET_FUNCTIONS_SLOT])(integer.dtype)[_QUICKSORT_SLOT])


def quicksort(address: Value, keys: Pointer, count: Value) -> None:
    """Sort aligned integers in place with the function at `address`, which allocates nothing and cannot fail."""
    call(address, keys.address, count, 0, returns=INT32)
