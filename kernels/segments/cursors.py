"""A way to read columns without partial loads, which are slow on most targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernels.reduce.source import Cursor
from kernels.vector import Operand, Value, concatenate, minimum, split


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
