"""Narrow rows that lie end to end, such as points, read several at once so that a segment's length costs no branch."""

from dataclasses import dataclass
from typing import Any

from kernels.operators import State
from kernels.reduce.runs import Pass, RunBase
from kernels.reduce.source import Cursor
from kernels.vector import Value, Var, constant, convert, each, either, first_lanes, leaves, select, shuffle, width


@dataclass(frozen=True, eq=False)
class StackRun(RunBase):
    """Down `length` of the next `height` rows, in one step. Each has `columns`, and gives results as a `Pair` would.

    `room` elements can be read from `top` on.
    """

    top: Cursor
    room: Value
    columns: int
    lanes: int  # of the pair
    height: int
    length: Value
    mixes_lanes = False

    def _rows(self) -> Any:
        size, half = self.height * self.lanes, self.lanes // 2
        self.top.prefetch(size)
        for fits in either(self.room >= size, likely=True):
            if fits:
                elements: Var[Any] = Var(self.top.load(size))
            else:
                elements.value = self.top.load(size, self.room)
        pair = [*range(half), *range(self.columns - half, self.columns)]
        return shuffle([row * self.columns + column for row in range(self.height) for column in pair], elements.value)

    def first(self) -> Any:
        return shuffle(range(self.lanes), self._rows())

    def _fold(self, over: Pass) -> State:
        lanes, elements, places = self.lanes, self._rows(), range(self.height * self.lanes)
        fresh, count = over.fresh(len(places)), self.length * lanes
        given = each(lambda value: shuffle([place % lanes for place in places], value.spread(lanes)), over.given)
        offsets = [convert(constant([place // lanes for place in places]), over.offsets)] if over.offsets else []
        if over.zero_is_neutral:
            elements = select(first_lanes(count, len(places), elements.type), elements, 0)
        state = over.step(fresh, elements, *given, *offsets)
        if not over.zero_is_neutral:
            state = select(first_lanes(count, len(places), leaves(state)[0].type), state, fresh)
        state = over.close(state)
        while (size := width(state)) > lanes:
            gap = lanes if over.ordered else size // 2
            picks = [place for place in range(size) if not place & gap]
            state = over.merge(shuffle(picks, state), shuffle([place + gap for place in picks], state))
        return state
