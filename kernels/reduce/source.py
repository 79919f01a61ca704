"""Where a reduction's elements come from: one array or several side by side, perhaps through a transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernels.jit.functions import UserFunction
from kernels.vector import Access, Line, Operand, Pointer, Value, convert, each, first_lanes, leaves, select
from kernels.vector.memory import PREFETCH_BYTES


@dataclass(frozen=True)
class Source:
    """What is known of the input when its kernel is compiled."""

    access: Any  # an Access, or a tuple of them for a tuple of arrays
    transform: UserFunction | None = None
    hides_filler: bool = False  # whether spare lanes must repeat real elements, because a user's operator gets them
    widened: Any = None  # the type or types that elements are converted to, after the transform

    @property
    def accesses(self) -> list[Access]:
        """One for each array."""
        return leaves(self.access)

    @property
    def reads_gaps(self) -> bool:
        """Whether a vector may hold what lies between an array's rows, as no user's function would see it."""
        return not (self.transform or self.hides_filler) and self.access.step == 1

    def cursor(self, starts: Sequence[Pointer], strides: Sequence[Operand]) -> Cursor:
        """A cursor on each array's first element, with the bytes between its lanes."""
        return Cursor(self, tuple(map(Line, starts, self.accesses, strides)))


@dataclass(frozen=True, eq=False)
class Cursor:
    """A place in the input. `+` moves it along the lanes."""

    source: Source
    lines: tuple[Line, ...]
    ahead: Operand = field(default=PREFETCH_BYTES, kw_only=True)  # how far on to prefetch

    def __add__(self, index: Operand) -> Cursor:
        return Cursor(self.source, tuple(line + index for line in self.lines), ahead=self.ahead)

    def moved(self, strides: Sequence[Operand], steps: Operand = 1) -> Cursor:
        """`steps` further along an axis that has these byte strides."""
        lines = zip(self.lines, strides, strict=True)
        return Cursor(self.source, tuple(line.plus_bytes(stride * steps) for line, stride in lines), ahead=self.ahead)

    def prefetch(self, lanes: int, distance: Operand | None = None) -> None:
        """Like `Line.prefetch`."""
        for line in self.lines:
            line.prefetch(lanes, self.ahead if distance is None else distance)

    def load(self, lanes: int = 1, count: Value | None = None) -> Any:
        """`lanes` elements, or `count` of them followed by zero bits (by repeats, if the source `hides_filler`)."""
        elements = self._transformed(lanes, count)
        return each(convert, elements, self.source.widened) if self.source.widened else elements

    def _transformed(self, lanes: int, count: Value | None) -> Any:
        source = self.source
        loaded = tuple(line.load(lanes, count) for line in self.lines)
        elements = loaded if isinstance(source.access, tuple) else loaded[0]
        if count is None or not (source.transform or source.hides_filler):
            return source.transform(elements) if source.transform else elements
        real = first_lanes(count, lanes)
        elements = select(real, elements, each(lambda vector: vector[0], elements))
        if source.transform:
            elements = source.transform(elements)
        return elements if source.hides_filler else each(lambda vector: select(real, vector, 0), elements)
