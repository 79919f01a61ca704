"""Several short segments reduced at once, without partial loads, which are slow on most targets."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kernels.elements import UINT64
from kernels.operators import State
from kernels.reduce.runs import Pass, RunBase
from kernels.reduce.source import Cursor
from kernels.vector import (
    Pointer,
    Value,
    Var,
    as_value,
    constant,
    each,
    either,
    fold_each,
    leaves,
    loop,
    maximum,
    minimum,
    pack,
    select,
    stack,
    when,
    width,
)
from kernels.vector.spans import lanes_in


def by_lane(value: Value, lanes: int) -> Pointer:
    """A copy in memory, from which a loop can pick lanes."""
    room = stack(value.type, lanes)
    room.store(value.spread(lanes))
    return room


@dataclass(frozen=True, eq=False)
class SegmentsRun(RunBase):
    """One result for each lane of `origin` and `length`, of which `count` are in use, in a `row` of `extent` elements.

    A segment's odd elements come first, masked out of a whole vector, so one that fits in it takes no branch. The rest
    are whole vectors: fewer than `Reducer.depth`.
    """

    row: Cursor
    extent: Value
    count: Value
    length: Value
    lanes: int
    mixes_lanes = True

    def first(self) -> Any:
        places = by_lane(minimum(self.origin, self.extent - 1), self.length.lanes)
        return each(lambda *own: pack(own), *((self.row + places[lane]).load() for lane in range(self.length.lanes)))

    def _fold(self, over: Pass) -> State:
        size, lanes, fresh = self.length.lanes, self.lanes, over.fresh(self.lanes)
        odd = ((self.length - 1) & (lanes - 1)) + 1
        place = maximum(minimum(self.origin, self.extent - lanes), 0)  # drawn back to end inside the row
        ones = constant(-1, UINT64, size) >> (UINT64.bits - odd).view(UINT64)
        bits = select(self.length == 0, 0, ones << (as_value(self.origin) - place).view(UINT64))
        starts, lengths, odds, places, masks, *given = (
            by_lane(value, size) for value in (as_value(self.origin), self.length, odd, place, bits, *over.given)
        )
        nothing = over.close(fresh)
        kept = width(nothing)
        rooms = each(lambda value: stack(value.type, size * kept), nothing)

        def keep(result: Value, state: State) -> None:
            each(lambda room, value: (room + result * kept).store(value), rooms, state)

        guarded = self.row.source.hides_filler  # a user's function sees nothing but a segment's own elements
        for result in loop(0, self.count):
            held, own, start = Var(fresh), tuple(room[result] for room in given), starts[result]
            with when(lengths[result] > 0) if guarded else nullcontext():
                elements = self._vector(places[result])
                real = lanes_in(masks + result, lanes, leaves(elements if over.zero_is_neutral else fresh)[0].type)
                if guarded:
                    elements = select(real, elements, (self.row + start).load())
                if over.zero_is_neutral:
                    elements = select(real, elements, 0)
                after = over.step(fresh, elements, *own, *over.offsets_from(places[result] - start, lanes))
                held.value = after if over.zero_is_neutral else select(real, after, fresh)
            for at in loop(odds[result], lengths[result], lanes):
                held.value = over.along(held.value, self.row + start, at, lanes, None, own)
            keep(result, over.close(held.value))
        for result in loop(self.count, size):
            keep(result, nothing)
        states = [each(lambda room, at=at: (room + at).load(kept), rooms) for at in range(0, size * kept, kept)]
        return fold_each(states, over.merge, ordered=over.ordered)

    def _vector(self, place: Value) -> Any:
        (self.row + place).prefetch(self.lanes)
        for fits in either(self.extent >= self.lanes, likely=True):
            if fits:
                elements: Var[Any] = Var((self.row + place).load(self.lanes))
            else:
                elements.value = self.row.load(self.lanes, self.extent)
        return elements.value
