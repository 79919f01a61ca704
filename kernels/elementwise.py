"""`out = op(op(a, b), c) ...` element by element, over arrays of one shape in any layouts."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernels.elements import BFLOAT16, BOOL, INT32, Element
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Task
from kernels.odometer import coalesced, memory_order, table_of, volume, walk
from kernels.operators.base import ACCUMULATORS
from kernels.vector import (
    CACHE_LINE,
    Access,
    Line,
    Pointer,
    Ranking,
    Value,
    Var,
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
_TASK_BYTES = 64 << 10  # of output


@dataclass(frozen=True)
class Operands:
    """Consecutive operands that have one type and layout."""

    access: Access
    several: bool = False


class _Operation(NamedTuple):
    """An operator on a working form of the elements, which they enter and leave once."""

    lanes: int
    enter: Callable[[Value], Any]
    apply: Callable[[Any, Any], Any]
    leave: Callable[[Any], Value]


def _operation(op: str | UserFunction, element: Element) -> _Operation:
    if op in ("min", "max"):
        ranking = Ranking(element, greatest=op == "max")
        return _Operation(
            lanes_of(element), lambda value: ranking.encode(convert(value, element)), ranking.best, ranking.decode
        )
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


def elementwise(task: Task, op: str | UserFunction, out: Access, groups: tuple[Operands, ...]) -> None:
    """Arguments: the table from `plan_elementwise`, the output, then every operand. The first group has just one."""
    table, start, addresses = task.pointer(), task.pointer(out.element), task.remaining()
    arrays = len(groups) + 1
    length, cut, places, per_task, *rest = (table[index] for index in range(4 + 2 * arrays - 1))
    strides, counts = rest[:arrays], rest[arrays:]
    operation = _operation(op, out.element)
    contiguous = all(access.step in (0, 1) for access in (out, *(group.access for group in groups)))
    lanes = operation.lanes if contiguous else min(operation.lanes, lanes_of(INT32))
    slots = [sum(counts[:index]) if group.several or index > 1 else index for index, group in enumerate(groups)]
    leading = [addresses[slot] for slot in slots]

    def compute(offsets: list[Value], at: Value, vectors_at_once: int, count: Value | None) -> None:
        def load(index: int, address: Value) -> tuple[Any, ...]:
            access = groups[index].access
            line = Line(Pointer.at(address + offsets[index + 1], access.element), access, strides[index + 1])
            loaded = [(line + (at + vector * lanes)).load(lanes, count) for vector in range(vectors_at_once)]
            if count is not None and isinstance(op, UserFunction):
                loaded = [select(first_lanes(count, lanes), value, value[0]) for value in loaded]
            return tuple(map(operation.enter, loaded))

        held = Var(load(0, leading[0]))
        for index, group in enumerate(groups[1:], 1):
            members = (addresses[slots[index] + member] for member in loop(0, counts[index]))
            for address in members if group.several else [leading[index]]:
                held.value = tuple(map(operation.apply, held.value, load(index, address)))
        line = Line(start.plus_bytes(offsets[0]), out, strides[0])
        for vector, value in enumerate(held.value):
            (line + (at + vector * lanes)).store(operation.leave(value), count)

    first = task.index * per_task
    for _, (column, *offsets) in walk(table + (3 + 2 * arrays), arrays + 1, first, minimum(first + per_task, places)):
        size, done = minimum(cut, length - column), Var(0)
        block = lanes * ACCUMULATORS
        if contiguous:
            with when(size >= 4 * block):
                # A store that straddles two cache lines costs double, so the whole vectors start on a boundary.
                done.value = (
                    -(start.address + offsets[0]) & (min(CACHE_LINE, lanes * out.element.size) - 1)
                ) // out.element.size
                with when(done.value > 0):
                    compute(offsets, done.value * 0, 1, done.value)
                for at in loop(done.value, size - (block - 1), block):
                    compute(offsets, at, ACCUMULATORS, None)
                    done.value = at + block
        for at, count in vectors(size - done.value, lanes):
            compute(offsets, done.value + at, 1, count)


def plan_elementwise(
    shape: list[int], strides: list[list[int]], counts: list[int], item_bytes: int
) -> tuple[list[int], int, list[int]]:
    """(table, tasks, lane strides) for a non-empty output and groups of `counts` operands, with these `strides`."""
    axes = coalesced([[shape[axis], 0] + [each[axis] for each in strides] for axis in memory_order(strides[0])])
    if not axes:
        axes.append([1, 0] + [item_bytes] * len(strides))
    place, cut = len(axes) - 1, max(1, _TASK_BYTES // item_bytes)
    if axes[place][0] < 8 and place > 0 and axes[place - 1][0] > 4 * axes[place][0]:
        place, cut = place - 1, 1024  # rows too short for a vector: go down the columns, a cached stretch at a time
    row = axes[place]
    crossing = [index for index in range(place) if 0 < abs(axes[index][-1]) < CACHE_LINE <= abs(row[-1])]
    cut = min(row[0], 256 if crossing else cut)
    axes[place] = [-(-row[0] // cut), cut] + [stride * cut for stride in row[2:]]
    if crossing:  # a transposed operand: finish with its cache lines before moving along the row
        axes.append(axes.pop(crossing[-1]))
    places, per_task = volume(axes), max(1, _TASK_BYTES // (cut * item_bytes))
    table = [row[0], cut, places, per_task] + row[2:] + counts + table_of(axes, len(strides) + 1)
    return table, -(-places // per_task), row[2:]
