"""`segment_reduce`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dispatch.arrays import Array, as_array, one_axis
from dispatch.memos import remembered
from dispatch.offsets import (
    Layouts,
    Positions,
    accesses_of,
    as_positions,
    bounds_of,
    needs_converting,
    plain_offsets,
    positions_in,
    refuse,
)
from dispatch.operands import arrays_of, check_initial, checked_ddof, scalars_of, source_of, typed
from dispatch.operators import Compiled, Operator, OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.reduction_plans import prepare
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import Element, element_of
from kernels.odometer import memory_order, rounded_length, with_length
from kernels.operators import OPERATORS
from kernels.reduce.totals import Outcome
from kernels.segments.offsets import INVALID
from kernels.segments.plan import plan_segments
from kernels.segments.reduce import Segmented, segments_routine
from kernels.vector import each, leaves

_ONLY: dict[Any, int] = {"first": 0, "last": -1}


@remembered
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
    if needs_converting(x, offsets):
        x, offsets = as_array(x), as_positions(offsets, "offsets")
        ends = None if ends is None else as_positions(ends, "ends")
        return segment_reduce(
            x, op, offsets, ends, axis=axis, skipna=skipna, initial=initial, ddof=ddof, dtype=dtype, out=out
        )
    arrays, reduction = checked_reduction(x, op, axis, skipna, dtype)
    ddof = checked_ddof(ddof, reduction.op)
    check_initial(initial, reduction.op)
    cutters, positions = positions_in(offsets, ends, reduction.shape[reduction.axis])
    seeds, check = reduction.seeds(op, initial), positions.checker(current())
    outputs = reduction.outputs(positions.segments)
    first, last = len(arrays), len(arrays + cutters) - 1  # the cutters' places among what `run` is given
    kernels: dict[tuple[int, bool], Kernel] = {}
    if out is not None:  # bad offsets would give it the wrong shape, and are the better complaint
        check(cutters[0], cutters[-1])

    def prepare_for(covered: int, some_empty: bool) -> Kernel:
        own = seeds or (reduction.seeds_for_empty(op) if some_empty else ())
        return kernels.setdefault((covered, some_empty), reduction.kernel(positions, covered, own, ddof))

    # The kernel finds bad offsets by itself, which will do if no result can be spoilt and no plan depends on them.
    takes_empties = isinstance(reduction.op, str) and reduction.op not in _ONLY
    unchecked = takes_empties and out is None and ends is None and all(outputs.shape)
    fixed = prepare_for(positions.length, False) if unchecked else None

    def run(*given: Array) -> None:
        launch, rest, finish = fixed or kernels.get(found := check(given[first], given[last])) or prepare_for(*found)
        if status := launch(*given, *rest):
            finish(status, given)

    return outputs.filled_by(run, arrays + cutters, out)


class Kernel(NamedTuple):
    """If `launch(*given, *rest)` leaves segments out, it gives a status, and `finish(status, given)` fills them in.

    `given` is the inputs, the offsets and any ends, and the results.
    """

    launch: Callable[..., int]
    rest: tuple[Any, ...]
    finish: Callable[[int, Sequence[Array]], None]


def checked_reduction(x: Any, given: OperatorLike, axis: Any, skipna: Any, dtype: Any) -> tuple[Any, "Reduction"]:
    """The arrays in `x`, and what is to be done with their segments."""
    op = resolve(given, OPERATORS)
    arrays, stored = arrays_of(x, op)
    shape, strides = arrays[0].shape, tuple([array.strides for array in arrays])
    wanted = None if dtype is None else element_of(dtype, "dtype")
    return arrays, _reduction(current(), op, stored, shape, strides, one_axis(axis, len(shape)), bool(skipna), wanted)


@dataclass(frozen=True, eq=False)
class Reduction:
    """All of a call but its segments. Like calls share one, so it is a cheap key."""

    settings: Settings
    op: str | Compiled
    stored: Any
    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    axis: int
    skipna: bool
    dtype: Element | None

    def _typed(self) -> Any:
        return _typed(self.op, self.stored, self.skipna, self.dtype)

    def seeds(self, given: OperatorLike, initial: Any) -> Sequence[Array]:
        """What enters every result: `initial`, or the identity of an operator that may be left with no element."""
        if initial is not None:
            return scalars_of(initial, self._typed()[0].result, "initial")
        if self.skipna and isinstance(given, Operator) and given.identity is not None:
            return self.seeds_for_empty(given)
        return ()

    def seeds_for_empty(self, given: OperatorLike) -> Sequence[Array]:
        """What stands in for a missing `initial` if a segment is empty, where the kernel's own total would not do."""
        op, stored = self.op, self.stored
        if isinstance(op, str):
            if op in _ONLY and not element_of(stored).is_float:
                raise ValueError(f"offsets has an empty segment, for which op={op!r} has no {stored} result")
            return ()
        if not isinstance(given, Operator) or given.identity is None:
            name = op.function.name
            raise ValueError(f"offsets has an empty segment, which needs initial= as op={name} has no identity")
        return scalars_of(given.identity, self._typed()[0].result, "identity")

    @lru_cache(maxsize=1024)  # noqa: B019 (it holds no array)
    def outputs(self, segments: int) -> Outputs:
        """The results of this many segments."""
        shape, axis = self.shape, self.axis
        return Outputs((*shape[:axis], segments, *shape[axis + 1 :]), self.strides[0], self._typed()[1])

    def _plan(self, positions: Positions, covered: int, seeded: bool) -> tuple[Callable[..., int], int]:
        """The kernel, given its table, and the longest segment that it should take."""
        shape, axis, segments = list(self.shape), self.axis, positions.segments
        if not all(self.outputs(segments).shape):
            return lambda *arguments: 0, 0
        if memory_order(list(self.strides[0]))[0] == axis:  # no stride then depends on these numbers
            shape[axis], segments, covered = map(rounded_length, (shape[axis], segments, covered))
        like = _reduction(
            self.settings, self.op, self.stored, tuple(shape), self.strides, axis, self.skipna, self.dtype
        )
        run, table, longest = like._planned(positions.layouts, segments, covered, seeded)
        return partial(run, with_length(table, self.shape[axis])), longest

    @lru_cache(maxsize=1024)  # noqa: B019
    def _planned(self, layouts: Layouts, segments: int, covered: int, seeded: bool) -> tuple[Any, Array, int]:
        (reducer, results, widened), target = self._typed(), self.settings.target
        item_bytes, strides = sum(dtype.itemsize for dtype in leaves(self.stored)), list(map(list, self.strides))
        plan = plan_segments(list(self.shape), strides, self.axis, segments, covered, item_bytes, reducer, target)
        source, only = source_of(self.op, self.stored, plan.lane_strides, widened), _ONLY.get(self.op)
        outcome = Outcome(reducer, results, seeded)
        form = Segmented(source, outcome, accesses_of(layouts), None if reducer.skip_nan else only)
        routine = segments_routine(form, plan, target)
        run = job(routine, plan.tasks, plan.work_bytes * reducer.cost, self.settings.threads).run
        return run, np.array(plan.table, np.int64), plan.longest

    def kernel(self, positions: Positions, covered: int, seeds: Sequence[Array], ddof: float) -> Kernel:
        """For segments with about `covered` elements in all."""
        launch, longest = self._plan(positions, covered, bool(seeds))

        def finish(status: int, given: Sequence[Array]) -> None:
            first, stop = len(self.strides), len(self.strides) + len(positions.layouts)
            if status & INVALID:
                refuse(given[first:stop], positions.length)
            starts, ends = bounds_of(given[first:stop])
            for index in _longer_than(longest, starts, ends, in_order=stop == first + 1):
                self._fill_one(given[:first], given[stop:], seeds, ddof, index, int(starts[index]), int(ends[index]))

        return Kernel(launch, (*seeds, ddof, longest, *positions.numbers), finish)

    def _fill_one(self, arrays: Any, results: Any, seeds: Any, ddof: float, index: int, start: int, end: int) -> None:
        """Reduce a segment that the kernel left out, on all threads."""
        axis, positional, request = self.axis, self.op in ("argmin", "argmax"), (self.settings, self.op, self.stored)
        before, dtype = (slice(None),) * axis, None if positional else self.dtype
        parts = [array[(*before, slice(start, end))] for array in arrays]
        shape, length = parts[0].shape, parts[0].shape[axis]
        whole = prepare(*request, shape, self.strides, (axis,), True, self.skipna, None, dtype, bool(seeds))
        answers = [make() for make in whole.outputs.makers]
        if whole.run(ddof, *parts, *answers, *seeds):  # it gives up on a missing index, which our own kernel does not
            alone = _reduction(*request, shape, self.strides, axis, self.skipna, None)
            run, _ = alone._plan(one := plain_offsets(length, 1), length, False)
            answers = [make() for make in alone.outputs(1).makers]
            run(*parts, np.array([0, length], np.int64), *answers, ddof, length, *one.numbers)
        for result, answer in zip(results, answers, strict=True):
            placed = np.where(answer < length, answer + start, self.shape[axis]) if positional else answer
            result[(*before, slice(index, index + 1))] = placed


_reduction = lru_cache(maxsize=1024)(Reduction)


@lru_cache(maxsize=256)
def _typed(op: str | Compiled, stored: Any, skipna: bool, dtype: Element | None) -> Any:
    return typed(op, each(element_of, stored), None, skipna, dtype)


def _longer_than(longest: int, starts: Array, ends: Array, *, in_order: bool) -> Any:
    """The numbers of such segments. If they are in order, each holds a multiple of `longest`, and few need a look."""
    if not in_order:
        return np.flatnonzero(ends - starts > longest).tolist()
    found = np.unique(ends.searchsorted(np.arange(0, ends[-1], longest, dtype=ends.dtype), side="right"))
    return found[ends[found] - starts[found] > longest].tolist()
