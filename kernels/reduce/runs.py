"""A pass over a run of elements, and the loop for a run that is one row."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kernels.elements import Element
from kernels.operators.base import ACCUMULATORS, Merge, Reducer, State, Step
from kernels.reduce.source import Cursor
from kernels.vector import (
    CACHE_LINE,
    Operand,
    Value,
    Var,
    any_lane,
    constant,
    convert,
    each,
    either,
    first_lanes,
    first_set,
    fold_lanes,
    iota,
    leaves,
    loop,
    maximum,
    merge_all,
    merge_neighbours,
    minimum,
    repeat,
    select,
    vectors,
    when,
)

_ALIGNED_VECTORS = 64  # a shorter row gains less than one more fold costs


def _tail(
    row: Cursor, at: Value, lanes: int, count: Value, slack: Operand
) -> tuple[Any, Value, Callable[[Element], Value]]:
    """A vector that holds the row's last `count` elements, its index, and their mask for lanes of a given type.

    Where partial loads are slow, it reaches back over elements already taken, or the `slack` that lie before the row.
    """
    if all(line.masks(lanes) for line in row.lines):
        return (row + at).load(lanes, count), at, lambda like: first_lanes(count, lanes, like)
    reaches_back = at + count + slack >= lanes
    start = select(reaches_back, at + count - lanes, 0)
    for holds in either(reaches_back):
        loaded = (row + start).load(lanes, None if holds else count)
        if holds:
            elements = Var(loaded)
        else:
            elements.value = loaded
    return (
        elements.value,
        start,
        lambda like: first_lanes(at - start + count, lanes, like) & ~first_lanes(at - start, lanes, like),
    )


@dataclass(frozen=True, eq=False)
class Pass:
    """The arguments of one `Run.fold`."""

    start: State
    step: Step
    merge: Merge
    given: tuple[Value, ...] = ()
    then: Callable[[State], State] | None = None
    offsets: Element | None = None
    zero_is_neutral: bool = False
    ordered: bool = False

    def fresh(self, lanes: int) -> State:
        return each(lambda value: value if value.lanes > 1 else value.spread(lanes), self.start)

    def close(self, state: State) -> State:
        return self.then(state) if self.then else state

    def offsets_from(self, at: Value, lanes: int) -> tuple[Value, ...]:
        return () if self.offsets is None else (iota(lanes, self.offsets) + convert(at, self.offsets),)

    def in_order(self, first: State, second: State) -> State:
        return merge_neighbours(first, second, self.merge)

    def along(
        self,
        state: State,
        row: Cursor,
        at: Value,
        lanes: int,
        count: Value | None,
        given: Any,
        offsets: Any = None,
        slack: Operand = 0,
        fetches: int = 1,
    ) -> State:
        """`state` after the vector at index `at` of a row. This is the loop's body and, with a `count`, its tail.

        It prefetches for `fetches` vectors.
        """
        (row + at).prefetch(lanes * fetches)
        elements, start, real = (
            ((row + at).load(lanes), at, None) if count is None else _tail(row, at, lanes, count, slack)
        )
        if real is not None and self.zero_is_neutral:
            elements = select(real(elements.type), elements, 0)
        before = self.fresh(lanes) if self.ordered else state
        after = self.step(before, elements, *given, *(offsets or self.offsets_from(start, lanes)))
        if real is not None and not self.zero_is_neutral:
            after = select(real(leaves(after)[0].type), after, before)
        return self.in_order(state, after) if self.ordered else after


@dataclass(frozen=True, eq=False, kw_only=True)
class RunBase:
    """See `kernels.operators.base.Run`."""

    origin: Operand = 0  # the position of the first element
    spacing: Operand = 1  # between the positions of consecutive elements
    is_one_row = False

    def position(self, offset: Value) -> Value:
        return offset * self.spacing + self.origin

    def find(self, matches: Callable[[Any], Value]) -> Value:
        raise NotImplementedError

    def fold(self, start: State, step: Step, merge: Merge, **options: Any) -> State:
        return self._fold(Pass(start, step, merge, **options))

    def _fold(self, over: Pass) -> State:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class RowRun(RunBase):
    """One result's elements, lying along the lanes: whole blocks into several accumulators, then the rest."""

    row: Cursor
    length: Value
    lanes: int
    accumulators: int = ACCUMULATORS
    mixes_lanes = is_one_row = True

    def first(self) -> Any:
        return self.row.load()

    def find(self, matches: Callable[[Any], Value]) -> Value:
        lanes, at = self.lanes, Var(0)
        with repeat() as leave_if:
            leave_if(at.value + lanes * self.accumulators >= self.length)
            masks = [matches((self.row + (at.value + index * lanes)).load(lanes)) for index in range(self.accumulators)]
            leave_if(any_lane(merge_all(masks, operator.or_)))
            at.value += lanes * self.accumulators
        # The rest takes no branch that depends on the data. Any filler that matches comes after the real match.
        found, stop = Var(0), minimum(at.value + lanes * self.accumulators, self.length)
        for place in loop((stop - 1) & -lanes, at.value - 1, -lanes):
            mask = matches((self.row + place).load(lanes, minimum(stop - place, lanes)))
            found.value = select(any_lane(mask), place + first_set(mask), found.value)
        return found.value

    def _fold(self, over: Pass) -> State:
        lanes, block = self.lanes, self.lanes * self.accumulators
        blocks_end = self.length & -block
        if over.ordered:
            return self._fold_in_order(over, blocks_end)
        rest = Var(over.fresh(lanes))
        for at, count in vectors(self.length - blocks_end, lanes):
            rest.value = over.along(rest.value, self.row, blocks_end + at, lanes, count, over.given)
        merged = Var(over.close(rest.value))
        with when(blocks_end > 0):
            accumulators = [Var(over.fresh(lanes)) for _ in range(self.accumulators)]
            offsets = Var(over.offsets_from(constant(0), lanes))  # counted up: spreading `at` anew costs more
            for at in loop(0, blocks_end, block):
                for index, held in enumerate(accumulators):
                    vector = (self.row, at + index * lanes, lanes, None, over.given, offsets.value)
                    held.value = over.along(held.value, *vector, fetches=0 if index else self.accumulators)
                    offsets.value = each(lambda offset: offset + lanes, offsets.value)
            blocks = merge_all([over.close(held.value) for held in accumulators], over.merge)
            merged.value = over.merge(blocks, merged.value)
        return fold_lanes(merged.value, over.merge)

    def _fold_in_order(self, over: Pass, blocks_end: Value) -> State:
        lanes = self.lanes
        held = Var(over.fresh(lanes))
        for at in loop(0, blocks_end, lanes * self.accumulators):
            loaded = [(self.row + (at + index * lanes)).load(lanes) for index in range(self.accumulators)]
            block = merge_all([over.step(over.fresh(lanes), elements) for elements in loaded], over.in_order)
            held.value = over.in_order(held.value, block)
        for at, count in vectors(self.length - blocks_end, lanes):
            held.value = over.along(held.value, self.row, blocks_end + at, lanes, count, ())
        return fold_lanes(held.value, over.merge, ordered=True)


def row_total(
    reducer: Reducer,
    row: Cursor,
    length: Value,
    before: State | None = None,
    *,
    origin: Operand = 0,
    spacing: Operand = 1,
    accumulators: int = ACCUMULATORS,
) -> State:
    """The scalar total `before`, merged with a row of any length whose first element has the position `origin`."""
    lanes = reducer.lanes(mixed=True)
    if reducer.exact and row.source.accesses[0].step not in (1, -1, 2):
        accumulators = 1  # the loads set the pace, and each copy of them adds to the compile
    longest = lanes * accumulators * reducer.depth

    # Loads that straddle cache lines run at half speed. Where grouping cannot change a result, a short first run
    # brings the rest into line.
    head = constant(0)
    if reducer.exact and row.source.accesses[0].step == 1:
        gap = (-row.lines[0].start.address & (CACHE_LINE - 1)) // row.source.accesses[0].element.size
        head = select(length >= _ALIGNED_VECTORS * lanes, gap, 0)

    def run_from(start: Value) -> RowRun:
        extent = select(start < head, head, minimum(length - start, longest))
        return RowRun(row + start, extent, lanes, accumulators, origin=start * spacing + origin, spacing=spacing)

    def runs() -> Iterator[RowRun]:
        first = select(head > 0, head - longest, 0)
        return (run_from(maximum(start, 0)) for start in loop(first, length, longest))

    before = reducer.identity() if before is None else before
    return reducer.total_of(runs, lambda position: run_from((position - origin) // spacing), before)
