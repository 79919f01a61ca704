"""`scan` and `rolling`, as code in a user's function."""

from dataclasses import replace
from typing import Any

from kernels.elements import Element
from kernels.jit.intrinsics import ArrayValue, Site
from kernels.njit import planners
from kernels.njit.arrays import degrees_of_freedom, exactly, on_stack, produce, whole_number
from kernels.njit.planners import ANY
from kernels.njit.plans import plan_for
from kernels.rolling.geometry import ACROSS, ALONG, STREAM
from kernels.rolling.kernel import rolling_routine
from kernels.rolling.statistics import Statistic
from kernels.scan.assignment import Scan
from kernels.scan.choice import scan_routine, traits_of
from kernels.segments.tracks import ROWS, SHORT_ROWS
from kernels.vector import Access, Pointer, Value, constant
from kernels.vector.context import target


def _accesses(x: ArrayValue, step: int = 1) -> dict[int, Access]:
    """By the lane stride in their kernels' labels: for adjacent elements, and for any others that `x` can have."""
    element = x.start.type
    return {step * element.size: Access(element, step)} | ({ANY: Access(element, None)} if x.layout == "A" else {})


def emit_scan(
    scan: Scan,
    reverse: bool,
    implied: float | None,
    site: Site,
    x: ArrayValue,
    axis: Value | None,
    initial: Value | None,
    out: ArrayValue | None,
) -> Any:
    """The call. `implied` stands in for a missing `initial`, if the kernel needs one."""
    reducer, result = scan.outcome.reducer, scan.outcome.result
    seeds = [] if implied is None else [constant(implied, reducer.result)]
    seeds = seeds if initial is None else [exactly(site, initial, reducer.result)]
    traits = traits_of(reducer, x.start.type.size + result.size, target())
    loops = [ROWS] if x.layout == "C" and len(x.shape) == 1 else [ROWS, SHORT_ROWS]
    if len(x.shape) > 1:
        loops += [traits.column_lanes >> halvings for halvings in range(traits.column_lanes.bit_length())]
    kernels = {
        (loop, 0, stride): scan_routine(
            replace(scan, source=replace(scan.source, access=access)), loop, reverse, target()
        )
        for loop in loops
        for stride, access in _accesses(x, -1 if reverse and loop <= 0 else 1).items()
    }
    axes = [0 if axis is None else whole_number(site, axis)]
    plan = plan_for(site, planners.scan, (x.shape, x.strides, axes, [reverse]), traits, kernels, len(x.shape))

    def fill(results: Pointer) -> Value:
        addresses = list(map(on_stack, seeds))
        return plan.run(lambda relay: (plan.table, x.start, results, relay, *addresses), zeroed=True)

    return produce(site, plan, x, result, out, fill)


def emit_rolling_call(
    statistic: Statistic,
    result: Element,
    takes_ddof: bool,
    site: Site,
    x: ArrayValue,
    window: Value,
    axis: Value | None,
    min_count: Value | None,
    center: Value,
    ddof: Value,
    out: ArrayValue | None,
) -> Any:
    """The call."""
    window, ddof = whole_number(site, window, 1), degrees_of_freedom(site, ddof, used=takes_ddof)
    min_count = window if min_count is None else whole_number(site, min_count, 1)
    site.refuse_if(min_count > window)
    methods = [STREAM] * statistic.streams + [ALONG, ACROSS]
    kernels = {
        (method, counted, stride): rolling_routine(target(), statistic, access, result, method, counted)
        for method in (methods if len(x.shape) > 1 else methods[:1])
        for counted in (False, True)
        for stride, access in _accesses(x).items()
    }
    traits = statistic.traits(target())
    given = (x.shape, x.strides, [0 if axis is None else whole_number(site, axis)], (window, min_count, center))
    plan = plan_for(site, planners.rolling, given, traits, kernels, len(x.shape))  # type: ignore[arg-type]

    def fill(results: Pointer) -> Value:
        return plan.run(lambda scratch: (x.start, results, scratch, plan.table, ddof))

    return produce(site, plan, x, result, out, fill)
