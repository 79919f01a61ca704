"""The arguments whose meaning depends on `op`, for all calls that take an operator."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.arrays import (
    Array,
    access_of,
    as_array,
    checked_out,
    degrees_of_freedom,
    overlap,
    result_element,
    scalar_of,
)
from dispatch.operators import Compiled, label_of, record_of, reducer_of
from kernels.elements import FLOAT64, Element
from kernels.jit.functions import UserFunction
from kernels.reduce.source import Source
from kernels.vector import each


def arrays_of(x: Any, op: str | Compiled) -> tuple[tuple[Array, ...], Any]:
    """The arrays in `x`, and their NumPy type: a tuple of types if `x` is a tuple of arrays for a user's operator."""
    if not (isinstance(x, tuple) and x and isinstance(op, Compiled) and np.ndim(x[0])):
        array = as_array(x)
        return (array,), array.dtype
    arrays = tuple(map(as_array, x))
    if any(array.shape != arrays[0].shape for array in arrays):
        raise ValueError(f"x holds arrays of different shapes: {[array.shape for array in arrays]}")
    if len(arrays) > 16:
        raise ValueError(f"x holds {len(arrays)} arrays, and an operator takes at most 16")
    return arrays, tuple(array.dtype for array in arrays)


def typed(op: str | Compiled, stored: Any, transform: UserFunction | None, skipna: bool, dtype: Any) -> Any:
    """The reducer, the results' types, and the type that its elements are converted to on the way in, if any."""
    element = transform.returns(stored) if transform else stored
    reducer = reducer_of(op, element, skipna=skipna)
    wanted = each(lambda natural: result_element(natural, dtype), reducer.result)
    # A float64 result is computed in float64, and a float one never wraps round as an integer sum would.
    widens = reducer.computes and wanted.is_float and reducer.result is not FLOAT64
    if widens and (wanted is FLOAT64 or not element.is_float):
        return reducer_of(op, FLOAT64, skipna=skipna and element.is_float), wanted, FLOAT64
    if isinstance(op, Compiled) and wanted != element:
        # The operator's own result would be rounded to a narrow type first.
        computed = each(lambda of: of.computed, element)
        return reducer_of(op, computed, skipna=skipna), wanted, computed
    return reducer, wanted, None


def source_of(
    op: str | Compiled, stored: Any, lane_strides: Sequence[int], widened: Any, transform: UserFunction | None = None
) -> Source:
    """How a kernel reads arrays of the `stored` types, given a plan's stride for each."""
    strides = iter(lane_strides)
    access = each(lambda dtype: access_of(dtype, next(strides)), stored)
    return Source(access, transform, hides_filler=isinstance(op, Compiled), widened=widened)


def check_initial(initial: Any, op: str | Compiled) -> None:
    """Refuse an `initial` that `op` has no use for."""
    if initial is not None and not record_of(op).takes_initial:
        raise ValueError(f"initial={initial!r} does not go with op={op!r}")


def checked_ddof(ddof: Any, op: str | Compiled) -> float:
    """`ddof` as a float, which is 0 unless `op` has a use for it."""
    if (freedom := degrees_of_freedom(ddof)) and not record_of(op).takes_ddof:
        raise ValueError(f"ddof={ddof!r} goes only with var and std, not op={label_of(op)}")
    return freedom


def scalars_of(value: Any, elements: Any, argument: str) -> list[Array]:
    """`value` as one 0-d array for an Element, or for each of a tuple of them."""
    if not isinstance(elements, tuple):
        return [scalar_of(value, elements, argument)]
    if not isinstance(value, tuple) or len(value) != len(elements):
        raise TypeError(f"{argument}={value!r} must be a tuple of {len(elements)} numbers, one for each array")
    return [scalar_of(each, element, argument) for each, element in zip(value, elements, strict=True)]


def checked_outs(out: Any, shape: tuple[int, ...], results: Sequence[Element], *, several: bool) -> list[Array]:
    """The array in `out` for each result. It is a tuple if the operator has `several` results."""
    if not several:
        return [checked_out(out, shape, results[0])]
    if not isinstance(out, tuple) or len(out) != len(results):
        raise TypeError(f"out must be a tuple of {len(results)} arrays, not {type(out).__name__}")
    arrays = [checked_out(array, shape, result) for array, result in zip(out, results, strict=True)]
    if any(overlap(*pair) for pair in itertools.combinations(arrays, 2)):
        raise ValueError("out holds arrays that share memory")
    return arrays
