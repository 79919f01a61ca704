"""Inputs and comparisons that the tests of all families share."""

import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
NARROW = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)]
FLOATS = [np.dtype(np.float64), np.dtype(np.float32), *NARROW]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def sample(rng, shape, dtype, specials=0.0):
    """Random values: integers over their whole range, and floats with a share of NaN, infinities and zeros."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    return np.where(rng.random(shape) < specials, odd, rng.normal(0, 3, shape)).astype(dtype)


def _spaced(x, step):
    if x.ndim == 0:
        return x.copy()
    view = np.zeros((*x.shape[:-1], x.shape[-1] * abs(step)), x.dtype)[..., ::step]
    view[...] = x
    return view


def _unaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def _field(x):
    view = np.zeros(x.shape, [("pad", "u1"), ("value", x.dtype)])["value"]
    view[...] = x
    return view


def _read_only(x):
    copy = x.copy()
    copy.flags.writeable = False
    return copy


# Each gives an array with the same values as its argument, held another way.
LAYOUTS = {
    "c": lambda x: x.copy(order="C"),
    "fortran": lambda x: x.copy(order="F"),
    "every_second": lambda x: _spaced(x, 2),
    "every_third": lambda x: _spaced(x, 3),
    "sparse": lambda x: _spaced(x, 11),
    "reversed": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x.copy(),
    "unaligned": _unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.isbuiltin == 1 else x.copy(),
    "field": _field,
    "read_only": _read_only,
}


def guarded(x, side):
    """A C-ordered copy of `x` that touches an unreadable page at its "start" or its "end"."""
    if sys.platform == "win32":
        pytest.skip("guard pages need mprotect")
    page = mmap.PAGESIZE
    inner = -(-max(x.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(page), 0) == 0
    first = page if side == "start" else page + inner - x.nbytes
    copy = memory[first : first + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def guarded_view(x, side):
    """Like `guarded`, but with the strides of `x`: its lowest or its highest element touches the page."""
    low, high = np.lib.array_utils.byte_bounds(x)
    memory = guarded(np.zeros(high - low, np.uint8), side)
    view = np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - low, x.strides)
    view[...] = x
    return view


def shifted(x, offset):
    """A C-ordered copy of `x` that starts `offset` bytes past the start of a cache line."""
    memory = np.zeros(x.nbytes + 64 + offset, np.uint8)
    copy = np.ndarray(x.shape, x.dtype, memory, -memory.ctypes.data % 64 + offset)
    copy[...] = x
    return copy


def bit_patterns(dtype):
    """Every value of a type of 8 or 16 bits."""
    size = np.dtype(dtype).itemsize
    return np.arange(1 << 8 * size).astype(f"u{size}").view(dtype)


def pick(rng, choices):
    """One of `choices`, left as it is."""
    return list(choices)[rng.integers(len(choices))]


def run_python(*arguments, check=True, **variables):
    """Run a new interpreter in the checkout. Environment `variables` replace the settings that the tests run under."""
    settings = ("DISPATCH_TARGET", "DISPATCH_NUM_THREADS", "OMP_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if name not in settings}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 or not check, done.stderr
    return done


def assert_identical(actual, expected):
    """The same type, shape and values, signs of zeros included. Any NaN matches any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))
    np.testing.assert_array_equal(actual, expected)
