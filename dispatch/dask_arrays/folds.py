"""`reduce` and `scan`. Each block's summary is one element of an object array, which Dask's own trees then fold."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.reductions import cumreduction

from dispatch.arrays import Array, as_array, axes_of, one_axis
from dispatch.dask_arrays.blocks import in_task, known_shape, lazy, meta, refuse_out, without_empty_chunks
from dispatch.dask_arrays.summaries import Custom, Parts, Position, Summary, as_tuple, computed, summary_for
from dispatch.operators import Operator, resolve
from dispatch.reduction import reduce
from dispatch.scans import SCANS, scan
from kernels.operators import OPERATORS
from kernels.vector import merge_all


class _Total(NamedTuple):
    """The summary of some blocks; or, if they have no elements, one of the blocks."""

    parts: Parts | None
    empty: Any = None


def _boxed(item: Any, ndim: int) -> Array:
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = item
    return box


def _like(x: Any, arrays: Any) -> Any:
    """`arrays` as a tuple if `x` is one, and otherwise the only one."""
    return tuple(arrays) if isinstance(x, tuple) else arrays[0]


def _summarise(summary: Summary, several: bool, *blocks: Any) -> Array:
    blocks = tuple(map(as_array, blocks))
    block = blocks if several else blocks[0]
    return _boxed(_Total(summary.of(block)) if blocks[0].size else _Total(None, block), blocks[0].ndim)


def _summarise_in_place(summary: Position, block: Any, block_info: Any = None) -> Array:
    total, where = in_task(_summarise, summary, False, block).item(), block_info[0]
    if total.parts:
        total = _Total(summary.placed(total.parts, where["array-location"], where["shape"]))
    return _boxed(total, block.ndim)


def _merge(summary: Summary, *boxes: Array, **_: Any) -> Array:
    totals = [total for box in boxes for total in box.flat]
    parts = [total.parts for total in totals if total.parts]
    return _boxed(_Total(merge_all(parts, summary.merge)) if parts else totals[0], boxes[0].ndim)


def _unchanged(box: Array, **_: Any) -> Array:
    return box


def _totals(summary: Summary, x: Any) -> da.Array:
    """An object array with the `_Total` of each block."""
    arrays = as_tuple(x)
    task = partial(in_task, _summarise, summary, isinstance(x, tuple))
    return da.map_blocks(
        partial(_summarise_in_place, summary) if isinstance(summary, Position) else task,
        *arrays,
        chunks=(1,) * arrays[0].ndim,
        meta=meta(arrays[0].ndim, object),
        token="summarise",
    )


def _finish(summary: Summary, box: Array) -> Parts:
    total = box.item()
    if total.parts:
        return summary.finish(total.parts)
    block = total.empty
    shape = [1 if axis in summary.axes else length for axis, length in enumerate(as_tuple(block)[0].shape)]
    if 0 in shape:  # no result is wanted, so none is missing
        block = _each(lambda array: array.reshape(shape), block)
    return as_tuple(summary.over(block, summary.op, initial=summary.initial))


def _pick(index: int, dtype: Any, results: Parts) -> Array:
    return results[index].astype(dtype, copy=False)


def _separated(task: Any, inputs: Any, chunks: Any, like: Any, token: str) -> Any:
    """The results of a `task` that gives a tuple of blocks, as arrays of the types in `like`."""
    together = da.map_blocks(
        partial(in_task, task), *inputs, chunks=chunks, meta=meta(len(chunks), object), token=token
    )
    arrays = [
        together.map_blocks(partial(in_task, _pick, index, each.dtype), meta=meta(len(chunks), each.dtype), token=token)
        for index, each in enumerate(as_tuple(like))
    ]
    return _like(like, arrays)


def _operands(x: Any, op: Any, names: Collection[str]) -> tuple[Any, str | Operator]:
    """`x` as Dask arrays with the same chunks, and `op` in a form that pickles."""
    resolved = resolve(op, names)
    op = resolved if isinstance(resolved, str) else op if isinstance(op, Operator) else Operator(op)
    if not isinstance(x, tuple):
        return x, op
    if isinstance(op, str):
        raise TypeError(f"x is a tuple of arrays, which needs an Operator, not op={op!r}")
    arrays = [each if isinstance(each, da.Array) else lazy(as_array(each)) for each in x]
    if len({known_shape(each) for each in arrays}) > 1:
        raise ValueError(f"x holds arrays of different shapes: {[each.shape for each in arrays]}")
    chunks = without_empty_chunks(next(each for each in x if isinstance(each, da.Array))).chunks
    return tuple(without_empty_chunks(each).rechunk(chunks) for each in arrays), op


def _each(function: Any, x: Any) -> Any:
    return _like(x, [function(array) for array in as_tuple(x)])


def _flattened(x: da.Array) -> da.Array:
    return da.empty(0, dtype=x.dtype) if 0 in known_shape(x) else without_empty_chunks(x).reshape(-1)


def lazy_reduce(x: Any, op: Any, axis: Any, keepdims: bool, dtype: Any, out: Any, skipna: bool, **options: Any) -> Any:
    """`reduce`, as a tree over the blocks."""
    refuse_out(out)
    x, op = _operands(x, op, OPERATORS)
    if isinstance(x, tuple) and skipna and options["transform"]:
        raise TypeError("skipna=True with transform= is not supported on a tuple of Dask arrays; use map_blocks first")
    # A call with no results checks the arguments and gives the types.
    trial = partial(reduce, _each(lambda array: np.empty((0, 1), array.dtype), x), op, skipna=skipna, **options)
    trial_axis = (1,) if isinstance(axis, tuple | list) else 1
    natural, wanted = trial(axis=trial_axis), trial(axis=trial_axis, dtype=dtype)

    ndim = as_tuple(x)[0].ndim
    axes = asked = tuple(sorted(axes_of(axis, ndim)))
    if not axes:
        x, axes = _each(lambda array: array[..., None], x), (ndim,)
    elif len(axes) > 1 and (op in ("first", "last") or (isinstance(op, Operator) and not op.commutative)):
        # Only the blocks of a 1-d array follow one another in the order of its elements.
        x, axes = _each(_flattened, x), (0,)
    summary = summary_for(op, natural, wanted, axes, skipna=skipna, **options)
    if isinstance(summary, Position):
        known_shape(x)
    totals = _totals(summary, x)
    merge = partial(in_task, _merge, summary)
    total = da.reduction(totals, _unchanged, merge, axes, True, object, name="merge", meta=meta(totals.ndim, object))
    chunks = tuple((1,) if number in axes else sizes for number, sizes in enumerate(as_tuple(x)[0].chunks))
    results = _separated(partial(_finish, summary), [total], chunks, wanted, "reduce")
    if keepdims and axes == asked:
        return results
    dropped = tuple(0 if number in axes else slice(None) for number in range(len(chunks)))
    return _each(lambda array: array[dropped][(None,) * len(asked) * keepdims], results)


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return *(slice(None),) * axis, part


def _scan_skipping(summary: Custom, exclusive: bool, carry: Parts | None, block: Any) -> Parts:
    """A carry that is NaN cannot be passed in as an element, where it would be skipped, so it is merged in after."""
    (axis,) = summary.axes
    present = np.logical_or.accumulate(summary.is_present(as_tuple(block)), axis)
    running = (*as_tuple(scan(_each(computed, block), summary.bare, axis, skipna=True)), present)
    if exclusive:
        running = tuple(np.roll(part, 1, axis) for part in running)
        running[-1][_along(axis, slice(1))] = False
    return summary.finish(summary.merge(carry, running) if carry else running)


def _scan_block(summary: Summary, exclusive: bool, several: bool, before: Array, *blocks: Any) -> Parts:
    """Scan a block with the total of those before it as one more element in front."""
    (axis,), carry, blocks = summary.axes, before.item().parts, tuple(map(as_array, blocks))
    op, initial, skipna = summary.op, summary.initial, summary.skipna

    def run(arrays: Parts, initial: Any) -> Parts:
        x = arrays if several else arrays[0]
        return as_tuple(scan(x, op, axis, exclusive=exclusive, skipna=skipna, initial=initial, dtype=summary.wide))

    if isinstance(summary, Custom):
        if skipna:
            return _scan_skipping(summary, exclusive, carry, blocks if several else blocks[0])
        blocks = tuple(map(computed, blocks))
    if carry is None:
        return run(blocks, initial)
    if op == "prod":  # without `initial`, the carry could be out of range
        carry, initial = summary.finish(carry), None
    else:
        carry = replace(summary, initial=None).finish(carry)
    types = [each.dtype for each in run(tuple(block[:0] for block in blocks), initial)]
    joined = tuple(
        np.concatenate([first, block], axis, dtype=dtype, casting="unsafe")
        for first, block, dtype in zip(carry, blocks, types, strict=True)
    )
    results = tuple(each[_along(axis, slice(1, None))] for each in run(joined, initial))
    if skipna and op in ("sum", "prod") and np.isnan(carry[0]).any():  # inf - inf is a result, not a missing value
        np.copyto(results[0], np.nan, where=np.isnan(carry[0]))
    return results


def lazy_scan(x: Any, op: Any, axis: Any, exclusive: bool, reverse: bool, dtype: Any, out: Any, **options: Any) -> Any:
    """`scan`: the blocks' totals go through a parallel prefix tree, and each block then starts from its own."""
    refuse_out(out)
    x, op = _operands(x, op, SCANS)
    shape = known_shape(as_tuple(x)[0])
    axis = one_axis(axis, len(shape))
    nothing = _each(lambda array: np.empty(shape if 0 in shape else (0,) * len(shape), array.dtype), x)
    natural, wanted = (scan(nothing, op, axis, exclusive=exclusive, dtype=each, **options) for each in (None, dtype))
    if 0 in shape:
        return _each(lazy, wanted)

    flip = _along(axis, slice(None, None, -1 if reverse else None))
    x = _each(lambda array: without_empty_chunks(array)[flip], x)
    summary = summary_for(op, natural, wanted, (axis,), **options)
    totals = _totals(summary, x)
    first = np.empty(totals[_along(axis, slice(1))].shape, object)
    first.fill(_Total(None))
    before = da.from_array(first, chunks=1)
    if totals.shape[axis] > 1:
        merge = partial(in_task, _merge, summary)
        earlier = totals[_along(axis, slice(-1))]
        running = cumreduction(_unchanged, merge, None, earlier, axis, object, method="blelloch", preop=_unchanged)
        before = da.concatenate([before, running], axis)
    task = partial(_scan_block, summary, exclusive, isinstance(x, tuple))
    results = _separated(task, [before, *as_tuple(x)], as_tuple(x)[0].chunks, wanted, "scan")
    return _each(lambda array: array[flip], results)
