"""`adjacent_difference`."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array, access_of, as_array, one_axis
from dispatch.elementwise import prepare
from dispatch.memos import remembered, repeatable
from dispatch.operators import Compiled, OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import element_of
from kernels.elementwise import NAMES, Operands, elementwise, plan_elementwise
from kernels.jit.routine import Routine
from kernels.odometer import with_length
from kernels.vector import Access

_SHORT_ROW_BYTES = 2048
_SHORT_VECTOR = 8000  # one task, for any type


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
    settings, resolved, axis = current(), resolve(op, NAMES), one_axis(axis, x.ndim)
    if out is None and isinstance(resolved, str) and x.strides == (x.itemsize,) and 1 < len(x) <= _SHORT_VECTOR:
        return repeatable(_of_any_length(settings, resolved, bool(reverse), x.dtype, x.strides), x, any_layout=True)
    outputs, run = _prepare(settings, resolved, axis, bool(reverse), x.dtype, x.shape, x.strides)
    return outputs.filled_by(run, (x,), out)


@lru_cache(maxsize=256)
def _of_any_length(
    settings: Settings, op: str, reverse: bool, dtype: np.dtype[Any], strides: tuple[int, ...]
) -> Callable[[Array], Any]:
    """The call for all short contiguous vectors, whose work costs much less than a plan does."""
    element, read = element_of(dtype), Operands(access_of(dtype, strides[0]))
    plan = plan_elementwise([_SHORT_VECTOR], [[element.size], [*strides], [*strides]], [1, 1], element.size)[0]
    routine = Routine(elementwise, settings.target, (op, Access(element), (read, read)))
    run, table, result_type, edge = job(routine, 1, 0, 1).run, np.array(plan, np.int64), element.dtype, -reverse

    def call(x: Array) -> Any:
        if x.strides != strides or not 1 < (length := len(x)) <= _SHORT_VECTOR:
            return NotImplemented
        result = np.empty(length, result_type)
        arrays = (result, x, x[1:]) if reverse else (result[1:], x[1:], x)
        run(with_length(table, length - 1), *arrays)
        result[edge] = x[edge]
        return result

    return call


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
