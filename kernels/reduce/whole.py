"""The lean kernel for a whole contiguous array."""

from kernels.elements import FLOAT64, INT64, UINT8
from kernels.jit.entry import STATE_BYTES
from kernels.jit.routine import Task
from kernels.operators import Reducer
from kernels.reduce.runs import row_total
from kernels.reduce.source import Source
from kernels.reduce.totals import Totals
from kernels.vector import (
    Access,
    Pointer,
    Value,
    Var,
    convert,
    give,
    leaves,
    loop,
    minimum,
    select,
    when,
)


def reduce_whole(task: Task, reducer: Reducer, accumulators: int) -> None:
    """Arguments: x, its length, a piece's length, room for two 8-byte results, `partials` and ddof.

    Without `partials`, one task does everything. With it, task i leaves piece i's total there, and the task after the
    last piece merges them. Pieces are merged left to right either way, so the bits are the same.
    """
    row = Source(Access(reducer.element)).cursor([task.pointer(reducer.element)], [0])
    length, piece, results, partials = task.integer(), task.integer(), task.pointer(INT64), task.integer()
    ddof, shared, total = task.real(), partials != 0, Var(reducer.identity())
    first = task.index * piece

    def stored(index: Value) -> Totals:
        """Each piece has a cache line's room, so that threads do not write to the same one."""
        return Totals.at(Pointer.at(partials, UINT8) + index * STATE_BYTES, reducer, 1)

    for start in loop(first, select(shared, minimum(first + 1, length), length), piece):
        own = row_total(reducer, row + start, minimum(piece, length - start), origin=start, accumulators=accumulators)
        with when(shared):
            stored(task.index).store(own)
            give(0)
        total.value = reducer.merge(total.value, own)
    with when(shared):
        for index in loop(0, task.index):
            total.value = reducer.merge(total.value, stored(index).load())
    for slot, result in enumerate(leaves(reducer.finish(total.value, convert(length, FLOAT64), ddof))):
        (results + slot).view(result.type).store(result)
