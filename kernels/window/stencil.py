"""Small windows, folded in registers on the way from x to the result.

A vector of results walks down a band of rows. Each row of x is folded sideways once, and stays in a register for as
long as the windows cover it. The window's shape is compiled in, which is why only small ones are taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernels.elements import FLOAT64, INT32, Element
from kernels.jit.routine import Task
from kernels.vector import (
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
    iota,
    lanes_of,
    loop,
    merge_all,
    minimum,
    select,
    shuffle,
    spread,
    when,
)
from kernels.window.folds import Fold
from kernels.window.program import Sweep, read_record
from kernels.window.rows import clamp, own_scratch

_LONGEST_SIDE, _MOST_LOADS, _LONGEST_STRIDE = 7, 9, 4  # past these, passes over a tile are faster
_LONGEST_ROW, _FEWEST_ROWS = 1 << 16, 3
_BAND_BYTES, _TASK_BYTES = 16 << 10, 64 << 10
_BAND_WINDOWS = 6  # a band rereads the rows that it shares with the one before
_PREFETCH_BYTES = 256

Cells = tuple[Value, ...]  # a vector for each of the fold's planes


class Shape(NamedTuple):
    """What is compiled in: the window's three sides, and the strides from row to row and along a row."""

    depth: int
    height: int
    width: int
    down: int
    along: int


class Walk(NamedTuple):
    """The head of the program. The `Sweep`s of the depth, the height and the width, in elements, follow it."""

    bands: Any
    task_bands: Any
    slice_bands: Any
    band_rows: Any
    batch_stride: Any
    end: Any  # the bytes from x's first element to the end of its last
    prefetch: Any  # bytes ahead in x
    prefetch_results: Any
    scratch_bytes: Any


@dataclass(frozen=True)
class Stencil:
    """How a call with a small window is carried out."""

    shape: Shape
    walk: Walk
    sweeps: tuple[Sweep, ...]
    work_bytes: int

    @staticmethod
    def of(sweeps: Sequence[Sweep], mode: str, element: Element, lanes: int) -> "Stencil | None":
        """The stencil for merged `sweeps`, if they are at most a batch of three axes with nearly dense rows."""
        *outer, row = sweeps
        if row.x_stride != element.size or (mode != "constant" and any(sweep.padding for sweep in sweeps)):
            return None
        if row.is_plain and len(outer) > 1 and outer[-1].stride == 1 and outer[-1].x_stride == row.length * row.x_stride:
            pixels, unit = outer.pop(), row.length  # channels become part of the row, as a dilation
            row = Sweep(
                pixels.length * unit, row.x_stride, pixels.window, 1, pixels.dilation * unit, pixels.before * unit,
                pixels.outputs * unit,
            )  # fmt: skip
        single = Sweep.plain(1, 0)
        height = outer.pop() if outer else single
        depth = outer.pop() if outer and (len(outer) > 1 or not outer[-1].is_plain) else single
        batch = outer.pop() if outer else single
        shape = Shape(depth.window, height.window, row.window, height.stride, row.stride)
        end, is_dense = row.length * element.size, True
        for sweep in (height, depth, batch):  # as edges are read past their rows, gaps must be shorter than a page
            is_dense &= sweep.length == 1 or 0 < sweep.x_stride < end + 4096
            end += (sweep.length - 1) * sweep.x_stride
        if (
            outer
            or not (batch.is_plain and is_dense and height.dilation == 1 and 1 in (row.stride, row.dilation))
            or max(shape) > _LONGEST_SIDE
            or shape.depth * shape.width > _MOST_LOADS
            or max(shape.down, shape.along) > _LONGEST_STRIDE
            or height.outputs < _FEWEST_ROWS
            or row.extent(row.outputs) > _LONGEST_ROW
            or 0 in (row.length, height.length, depth.length)
        ):
            return None
        row_bytes = (row.extent(row.outputs) + lanes) * element.size * height.stride * depth.window
        rows = max(_BAND_BYTES // row_bytes, _BAND_WINDOWS * (height.window - height.stride) // height.stride, 4)
        slice_bands = -(-height.outputs // rows)
        rows, bands = -(-height.outputs // slice_bands), batch.length * depth.outputs * slice_bands
        is_wide = row.length * element.size > 4 * _PREFETCH_BYTES
        walk = Walk(
            bands, -(-_TASK_BYTES // (rows * row_bytes)), slice_bands, rows, batch.x_stride, end,
            _PREFETCH_BYTES if is_wide else max(rows * height.stride * height.x_stride, 2048),
            _PREFETCH_BYTES // element.size if is_wide else rows * row.outputs,
            -(-(row.span + lanes * row.stride) * element.size // 64) * 64,
        )  # fmt: skip
        return Stencil(shape, walk, (depth, height, row), 3 * bands * rows * row_bytes)

    @property
    def tasks(self) -> int:
        """How many tasks the bands make."""
        return int(-(-self.walk.bands // self.walk.task_bands))

    @property
    def scratch_bytes(self) -> int:
        """Scratch memory for each worker."""
        return int(self.walk.scratch_bytes)

    def program(self) -> Any:
        """What the kernel reads."""
        return np.array([field for record in (self.walk, *self.sweeps) for field in record], np.int64)


class _Walker:
    """Emits the walk of one vector of results down a band."""

    def __init__(self, task: Task, fold: Fold, access: Access, result: Element, shape: Shape) -> None:
        self._x, self.out = task.pointer(access.element), task.pointer(result)
        shared, program = task.pointer(), task.pointer()
        self._fold, self._access, self._shape = fold, access, shape
        self.walk = read_record(Walk, program)
        self.depth, self.height, self.row = (read_record(Sweep, program + len(Walk._fields), axis) for axis in range(3))
        self._scratch = own_scratch(shared, task.worker, self.walk.scratch_bytes).view(access.element)
        padding = tuple(fold.padding(task.pointer(access.element).load()))
        self.lanes = lanes_of(padding[0].type)
        self._padding = spread(padding, self.lanes)
        self._gap = self.row.dilation if shape.along == 1 else constant(1)
        self._reach = self._gap * ((shape.width - 1) // shape.along * shape.along) + self.lanes * shape.along

    def _merged(self, parts: Sequence[Cells]) -> Cells:
        return merge_all(parts, lambda left, right: each(self._fold.merge, left, right))

    def _taps(self, start: Pointer) -> list[Cells]:
        """The cells under each column of the window, lifted."""
        line, lanes, along = Line(start, self._access), self.lanes, self._shape.along
        taps = []
        for tap in range(self._shape.width):
            phase = tap % along
            loaded = [(line + self._gap * (tap - phase) + part * lanes).load(lanes) for part in range(along)]
            whole = concatenate(loaded + loaded[:1] * (along == 3))
            taps.append(tuple(self._fold.lift(shuffle(range(phase, lanes * along, along), whole))))
        return taps

    def _readable(self, offset: Value, first: Value) -> Pointer:
        """Cells from `offset` on. Those past the row's ends are arbitrary; a copy is made if they lie outside x."""
        address = Var(self._x.plus_bytes(offset).address)
        with when((offset < 0) | (offset > self.walk.end - self._reach * self._x.type.size), likely=False):
            for cell in loop(clamp(-first, 0, self._reach), minimum(self.row.length - first, self._reach)):
                self._scratch[cell] = self._x.plus_bytes(offset)[cell]
            address.value = self._scratch.address
        return Pointer.at(address.value, self._x.type)

    def _fold_row(self, slices: Sequence[tuple[Value, Value]], row: Value, first: Value, kept: list[Value]) -> Cells:
        """The windows' parts in one row of each slice. At an edge, `kept` has the bits of each tap that are x's own."""
        parts = []
        for start, length in slices:
            part = Var(self._merged([self._padding] * self._shape.width))
            with when(row.view(length.type) < length, likely=True):
                offset = start + row * self.height.x_stride
                for line in range(0, self.lanes * self._shape.along * self._x.type.size, 64):
                    self._x.plus_bytes(offset + self.walk.prefetch + line).prefetch()
                taps = self._taps(self._readable(offset, first) if kept else self._x.plus_bytes(offset))
                for tap, bits in enumerate(kept):
                    taps[tap] = tuple(
                        ((cells.view(bits.type) & bits) | (padding.view(bits.type) & ~bits)).view(cells.type)
                        for cells, padding in zip(taps[tap], self._padding, strict=True)
                    )
                part.value = self._merged(taps)
            parts.append(part.value)
        return self._merged(parts)

    def _kept_bits(self, first: Value) -> list[Value]:
        cells = iota(self.lanes, INT32) * self._shape.along
        length, bits = convert(self.row.length, INT32.unsigned), self._padding[0].type.signed
        starts = [convert(first + tap * self._gap, INT32) for tap in range(self._shape.width)]
        return [select((cells + start).view(length.type) < length, constant(-1, bits), 0) for start in starts]

    def descend(self, origin: Value, layer: Value, top: Value, rows: Value, column: Value, out: Value, stop: Value) -> None:
        """Write `rows` vectors from the result's element `out` down. They may run on past a row, but not past `stop`."""
        shape, depth, height, lanes = self._shape, self.depth, self.height, self.lanes
        first, slices = column * shape.along - self.row.before, []
        for tap in range(shape.depth):
            index = layer * depth.stride - depth.before + tap * depth.dilation
            length = select((index >= 0) & (index < depth.length), height.length, 0)
            slices.append((origin + index * depth.x_stride + first * self._x.type.size, length.view(length.type.unsigned)))
        shared, top_row = max(0, shape.height - shape.down), top * shape.down - height.before
        volume = constant(shape.depth * shape.height * shape.width, FLOAT64)
        for at_edge in either((first < 0) | (first + self._reach > self.row.length) | (self.row.outputs < lanes)):
            kept, held = self._kept_bits(first) if at_edge else [], Var((self._padding,) * shared)
            for row in loop(top_row, top_row + shared) if shared else ():
                held.value = (*held.value[1:], self._fold_row(slices, row, first, kept))
            for number in loop(0, rows):
                row = top_row + number * shape.down
                new = [self._fold_row(slices, row + tap, first, kept) for tap in range(shared, shape.height)]
                window = (*held.value, *new)
                held.value = window[shape.down :]
                results = convert(self._fold.lower(self._merged(window), volume), self.out.type)
                position = out + number * self.row.outputs
                (self.out + position + self.walk.prefetch_results).prefetch()
                for whole in either(position + lanes <= stop, likely=True) if at_edge else (True,):
                    (self.out + position).store(results, None if whole else self.row.outputs)


def emit_stencil(task: Task, fold: Fold, access: Access, result: Element, shape: Shape) -> None:
    """Takes the same arguments as `emit_window`."""
    walker = _Walker(task, fold, access, result, shape)
    walk, layers, height, width = walker.walk, walker.depth.outputs, walker.height.outputs, walker.row.outputs
    first = task.index * walk.task_bands
    last, slice_number = minimum(first + walk.task_bands, walk.bands), first // walk.slice_bands
    stop = (last // walk.slice_bands * height + last % walk.slice_bands * walk.band_rows) * width
    place = Var((slice_number // layers, slice_number % layers, first % walk.slice_bands * walk.band_rows))
    for _ in loop(first, last):
        batch, layer, top = place.value
        rows, out = minimum(walk.band_rows, height - top), ((batch * layers + layer) * height + top) * width
        for start in loop(0, width, walker.lanes):
            column = clamp(width - walker.lanes, 0, start)  # the last vector is drawn back to end with the row
            walker.descend(batch * walk.batch_stride, layer, top, rows, column, out + column, stop)
        next_slice = select(layer + 1 < layers, (batch, layer + 1, 0), (batch + 1, 0, 0))
        place.value = select(top + rows < height, (batch, layer, top + rows), next_slice)
