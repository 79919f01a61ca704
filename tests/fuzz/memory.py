"""Memory in which a stray access is a crash or is noticed afterwards."""

import ctypes
import mmap
import tempfile
from contextlib import contextmanager
from functools import cache

import numba
import numpy as np
from numba import types

from kernels.jit.cpython import NUMPY_FUNCTIONS
from tests.support import guarded, pick

_PAGE, _ACCESS, _PRIVATE = mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_map, _protect, _unmap, _fill, _copy = (
    types.ExternalFunction(name, types.intp(*[types.intp] * count))
    for name, count in (("mmap", 6), ("mprotect", 3), ("munmap", 2), ("memset", 3), ("memcpy", 3))
)
_set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(NUMPY_FUNCTIONS[304])  # PyDataMem_SetHandler
_CAPSULE_NAME = b"mem_handler"


@cache
def _fenced_allocator():
    """NumPy's four allocation functions. A block ends at an unreadable page, and follows a page that holds its size."""

    @numba.cfunc("intp(intp, intp, intp)")
    def zeroed(_, count, size):
        size = -(-count * size // 16) * 16
        span = -(-size // _PAGE) * _PAGE + 2 * _PAGE
        start = _map(0, span, _ACCESS, _PRIVATE, -1, 0)
        if start == -1:
            return 0
        _protect(start + span - _PAGE, _PAGE, 0)
        _copy(start, np.array([span]).ctypes.data, 8)
        return start + span - _PAGE - size

    @numba.cfunc("intp(intp, intp)")
    def allocate(_, size):
        block = zeroed(0, 1, size)
        return _fill(block, 0x5A, min(size, 1 << 22)) if block else 0

    @numba.cfunc("intp(intp, intp, intp)")
    def free(_, block, __):
        start, span = block // _PAGE * _PAGE - _PAGE, np.zeros(1, np.intp)
        _copy(span.ctypes.data, start, 8 if block else 0)
        return _unmap(start, span[0])

    @numba.cfunc("intp(intp, intp, intp)")
    def resize(_, block, size):
        start, span, moved = block // _PAGE * _PAGE - _PAGE, np.zeros(1, np.intp), allocate(0, size)
        if block and moved:
            _copy(span.ctypes.data, start, 8)
            _copy(moved, block, min(size, start + span[0] - _PAGE - block))
            free(0, block, 0)
        return moved

    functions = (allocate, zeroed, resize, free)
    record = np.zeros(21, np.uintp)  # PyDataMem_Handler: a name, a version, a context and the functions
    record.view(np.uint8)[127], record[17:] = 1, [each.address for each in functions]
    parameters = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(("PyCapsule_New", ctypes.pythonapi))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((record, functions, _CAPSULE_NAME)))  # for arrays freed at exit
    return new_capsule(record.ctypes.data, _CAPSULE_NAME, None)


@contextmanager
def fenced_allocations():
    """Fence the results and the scratch arrays that a call makes, and fill them with rubbish."""
    before = _set_handler(_fenced_allocator())
    try:
        yield
    finally:
        _set_handler(before)


STYLES = ["plain", "permuted", "reversed", "stepped", "cropped", "odd", "swapped", "unaligned", "mapped", "broadcast"]


class Arena:
    """The arrays of one call, each in memory of its own between unreadable pages."""

    def __init__(self, rng):
        self.rng, self.blocks = rng, []

    def place(self, values, style, *, writable=False):
        """An array like `values`, held in one of the STYLES. If it is "broadcast", it repeats some of them."""
        rng, dtype, shape = self.rng, values.dtype, values.shape
        order = range(len(shape))[::-1] if style == "plain" or rng.random() < 0.6 else rng.permutation(len(shape))
        order = rng.permutation(len(shape)) if style == "permuted" else order
        step = dtype.itemsize * (pick(rng, [2, 2, 3, 4, 11]) if style == "stepped" else 1) + (style == "odd")
        strides = [0] * len(shape)
        for axis in order:
            if style == "broadcast" and not writable and rng.random() < 0.5:
                continue
            strides[axis] = -step if style == "reversed" and rng.random() < 0.7 else step
            step *= max(1, shape[axis] + (int(rng.integers(4)) if style == "cropped" and shape[axis] > 1 else 0))
        reaches = [max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True)]
        start = (style == "unaligned") - sum(reach for reach in reaches if reach < 0)
        block = np.full(sum(map(abs, reaches)) + dtype.itemsize + (style == "unaligned"), 0x5A, np.uint8)
        if style == "mapped":
            with tempfile.TemporaryFile() as file:
                block = np.memmap(file, np.uint8, "w+", shape=block.shape)
        else:
            block = guarded(block, "start" if style == "unaligned" else pick(rng, ["start", "end", "end"]))
        dtype = dtype.newbyteorder() if style == "swapped" and dtype.isbuiltin == 1 else dtype
        array = np.ndarray.__new__(type(block), shape, dtype, block, start, strides)
        array[...] = values
        array.flags.writeable = writable or rng.random() < 0.7
        self.blocks.append(block)
        return array

    def overlapping(self, shape, dtype):
        """An array somewhere in the first one's memory, or None if it does not fit."""
        size = int(np.prod(shape)) * dtype.itemsize
        if not self.blocks or size > len(self.blocks[0]):
            return None
        spare = (len(self.blocks[0]) - size) // dtype.itemsize
        start = min(spare, pick(self.rng, [0, 1, spare // 2, spare])) * dtype.itemsize
        return np.ndarray(shape, dtype, self.blocks[0], start)

    def contents(self):
        return [block.tobytes() for block in self.blocks]
