"""The loops that reduce many results at once: short rows in bundles, and columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernels.elements import INT32, INT64
from kernels.operators.base import State
from kernels.reduce.plan import BUNDLE_VECTORS
from kernels.reduce.runs import Pass, RunBase
from kernels.reduce.source import Cursor
from kernels.vector import (
    Operand,
    Value,
    Var,
    concatenate,
    constant,
    convert,
    each,
    fold_each,
    lanes_of,
    loop,
    merge_all,
    minimum,
    pack,
    shuffle,
    split,
    spread,
    stack,
    vectors,
    when,
    width,
)


def bundle_size() -> int:
    """How many short rows to reduce at a time."""
    return lanes_of(INT32)


@dataclass(frozen=True, eq=False)
class BundleRun(RunBase):
    """`count` results, each with `height` short rows: a few are reduced at a time, and their lanes folded together.

    A result has at most `depth` vectors in all, or one row of up to BUNDLE_VECTORS, and one row only if positions are
    needed. The `slack` elements before `corner` can be read.
    """

    corner: Cursor
    count: Value
    result_strides: Sequence[Value]
    height: Value
    row_strides: Sequence[Operand]
    row_length: Value
    slack: Operand
    lanes: int
    together: int
    depth: int
    mixes_lanes = True

    @property
    def length(self) -> Value:
        return self.height * self.row_length

    def first(self) -> Any:
        corners = (self.corner.moved(self.result_strides, minimum(at, self.count - 1)) for at in range(bundle_size()))
        return each(lambda *scalars: pack(scalars), *(corner.load() for corner in corners))

    def _states(self, over: Pass, corners: list[Cursor], owns: list[Any]) -> tuple[State, ...]:
        """A vector of states for each of some results. A row that outruns `depth` takes fresh accumulators in turn."""

        def part(start: Value, length: Value) -> tuple[State, ...]:
            held = [Var(over.fresh(self.lanes)) for _ in corners]
            for row in loop(0, self.height):
                for at, count in vectors(length, self.lanes):
                    for state, corner, own in zip(held, corners, owns, strict=True):
                        vector = (corner.moved(self.row_strides, row), start + at, self.lanes, count, own)
                        state.value = over.along(state.value, *vector, slack=self.slack)
            return tuple(over.close(state.value) for state in held)

        if self.depth >= BUNDLE_VECTORS:
            return part(constant(0), self.row_length)
        merged, longest = Var((over.close(over.fresh(self.lanes)),) * len(corners)), self.depth * self.lanes
        for start in loop(0, self.row_length, longest):
            merged.value = tuple(map(over.merge, merged.value, part(start, minimum(self.row_length - start, longest))))
        return tuple(merged.value)

    def _fold(self, over: Pass) -> State:
        size, together, fresh = bundle_size(), self.together, over.fresh(self.lanes)
        given = tuple(stack(value.type, size) for value in over.given)
        each(lambda room, value: room.store(value.spread(size)), given, over.given)
        nothing = over.close(fresh)
        share = max(1, width(nothing) // together)
        rooms = each(lambda value: stack(value.type, (size + together) * share), nothing)

        def keep(first: Operand, state: State) -> None:
            each(lambda room, value: (room + first * share).store(value), rooms, state)

        with when(self.count < size):
            keep(0, shuffle([0] * (size * share), nothing))
        # The last few are drawn back to end on the last result. Where there are too few, each fills a group alone.
        apart = convert(self.count >= together, INT64)
        for place in loop(0, self.count, apart * (together - 1) + 1):
            first = minimum(place, self.count - 1 - apart * (together - 1))
            corner = self.corner.moved(self.result_strides, first)
            corners = [corner.moved(self.result_strides, apart * at) for at in range(together)]
            owns = [tuple(room[first + apart * at] for room in given) for at in range(together)]
            keep(first, fold_each(self._states(over, corners, owns), over.merge, ordered=over.ordered, keep=share))
        lanes = together * share
        states = [each(lambda room, at=at: (room + at).load(lanes), rooms) for at in range(0, size * share, lanes)]
        return fold_each(states, over.merge, ordered=over.ordered, share=share)


@dataclass(frozen=True, eq=False)
class ColumnRun(RunBase):
    """One result a lane, down `height` rows. In each row a result has `cell` adjacent elements, as in (n, 3) points.

    With `channels`, that many results interleave their cells, as in a row of pixels. Lanes that are left over after the
    last whole pixel repeat the first.
    """

    top: Cursor
    lanes: int
    count: Value | None  # of the lanes that are in use, if not all
    height: Value
    row_strides: Sequence[Operand]
    cell: int = 1
    lookahead: Operand = 512  # bytes by which to prefetch
    down_first: bool = False  # regroups the elements, so that only `height` need be within `Reducer.depth`
    channels: int = 1
    mixes_lanes = False

    @property
    def length(self) -> Value:
        return self.height * self.cell

    def _load(self, row: Value | int) -> list[Any]:
        """A row, in parts. LLVM takes a vector apart lane by lane at a branch, unless its width is a power of two."""
        cursor, lanes, cell = self.top.moved(self.row_strides, row), self.lanes, self.cell
        cursor.prefetch(lanes * cell, self.lookahead)
        if self.count is None and self.down_first:
            return [(cursor + place * lanes).load(lanes) for place in range(cell)]
        if self.count is None:
            return [cursor.load(lanes * cell)]  # which LLVM has its own ways to deal out
        parts = 1 << (cell - 1).bit_length()
        return split(cursor.load(lanes * parts, self.count * cell), parts)[:cell]

    def _position(self, lane: int, place: int) -> int:
        """Where in a row a result has the element at `place` in its cell."""
        pixel, channel = divmod(lane % (self.lanes - self.lanes % self.channels), self.channels)
        return (pixel * self.cell + place) * self.channels + channel

    def _dealt(self, parts: list[Any]) -> list[Any]:
        """A vector for each place in a cell."""
        if self.cell == 1:
            return parts
        joined = concatenate(parts)
        return [shuffle((self._position(lane, at) for lane in range(self.lanes)), joined) for at in range(self.cell)]

    def first(self) -> Any:
        return self._dealt(self._load(0))[0]

    def _fold(self, over: Pass) -> State:
        if self.cell > 1 and self.down_first:
            return self._fold_down_first(over)
        held = Var(over.fresh(self.lanes))
        for row in loop(0, self.height):
            for index, elements in enumerate(self._dealt(self._load(row))):
                offsets = () if over.offsets is None else (convert(row * self.cell + constant(index), over.offsets),)
                held.value = over.step(held.value, elements, *over.given, *offsets)
        return over.close(held.value)

    def _fold_down_first(self, over: Pass) -> State:
        """Each place in a cell has an accumulator of its own, so that lanes are shuffled once and not in every row."""
        lanes, cell, given = self.lanes, self.cell, spread(over.given, self.lanes)
        owners = {self._position(lane, place): lane for lane in reversed(range(lanes)) for place in range(cell)}
        owns = [shuffle((owners.get(at * lanes + lane, 0) for lane in range(lanes)), given) for at in range(cell)]
        held = [Var(over.fresh(lanes)) for _ in range(cell)]
        for row in loop(0, self.height):
            for state, elements, own in zip(held, self._load(row), owns, strict=True):
                state.value = over.step(state.value, elements, *own)
        return merge_all(self._dealt([over.close(state.value) for state in held]), over.merge)
