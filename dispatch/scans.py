"""`scan` and `segment_scan`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, access_of, one_axis
from dispatch.foreign import is_dask
from dispatch.offsets import as_positions, checked_segments, checker, plain_cuts
from dispatch.operands import arrays_of, check_initial, scalars_of, source_of, typed
from dispatch.operators import Compiled, Operator, OperatorLike, reducer_of, resolve
from dispatch.outputs import Outputs
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import FLOAT64, Element, element_of
from kernels.operators import Reducer
from kernels.reduce.totals import Outcome
from kernels.scan.assignment import Scan
from kernels.scan.choice import scan_routine, traits_of
from kernels.scan.plan import plan_scan
from kernels.segments.offsets import INVALID
from kernels.vector import Access, each, leaves

SCANS = ("sum", "prod", "min", "max", "last")
Cutting = tuple[Access | str, tuple[Any, ...]]  # the form that `read_cuts` is given, and the arguments that it takes
_NAMES, _TYPES = (str, np.ufunc), (type(None), str, type, np.dtype)


def scan(
    x: Any,
    op: OperatorLike,
    axis: int | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    skipna: bool = False,
    initial: Any = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """The running `op` along `axis`: each result is the `reduce` of the elements up to it.

    `op` is "sum", "prod", "min", "max", "last", a matching ufunc, or an `Operator`. Only a 1-d `x` may leave `axis`
    out. `exclusive` leaves each element out of its own result, so the first is `initial` or the identity. `reverse`
    starts at the far end, as if `x` and the result were flipped. With `skipna`, "last" is a forward fill.

    >>> import numpy as np, dispatch
    >>> dispatch.scan([3, 1, 4, 1], "sum", exclusive=True)
    array([0, 3, 4, 8])
    >>> dispatch.scan([np.nan, 2, np.nan, 5], "last", skipna=True)
    array([nan,  2.,  2.,  5.])
    """
    # The common calls, answered from a table. Only these exact types are keys, as 1 == 1.0 == True.
    plain = type(x) is np.ndarray and type(op) in _NAMES and initial is None and isinstance(dtype, _TYPES)
    if plain and (axis is None or type(axis) is int) and type(exclusive) is type(reverse) is type(skipna) is bool:
        call = plain_scan(current(), op, x.dtype, x.shape, x.strides, axis, exclusive, reverse, skipna, dtype, None)
        if call and (result := call(x, out)) is not None:
            return result
    if type(x) is not np.ndarray and is_dask(x):
        from dispatch.dask_arrays.folds import lazy_scan

        return lazy_scan(x, op, axis, bool(exclusive), bool(reverse), dtype, out, skipna=bool(skipna), initial=initial)
    return scan_in_full(x, op, axis, None, bool(exclusive), bool(reverse), bool(skipna), initial, dtype, out)


def segment_scan(
    x: Any,
    op: OperatorLike,
    offsets: Any,
    *,
    axis: int = 0,
    exclusive: bool = False,
    skipna: bool = False,
    initial: Any = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """A `scan` that starts afresh at each of `offsets`, which run from 0 to the length of `axis`, as in CSR.

    >>> import dispatch
    >>> dispatch.segment_scan([1, 2, 3, 4, 5], "sum", [0, 3, 5])
    array([1, 3, 6, 4, 9])
    """
    plain = type(x) is type(offsets) is np.ndarray and initial is None and dtype is None and out is None
    if plain and type(op) is str and type(axis) is int and type(exclusive) is type(skipna) is bool:
        layouts = x.dtype, x.shape, x.strides, offsets.dtype, offsets.shape, offsets.strides
        call = _plain_segment_scan(current(), op, axis, exclusive, skipna, *layouts)
        if call and (result := call(x, offsets)) is not None:
            return result
    positions = as_positions(offsets, "offsets")

    def cut(length: int) -> Cutting:
        arguments = checked_segments(current(), positions, None, length).arguments()
        return access_of(positions.dtype, positions.strides[0]), arguments

    return scan_in_full(x, op, axis, cut, bool(exclusive), False, bool(skipna), initial, dtype, out)


def typed_for_scan(op: str | Compiled, elements: Any, skipna: bool, dtype: Element | None) -> Any:
    """As `typed`."""
    reducer, results, widened = typed(op, elements, None, skipna, dtype)
    if op == "prod" and elements.is_float:  # float32 factors near 1 round with a bias, which a long scan would show
        return reducer_of(op, FLOAT64, skipna=skipna), results, FLOAT64
    return reducer, results, widened


class _Prepared(NamedTuple):
    reducer: Reducer
    outputs: Outputs
    run: Callable[..., int] | None  # as `kernels.scan.assignment` says, without the table; None if x is empty
    relay_bytes: int


@lru_cache(maxsize=1024)
def _prepare(
    settings: Settings,
    op: str | Compiled,
    stored: Any,
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], ...],
    axis: int,
    exclusive: bool,
    reverse: bool,
    skipna: bool,
    dtype: Element | None,
    seeded: bool,
    cuts: Access | str | None,
) -> _Prepared:
    elements = each(element_of, stored)
    reducer, results, widened = typed_for_scan(op, elements, skipna, dtype)
    if exclusive and op == "last" and not elements.is_float:
        raise ValueError(f"exclusive=True needs a first result, and op='last' has none for {elements}")
    outputs = Outputs(shape, strides[0], results)
    if not (size := math.prod(shape)):
        return _Prepared(reducer, outputs, None, 0)

    item_bytes = sum(element.size for element in leaves((elements, results)))
    traits, threads = traits_of(reducer, item_bytes, settings.target), settings.threads
    plan = plan_scan(list(shape), list(map(list, strides)), axis, reverse, cuts is not None, threads, traits)
    source = source_of(op, stored, plan.lane_strides, widened)
    form = Scan(source, Outcome(reducer, results, seeded), exclusive, cuts)
    routine = scan_routine(form, plan.loop, reverse, settings.target)
    run = job(routine, plan.tasks, size * item_bytes * reducer.cost, threads).run
    return _Prepared(reducer, outputs, partial(run, np.array(plan.table, np.int64)), plan.relay_bytes)


@lru_cache(maxsize=1024)
def plain_scan(
    settings: Settings,
    given: OperatorLike,
    stored: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    axis: int | None,
    exclusive: bool,
    reverse: bool,
    skipna: bool,
    dtype: Any,
    cuts: Access | str | None,
) -> Callable[..., Array | None] | None:
    """The common `call(x, out, *cuts)`, checked as far as can be. None, here or from it, means `scan_in_full`."""
    op, wanted = resolve(given, SCANS), None if dtype is None else element_of(dtype, "dtype")
    if not isinstance(op, str) or (exclusive and skipna):
        return None
    options = (one_axis(axis, len(shape)), exclusive, reverse, skipna, wanted, False, cuts)
    _, outputs, run, relay_bytes = _prepare(settings, op, stored, shape, (strides,), *options)
    if not run:
        return None
    new, layout = outputs.makers[0], outputs.layouts[0]

    def call(x: Array, out: Any, *cutting: Any) -> Array | None:
        if out is None:
            out = new()
        else:
            fits = type(out) is np.ndarray and (out.dtype, out.shape, out.strides) == layout
            if not fits or not out.flags.writeable or np.may_share_memory(out, x):
                return None
        run(x, out, np.zeros(relay_bytes, np.uint8) if relay_bytes else 0, *cutting)
        return out

    return call


@lru_cache(maxsize=1024)
def _plain_segment_scan(
    settings: Settings,
    op: str,
    axis: int,
    exclusive: bool,
    skipna: bool,
    stored: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offsets_type: np.dtype[Any],
    offsets_shape: tuple[int, ...],
    offsets_strides: tuple[int, ...],
) -> Callable[[Array, Array], Array | None] | None:
    """Like `plain_scan`, with the check of the offsets."""
    if not (cuts := plain_cuts(offsets_type, offsets_shape, offsets_strides)):
        return None
    count, stride, access = cuts
    if not (run := plain_scan(settings, op, stored, shape, strides, axis, exclusive, False, skipna, None, access)):
        return None
    check, length = checker(settings, count, access, None), shape[axis]
    return lambda x, offsets: (
        None if check(length, offsets, stride, count) & INVALID else run(x, None, offsets, stride, count)
    )


def implied_initial(given: OperatorLike, op: str | Compiled, stored: Any, exclusive: bool, skipna: bool) -> Any:
    """What must stand in for a missing `initial`, because the kernel's own total of nothing would not do."""
    if isinstance(op, str):
        if exclusive and skipna and op in ("min", "max"):
            return element_of(stored).highest if op == "min" else element_of(stored).lowest
        return None
    identity = given.identity if isinstance(given, Operator) else None
    if exclusive and identity is None:
        raise ValueError(f"exclusive=True needs initial=, because op={op.function.name} has no identity")
    return identity if exclusive or skipna else None


def scan_in_full(
    x: Any,
    given: OperatorLike,
    axis: Any,
    cut: Callable[[int], Cutting] | None,
    exclusive: bool,
    reverse: bool,
    skipna: bool,
    initial: Any,
    dtype: Any,
    out: Any,
) -> Any:
    """Check the arguments and scan. `cut` gives the segments of an axis, from its length."""
    op = resolve(given, SCANS)
    arrays, stored = arrays_of(x, op)
    shape = arrays[0].shape
    axis = one_axis(axis, len(shape))
    check_initial(initial, op)
    seed = implied_initial(given, op, stored, exclusive, skipna) if initial is None else initial
    form, cuts = cut(shape[axis]) if cut else (None, ())
    strides, wanted = tuple([array.strides for array in arrays]), None if dtype is None else element_of(dtype, "dtype")
    reducer, outputs, run, relay_bytes = _prepare(
        current(), op, stored, shape, strides, axis, exclusive, reverse, skipna, wanted, seed is not None, form
    )
    seeds = () if seed is None else scalars_of(seed, reducer.result, "identity" if initial is None else "initial")
    filled = outputs.open(out, (*arrays, *cuts[:1]))
    if run:
        run(*arrays, *filled, np.zeros(relay_bytes, np.uint8) if relay_bytes else 0, *seeds, *cuts)
    return outputs.close(filled, out)
