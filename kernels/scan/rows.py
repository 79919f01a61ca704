"""Scans with the lanes along the scanned axis."""

from typing import Any

from kernels.elements import UINT64
from kernels.jit.routine import Task
from kernels.operators import State
from kernels.reduce.runs import row_total
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.blocks import Block, attempts
from kernels.scan.heads import EveryRow, Heads
from kernels.scan.prefix import MOST_LANES, scan_vector
from kernels.scan.relay import Relay
from kernels.vector import (
    Access,
    Line,
    Pointer,
    Value,
    Var,
    any_lane,
    constant,
    either,
    first_lanes,
    leaves,
    loop,
    mask_bits,
    minimum,
    select,
    vectors,
)

_MOST_STEPS = 16  # vectors in a block


def scan_rows(task: Task, scan: Scan, backward: bool, short: bool) -> None:
    """Scan rows one by one or, if they are `short`, many as one row of equal segments."""
    work = Assignment(task, scan)
    running = work.reducer.running
    lanes = running.lanes(mixed=False) if running.vectorises else 1
    if short or work.cuts or not work.reducer.exact:
        lanes = min(MOST_LANES, lanes)
    # A block without heads starts from zero, not from the total before it, and so can afford twice the roundings.
    block = lanes * min(_MOST_STEPS, running.depth * (1 if short or work.cuts else 2))
    heads: Heads | None = None
    if short:
        heads = EveryRow(work.plan.length, block)
    elif work.cuts:
        heads = work.cuts.heads(work.plan.length, block)

    for cursor, outputs, rows in work.tracks():
        length = rows * work.plan.length
        row = _Row(work, cursor, outputs, length, lanes, block, backward=backward)
        if short:
            row.scan(constant(0), length, work.reducer.identity(), heads)
        else:
            relay = Relay(work, 1, 1, 1)
            relay.receive(row.summarise)
            row.scan(work.start, work.stop, relay.totals.load(), heads)


class _Row:
    """Elements and their results, counted in the direction of the scan."""

    def __init__(
        self, work: Assignment, cursor: Cursor, outputs: Any, length: Value, lanes: int, block: int, *, backward: bool
    ) -> None:
        self._work, self._lanes, self._block, self._outputs = work, lanes, block, outputs
        self._lines = [Line(output, Access(output.type, -1 if backward else 1)) for output in leaves(outputs)]
        self._cursor = cursor + (1 - length) if backward else cursor
        self._lines = [line + (1 - length) if backward else line for line in self._lines]

    def summarise(self, start: Value, stop: Value, into: Totals) -> None:
        into.store(row_total(self._work.reducer, self._cursor + start, stop - start))

    def scan(self, start: Value, stop: Value, before: State, heads: Heads | None) -> None:
        work, size, total = self._work, self._block, Var(before)
        if heads:
            heads.rewind(start)
        for first in loop(start, stop, size):
            count = minimum(size, stop - first)
            if heads is None:
                for block in attempts(work.reducer, total, work.seed, self._lanes):
                    self._steps(block, first, count, None)
                continue
            flags = heads.flags(first)
            # A short block is the last, so its total is not used and it can go the way that already has a tail.
            for cut in either(any_lane(flags.load(size) != 0) | (count < size)):
                if cut:
                    block = Block(work.reducer, total.value, work.seed, self._lanes, cut=True)
                    self._steps(block, first, count, flags)
                    total.value = block.total()
                else:
                    for block in attempts(work.reducer, total, work.seed, self._lanes):
                        self._steps(block, first, constant(size), None)

    def _steps(self, block: Block, first: Value, count: Value, flags: Pointer | None) -> None:
        lanes, running = self._lanes, block.running
        word = mask_bits(flags.load(self._block) != 0) if flags and self._block <= UINT64.bits else None
        for at, left in vectors(count, lanes):
            here = self._cursor + (first + at)
            if left is None and lanes > 1:
                here.prefetch(lanes, self._work.plan.lookahead)
            states = running.lift(here.load(lanes, left))
            if left is not None:
                states = select(first_lanes(left, lanes), states, running.identity())
            heads = None
            if flags:
                heads = mask_bits((flags + at).load(lanes) != 0) if word is None else word >> at.view(UINT64)
            totals, before, block.state.value = scan_vector(running, block.state.value, states, heads)
            block.watch(totals)
            results = block.results(before if self._work.exclusive else totals, self._outputs)
            for line, values in zip(self._lines, leaves(results), strict=True):
                (line + (first + at)).store(values, left)
