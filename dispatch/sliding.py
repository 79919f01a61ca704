"""What `reduce_window` and `rolling` share: results that lie in memory as their input does, and scratch memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatch.arrays import Array
from dispatch.outputs import Outputs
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
    spacings = tuple(len(order) - order.index(axis) for axis in range(len(order)))  # only their ranking counts
    outputs = Outputs(shape, spacings, result)
    new = outputs.makers[0]
    run, scratch_words = (job.run, (job.workers * scratch_bytes + CACHE_LINE) // 8) if job else (None, 0)

    def plan(x: Array, out: Any) -> Array:
        filled = new() if out is None else outputs.open(out, (x,))[0]
        if run:
            run(x, filled, np.empty(scratch_words), *arguments)
        return filled if out is None else outputs.close([filled], out)

    return plan
