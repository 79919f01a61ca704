"""Compiled code only finds that a call is wrong. The Python call says why, so both raise the very same errors."""

import ast
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from dispatch.elementwise import combine
from dispatch.njit.arguments import Arguments
from dispatch.reduction import reduce
from dispatch.rolling import rolling
from dispatch.scans import scan
from kernels.njit.guards import LostError

_CALLS: dict[str, Any] = {"reduce": reduce, "combine": combine, "scan": scan, "rolling": rolling}
_WRITTEN = ("dst", "out")


class Refusal(Exception):
    """Raised by compiled code. Python makes the exception, which repeats the call on stand-ins and so raises another.

    `call` is from `describe`, and `outline` from the intrinsic that `kernels.jit.intrinsics.emitted` makes. Users'
    cache files name this class and hold those two, so their form must last.
    """

    def __init__(self, call: str, outline: tuple[int, ...]) -> None:
        name, literals, forms = ast.literal_eval(call)
        words = iter(outline)
        stand_ins = {name: _stand_in(form, words, written=name in _WRITTEN) for name, form in forms.items()}
        try:
            _CALLS[name](**literals, **stand_ins)
            raise RuntimeError(f"dispatch.{name} could not plan this call inside @njit, or get the memory for it")
        except Exception as error:
            if not sys._getframe().f_back:  # no Python code is waiting on this thread, so it is one of Numba's workers
                LostError.keep(error)
            raise


def describe(arguments: Arguments, passed: tuple[str, ...]) -> str:
    """A call's literals, and the types of the arguments that are `passed` to its intrinsic, as text."""
    forms = {name: _form(arguments.types[name]) for name in passed}
    return repr((arguments.function.__name__, arguments.literals, forms))


def _form(type_: Any) -> Any:
    if isinstance(type_, types.BaseTuple):
        return list(map(_form, type_))
    if isinstance(type_, types.Array):
        return str(type_.dtype), type_.ndim
    return None if type_ == types.none else str(types.unliteral(type_))


def _stand_in(form: Any, words: Iterator[int], *, written: bool) -> Any:
    if form is None:
        return None
    if isinstance(form, list):
        return tuple(_stand_in(item, words, written=written) for item in form)
    if isinstance(form, str):
        bits = struct.pack("q", next(words))
        return np.frombuffer(bits, "d" if "float" in form else "q").astype(form).item()
    dtype, rank = form
    shape, strides = [next(words) for _ in range(rank)], [next(words) for _ in range(rank)]
    if not written:
        return np.broadcast_to(np.array(np.nan if "float" in dtype else 0, dtype), shape)
    if not all(shape):
        return np.empty(shape, dtype)
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + np.dtype(dtype).itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -sum(reach for reach in reaches if reach < 0), strides)
