"""`sort`, `argsort` and `merge`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dispatch.arrays import Array, as_array
from dispatch.memos import remembered, repeatable
from dispatch.selection import Settings, current
from dispatch.sorters import MERGE_COST, ComparisonSorter, Kernel, NaturalSorter, Sorter, piece_length
from kernels.elements import BOOL, Element, element_of
from kernels.jit.functions import UserFunction
from kernels.order import merging
from kernels.order.orderings import Comparison, Natural, Ordering
from kernels.vector import Access

Order = Literal["ascending", "descending"] | Callable[[Any, Any], Any]


def _ordering(element: Element, order: str | UserFunction) -> Ordering:
    if isinstance(order, str):
        return Natural(element, order == "descending")
    if (returned := order.returns(element, element)) is not BOOL:
        raise TypeError(
            f"order={order.name} must return whether a comes before b, as a bool, and it returns {returned}"
        )
    return Comparison(element, order)


def _access(dtype: np.dtype[Any], stride: int, argument: str) -> Access:
    element = element_of(dtype, argument)
    step = {element.size * step: step for step in (1, -1, 2)}.get(stride)  # others take too long to compile
    return Access(element, step, not dtype.isnative)


@lru_cache(maxsize=256)
def _sorter(settings: Settings, dtype: np.dtype[Any], stride: int, order: str | UserFunction, indexed: bool) -> Sorter:
    access = _access(dtype, stride, "x")
    ordering = _ordering(access.element, order)
    if isinstance(ordering, Natural):
        return NaturalSorter(settings, access, stride, ordering, indexed)
    return ComparisonSorter(settings, access, stride, ordering, indexed)


def _sorted(x: Any, order: Order, *, indexed: bool) -> Any:
    x = _one_dimensional(x, "x")
    sorter = _sorter(current(), x.dtype, x.strides[0], _checked_order(order), indexed)
    return repeatable(sorter.sorted, x, any_layout=True)


@lru_cache(maxsize=256)
def _merger(
    settings: Settings,
    a_type: np.dtype[Any],
    b_type: np.dtype[Any],
    strides: tuple[int, int],
    order: str | UserFunction,
) -> Callable[[Array, Array], Any]:
    """For arrays of one element type. It gives NotImplemented for other layouts."""
    accesses = _access(a_type, strides[0], "a"), _access(b_type, strides[1], "b")
    ordering = _ordering(accesses[0].element, order)
    kernel = Kernel(settings, merging.merge_arrays, ordering, *accesses)
    result, (a_stride, b_stride), layouts = accesses[0].element.dtype, strides, (strides[:1], strides[1:])

    def merged(a: Array, b: Array) -> Any:
        if (a.strides, b.strides) != layouts:
            return NotImplemented
        out = np.empty(length := len(a) + len(b), result)
        piece = piece_length(length, ordering)
        run = kernel.over(-(-length // piece), length * MERGE_COST)
        if status := run(a, a_stride, b, b_stride, len(a), len(b), piece, out):
            name = "a" if status & merging.A_NOT_SORTED else "b"
            raise ValueError(f"{name} is not sorted by order={getattr(order, 'name', order)!r}; sort it first")
        return out

    return merged


def _checked_order(order: Order) -> str | UserFunction:
    if isinstance(order, str):
        if order in ("ascending", "descending"):
            return order
    elif callable(order):
        return UserFunction.of(order)
    error = ValueError if isinstance(order, str) else TypeError
    raise error(f"order={order!r} is not 'ascending', 'descending' or a function before(a, b)")


def _one_dimensional(x: Any, argument: str) -> Array:
    array = as_array(x, argument)
    if array.ndim != 1:
        raise ValueError(f"{argument} has shape {array.shape}, and only a 1-d array can be ordered")
    return array


@remembered
def sort(x: Any, order: Order = "ascending") -> Array:
    """A sorted copy of the 1-d array `x`. Elements that tie, as 0.0 and -0.0 do, keep their order.

    `order` is "ascending" or "descending", which both put NaNs last, or a function `before(a, b)` that says whether `a`
    must come before `b`. The function should be a strict weak ordering, as `<` is.

    >>> import numpy as np, dispatch
    >>> dispatch.sort(np.array([2, np.nan, -0.0, 5, 0]), "descending")
    array([ 5.,  2., -0.,  0., nan])
    >>> dispatch.sort([3, -1, -3, 2], lambda a, b: abs(a) < abs(b))
    array([-1,  2,  3, -3])
    """
    return _sorted(x, order, indexed=False)


@remembered
def argsort(x: Any, order: Order = "ascending") -> NDArray[np.intp]:
    """The indices that put the 1-d array `x` in the order that `sort` gives. Ties keep their order, descending too.

    >>> import dispatch
    >>> dispatch.argsort([10, 30, 10, 30], "descending")
    array([1, 3, 0, 2])
    """
    return _sorted(x, order, indexed=True)


@remembered
def merge(a: Any, b: Any, order: Order = "ascending") -> Array:
    """The 1-d arrays `a` and `b`, each already in `order`, as one array in that order. On ties `a` comes first.

    An array that is out of order raises ValueError. Arrays of two types are promoted as NumPy does, with narrow floats
    taken as float32.

    >>> import dispatch
    >>> dispatch.merge([1, 4, 9], [2, 4, 5])
    array([1, 2, 4, 4, 5, 9])
    """
    a, b = _one_dimensional(a, "a"), _one_dimensional(b, "b")
    elements = element_of(a.dtype, "a"), element_of(b.dtype, "b")
    if elements[0] is not elements[1]:
        common = np.result_type(*(element.computed.dtype for element in elements))
        a, b = a.astype(common, copy=False), b.astype(common, copy=False)
    merged = _merger(current(), a.dtype, b.dtype, (a.strides[0], b.strides[0]), _checked_order(order))
    return repeatable(merged, a, b, any_layout=True)
