"""Tiles: a few rows of the rolling axis in scratch memory, each `width` vectors wide, with one series to a lane."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from kernels.elements import INT64
from kernels.odometer import walk
from kernels.rolling.geometry import COUNTERS
from kernels.rolling.passes import Call
from kernels.vector import (
    Access,
    Line,
    Pointer,
    Value,
    Var,
    ceil_divide,
    constant,
    convert,
    either,
    lanes_of,
    loop,
    maximum,
    minimum,
    select,
    stack,
    vectors,
    when,
)
from kernels.vector.transpose import transpose
from kernels.window.modes import PADDING
from kernels.window.rows import ROWS_AHEAD, Loader, clamp, copy_converted

_FEW_ROWS = 64  # a strip of so few is soon done, and the next one is prefetched
_UNROLLED_STEPS = (1, -1, 2)  # loads with any other step take too long to compile once for each lane


class Tiles(ABC):
    """Moves rows between the arrays and tiles. Rows count from the start of a segment."""

    def __init__(self, call: Call, lift: Callable[[Value], Value]) -> None:
        self.call, self.x, self.out, self.geometry, self.lift = call, call.x, call.out, call.geometry, lift
        self.spare = call.scratch  # room for two tiles, of the type that is computed in

    @property
    def lanes(self) -> int:
        """How many series a vector holds."""
        return lanes_of(self.spare.type)

    @property
    def missing(self) -> Value:
        """What a tile holds outside `x`."""
        return self.lift(self.call.outside.spread(self.lanes))

    @abstractmethod
    def each(self, first: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over the units from `first` to `stop`, as many at once as a tile holds: its width, and their rows."""

    @abstractmethod
    def load(self, tile: Pointer, first: Value, rows: Value) -> None:
        """Read and lift `rows` rows, from the row `first` on."""

    @abstractmethod
    def store(self, tile: Pointer, first: Value, rows: Value) -> None:
        """Write `rows` rows of results."""


class Across(Tiles):
    """Lanes are neighbouring columns, so a tile is a plain copy of a strip."""

    def each(self, first: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        geometry = self.geometry
        self._ahead = select(  # what is prefetched, in bytes of x and elements of the result
            (geometry.length <= _FEW_ROWS) & (geometry.strip_columns < geometry.columns),
            (geometry.strip_columns * geometry.column_stride, geometry.strip_columns),
            (ROWS_AHEAD * geometry.row_stride, ROWS_AHEAD * geometry.row_step),
        )
        for _, (source, destination, start, column) in walk(self.call.table, COUNTERS, first, stop):
            self._start, self._source = start, self.x.plus_bytes(source) + column
            self._destination = self.out + destination
            self._columns = minimum(geometry.strip_columns, geometry.columns - column)
            self._width = ceil_divide(self._columns, self.lanes)
            yield self._width, minimum(geometry.segment_rows, geometry.length - start)

    def load(self, tile: Pointer, first: Value, rows: Value) -> None:
        lanes, work = self.lanes, self.spare.type
        for row in loop(0, rows):
            offset, staged = self.call.offset_of(self._start + first + row), tile + row * self._width * lanes
            for inside in either(offset != PADDING):
                if inside:
                    line = self._source.plus_bytes(offset)
                    for index, partial in vectors(self._columns, lanes):
                        (line + index).start.plus_bytes(self._ahead[0]).prefetch()
                        (staged + index).store(self.lift(convert((line + index).load(lanes, partial), work)))
                else:
                    for index in loop(0, self._columns, lanes):
                        (staged + index).store(self.missing)

    def store(self, tile: Pointer, first: Value, rows: Value) -> None:
        for row in loop(0, rows):
            destination = self._destination + (self._start + first + row) * self.geometry.row_step
            copy_converted(destination, tile + row * self._width * self.lanes, self._columns, self._ahead[1])


class Along(Tiles):
    """Lanes are stretches of memory far apart, which are transposed on the way in and out.

    A few columns stay interleaved as they are in memory, and so become the neighbouring vectors of a row; so do short
    series that are packed into one lane. A lane is read or written in place where it can be, and passes through `spare`
    where it meets an end, is widely spaced, or is converted on the way out.
    """

    def each(self, first: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        geometry, lanes = self.geometry, self.lanes
        self._sources, self._destinations, self._starts, self._stops, self._places = (
            stack(INT64, lanes) for _ in range(5)
        )
        self._is_packed = geometry.period > 0
        packed = select(self._is_packed, geometry.segment_rows // maximum(geometry.period, 1), 1)
        self._width = geometry.columns * packed
        for unit in loop(first, stop, lanes):
            for number, (source, destination, start, _) in walk(
                self.call.table, COUNTERS, unit, minimum(unit + lanes, stop)
            ):
                lane = number - unit
                self._sources[lane], self._destinations[lane] = source, destination
                self._starts[lane] = start * geometry.columns
                self._stops[lane] = minimum(start + geometry.segment_rows, geometry.length) * geometry.columns
            for lane in loop(stop - unit, lanes):  # idle ones read as the last does, and write nothing
                for table in (self._sources, self._destinations, self._starts):
                    table[lane] = table[lane - 1]
                self._stops[lane] = 0
            yield self._width, select(self._is_packed, geometry.period, geometry.segment_rows)

    def _flat(self, tile: Pointer, first: Value, rows: Value) -> tuple[Pointer, Value, Value]:
        """Where lanes are transposed to or from, and which of their rows. Packed series go whole, by way of `spare`."""
        room = self.spare + self.geometry.tile_vectors * self.lanes
        address, first, rows = select(
            self._is_packed, (room.address, 0, self.geometry.segment_rows), (tile.address, first, rows)
        )
        return Pointer.at(address, tile.type), first, rows

    def _packed_row(
        self, flat: Pointer, tile: Pointer, row: Value, position: Value
    ) -> Iterator[tuple[Pointer, Pointer]]:
        """Each vector of a tile's `row`, after its place at `position` in one of the packed series."""
        size = self.geometry.columns * self.lanes
        for column in loop(0, size, self.lanes):
            source = Var(position * size + column)
            for index in loop(column, self._width * self.lanes, size):
                yield flat + source.value, tile + (row * self._width * self.lanes + index)
                source.value += self.geometry.period * size

    def load(self, tile: Pointer, first: Value, rows: Value) -> None:
        flat, *stretch = self._flat(tile, first, rows)
        self._gather(flat, *stretch)
        for row in loop(0, select(self._is_packed, rows, 0)):
            for inside in either((first + row >= 0) & (first + row < self.geometry.period)):
                for source, staged in self._packed_row(flat, tile, row, first + row):
                    staged.store(source.load(self.lanes) if inside else self.missing)

    def store(self, tile: Pointer, first: Value, rows: Value) -> None:
        flat, *stretch = self._flat(tile, first, rows)
        for row in loop(0, select(self._is_packed, rows, 0)):  # all of them: a tile has room for a whole period
            for destination, staged in self._packed_row(flat, tile, row, row):
                destination.store(staged.load(self.lanes))
        self._scatter(flat, *stretch)

    def _padded(self, rows: Value) -> Value:
        return maximum(rows * self.geometry.columns, self.lanes)

    def _blocks(self, count: Value) -> Iterator[Value]:
        """The starts of square blocks that cover `count` elements. The last is drawn back to end with them."""
        for start in loop(0, count, self.lanes):
            yield minimum(start, count - self.lanes)

    def _lane_pointers(self) -> list[Pointer]:
        return [Pointer.at(self._places[lane], self.spare.type) for lane in range(self.lanes)]

    def _gather(self, tile: Pointer, first: Value, rows: Value) -> None:
        geometry, lanes = self.geometry, self.lanes
        blank = select(geometry.segment_rows >= geometry.length, clamp(-first, 0, rows), 0)  # rows that no lane has
        for index in loop(0, blank * geometry.columns):
            (tile + index * lanes).store(self.missing)
        with when(blank < rows):
            self._transpose_in(tile + blank * geometry.columns * lanes, first + blank, self._padded(rows - blank))

    def _pick(self, lane: Value, first: Value, count: Value) -> None:
        """Stage a lane whose rows do not follow on from each other, a column at a time."""
        geometry, work, staged = self.geometry, self.spare.type, self.spare + lane * count
        top, rows = self._starts[lane] // geometry.columns + first, count // geometry.columns
        low, high = clamp(-top, 0, rows), clamp(geometry.length - top, 0, rows)
        for index in loop(0, select((high - low) * geometry.columns < count, count, 0), self.lanes):
            (staged + index).store(constant(np.nan, work, self.lanes))
        for column in loop(0, geometry.columns):
            line = self.x.plus_bytes(self._sources[lane] + top * geometry.row_stride) + column
            for row in loop(low, high):
                staged[row * geometry.columns + column] = convert(
                    line.plus_bytes(row * geometry.row_stride).load(), work
                )
        self._places[lane] = staged.address

    def _transpose_in(self, tile: Pointer, first: Value, count: Value) -> None:
        geometry, lanes, work, access = self.geometry, self.lanes, self.spare.type, self.x.access
        size, plain = geometry.length * geometry.columns, Access(work)
        is_even = geometry.row_stride == geometry.columns * geometry.column_stride
        all_inside = Var(is_even)
        for lane in loop(0, lanes):
            start = self._starts[lane] + first * geometry.columns
            self._places[lane] = (self.x.plus_bytes(self._sources[lane]) + start).start.address
            all_inside.value &= (start >= 0) & (start + count <= size)
        is_cheap = access.element.bits > 8 or not access.element.is_float  # to compile once for each lane
        converts_in_place = access != plain and access.step in _UNROLLED_STEPS and is_cheap
        for in_place in either(all_inside.value) if converts_in_place else (False,):
            if not in_place:
                for lane in loop(0, select(is_even, 0, lanes)):
                    self._pick(lane, first, count)
                for lane in loop(0, select(is_even, lanes, 0)):
                    self._stage(lane, first, count)
            lines = [Line(place, access if in_place else plain) for place in self._lane_pointers()]
            for index in self._blocks(count):
                for line in lines:
                    (line + (index + count)).prefetch(lanes, 0)
                for row, vector in enumerate(transpose([convert((line + index).load(lanes), work) for line in lines])):
                    (tile + index * lanes + row * lanes).store(self.lift(vector))

    def _stage(self, lane: Value, first: Value, count: Value) -> None:
        """Stage a lane, unless it can be read as it is."""
        geometry, work = self.geometry, self.spare.type
        size, start = geometry.length * geometry.columns, self._starts[lane] + first * geometry.columns
        with when((start < 0) | (start + count > size) | (self.x.access != Access(work))):
            loader = Loader(self.lanes, lambda elements: [convert(elements, work)], [constant(np.nan, work)])
            line, staged = self.x.plus_bytes(self._sources[lane]) + start, self.spare + lane * count
            low, ahead = clamp(-start, 0, count), (line + count).start.address - line.start.address
            loader.padded_copy([staged], line, low, clamp(size - start, low, count), count, ahead)
            self._places[lane] = staged.address

    def _scatter(self, tile: Pointer, first: Value, rows: Value) -> None:
        lanes, columns, count = self.lanes, self.geometry.columns, self._padded(rows)

        def destination(lane: Value) -> tuple[Pointer, Value, Value]:
            start = self._starts[lane] + first * columns
            room = maximum(self._stops[lane] - start, 0)
            indirect = (room < count) | (self.out.type is not self.spare.type)
            return self.out + (self._destinations[lane] + start), room, indirect

        for lane in loop(0, lanes):
            pointer, _, indirect = destination(lane)
            self._places[lane] = select(indirect, (self.spare + lane * count).address, pointer.address)
        places = self._lane_pointers()
        for index in self._blocks(count):
            block = transpose([(tile + index * lanes + row * lanes).load(lanes) for row in range(lanes)])
            for place, vector in zip(places, block, strict=True):
                (place + index).store(vector)
                (place + (index + count)).prefetch()
        for lane in loop(0, lanes):
            pointer, room, indirect = destination(lane)
            with when(indirect):
                copy_converted(pointer, self.spare + lane * count, minimum(room, rows * columns), count)
