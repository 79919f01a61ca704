"""A reduction of given shapes and types, prepared once so that each call only allocates and runs."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dispatch.operands import source_of, typed
from dispatch.operators import Compiled
from dispatch.outputs import Outputs
from dispatch.selection import Settings
from dispatch.threads import job
from kernels.elements import Element, element_of
from kernels.jit.functions import UserFunction
from kernels.odometer import dense_steps
from kernels.operators import Reducer
from kernels.reduce.choice import main_routine, settling_routine, traits_of
from kernels.reduce.plan import SLOWNESS, plan_reduction
from kernels.reduce.totals import Outcome
from kernels.vector import each, leaves


class Reduction(NamedTuple):
    """`run(ddof, *inputs, *outputs, *initial)` fills arrays from `outputs`, if there are elements.

    It gives a true status, perhaps having written some results, if an index was wanted where there is only NaN.
    """

    reducer: Reducer
    outputs: Outputs
    run: Callable[..., int]


@lru_cache(maxsize=1024)
def prepare(
    settings: Settings,
    op: str | Compiled,
    stored: Any,
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], ...],
    axes: tuple[int, ...],
    keepdims: bool = False,
    skipna: bool = False,
    transform: UserFunction | None = None,
    dtype: Element | None = None,
    seeded: bool = False,
    steps: tuple[int, ...] = (),
) -> Reduction:
    """Check and plan a reduction of arrays whose NumPy type is `stored` (a tuple, for a tuple of arrays).

    With `steps`, one for each axis, `run` fills part of a larger array that has those strides, in elements.
    """
    elements = each(element_of, stored)
    reducer, wanted, widened = typed(op, elements, transform, skipna, dtype)
    reduced = [axis in axes for axis in range(len(shape))]
    shown = [axis for axis in range(len(shape)) if keepdims or not reduced[axis]]
    kept = [1 if gone else length for gone, length in zip(reduced, shape, strict=True)]
    outputs = Outputs(tuple(kept[axis] for axis in shown), tuple(strides[0][axis] for axis in shown), wanted)
    if not (size := math.prod(shape)):
        return Reduction(reducer, outputs, lambda *arguments: 0)

    item_bytes = sum(element.size for element in leaves(elements))
    traits = traits_of(reducer, item_bytes, settings.target)
    if len(axes) > 1 and not (reducer.exact or steps):
        # Calls in @njit have no kernels for channels, and over several axes they could not give the same bits.
        traits = traits._replace(most_channels=1)
    plan = plan_reduction(
        list(shape), list(map(list, strides)), reduced, list(steps or dense_steps(kept, list(strides[0]))), traits
    )
    source = source_of(op, stored, plan.lane_strides, widened, transform)
    outcome = Outcome(reducer, wanted, seeded)

    spread_out = max(item_bytes, min(64, abs(plan.lane_strides[0])))  # gaps between elements are read too
    work = size * spread_out * reducer.cost * (2 if transform else 1) * (SLOWNESS if traits.may_be_slow else 1)
    routine = main_routine(source, outcome, plan.cell, plan.one_run, settings.target, plan.channels)
    main, table = job(routine, plan.tasks, work, settings.threads).run, np.array(plan.table, np.int64)
    if not plan.settling_tasks:
        return Reduction(reducer, outputs, partial(main, table, 0))
    routine = settling_routine(source, outcome, plan.cell, settings.target)
    settle = job(routine, plan.settling_tasks, plan.partial_bytes, settings.threads).run

    def run(*arguments: Any) -> int:
        partials = np.empty(plan.partial_bytes, np.uint8)
        main(table, partials, *arguments)
        return settle(table, partials, *arguments)

    return Reduction(reducer, outputs, run)
