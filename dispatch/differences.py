"""`adjacent_difference`."""

from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.elementwise import prepare
from dispatch.operators import Compiled, OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.selection import Settings, current
from kernels.elements import element_of
from kernels.elementwise import NAMES


def adjacent_difference(
    x: Any, op: OperatorLike = "subtract", axis: int | None = None, *, reverse: bool = False, out: Any = None
) -> Array:
    """`out[0] = x[0]` and `out[i] = op(x[i], x[i - 1])`; with `reverse`, `op(x[i], x[i + 1])` and the last one copied.

    `op` is one of `combine`'s, and need not be associative. The result keeps the type and shape of `x`.

    >>> import numpy as np, dispatch
    >>> dispatch.adjacent_difference(np.array([3, 5, 4, 10]))
    array([ 3,  2, -1,  6])
    """
    x = as_array(x)
    axis = axis if type(axis) is int else one_axis(axis, x.ndim)
    layout = (x.dtype, x.shape, x.strides)
    outputs, edge, own, neighbour, run = _difference_call(current(), resolve(op, NAMES), axis, bool(reverse), *layout)
    (result,) = filled = outputs.open(out, (x,))
    run(result[own], x[own], x[neighbour])
    result[edge] = x[edge]
    return outputs.close(filled, out)


@lru_cache(maxsize=1024)
def _difference_call(
    settings: Settings,
    op: str | Compiled,
    axis: int,
    reverse: bool,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> tuple[Any, ...]:
    axis, outputs = one_axis(axis, len(shape)), Outputs(shape, strides, element_of(dtype))
    parts = (slice(-1, None), slice(-1), slice(1, None)) if reverse else (slice(1), slice(1, None), slice(-1))
    shorter = (*shape[:axis], max(0, shape[axis] - 1), *shape[axis + 1 :])
    run = prepare(settings, op, shorter, outputs.layouts[0][::2], (dtype, strides), (dtype, strides))
    return outputs, *((*(slice(None),) * axis, part) for part in parts), run
