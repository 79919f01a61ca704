"""Each family's planning as a C function, which Numba compiles once for all operators and types.

A planner takes the addresses of a request, of a tuple of traits, and of room whose first word is its length. It fills
the room with a `Head`, the result's shape, its strides in elements and the kernel's table, and says if it succeeded.
"""

from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

from numba import types

from kernels.elementwise import plan_elementwise
from kernels.jit import backend
from kernels.jit.backend import linking
from kernels.jit.fingerprint import names_in
from kernels.odometer import dense_steps, memory_order
from kernels.reduce import plan as reductions
from kernels.reduce.plan import ALONG, piece_length, plan_reduction
from kernels.rolling.geometry import Traits as RollingTraits
from kernels.rolling.geometry import plan_rolling
from kernels.scan import plan as scans
from kernels.scan.plan import plan_scan
from kernels.window.rows import shared_bytes

Planner = Callable[[Any, Any, Any], bool]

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


def _request_at(words: Any) -> Request:
    """Each list is laid out as its length, then its items."""
    lists, at = [], 0
    for _ in range(5):
        lists.append([words[at + 1 + index] for index in range(words[at])])
        at += 1 + words[at]
    return Request(lists[0], lists[1], lists[2], lists[3], lists[4])


def _answer(room: Any, head: Head, shape: list[int], steps: list[int], table: Any) -> bool:
    if head.kernel < 0 or head.last_kernel < 0 or _size(shape) >= _MOST_RESULTS:
        return False
    rank, fields = len(shape), len(head)
    if fields + 2 * rank + len(table) > room[0]:
        return False
    for index in range(fields):
        room[index] = head[index]
    for index in range(rank):
        room[fields + index], room[fields + rank + index] = shape[index], steps[index]
    for index in range(len(table)):
        room[fields + 2 * rank + index] = table[index]
    return True


def reduction(words: Any, traits: Any, room: Any) -> bool:
    """Labels are (cell, one_run, lane stride). An empty input has no tasks."""
    request = _request_at(words)
    shape, strides = request.shape, request.strides
    keepdims, takes_empty, backward, only_one = request.options
    reduced, kept, offset = [False] * len(shape), list(shape), 0
    for index in range(len(request.axes)):
        axis = _axis(request, index)
        if axis < 0 or reduced[axis] or not (shape[axis] or takes_empty):
            return False
        reduced[axis], kept[axis] = True, 1
        if backward:
            offset += (shape[axis] - 1) * strides[axis]
            strides[axis] *= -1
        if only_one:
            shape[axis] = 1
    steps = dense_steps(kept, strides)
    shown = [axis for axis in range(len(shape)) if keepdims or not reduced[axis]]
    head, table = Head(0, 0, 0, 0, 0, 0), shape[:0]
    if _size(shape):
        plan = plan_reduction(shape, [strides], reduced, steps, reductions.Traits(*traits[0]))
        main = _kernel(request, plan.cell, int(plan.one_run), plan.lane_strides[0])
        settle = _kernel(request, SETTLE, int(plan.cell != ALONG), 0) if plan.settling_tasks else 0
        head, table = Head(main, plan.tasks, settle, plan.settling_tasks, plan.partial_bytes, offset), plan.table
    return _answer(room, head, [kept[axis] for axis in shown], [steps[axis] for axis in shown], table)


def combination(words: Any, traits: Any, room: Any) -> bool:
    """The options are the source's strides. Labels are (0, the destination's lane stride, the source's)."""
    request = _request_at(words)
    strides = [request.strides, request.strides, request.options]
    table, tasks, lanes = plan_elementwise(request.shape, strides, [1, 1], traits[0][0])
    head = Head(_kernel(request, 0, lanes[0], lanes[2]), tasks, 0, 0, 0, 0)
    return _answer(room, head, request.shape[:0], request.shape[:0], table)


def scan(words: Any, traits: Any, room: Any) -> bool:
    """Labels are (loop, 0, lane stride)."""
    request = _request_at(words)
    shape, strides, axis = request.shape, request.strides, _axis(request, 0)
    head, table = Head(min(axis, 0), 0, 0, 0, 0, 0), shape[:0]
    if axis >= 0 and _size(shape):
        plan = plan_scan(shape, [strides], axis, request.options[0] != 0, False, True, scans.Traits(*traits[0]))
        main = _kernel(request, plan.loop, 0, plan.lane_strides[0])
        head, table = Head(main, plan.tasks, 0, 0, plan.relay_bytes, 0), plan.table
    return _answer(room, head, shape, dense_steps(shape, strides), table)


def rolling(words: Any, traits: Any, room: Any) -> bool:
    """Labels are (method, counted, lane stride)."""
    request = _request_at(words)
    axis, order = _axis(request, 0), memory_order(request.strides)
    window, min_count, center = request.options
    head, table = Head(min(axis, 0), 0, 0, 0, 0, 0), order[:0]
    if axis >= 0 and _size(request.shape):
        shape, strides = [request.shape[each] for each in order], [request.strides[each] for each in order]
        plan = plan_rolling(
            shape, strides, order.index(axis), window, min_count, center != 0, RollingTraits(*traits[0])
        )
        main = _kernel(request, plan.method, int(plan.counted), plan.lane_stride)
        head, table = Head(main, plan.tasks, 0, 0, shared_bytes(plan.scratch_bytes, 1), 0), plan.words
    return _answer(room, head, request.shape, dense_steps(request.shape, request.strides), table)


def called_by(function: Any) -> Iterator[FunctionType]:
    """The Python functions that `function` calls by name, at any depth."""
    for name in names_in(function.__code__):
        if isinstance(called := function.__globals__.get(name), FunctionType) and called is not function:
            yield from (called, *called_by(called))


def _parcel(function: Any, signature: Any) -> backend.Parcel:
    return linking.parcel_of_function(function, called_by(function), signature)


@cache
def compiled(planner: Planner, traits: int) -> backend.Parcel:
    """`planner`, for a tuple of so many `traits`."""
    words = types.CPointer(types.int64)
    signature = types.int64(words, types.CPointer(types.UniTuple(types.int64, traits)), words)
    return _parcel(planner, signature)


@cache
def compiled_piece_length() -> backend.Parcel:
    """`piece_length`, with all three arguments."""
    return _parcel(piece_length, types.int64(*[types.int64] * 3))
