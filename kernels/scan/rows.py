"""Scans with the lanes along the scanned axis."""

from typing import Any

from kernels.elements import MASK, UINT64
from kernels.jit.routine import Task
from kernels.operators import State
from kernels.reduce.runs import row_total
from kernels.reduce.source import Cursor
from kernels.reduce.totals import Totals
from kernels.scan.assignment import Assignment, Scan
from kernels.scan.blocks import Attempts, Block
from kernels.scan.heads import LONGEST_BLOCK, EveryRow, Heads
from kernels.scan.prefix import scan_vector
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
    minimum,
    select,
    vectors,
    when,
)
from kernels.vector.spans import MOST_SPANNED

_MOST_STEPS = 16  # vectors in a block


def scan_rows(task: Task, scan: Scan, backward: bool, short: bool) -> None:
    """Scan rows one by one or, if they are `short`, many as one row of segments."""
    work = Assignment(task, scan)
    running = work.reducer.running
    lanes = running.lanes(mixed=False) if running.vectorises else 1
    if (short or work.cuts) and 1 < lanes <= 4:
        lanes *= 2  # a mask and a merge take longer to pass a carry on than so few lanes take to scan
    if short or work.cuts or not work.reducer.exact:
        lanes = min(MOST_SPANNED, lanes)
    # A block without heads starts from zero, not from the total before it, and so can afford twice the roundings.
    size = lanes * min(_MOST_STEPS, running.depth * (1 if work.cuts and not work.reducer.exact else 2))
    heads: Heads | None = None
    if short:
        size = LONGEST_BLOCK  # the rows' own lengths bound the roundings
        heads = EveryRow(work.plan.length, work.plan.tile, size, work.heads_of_a_track)
    elif work.cuts:
        heads = work.cuts.heads(work.plan.length)

    for cursor, outputs, rows in work.tracks():
        length = rows * work.plan.length
        row = _Row(work, cursor, outputs, length, lanes, size, backward=backward)
        if short:
            row.scan(constant(0), length, work.reducer.identity(), heads, always_cut=True)
            continue
        relay = Relay(work, 1, 1, 1)
        for start, stop in relay.stretches(row.summarise, outputs):
            relay.totals.store(row.scan(start, stop, relay.totals.load(), heads))


class _Row:
    """Elements and their results, counted in the direction of the scan, in blocks of this `size`."""

    def __init__(
        self, work: Assignment, cursor: Cursor, outputs: Any, length: Value, lanes: int, size: int, *, backward: bool
    ) -> None:
        self._work, self._lanes, self._size, self._outputs = work, lanes, size, outputs
        self._attempts = Attempts(work.reducer, work.seed, lanes)
        self._lines = [Line(output, Access(output.type, -1 if backward else 1)) for output in leaves(outputs)]
        self._cursor = cursor + (1 - length) if backward else cursor
        self._lines = [line + (1 - length) if backward else line for line in self._lines]

    def summarise(self, start: Value, stop: Value, into: Totals) -> None:
        into.store(row_total(self._work.reducer, self._cursor + start, stop - start))

    def scan(self, start: Value, stop: Value, before: State, heads: Heads | None, *, always_cut: bool = False) -> State:
        """Give the total after a stretch, if that is whole blocks."""
        size, total, steady = self._size, Var(before), Var(constant(0, MASK))
        if heads:
            heads.rewind(start)
        for first in loop(start, stop, size):
            count = minimum(size, stop - first)
            if heads is None:
                self._uncut(total, steady, first, count)
                continue
            flags = heads.flags(first)
            # A short block is the last, and can go the way that already has a tail.
            for cut in [True] if always_cut else either(any_lane(flags.load(size // 8) != 0) | (count < size)):
                if cut:
                    steady.value = 0
                    for block in self._attempts.blocks(total, cut=True):
                        self._steps(block, first, count, flags)
                else:
                    self._uncut(total, steady, first, constant(size))
        return total.value

    def _uncut(self, total: Var[State], steady: Var[Value], first: Value, count: Value) -> None:
        """A block without heads. A running extreme that stayed `steady` through the last one is likely to again."""
        ranks = self._work.reducer.ranks
        if ranks:
            with when(steady.value):
                steady.value = count == self._size
                with when(steady.value):
                    steady.value = self._repeat(self._attempts.first(total.value), first)
        with when(~steady.value):
            before = total.value
            for block in self._attempts.blocks(total):
                self._steps(block, first, count, None)
            if ranks:
                steady.value = _changes(before, total.value) == 0

    def _repeat(self, block: Block, first: Value) -> Value:
        """Fill a block with the total before it, and say whether that was right."""
        state, results = block.state.value, block.results(block.state.value, self._outputs)
        changes = Var(_changes(state, state))
        for at in loop(0, self._size, self._lanes):
            changes.value |= _changes(state, block.running.step(state, self._load(first + at, None)))
            self._store(first + at, results, None)
        return ~any_lane(changes.value != 0)

    def _steps(self, block: Block, first: Value, count: Value, flags: Pointer | None) -> None:
        lanes, running = self._lanes, block.running
        for at, left in vectors(count, lanes):
            states = running.lift(self._load(first + at, left))
            if left is not None:
                states = select(first_lanes(left, lanes), states, running.identity())
            heads = (flags + (at >> 3)).view(UINT64).load() >> (at & 7 & -lanes).view(UINT64) if flags else None
            totals, before, block.state.value = scan_vector(running, block.state.value, states, heads)
            block.watch(totals)
            self._store(first + at, block.results(before if self._work.exclusive else totals, self._outputs), left)

    def _load(self, at: Value, count: Value | None) -> Any:
        if count is None and self._lanes > 1:
            (self._cursor + at).prefetch(self._lanes, self._work.plan.lookahead)
        return (self._cursor + at).load(self._lanes, count)

    def _store(self, at: Value, results: Any, count: Value | None) -> None:
        for line, values in zip(self._lines, leaves(results), strict=True):
            (line + at).store(values, count)


def _changes(before: Value, after: Value) -> Value:
    return before.view(before.type.unsigned) ^ after.view(after.type.unsigned)
