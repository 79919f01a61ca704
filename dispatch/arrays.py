"""Checks and conversions of the arguments that all calls share."""

import math
import numbers
import operator
import sys
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatch.foreign import reader_for, shared_memory_of
from kernels.elements import Element, element_of
from kernels.vector import Access

Array = NDArray[Any]

_REAL: Any = (int, float, numbers.Real)  # the first two are much quicker to check


def as_array(x: Any, argument: str = "x") -> Array:
    """`x` as a plain ndarray, without a copy where NumPy can view it."""
    return x if type(x) is np.ndarray else reader_for(type(x))(x, argument)


def as_writable(x: Any, argument: str) -> Array:
    """A plain ndarray that writes through to `x`."""
    array = x if type(x) is np.ndarray else shared_memory_of(x, argument)
    if not array.flags.writeable:
        raise ValueError(f"{argument} is read-only")
    if not array.flags.forc and _overlaps_itself(array.itemsize, array.shape, array.strides):
        raise ValueError(f"{argument} has strides {array.strides}, so that its elements share memory; copy it first")
    return array


@lru_cache(maxsize=256)
def _overlaps_itself(item_bytes: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two of an array's elements share memory."""
    span, nested = item_bytes, True
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        nested &= length == 1 or stride >= span  # as it always is after slicing
        span += stride * (length - 1)
    if nested or math.prod(shape) * item_bytes > span:
        return not nested
    offsets = sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return bool((np.diff(np.sort(offsets, axis=None)) < item_bytes).any())


def overlap(one: Array, other: Array) -> bool:
    """Whether two arrays share an element, or it would take too long to show that they do not."""
    return bool(np.may_share_memory(one, other, 1000))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def access_of(dtype: np.dtype[Any], stride: int) -> Access:
    """How a kernel reads an array of `dtype` whose lanes lie `stride` bytes apart."""
    return Access.of(element_of(dtype), stride, swapped=not dtype.isnative)


def whole_number(value: Any, argument: str, least: int = 0) -> int:
    """`value` as an int from `least` up to what a kernel can count."""
    try:
        number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{argument}={value!r} is not a whole number") from None
    if not least <= number < 1 << 62:
        raise ValueError(f"{argument}={value!r} must be {'under 2**62' if number > least else f'at least {least}'}")
    return number


def degrees_of_freedom(ddof: Any) -> float:
    """`ddof` as a float."""
    if not isinstance(ddof, _REAL) or isinstance(ddof, np.timedelta64):
        raise TypeError(f"ddof={ddof!r} is not a number")
    if not abs(ddof) < 1 << 62:
        raise ValueError(f"ddof={ddof!r} is out of range")
    return float(ddof)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """None, an int or a sequence of them as distinct axes counted from 0, in the order given."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list):
        return (one_axis(axis, ndim),)
    axes = tuple([_axis_index(each, ndim) for each in axis])
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis!r} has a repeated axis")
    return axes


def one_axis(axis: Any, ndim: int) -> int:
    """The axis that a running operation follows, which only a 1-d array may leave out."""
    if axis is None and ndim != 1:
        raise ValueError(f"axis=None needs a 1-d x, and x has {ndim} dimensions; name the axis")
    return _axis_index(0 if axis is None else axis, ndim)


def _axis_index(axis: Any, ndim: int) -> int:
    if not -ndim <= (index := whole_number(axis, "axis", -(1 << 62))) < ndim:
        raise np.exceptions.AxisError(index, ndim)
    return index % ndim


def result_element(natural: Element, dtype: Any) -> Element:
    """The type that `dtype=` asks for, in place of the operation's `natural` one."""
    if dtype is None:
        return natural
    element = element_of(dtype, "dtype")
    if natural.is_float and not element.is_float:
        raise TypeError(f"dtype={element} would turn a {natural} result into integers; round it and use astype")
    return element


def checked_out(out: Any, shape: tuple[int, ...], result: Element) -> Array:
    """`out` as a writable ndarray of `shape` whose type holds every `result`."""
    array = as_writable(out, "out")
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, and the result has shape {shape}")
    held = element_of(array.dtype, "out")
    if held is not result and (held.is_narrow or not np.can_cast(result.computed.dtype, held.dtype)):
        raise TypeError(f"out has type {held}, which cannot hold every {result} result; pass dtype={held} to convert")
    return array


def scalar_of(value: Any, element: Element, argument: str) -> Array:
    """`value`, such as `initial` or `fill`, as a 0-d array of `element`. An integer type must hold it exactly."""
    number = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    if not isinstance(number, _REAL):
        raise TypeError(f"{argument}={value!r} is not a real number")
    if element.is_float:
        # Without an infinity to overflow to, a number that is too large would turn into NaN.
        fits = not min(element.highest, sys.float_info.max) < abs(number) < math.inf
    else:
        fits = element.lowest <= number <= element.highest and number == math.floor(number)
    if not fits:
        raise ValueError(f"{argument}={value!r} does not fit {element}")
    with np.errstate(over="ignore"):
        if element.is_float and not element.has_infinity and math.isinf(number):
            number = math.copysign(element.highest, number)
        return np.array(float(number) if element.is_float else int(number)).astype(element.dtype)
