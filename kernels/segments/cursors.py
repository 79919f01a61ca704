"""Two ways to read without partial loads, which are slow on most targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernels.reduce.source import Cursor
from kernels.vector import Operand, Value, Var, concatenate, each, either, first_lanes, minimum, select, split


class Pair(NamedTuple):
    """Two vectors of a tile's columns, handled as one. The array has at least as many columns as each has lanes.

    Both are drawn back to end inside the tile, so three columns are (0, 1) and (1, 2). A column that is done twice
    gets the same bits both times.
    """

    first: Value
    second: Value

    @staticmethod
    def at(place: Value, columns: Value, lanes: int) -> Pair:
        """The pair that covers `2 * lanes` columns from `place`, as far as the tile has `columns`."""
        return Pair(minimum(place, columns - lanes), minimum(place + lanes, columns - lanes))

    def of(self, row: Cursor) -> Cursor:
        """A cursor that loads the pair from a tile's `row`."""
        return _Paired(row.source, (row + self.first).lines, self.second - self.first)

    def halves(self, tree: Any) -> list[tuple[Value, Any]]:
        """Each vector's first column, and its half of `tree`."""
        return list(zip(self, split(tree, 2), strict=True))


@dataclass(frozen=True, eq=False)
class _Paired(Cursor):
    gap: Value

    def moved(self, strides: Sequence[Operand], steps: Operand = 1) -> Cursor:
        return replace(self, lines=super().moved(strides, steps).lines)

    def load(self, lanes: int = 1, count: Value | None = None) -> Any:
        return concatenate([super().load(lanes // 2), (self + self.gap).load(lanes // 2)])


@dataclass(frozen=True, eq=False)
class Roomy(Cursor):
    """A cursor with `room` elements ahead of it, which a partial load may read and drop."""

    room: Value

    def __add__(self, index: Operand) -> Cursor:
        return Roomy(self.source, super().__add__(index).lines, self.room - index)

    def load(self, lanes: int = 1, count: Value | None = None) -> Any:
        if count is None:
            return super().load(lanes)
        for roomy in either(self.room >= lanes, likely=True):
            if roomy:
                whole = super().load(lanes)
                filler = each(lambda vector: vector[0] if self.source.hides_filler else 0, whole)
                elements: Var[Any] = Var(select(first_lanes(count, lanes), whole, filler))
            else:
                elements.value = super().load(lanes, count)
        return elements.value
