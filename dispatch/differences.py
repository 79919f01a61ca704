"""`adjacent_difference`."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.elementwise import prepare
from dispatch.memos import remembered
from dispatch.operators import Compiled, OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.selection import Settings, current
from kernels.elements import element_of
from kernels.elementwise import NAMES

_SHORT_ROW_BYTES = 2048


@remembered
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
    layout = (x.dtype, x.shape, x.strides)
    outputs, run = _prepare(current(), resolve(op, NAMES), one_axis(axis, x.ndim), bool(reverse), *layout)
    return outputs.filled_by(run, (x,), out)


@lru_cache(maxsize=1024)
def _prepare(
    settings: Settings,
    op: str | Compiled,
    axis: int,
    reverse: bool,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> tuple[Outputs, Callable[[Array, Array], None]]:
    outputs, length = Outputs(shape, strides, element_of(dtype)), shape[axis]
    result_type, _, gaps = outputs.layouts[0]
    written, read = (result_type, gaps), (dtype, strides)
    edge, rest = ((*shape[:axis], size, *shape[axis + 1 :]) for size in (min(1, length), max(0, length - 1)))
    copy = prepare(settings, "sum", edge, written, read)  # of one operand

    # Short rows that lie end to end are taken as one, and the copy then mends the places where they meet. A user's
    # function must see only true neighbours.
    size, spacing = result_type.itemsize, strides[axis] * result_type.itemsize // gaps[axis]
    even = all(n == 1 or stride * size == gap * spacing for n, stride, gap in zip(shape, strides, gaps, strict=True))
    if even and isinstance(op, str) and length > 1 and length * gaps[axis] < _SHORT_ROW_BYTES and all(shape):
        rest, written, read = (math.prod(shape) - gaps[axis] // size,), (result_type, (size,)), (dtype, (spacing,))
    apply = prepare(settings, op, rest, written, read, read)

    # The kernels take only an array's address.
    onward, last = ((*(slice(None),) * axis, slice(start, None)) for start in (1, -1))

    def forward(x: Array, result: Array) -> None:
        apply(result[onward], x[onward], x)
        copy(result, x)

    def backward(x: Array, result: Array) -> None:
        apply(result, x, x[onward])
        copy(result[last], x[last])

    return outputs, backward if reverse else forward
