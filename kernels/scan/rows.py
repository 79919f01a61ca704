"""Scans with the lanes along the scanned axis."""

from typing import Any

from kernels.jit.routine import Task
from kernels.operators import State
from kernels.reduce.runs import row_total
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.heads import AtOffsets, EveryRow, Heads
from kernels.scan.prefix import MOST_LANES, scan_vector
from kernels.scan.relay import Relay
from kernels.vector import (
    Pointer,
    Value,
    Var,
    any_lane,
    constant,
    each,
    either,
    first_lanes,
    loop,
    mask_bits,
    minimum,
    reverse,
    select,
    spread,
    stack,
    vectors,
)


def scan_rows(task: Task, scan: Scan, backward: bool, short: bool) -> None:
    """Scan rows one by one or, if they are `short`, many as one row of equal segments."""
    work = Assignment(task, scan)
    lanes = min(MOST_LANES, work.running.lanes(mixed=False))
    heads: Heads | None = None
    if short:
        heads = EveryRow(work.plan.length, lanes * work.steps)
    elif work.offsets:
        heads = AtOffsets(work.offsets, work.plan.length, lanes * work.steps)

    for cursor, outputs, rows in work.tracks():
        length = rows * work.plan.length
        row = _Row(work, cursor, outputs, length, lanes, backward=backward)
        if short:
            row.scan(constant(0), length, work.reducer.identity(), heads)
        else:
            relay = Relay(work, 1, 1, 1)
            relay.receive(row.summarise)
            row.scan(work.start, work.stop, relay.totals.load(), heads)


class _Row:
    """Elements and their results, counted in the direction of the scan."""

    def __init__(
        self, work: Assignment, cursor: Cursor, outputs: Any, length: Value, lanes: int, *, backward: bool
    ) -> None:
        self._work, self._lanes, self._backward = work, lanes, backward
        self._cursor = cursor + (1 - length) if backward else cursor
        self._outputs = each(lambda output: output + (length - 1), outputs) if backward else outputs

    def summarise(self, start: Value, stop: Value, into: Totals) -> None:
        into.store(row_total(self._work.reducer, self._cursor + start, stop - start))

    def scan(self, start: Value, stop: Value, before: State, heads: Heads | None) -> None:
        work, lanes, total = self._work, self._lanes, Var(before)
        block = lanes * work.steps
        if heads is None:
            for first in loop(start, stop, block):
                total.value = self._plain_block(total.value, first, minimum(block, stop - first))
            return
        heads.rewind(start)
        for first in loop(start, stop, block):
            flags, count = heads.flags(first), minimum(block, stop - first)
            # A short block is the last, so its total is not used and it can go the way that already has a tail.
            for cut in either(any_lane(flags.load(block) != 0) | (count < block)):
                if cut:
                    carry = self._block(None, spread(work.reducer.to_running(total.value), lanes), first, count, flags)
                    total.value = work.reducer.from_running(carry)
                else:
                    total.value = self._plain_block(total.value, first, constant(block))

    def _plain_block(self, total: State, first: Value, count: Value) -> State:
        base, carry = self._work.opening(total, self._lanes)
        return self._work.closing(total, base, self._block(base, carry, first, count, None))

    def _block(self, base: State | None, before: State, first: Value, count: Value, flags: Pointer | None) -> State:
        """Scan `count` elements, and give the scalar running state after them."""
        work, lanes, carry = self._work, self._lanes, Var(before)
        for at, left in vectors(count, lanes):
            states = work.running.lift((self._cursor + (first + at)).load(lanes, left))
            if left is not None:
                states = select(first_lanes(left, lanes), states, work.running.identity())
            heads = None if flags is None else mask_bits((flags + at).load(lanes) != 0)
            totals, carry.value = scan_vector(work.running, carry.value, states, heads, exclusive=work.exclusive)
            results = work.results(base, totals)
            each(lambda output, values: self._store(output, values, first + at, left), self._outputs, results)  # noqa: B023
        return each(lambda value: value[0], carry.value)

    def _store(self, output: Pointer, values: Value, at: Value, count: Value | None) -> None:
        lanes = values.lanes
        if not self._backward:
            (output + at).store(values, count)
        elif count is None:
            (output + (1 - lanes - at)).store(reverse(values))
        else:
            staged = stack(values.type, 2 * lanes)
            staged.store(reverse(values))
            (output + (1 - count - at)).store((staged + (lanes - count)).load(lanes), count)
