"""Each family's planning, from a request to a list of words. Numba compiles these once, for all operators and types.

The words are a `Head`, the result's shape, its strides in elements, and the kernel's table. No words is a refusal.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

from numba import types
from numba.extending import register_jitable

from kernels.elementwise import plan_elementwise
from kernels.jit import backend
from kernels.jit.fingerprint import names_in
from kernels.odometer import memory_order
from kernels.reduce import plan as reductions
from kernels.reduce.plan import ALONG, piece_length, plan_reduction
from kernels.rolling.geometry import counts_values, find_columns, make_plan
from kernels.scan import plan as scans
from kernels.scan.plan import plan_scan
from kernels.segments.tracks import dense_steps
from kernels.vector import CACHE_LINE

ANY = 1 << 61  # in a kernel's label, matches every value
SETTLE = -2  # in a reduction kernel's label, in place of a plan's `cell`
_MOST_RESULTS = 1 << 59  # so that their bytes can be counted


class Request(NamedTuple):
    """A call, as lists of integers."""

    shape: Any
    strides: Any
    axes: Any  # as the user gave them
    options: Any
    labels: Any  # three numbers for each kernel that the call has, which say what plans it can run


class Head(NamedTuple):
    """Run the `tasks` of one kernel, then the `last_tasks` of another. Kernels are numbered as their labels are."""

    kernel: Any
    tasks: Any
    last_kernel: Any
    last_tasks: Any
    scratch_bytes: Any
    offset: Any  # of the first element that is read, in bytes


def _kernel(request: Request, first: int, second: int, third: int) -> int:
    labels = request.labels
    for at in range(0, len(labels), 3):
        if labels[at] in (first, ANY) and labels[at + 1] in (second, ANY) and labels[at + 2] in (third, ANY):
            return at // 3
    return -1


def _axis(request: Request, index: int) -> int:
    """Counted from 0, or -1 if there is no such axis."""
    axis, rank = request.axes[index], len(request.shape)
    return int(axis % rank) if -rank <= axis < rank else -1


def _size(shape: list[int]) -> int:
    size = 1
    for length in shape:
        size *= length
    return size


def _answer(head: Head, shape: list[int], steps: list[int], table: list[int]) -> list[int]:
    if head.kernel < 0 or head.last_kernel < 0 or _size(shape) >= _MOST_RESULTS:
        return shape[:0]
    return list(head) + shape + steps + table


def reduction(request: Request, traits: Any) -> list[int]:
    """Labels are (cell, one_run, lane stride). An empty input has no tasks."""
    shape, strides, nothing = request.shape, request.strides, request.shape[:0]
    keepdims, takes_empty, backward, only_one = request.options
    reduced, kept, offset = [False] * len(shape), list(shape), 0
    for index in range(len(request.axes)):
        axis = _axis(request, index)
        if axis < 0 or reduced[axis] or not (shape[axis] or takes_empty):
            return nothing
        reduced[axis], kept[axis] = True, 1
        if backward:
            offset += (shape[axis] - 1) * strides[axis]
            strides[axis] *= -1
        if only_one:
            shape[axis] = 1
    steps = dense_steps(kept, strides)
    shown = [axis for axis in range(len(shape)) if keepdims or not reduced[axis]]
    head, table = Head(0, 0, 0, 0, 0, 0), nothing
    if _size(shape):
        plan = plan_reduction(shape, [strides], reduced, reductions.Traits(*traits))
        main = _kernel(request, plan.cell, int(plan.one_run), plan.lane_strides[0])
        settle = _kernel(request, SETTLE, int(plan.cell != ALONG), 0) if plan.settling_tasks else 0
        head, table = Head(main, plan.tasks, settle, plan.settling_tasks, plan.partial_bytes, offset), plan.table
    return _answer(head, [kept[axis] for axis in shown], [steps[axis] for axis in shown], table)


def combination(request: Request, traits: Any) -> list[int]:
    """The options are the source's strides. Labels are (0, the destination's lane stride, the source's)."""
    strides = [request.strides, request.strides, request.options]
    table, tasks, lanes = plan_elementwise(request.shape, strides, [1, 1], traits[0])
    head = Head(_kernel(request, 0, lanes[0], lanes[2]), tasks, 0, 0, 0, 0)
    return _answer(head, request.shape[:0], request.shape[:0], table)


def scan(request: Request, traits: Any) -> list[int]:
    """Labels are (loop, 0, lane stride)."""
    shape, strides, axis = request.shape, request.strides, _axis(request, 0)
    head, table = Head(min(axis, 0), 0, 0, 0, 0, 0), shape[:0]
    if axis >= 0 and _size(shape):
        plan = plan_scan(shape, [strides], axis, request.options[0] != 0, False, True, scans.Traits(*traits))
        main = _kernel(request, plan.loop, 0, plan.lane_strides[0])
        head, table = Head(main, plan.tasks, 0, 0, plan.relay_bytes, 0), plan.table
    return _answer(head, shape, dense_steps(shape, strides), table)


def rolling(request: Request, traits: Any) -> list[int]:
    """Labels are (along, counted, lane stride)."""
    axis, order = _axis(request, 0), memory_order(request.strides)
    window, min_count, center = request.options
    head, table = Head(min(axis, 0), 0, 0, 0, 0, 0), order[:0]
    if axis >= 0 and _size(request.shape):
        shape, strides = [request.shape[each] for each in order], [request.strides[each] for each in order]
        place = order.index(axis)
        _, _, stride, along = find_columns(shape, strides, place)
        main = _kernel(request, int(along), int(counts_values(shape[place], window, min_count)), stride)
        table = list(make_plan(shape, strides, place, window, min_count, center != 0, *traits))
        head = Head(main, table[0], 0, 0, table[1] + CACHE_LINE, 0)
    return _answer(head, request.shape, dense_steps(request.shape, request.strides), table)


def _request_at(words: Any) -> Request:
    """Each list is laid out as its length, then its items."""
    lists, at = [], 0
    for _ in range(5):
        lists.append([words[at + 1 + index] for index in range(words[at])])
        at += 1 + words[at]
    return Request(lists[0], lists[1], lists[2], lists[3], lists[4])


@cache
def _let_numba_call(function: FunctionType) -> None:
    """Register `function`, and all the Python functions that it calls by name."""
    register_jitable(error_model="numpy")(function)
    for name in names_in(function.__code__):
        if isinstance(called := function.__globals__.get(name), FunctionType) and called is not function:
            _let_numba_call(called)


@cache
def compiled(planner: Callable[[Request, Any], list[int]], traits: int) -> backend.Parcel:
    """`planner` as `(address of the request, address of so many traits, room, its length) -> words written`."""

    def plan_into(request: Any, known: Any, room: Any, capacity: int) -> int:
        answer = planner(_request_at(request), known[0])
        count = len(answer) if len(answer) <= capacity else 0
        for index in range(count):
            room[index] = answer[index]
        return count

    _let_numba_call(planner)
    _let_numba_call(_request_at)
    words = types.CPointer(types.int64)
    signature = types.int64(words, types.CPointer(types.UniTuple(types.int64, traits)), words, types.int64)
    return backend.parcel_of_function(plan_into, signature, planner.__name__)


@cache
def compiled_piece_length() -> backend.Parcel:
    """`piece_length`, with all three arguments."""
    _let_numba_call(piece_length)
    return backend.parcel_of_function(piece_length, types.int64(*[types.int64] * 3), "piece_length")
