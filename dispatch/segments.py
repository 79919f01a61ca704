"""`segment_reduce`."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, access_of, one_axis
from dispatch.offsets import Segments, checked_segments, checker, plain_cuts
from dispatch.operands import arrays_of, check_initial, checked_ddof, scalars_of, source_of, typed
from dispatch.operators import Compiled, Operator, OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.reduction_plans import prepare
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import INT64, Element, element_of
from kernels.jit.routine import Routine
from kernels.operators import OPERATORS, Reducer
from kernels.reduce.totals import Outcome
from kernels.segments.offsets import INVALID, SOME_EMPTY
from kernels.segments.plan import plan_segments
from kernels.segments.reduce import Segmented, reduce_columns, reduce_rows
from kernels.vector import Access, each, leaves

_ONLY: dict[Any, int] = {"first": 0, "last": -1}


def segment_reduce(
    x: Any,
    op: OperatorLike,
    offsets: Any,
    ends: Any = None,
    *,
    axis: int = 0,
    skipna: bool = False,
    initial: Any = None,
    ddof: float = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Reduce each segment of `x` along `axis`, with any `op` of `reduce`.

    For m segments, `offsets` holds m + 1 positions that run from 0 to the length of the axis, as in CSR. With `ends`
    it holds m starts, and segments may overlap, leave gaps and come in any order. An empty segment gives `initial`,
    else the identity. "argmin" and "argmax" count from the start of the axis, and give its length if there is no index.

    >>> import dispatch
    >>> dispatch.segment_reduce([10, 20, 30], "sum", [0, 2, 2, 3])
    array([30,  0, 30])
    >>> dispatch.segment_reduce([5, 9, 2, 7], "argmax", [2, 0], [4, 3])
    array([3, 1])
    """
    plain = (
        type(x) is type(offsets) is np.ndarray and ends is None and initial is None and dtype is None and out is None
    )
    if plain and type(op) is str and type(axis) is type(ddof) is int and not ddof and type(skipna) is bool:
        layouts = x.dtype, x.shape, x.strides, offsets.dtype, offsets.shape, offsets.strides
        call = plain_reduce(current(), op, axis, skipna, *layouts)
        if call and (result := call(x, offsets)) is not None:
            return result
    return _reduce(x, op, offsets, ends, axis, bool(skipna), initial, ddof, dtype, out)


class _Prepared(NamedTuple):
    reducer: Reducer
    outputs: Outputs
    run: Callable[..., int] | None  # as `kernels.segments.reduce` says, without the table; None if there are no results
    longest: int


@lru_cache(maxsize=1024)
def _prepare(
    settings: Settings,
    op: str | Compiled,
    stored: Any,
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], ...],
    axis: int,
    skipna: bool,
    dtype: Element | None,
    seeded: bool,
    segments: int,
    covered: int,
    starts: Access,
    ends: Access | None,
) -> _Prepared:
    elements = each(element_of, stored)
    reducer, results, widened = typed(op, elements, None, skipna, dtype)
    outputs = Outputs((*shape[:axis], segments, *shape[axis + 1 :]), strides[0], results)
    if not math.prod(outputs.shape):
        return _Prepared(reducer, outputs, None, 0)

    item_bytes, target = sum(element.size for element in leaves(elements)), settings.target
    plan = plan_segments(list(shape), list(map(list, strides)), axis, segments, covered, item_bytes, reducer, target)
    source = source_of(op, stored, plan.lane_strides, widened)
    form = Segmented(
        source, Outcome(reducer, results, seeded), starts, ends, None if reducer.skip_nan else _ONLY.get(op)
    )
    routine = Routine(reduce_columns if plan.loop else reduce_rows, target, (form, plan.lanes))
    run = job(routine, plan.tasks, plan.work_bytes * reducer.cost, settings.threads).run
    return _Prepared(reducer, outputs, partial(run, np.array(plan.table, np.int64)), plan.longest)


@lru_cache(maxsize=1024)
def plain_reduce(
    settings: Settings,
    op: str,
    axis: int,
    skipna: bool,
    stored: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offsets_type: np.dtype[Any],
    offsets_shape: tuple[int, ...],
    offsets_strides: tuple[int, ...],
    trusted: bool = False,
) -> Callable[[Array, Array], Array | None] | None:
    """The common call, with all checked that can be. None, here or from the call, leaves it to `_reduce`.

    Offsets are `trusted` if they are known to be valid, with no empty segment.
    """
    resolve(op, OPERATORS)
    if not (cuts := plain_cuts(offsets_type, offsets_shape, offsets_strides)):
        return None
    count, stride, access = cuts
    axis = one_axis(axis, len(shape))
    length = shape[axis]
    _, outputs, run, longest = _prepare(
        settings, op, stored, shape, (strides,), axis, skipna, None, False, count, length, access, None
    )
    if not run or len(outputs.makers) > 1:
        return None
    check, new = checker(settings, count, access, None), outputs.makers[0]
    declined = INVALID | SOME_EMPTY if op in _ONLY else INVALID

    def call(x: Array, offsets: Array) -> Array | None:
        if not trusted and check(length, offsets, stride, count) & declined:
            return None
        result = new()
        if run(x, result, 0.0, longest, offsets, stride, count):
            _reduce_long(Segments(offsets, None, length, False), longest, (x,), (result,), op, stored, axis, skipna)
        return result

    return call


def _identity(given: OperatorLike, op: str | Compiled, stored: Any, segments: Segments, skipna: bool) -> Any:
    """What must stand in for a missing `initial`, because the kernel's own total of nothing would not do."""
    if isinstance(op, str):
        if segments.some_empty and op in _ONLY and not element_of(stored).is_float:
            raise ValueError(f"offsets has an empty segment, for which op={op!r} has no {stored} result")
        return None
    identity = given.identity if isinstance(given, Operator) else None
    if segments.some_empty and identity is None:
        raise ValueError(f"offsets has an empty segment, which needs initial= as op={op.function.name} has no identity")
    return identity if segments.some_empty or skipna else None


def _reduce(
    x: Any,
    given: OperatorLike,
    offsets: Any,
    ends: Any,
    axis: Any,
    skipna: bool,
    initial: Any,
    ddof: Any,
    dtype: Any,
    out: Any,
) -> Any:
    settings, op = current(), resolve(given, OPERATORS)
    arrays, stored = arrays_of(x, op)
    shape, strides = arrays[0].shape, tuple([array.strides for array in arrays])
    axis, ddof = one_axis(axis, len(shape)), 0.0 if type(ddof) is int and not ddof else checked_ddof(ddof, op)
    check_initial(initial, op)
    offsets, ends, covered, _ = segments = checked_segments(settings, offsets, ends, shape[axis])
    seed = _identity(given, op, stored, segments, skipna) if initial is None else initial
    cuts, wanted = segments.arguments(), None if dtype is None else element_of(dtype, "dtype")
    accesses = access_of(offsets.dtype, cuts[1]), None if ends is None else access_of(ends.dtype, cuts[4])
    covered = covered if ends is None else 1 << covered.bit_length() >> 1  # rounded, so that like calls share a plan
    reducer, outputs, run, longest = _prepare(
        settings, op, stored, shape, strides, axis, skipna, wanted, seed is not None, cuts[2], covered, *accesses
    )
    seeds = () if seed is None else scalars_of(seed, reducer.result, "identity" if initial is None else "initial")
    filled = outputs.open(out, (*arrays, *cuts[::3]))
    if run and run(*arrays, *filled, *seeds, ddof, longest, *cuts):
        _reduce_long(segments, longest, arrays, filled, op, stored, axis, skipna, wanted, ddof, seeds)
    return outputs.close(filled, out)


def _reduce_long(
    segments: Segments,
    longest: int,
    arrays: Sequence[Array],
    filled: Sequence[Array],
    op: str | Compiled,
    stored: Any,
    axis: int,
    skipna: bool,
    dtype: Element | None = None,
    ddof: float = 0.0,
    seeds: Sequence[Array] = (),
) -> None:
    """Fill in the segments that the kernel left out, each by a reduction of its own on all threads."""
    (starts, ends), settings, positional = segments.bounds(), current(), op in ("argmin", "argmax")
    dtype = None if positional else dtype
    for index in np.flatnonzero(ends - starts > longest):
        start, length = int(starts[index]), int(ends[index] - starts[index])
        parts = [array[(slice(None),) * axis + (slice(start, start + length),)] for array in arrays]
        layout = parts[0].shape, tuple(part.strides for part in parts)
        whole = prepare(settings, op, stored, *layout, (axis,), True, skipna, None, dtype, bool(seeds))
        answers = whole.outputs.open(None, ())
        if whole.run(ddof, *parts, *answers, *seeds):  # it gives up on a missing index, which our own kernel does not
            alone = _prepare(settings, op, stored, *layout, axis, skipna, None, False, 1, length, Access(INT64), None)
            answers = alone.outputs.open(None, ())
            assert alone.run
            alone.run(*parts, *answers, ddof, length, np.array([0, length], np.int64), INT64.size, 1)
        for array, answer in zip(filled, answers, strict=True):
            placed = np.where(answer < length, answer + start, arrays[0].shape[axis]) if positional else answer
            array[(slice(None),) * axis + (slice(index, index + 1),)] = placed
