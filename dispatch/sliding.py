"""What `reduce_window` and `rolling` share: results that lie in memory as their input does, and scratch memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatch.arrays import Array, checked_out
from dispatch.results import deliver, destination
from dispatch.threads import Job
from kernels.elements import Element
from kernels.vector import CACHE_LINE

Plan = Callable[[Array, Any], Array]  # (x, out) -> result


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the most widely spaced to the least. Broadcast ones go first, and those of one cell stay put."""
    moving = [axis for axis, length in enumerate(shape) if length > 1]
    ranked = iter(sorted(moving, key=lambda axis: -(abs(strides[axis]) or np.inf)))
    return tuple(next(ranked) if length > 1 else axis for axis, length in enumerate(shape))


def plan_of(
    job: Job | None,
    arguments: tuple[Any, ...],
    scratch_bytes: int,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    result: Element,
) -> Plan:
    """Run `job(x, result, scratch, *arguments)`, if any, for a result of `shape` that is C-ordered in `order`."""
    dtype, stored_shape = result.dtype, tuple(shape[axis] for axis in order)
    back = None if order == tuple(sorted(order)) else tuple(order.index(axis) for axis in range(len(order)))
    run, scratch_words = (job.run, (job.workers * scratch_bytes + CACHE_LINE) // 8) if job else (None, 0)

    def plan(x: Array, out: Any) -> Array:
        if out is None:
            target, filled = None, np.empty(stored_shape, dtype)
        else:
            target = checked_out(out, shape, result).transpose(order)
            filled = destination(target, stored_shape, dtype, (x,))
        if run:
            run(x, filled, np.empty(scratch_words), *arguments)
        if out is None:
            return filled if back is None else filled.transpose(back)
        deliver(filled, target)
        return out

    return plan
