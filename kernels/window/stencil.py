"""Small windows, folded in registers on the way from x to the result.

A vector of results walks down a band of rows. Each row of x is loaded once, and stays in registers for as
long as the windows cover it. The window's shape is compiled in, which is why only small ones are taken.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from kernels.elements import FLOAT64, INT64, UINT32, UINT64, Element
from kernels.jit.routine import Task
from kernels.vector import (
    CACHE_LINE,
    Access,
    Line,
    Pointer,
    Value,
    Var,
    concatenate,
    constant,
    convert,
    each,
    either,
    give,
    iota,
    loop,
    maximum,
    merge_all,
    minimum,
    select,
    shuffle,
    spread,
    when,
)
from kernels.vector.values import Tree
from kernels.window.bands import Shape, Walk
from kernels.window.folds import Fold, Hasty, Watch
from kernels.window.modes import cell_offset
from kernels.window.program import Sweep, read_record
from kernels.window.rows import clamp, copy_exactly, own_scratch

Cells = tuple[Value, ...]  # a vector for each of the fold's planes
Parts = tuple[Cells, ...]  # what is loaded from one row


class _Slice(NamedTuple):
    """The rows under one layer of the window, from the first cell that is loaded."""

    start: Value  # the address in row 0
    pitch: Value  # or, if padding repeats cells, the address of a table of each row's offset
    length: Value  # how many rows there are: none, in padding


class _Walker:
    """Emits the walk of one vector of results down a band."""

    def __init__(self, task: Task, fold: Fold, access: Access, result: Element, shape: Shape) -> None:
        self._x, self._out = task.pointer(access.element), task.pointer(result)
        shared, program = task.pointer(), task.pointer()
        self._fold, self._access, self._shape = fold, access, shape
        self.walk = read_record(Walk, program)
        self.depth, self.height, self.row = (read_record(Sweep, program + len(Walk._fields), axis) for axis in range(3))
        self._tables = own_scratch(shared, task.worker, self.walk.scratch_bytes).view(INT64)
        self._scratch = (self._tables + 2 * self.walk.table_size).view(access.element)
        padding = tuple(fold.padding(task.pointer(access.element).load()))
        self.lanes = shape.lanes
        self._padding = spread(padding, self.lanes)
        self.watch = Watch(access.element) if isinstance(fold, Hasty) else None
        self._starts = [part * (self.lanes if shape.gap else self.row.dilation) for part in range(shape.parts)]

    def _merged(self, items: Sequence[Tree]) -> Tree:
        return merge_all(items, lambda left, right: each(self._fold.merge, left, right))

    def list_rows(self, top: Value, rows: Value) -> None:
        """Fill the tables for a band of results: where its rows are in x, and where in a copy."""
        for row in loop(0, (rows - 1) * self._shape.down + self._shape.height):
            position = top * self._shape.down - self.height.before + row
            self._tables[row] = cell_offset(position, self.height, self.walk.mode)
            self._tables[self.walk.table_size + row] = row * self.walk.reach * self._x.type.size

    def _copy_row(self, copy: Pointer, source: Value, first: Value) -> None:
        """Of the cells that are loaded from the address `source`, copy those that lie in the row."""
        skipped = clamp(-first, 0, self.walk.reach)
        count = clamp(self.row.length - first - skipped, 0, self.walk.reach - skipped)
        for cell in loop(0, self.walk.reach, self.lanes) if self.watch else ():  # stale memory might alarm it
            (copy + cell).store(constant(0, copy.type, self.lanes))
        copy_exactly(copy + skipped, Pointer.at(source, self._x.type) + skipped, count)

    def _repeated(self, slices: list[_Slice], first: Value, rows: Value) -> list[_Slice]:
        """Copy the rows at an edge, with the cells that the mode names as their padding."""
        reach, unit, size, copies = self.walk.reach, self.walk.unit, self._x.type.size, []
        pixels = self.row._replace(length=self.row.length // unit, x_stride=unit * size)
        used = minimum(reach, self.row.extent(self.row.outputs) - self.row.before - first)
        low = clamp(-first, 0, used)
        inside = clamp(self.row.length - first, low, used) - low
        for number, (start, _, length) in enumerate(slices):
            copy = self._scratch + number * rows * reach
            for row in loop(0, rows):
                self._copy_row(copy + row * reach, start + self._tables[row], first)
            for margin in loop(0, used - inside):
                cell = margin + select(margin < low, 0, inside)
                padded = first + cell + self.row.before
                offset = cell_offset(padded // unit - self.row.before // unit, pixels, self.walk.mode)
                column = Pointer.at(start + offset, self._x.type) + (padded % unit - first)
                for row in loop(0, rows):
                    copy[row * reach + cell] = column.plus_bytes(self._tables[row]).load()
            copies.append(_Slice(copy.address, (self._tables + self.walk.table_size).address, length))
        return copies

    def _readable(self, slices: list[_Slice], first: Value, top: Value, bottom: Value) -> list[_Slice]:
        """At an edge, loads take in arbitrary cells past the rows' ends. If those lie outside x, copy the rows."""
        size, reach, safe = self._x.type.size, self.walk.reach, []
        low, high = maximum(top, 0), minimum(bottom, self.height.length)
        for number, (start, pitch, length) in enumerate(slices):
            place, offset = Var((start, pitch)), start - self._x.address
            outside = (offset + low * pitch < 0) | (offset + (high - 1) * pitch >= self.walk.readable)
            with when(outside & (length > 0), likely=False):
                copy = self._scratch + (number * (bottom - top) - top) * reach
                for row in loop(low, high):
                    self._copy_row(copy + row * reach, start + row * pitch, first)
                place.value = copy.address, reach * size
            start, pitch = place.value
            safe.append(_Slice(start, pitch, length))
        return safe

    def _load(self, slices: Sequence[_Slice], row: Value, at_edge: bool) -> Parts:
        """One row, merged over the slices."""
        shape, merged = self._shape, []
        for start, pitch, length in slices:
            parts = Var((self._padding,) * shape.parts)
            with nullcontext() if shape.repeats else when(row.view(UINT64) < length.view(UINT64), likely=True):
                offset = Pointer.at(pitch, INT64)[row] if shape.repeats else row * pitch
                line = Line(Pointer.at(start + offset, self._x.type), self._access)
                for distance in range(0, self.lanes * min(shape.along, shape.parts) * self._x.type.size, CACHE_LINE):
                    line.start.plus_bytes(self.walk.prefetch + distance).prefetch()
                loaded = [(line + cell).load(self.lanes) for cell in self._starts]
                parts.value = tuple(tuple(self._fold.lift(elements)) for elements in loaded)
                if self.watch:  # other parts are left to the walks further along, the last of which is at an edge
                    for elements in loaded if at_edge or not shape.gap else loaded[: shape.along]:
                        self.watch.see(elements)
            merged.append(parts.value)
        return self._merged(merged)

    def _own_bits(self, first: Value) -> list[Value]:
        """For each part, all ones in the cells that lie in the row."""
        length, ones = convert(self.row.length, UINT32), constant(-1, self._padding[0].type.signed)
        cells = [iota(self.lanes, UINT32) + convert(first + start, UINT32) for start in self._starts]
        return [select(positions < length, ones, 0) for positions in cells]

    def _sideways(self, parts: Parts, own_bits: Sequence[Value], rows: int) -> Cells:
        """Fold along the row. Each cell of `parts` stands for `rows` rows of every slice."""
        shape, lanes = self._shape, self.lanes
        if own_bits:
            padding = self._merged([self._merged([self._padding] * shape.depth)] * rows)
            parts = tuple(
                each(partial(_blend, bits), cells, padding) for bits, cells in zip(own_bits, parts, strict=True)
            )
        if not shape.gap:
            return self._merged(parts)
        whole = concatenate(parts + parts[:1] * (-len(parts) % (1 << (len(parts) - 1).bit_length())))
        # Lanes that would lie past the parts have no result, so any cell will do for them.
        columns = [
            range(tap * shape.gap, tap * shape.gap + lanes * shape.along, shape.along) for tap in range(shape.width)
        ]
        return self._merged([shuffle((cell % (len(parts) * lanes) for cell in cells), whole) for cells in columns])

    def descend(
        self, origin: Value, layer: Value, top: Value, rows: Value, column: Value, out: Value, stop: Value
    ) -> None:
        """Write `rows` vectors from the result's element `out` down. They may pass the end of a row, but not `stop`."""
        shape, depth, height = self._shape, self.depth, self.height
        first, slices = column * shape.along - self.row.before, []
        for tap in range(shape.depth):
            index = layer * depth.stride - depth.before + tap * depth.dilation
            length = select((index >= 0) & (index < depth.length), height.length, 0)
            offset = cell_offset(index, depth, self.walk.mode) if shape.repeats else index * depth.x_stride
            start = (self._x + first).plus_bytes(origin + offset)
            slices.append(_Slice(start.address, self._tables.address if shape.repeats else height.x_stride, length))
        top = constant(0) if shape.repeats else top * shape.down - height.before
        inside = (first >= 0) & (first + self.walk.reach <= self.row.length) & (column + self.lanes < self.row.outputs)
        for at_edge in either(~inside):
            self._walk(slices, first, top, rows, out, stop if at_edge else None)

    def _walk(
        self,
        slices: list[_Slice],
        first: Value,
        top: Value,
        rows: Value,
        out: Value,
        stop: Value | None,
    ) -> None:
        shape, at_edge = self._shape, stop is not None
        own_bits, shared = [], max(0, shape.height - shape.down)
        bottom = top + (rows - 1) * shape.down + shape.height
        if at_edge and shape.repeats:
            slices = self._repeated(slices, first, bottom)
        elif at_edge:
            own_bits, slices = self._own_bits(first), self._readable(slices, first, top, bottom)
        sideways_first = shape.down == 1 and shape.parts > 1  # whichever order leaves less for the second fold

        def take(row: Value) -> Parts:
            parts = self._load(slices, row, at_edge)
            return (self._sideways(parts, own_bits, 1),) if sideways_first else parts

        held = Var(((self._padding,) * (1 if sideways_first else shape.parts),) * shared)
        for row in loop(top, top + shared) if shared else ():
            held.value = (*held.value[1:], take(row))
        for number in loop(0, rows):
            window = (*held.value, *(take(top + number * shape.down + tap) for tap in range(shared, shape.height)))
            held.value, merged = window[shape.down :], self._merged(window)
            cells = merged[0] if sideways_first else self._sideways(merged, own_bits, shape.height)
            results = self._fold.lower(cells, constant(shape.depth * shape.height * shape.width, FLOAT64))
            results, position = convert(results, self._out.type), out + number * self.row.outputs
            Line(self._out + position + self.walk.prefetch_results, Access(self._out.type)).prefetch(self.lanes, 0)
            for fits in (True,) if stop is None else either(position + self.lanes <= stop, likely=True):
                (self._out + position).store(results, None if fits else self.row.outputs)


def _blend(bits: Value, chosen: Value, otherwise: Value) -> Value:
    return ((chosen.view(bits.type) & bits) | (otherwise.view(bits.type) & ~bits)).view(chosen.type)


def emit_stencil(task: Task, fold: Fold, access: Access, result: Element, shape: Shape) -> None:
    """Takes the same arguments as `emit_window`. Gives 1 if a `Hasty` fold may have gone wrong."""
    walker = _Walker(task, fold, access, result, shape)
    walk, layers, height, width = walker.walk, walker.depth.outputs, walker.height.outputs, walker.row.outputs
    first = task.index * walk.task_bands
    last, slice_number = minimum(first + walk.task_bands, walk.bands), first // walk.slice_bands
    stop = (last // walk.slice_bands * height + last % walk.slice_bands * walk.band_rows) * width
    place = Var((slice_number // layers, slice_number % layers, first % walk.slice_bands * walk.band_rows))
    for _ in loop(first, last):
        batch, layer, top = place.value
        rows, out = minimum(walk.band_rows, height - top), ((batch * layers + layer) * height + top) * width
        if shape.repeats:
            walker.list_rows(top, rows)
        for start in loop(0, width, walker.lanes):
            column = clamp(width - walker.lanes, 0, start)  # the last vector is drawn back to end with the row
            walker.descend(batch * walk.batch_stride, layer, top, rows, column, out + column, stop)
        next_slice = select(layer + 1 < layers, (batch, layer + 1, 0), (batch + 1, 0, 0))
        place.value = select(top + rows < height, (batch, layer, top + rows), next_slice)
    if walker.watch:
        give(convert(walker.watch.is_alarmed(), INT64))
