"""`scan` and `segment_scan`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.foreign import is_dask
from dispatch.memos import remembered, repeatable
from dispatch.offsets import accesses_of, as_positions, needs_converting, positions_in
from dispatch.operands import arrays_of, check_initial, scalars_of, source_of, typed
from dispatch.operators import Compiled, Operator, OperatorLike, reducer_of, resolve
from dispatch.outputs import Outputs
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import FLOAT64, Element, element_of
from kernels.odometer import rounded_length, with_length
from kernels.operators import Reducer
from kernels.reduce.totals import Outcome
from kernels.scan.assignment import Scan
from kernels.scan.choice import scan_routine, traits_of
from kernels.scan.plan import plan_scan
from kernels.vector import Access, each, leaves

SCANS = ("sum", "prod", "min", "max", "last")
_SHORT_VECTOR = 1 << 17  # a longer vector always takes several tasks, and so needs a plan of its own
_TINY_VECTOR = 2000  # too little work to release the GIL for


class Cutting(NamedTuple):
    """Where a scan starts afresh."""

    form: Access | str  # as `read_cuts` is given it
    array: Array  # of offsets or keys
    read: Callable[[Array], tuple[Any, ...]]  # from an array like that to the arguments that `read_cuts` takes


@remembered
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
    exclusive, reverse, skipna = bool(exclusive), bool(reverse), bool(skipna)
    if is_dask(x):
        from dispatch.dask_arrays.folds import lazy_scan

        return lazy_scan(x, op, axis, exclusive, reverse, dtype, out, skipna=skipna, initial=initial)
    return cut_scan(x, op, axis, None, exclusive, reverse, skipna, initial, dtype, out)


@remembered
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
    if needs_converting(x, offsets):
        x, offsets = as_array(x), as_positions(offsets, "offsets")
        return segment_scan(
            x, op, offsets, axis=axis, exclusive=exclusive, skipna=skipna, initial=initial, dtype=dtype, out=out
        )

    def cut(length: int) -> Cutting:
        (array,), positions = positions_in(offsets, None, length)
        check, numbers = positions.checker(current()), positions.numbers

        def read(offsets: Array) -> tuple[int, ...]:
            check(offsets, offsets)
            return numbers

        return Cutting(accesses_of(positions.layouts)[0], array, read)

    return cut_scan(x, op, axis, cut, bool(exclusive), False, bool(skipna), initial, dtype, out)


def typed_for_scan(op: str | Compiled, elements: Any, skipna: bool, dtype: Element | None) -> Any:
    """As `typed`."""
    reducer, results, widened = typed(op, elements, None, skipna, dtype)
    if op == "prod" and elements.is_float:  # float32 factors near 1 round with a bias, which a long scan would show
        return reducer_of(op, FLOAT64, skipna=skipna), results, FLOAT64
    return reducer, results, widened


class _Prepared(NamedTuple):
    reducer: Reducer
    run: Callable[..., int]  # as `kernels.scan.assignment` says
    table: Array
    results: Any
    tasks: int
    relay_bytes: int


@lru_cache(maxsize=1024)
def _prepare(
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], ...],
    settings: Settings,
    op: str | Compiled,
    stored: Any,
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
    if not all(shape):
        return _Prepared(reducer, lambda *arguments: 0, np.zeros(1, np.int64), results, 0, 0)

    item_bytes = sum(element.size for element in leaves((elements, results)))
    traits, threads = traits_of(reducer, item_bytes, settings.target), settings.threads
    plan = plan_scan(list(shape), list(map(list, strides)), axis, reverse, cuts is not None, threads, traits)
    source = source_of(op, stored, plan.lane_strides, widened)
    form = Scan(source, Outcome(reducer, results, seeded), exclusive, cuts)
    routine = scan_routine(form, plan.loop, reverse, settings.target)
    run = job(routine, plan.tasks, plan.work_bytes, threads).run
    return _Prepared(reducer, run, np.array(plan.table, np.int64), results, plan.tasks, plan.relay_bytes)


@lru_cache(maxsize=1024)
def _for_shape(shape: tuple[int, ...], strides: tuple[tuple[int, ...], ...], *options: Any) -> tuple[Any, ...]:
    """The reducer, the outputs, the kernel given its table, and the relay's size. Short vectors share their plans."""
    short = len(shape) == 1 and shape[0] <= _SHORT_VECTOR
    prepared = _prepare((rounded_length(shape[0]),) if short else shape, strides, *options)
    prepared = prepared if prepared.tasks == 1 else _prepare(shape, strides, *options)
    table = with_length(prepared.table, shape[0]) if short else prepared.table
    outputs = Outputs(shape, strides[0], prepared.results)
    return prepared.reducer, outputs, partial(prepared.run, table), prepared.relay_bytes


def _of_any_length(prepared: _Prepared, strides: tuple[int, ...], seeds: Sequence[Array]) -> Callable[[Array], Any]:
    """The call for all tiny contiguous vectors, whose work costs less than even a shared plan does."""
    run, table, dtype = prepared.run, prepared.table, prepared.results.dtype

    def call(x: Array) -> Any:
        if x.strides != strides or not 0 < (length := len(x)) <= _TINY_VECTOR:
            return NotImplemented
        run(with_length(table, length), x, result := np.empty(length, dtype), 0, *seeds)
        return result

    return call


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


def cut_scan(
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
    """What a `remembered` scan returns. `cut` gives the segments of an axis, from its length."""
    op = resolve(given, SCANS)
    arrays, stored = arrays_of(x, op)
    shape = arrays[0].shape
    axis = one_axis(axis, len(shape))
    check_initial(initial, op)
    seed = implied_initial(given, op, stored, exclusive, skipna) if initial is None else initial
    form, cutter, read = cut(shape[axis]) if cut else (None, None, None)
    strides, wanted = tuple([array.strides for array in arrays]), None if dtype is None else element_of(dtype, "dtype")
    options = current(), op, stored, axis, exclusive, reverse, skipna, wanted, seed is not None, form
    reducer, outputs, run, relay_bytes = _for_shape(shape, strides, *options)
    seeds = () if seed is None else scalars_of(seed, reducer.result, "identity" if initial is None else "initial")
    if arrays[0] is x and read is out is None and x.strides == (x.itemsize,) and 0 < len(x) <= _TINY_VECTOR:
        tiny = _prepare((_TINY_VECTOR,), strides, *options)
        return repeatable(_of_any_length(tiny, x.strides, seeds), x, any_layout=True)
    if not (read or relay_bytes):
        return outputs.filled_by(run, arrays, out, 0, *seeds)
    count = len(arrays)

    def run_with_scratch(*given: Array) -> None:
        cuts = read(given[count]) if read else ()
        run(*given, np.zeros(relay_bytes, np.uint8) if relay_bytes else 0, *seeds, *cuts)

    return outputs.filled_by(run_with_scratch, arrays if cutter is None else (*arrays, cutter), out)
