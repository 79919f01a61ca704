"""The window kernel. It runs a program, so one compiled kernel serves every rank and geometry."""

from collections.abc import Sequence

from kernels.elements import FLOAT64, INT64, Element
from kernels.jit.routine import Task
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    concatenate,
    convert,
    either,
    give,
    lanes_of,
    loop,
    merge_all,
    minimum,
    select,
    shuffle,
    when,
)
from kernels.window.folds import Fold
from kernels.window.modes import PADDING, cell_offset
from kernels.window.program import (
    MODES,
    MOST_TAPS,
    PASS_KINDS,
    RUNNING,
    STORED_TAPS,
    Axis,
    Head,
    Pass,
    ResultRow,
    read_record,
)
from kernels.window.rows import ROWS_AHEAD, Loader, clamp, cover, is_stopped, own_scratch


class _Tile:
    """One worker's tile, on its way from x to the result."""

    def __init__(self, fold: Fold, program: Pointer, shared: Pointer, worker: Value, fill: Value, polls: bool) -> None:
        self._polls = polls
        self._program, self._fold, self.head = program, fold, read_record(Head, program)
        head, padding = self.head, fold.padding(fill)
        self._axes = program + len(Head._fields)
        self._passes = self._axes + head.axes * len(Axis._fields)
        self._result_rows = self._passes + head.passes * len(Pass._fields)
        scratch = own_scratch(shared, worker, head.scratch_bytes).view(padding[0].type)
        self._lanes = lanes_of(scratch.type)
        self._loader = Loader(self._lanes, fold.lift, padding, self._poll)
        self._planes = [scratch + plane * head.plane_size for plane in range(fold.planes)]
        self._row_offsets = (scratch + fold.planes * head.plane_size).view(INT64)
        self._repeats = self._row_offsets + head.table_size  # where in a row of x each element of its padding is

    def _poll(self) -> None:
        if self._polls:
            with when(is_stopped(self._program), likely=False):
                give(0)

    def locate(self, number: Value) -> tuple[Value, Value, Value]:
        """List where a tile's rows are in x. Gives their number, its first cell along them, and its first result."""
        head, offsets = self.head, self._row_offsets
        rest, rows, first_cell, first_result = Var(number), Var(1), Var(0), Var(0)
        offsets[0] = 0
        for index in loop(head.axes - 1, -1, -1):
            axis = read_record(Axis, self._axes, index)
            output = minimum(rest.value % axis.tiles * axis.outputs, axis.last)
            rest.value //= axis.tiles
            first_result.value += output * axis.result_step
            start = output * axis.stride - axis.before
            for along_rows in either(index == head.axes - 1):
                if along_rows:
                    first_cell.value = start
                    continue
                for cell in loop(axis.extent - 1, -1, -1):  # backwards, as the list grows in place
                    outer = cell_offset(start + cell, axis, head.mode)
                    for row in loop(0, rows.value):
                        inner = offsets[row]
                        padded = (inner == PADDING) | (outer == PADDING)
                        offsets[cell * rows.value + row] = select(padded, PADDING, inner + outer)
                rows.value *= axis.extent
        return rows.value, first_cell.value, first_result.value

    def load(self, x: Line, rows: Value, first_cell: Value) -> None:
        """Lift the cells, padding included."""
        head, loader, axis = self.head, self._loader, read_record(Axis, self._axes, self.head.axes - 1)
        low = clamp(-first_cell, 0, axis.extent)
        high = clamp(axis.length - first_cell, low, axis.extent)
        margins = select(head.mode == MODES.index("constant"), 0, low + axis.extent - high)
        for margin in loop(0, margins):
            cell = margin + select(margin < low, 0, high - low)
            self._poll()
            offset = cell_offset(first_cell + cell, axis, head.mode)
            for index in loop(0, head.unit):
                self._repeats[margin * head.unit + index] = offset + index * head.lane_stride
        for row in loop(0, rows):
            offset, planes = self._row_offsets[row], [plane + row * head.pitch for plane in self._planes]
            start, stop = select(offset == PADDING, (0, 0), (low * head.unit, high * head.unit))
            line, later = x.plus_bytes(offset), self._row_offsets[minimum(row + ROWS_AHEAD, rows - 1)]
            ahead = select(later == PADDING, 0, later - offset)
            loader.padded_copy(planes, line + first_cell * head.unit, start, stop, axis.extent * head.unit, ahead)
            with when(margins > 0):
                for first, last, skipped in ((0, start, 0), (start, margins * head.unit, stop - start)):
                    for index in loop(first, last):
                        loader.copy_one(planes, index + skipped, line.plus_bytes(self._repeats[index]))

    def _merged(self, taps: Sequence[Pointer], index: Operand) -> Value:
        self._poll()
        return merge_all([(tap + index).load(self._lanes) for tap in taps], self._fold.merge)

    def _picked(self, taps: Sequence[Pointer], index: Value, step: int | None, given_step: Value) -> Value:
        lanes = self._lanes
        if step == 1:
            return self._merged(taps, index)
        if step == 2:
            halves = [self._merged(taps, 2 * index + half) for half in (0, lanes)]
            return shuffle(range(0, 2 * lanes, 2), concatenate(halves))
        (tap,) = taps
        return (Line(tap, Access(tap.type, step), given_step * tap.type.size) + index).load(lanes)

    def fold(self) -> None:
        """Make the passes. Each may write up to a vector past the end of a row."""
        for number in loop(0, self.head.passes):
            step = read_record(Pass, self._passes, number)
            for plane_number in loop(0, self._fold.planes):
                plane = self._planes[0] + plane_number * self.head.plane_size
                for kind, (tap_count, lane_step) in enumerate(PASS_KINDS):
                    with when(step.kind == kind):
                        self._make_pass(plane, step, step[-MOST_TAPS:][:tap_count], lane_step)
                if self._fold.subtracts:
                    with when(step.kind == RUNNING):
                        self._make_pass(plane, step, (step.tap_0, step.tap_1), 1, less=step.tap_2)

    def _make_pass(
        self, plane: Pointer, step: Pass, taps: Sequence[Value], lane_step: int | None, less: Value | None = None
    ) -> None:
        for sheet in loop(0, step.sheets):
            for row in loop(0, step.rows) if lane_step == 1 else (0,):
                source = plane + (sheet * step.source_sheet + row * step.source_row)
                destination = plane + (step.destination + sheet * step.destination_sheet + row * step.destination_row)
                sources = [source + tap for tap in taps]
                if lane_step is None:
                    for index in loop(0, step.length):
                        destination[index] = sources[0][index * step.lane_step]
                    continue
                for index in loop(0, step.length, self._lanes):
                    merged = self._picked(sources, index, lane_step, step.lane_step)
                    if less is not None:
                        merged -= (source + (less + index)).load(self._lanes)
                    (destination + index).store(merged)

    def store(self, out: Pointer) -> None:
        """Make the last pass, and write the results."""
        head = self.head
        volume = convert(head.volume, FLOAT64)
        for tap_count in range(1, STORED_TAPS + 1):
            with when(head.result_taps == tap_count):
                for number in loop(0, head.result_rows):
                    row, taps = read_record(ResultRow, self._result_rows, number), head[-STORED_TAPS:][:tap_count]
                    sources = [[plane + (row.source + tap) for tap in taps] for plane in self._planes]
                    later = read_record(
                        ResultRow, self._result_rows, minimum(number + ROWS_AHEAD, head.result_rows - 1)
                    )
                    for index, partial in cover(head.result_length, self._lanes):
                        Line(out + later.destination + index, Access(out.type)).prefetch(self._lanes, 0)
                        results = self._fold.lower([self._merged(plane, index) for plane in sources], volume)
                        (out + row.destination + index).store(convert(results, out.type), partial)

    def weave(self, out: Pointer, woven: int) -> None:
        """Write the results of each `woven` rows in turns. No row is shorter than a vector."""
        head, lanes = self.head, self._lanes
        for number in loop(0, head.result_rows, woven):
            rows = [read_record(ResultRow, self._result_rows, number + row) for row in range(woven)]
            for start in loop(0, head.result_length, lanes):
                index = minimum(start, head.result_length - lanes)
                planes = [
                    concatenate([self._merged([plane + (row.source + head.tap_0)], index) for row in rows])
                    for plane in self._planes
                ]
                for first in range(0, woven * lanes, lanes):
                    order = [place % woven * lanes + place // woven for place in range(first, first + lanes)]
                    results = self._fold.lower(
                        [shuffle(order, plane) for plane in planes], convert(head.volume, FLOAT64)
                    )
                    (out + (rows[0].destination + index * woven + first)).store(convert(results, out.type))


def emit_window(task: Task, fold: Fold, access: Access, result: Element, woven: int, polls: bool) -> None:
    """Arguments: x, the result, scratch (see `own_scratch`), the program, and the fill as an array of x's type.

    For huge tiles, it `polls` at every step whether it `is_stopped`.
    """
    x, out, shared, program = task.pointer(), task.pointer(result), task.pointer(), task.pointer()
    tile = _Tile(fold, program, shared, task.worker, task.pointer(access.element).load(), polls)
    head = tile.head
    first = task.index * head.task_tiles
    for number in loop(first, minimum(first + head.task_tiles, head.tiles)):
        rows, first_cell, first_result = tile.locate(number)
        tile.load(Line(x, access, head.lane_stride), rows, first_cell)
        tile.fold()
        if woven > 1:
            tile.weave(out + first_result, woven)
        else:
            tile.store(out + first_result)
