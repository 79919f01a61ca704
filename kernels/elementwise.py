"""`out = op(op(a, b), c) ...` element by element, over arrays of one shape in any layouts."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernels.elements import BFLOAT16, BOOL, INT32, Element
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Task
from kernels.odometer import coalesced, groups_of, memory_order, table_of, take, turn_forward, volume, walk
from kernels.operators.base import ACCUMULATORS
from kernels.vector import (
    CACHE_LINE,
    Access,
    Line,
    Operand,
    Pointer,
    Ranking,
    Value,
    Var,
    constant,
    convert,
    each,
    first_lanes,
    lanes_of,
    loop,
    minimum,
    select,
    vectors,
    when,
)
from kernels.vector.widening import unzip_bfloat16, zip_bfloat16

ARITHMETIC = {"sum": operator.add, "prod": operator.mul, "subtract": operator.sub}
NAMES = (*ARITHMETIC, "min", "max")
_LOGIC = {"sum": operator.or_, "prod": operator.and_, "subtract": operator.xor}
TASK_BYTES = 64 << 10  # of output


@dataclass(frozen=True)
class Operands:
    """Consecutive operands that have one type and layout."""

    access: Access
    several: bool = False


class _Lines(NamedTuple):
    """The same stretch of one operand, or of `members` like operands that start at `addresses`."""

    first: Line
    addresses: Pointer | None = None
    members: Operand = 1

    def each(self) -> Iterable[Line]:
        if (addresses := self.addresses) is None:
            return [self.first]
        offset = self.first.start.address - addresses[0]
        starts = (Pointer.at(addresses[member] + offset, self.first.start.type) for member in loop(0, self.members))
        return (replace(self.first, start=start) for start in starts)


class _Operation(NamedTuple):
    """An operator on a working form of the elements, which they enter and leave once."""

    lanes: int
    enter: Callable[[Value], Any]
    apply: Callable[[Any, Any], Any]
    leave: Callable[[Any], Value]


def _operation(op: str | UserFunction, element: Element) -> _Operation:
    if op in ("min", "max"):
        ranking = Ranking(element, greatest=op == "max")
        if element.is_narrow:
            return _Operation(lanes_of(element), ranking.encode, ranking.best, ranking.decode)
        return _Operation(lanes_of(element), lambda value: convert(value, element), ranking.better, lambda value: value)
    working = element.computed
    if isinstance(op, UserFunction):
        apply: Callable[[Any, Any], Any] = lambda left, right: op(left, right, returns=working)  # noqa: E731
    elif element is BFLOAT16:
        return _Operation(lanes_of(element), unzip_bfloat16, lambda *pair: each(ARITHMETIC[op], *pair), zip_bfloat16)
    else:
        apply = (_LOGIC if element is BOOL else ARITHMETIC)[op]
    return _Operation(
        lanes_of(working), lambda value: convert(value, working), apply, lambda value: convert(value, element)
    )


def _apply(op: str | UserFunction, out: Line, operands: list[_Lines], size: Value) -> None:
    """Fill `size` elements of `out`."""
    element = out.access.element
    operation = _operation(op, element)
    contiguous = out.access.step == 1 and all(lines.first.access.step in (0, 1) for lines in operands)
    lanes = operation.lanes if contiguous else min(operation.lanes, lanes_of(INT32))

    def compute(at: Value, registers: int, count: Value | None) -> None:
        def load(line: Line) -> tuple[Any, ...]:
            if registers > 1:
                (line + at).prefetch(registers * lanes)
            loaded = [(line + (at + register * lanes)).load(lanes, count) for register in range(registers)]
            if count is not None and isinstance(op, UserFunction):
                loaded = [select(first_lanes(count, lanes), value, value[0]) for value in loaded]
            return tuple(map(operation.enter, loaded))

        held = Var(load(operands[0].first))
        for lines in operands[1:]:
            for line in lines.each():
                held.value = tuple(map(operation.apply, held.value, load(line)))
        for register, value in enumerate(held.value):
            (out + (at + register * lanes)).store(operation.leave(value), count)

    done, block = Var(0), lanes * ACCUMULATORS
    if contiguous:
        with when(size >= 4 * block):
            # A store that straddles two cache lines costs double, so the whole vectors start on a boundary.
            done.value = (-out.start.address & (min(CACHE_LINE, lanes * element.size) - 1)) // element.size
            with when(done.value > 0):
                compute(constant(0), 1, done.value)
            for at in loop(done.value, size - (block - 1), block):
                compute(at, ACCUMULATORS, None)
                done.value = at + block
    for at, count in vectors(size - done.value, lanes):
        compute(done.value + at, 1, count)


def in_place(task: Task, op: str, dst: Element, src: Element) -> None:
    """The lean kernel for two contiguous arrays. Arguments: dst, src, their length and a task's."""
    starts, length, piece = (task.pointer(dst), task.pointer(src)), task.integer(), task.integer()
    first = task.index * piece
    ours, theirs = (Line(start + first, Access(start.type)) for start in starts)
    _apply(op, ours, [_Lines(ours), _Lines(theirs)], minimum(piece, length - first))


def elementwise(task: Task, op: str | UserFunction, out: Access, groups: tuple[Operands, ...]) -> None:
    """Arguments: the table from `plan_elementwise`, the output, then every operand. The first group has just one."""
    table, start, addresses = task.pointer(), task.pointer(out.element), task.remaining()
    arrays = len(groups) + 1
    length, cut, places, per_task, *rest = (table[index] for index in range(3 + 3 * arrays))
    strides, origins, counts = rest[:arrays], rest[arrays : 2 * arrays], rest[2 * arrays :]
    first = task.index * per_task
    stop = minimum(first + per_task, places)
    for _, (column, *walked) in walk(table + (3 + 3 * arrays), arrays + 1, first, stop):
        offsets = list(map(operator.add, origins, walked))
        operands = []
        for index, group in enumerate(groups):
            own = functools.reduce(operator.add, counts[:index], addresses)
            line = Line(Pointer.at(own[0] + offsets[index + 1], group.access.element), group.access, strides[index + 1])
            operands.append(_Lines(line, own, counts[index]) if group.several else _Lines(line))
        _apply(op, Line(start.plus_bytes(offsets[0]), out, strides[0]), operands, minimum(cut, length - column))


def plan_elementwise(
    shape: list[int], strides: list[list[int]], counts: list[int], item_bytes: int
) -> tuple[list[int], int, list[int]]:
    """(table, tasks, lane strides) for a non-empty output and groups of `counts` operands, with these `strides`."""
    axes = [[shape[axis], 0] + [each[axis] for each in strides] for axis in memory_order(strides[0])]
    start = [0] * (2 + len(strides))
    turn_forward(axes, 2, start)
    axes = coalesced(axes)
    if not axes:
        axes.append([1, 0] + [item_bytes] * len(strides))
    place, cut = len(axes) - 1, max(1, TASK_BYTES // item_bytes)
    if axes[place][0] < 8 and place > 0 and axes[place - 1][0] > 4 * axes[place][0]:
        place, cut = place - 1, 1024  # rows too short for a vector: go down the columns, a cached stretch at a time
    row = axes[place]
    crossing = [index for index in range(place) if 0 < abs(axes[index][-1]) < CACHE_LINE <= abs(row[-1])]
    cut = min(row[0], 256 if crossing else cut)
    axes[place] = [groups_of(row[0], cut), cut] + [stride * cut for stride in row[2:]]
    if crossing:  # a transposed operand: finish with its cache lines before moving along the row
        axes.append(take(axes, crossing[-1]))
    places, per_task = volume(axes), max(1, TASK_BYTES // (cut * item_bytes))
    table = [row[0], cut, places, per_task] + row[2:] + start[2:] + counts + table_of(axes, len(strides) + 1)
    return table, groups_of(places, per_task), row[2:]
