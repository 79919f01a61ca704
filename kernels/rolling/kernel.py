"""The rolling kernel: van Herk's and Gil and Werman's method, on two levels.

The axis is cut into blocks as long as the window, so each window is the end of one block and the start of the next.
Blocks are cut into short chunks. A window is then the end of a leaving chunk, some whole chunks, and the start of an
entering one: a backward pass gives the first part, totals give the second, and a forward pass gives the third.
Nothing is ever subtracted, and no value outside a window enters its result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernels.elements import FLOAT64, UINT8, Element
from kernels.jit.routine import Task
from kernels.operators import State
from kernels.rolling.geometry import HEAD, Geometry
from kernels.rolling.statistics import Counts, Statistic
from kernels.rolling.tiles import Across, Along, Tiles
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    ceil_divide,
    constant,
    convert,
    each,
    either,
    iota,
    is_nan,
    lanes_of,
    leaves,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    spread,
    stack,
    when,
)
from kernels.window.rows import own_scratch


def _bytes(value: Value) -> int:
    return value.lanes * value.type.size


class _Records:
    """An array of states that are shaped like `like`, on the stack if `start` is a count."""

    def __init__(self, start: Pointer | int, like: State) -> None:
        self._like, self._size = like, sum(map(_bytes, leaves(like)))
        self._start = stack(UINT8, start * self._size) if isinstance(start, int) else start

    def _fields(self, index: Operand) -> Callable[[Value], Pointer]:
        record, offset = self._start.plus_bytes(index * self._size), 0

        def next_field(like: Value) -> Pointer:
            nonlocal offset
            offset += _bytes(like)
            return record.plus_bytes(offset - _bytes(like)).view(like.type)

        return next_field

    def __getitem__(self, index: Operand) -> State:
        field = self._fields(index)
        return each(lambda like: field(like).load(like.lanes), self._like)

    def __setitem__(self, index: Operand, state: State) -> None:
        field = self._fields(index)
        each(lambda like, value: field(like).store(value.spread(like.lanes)), self._like, state)


@dataclass(frozen=True, eq=False)
class _Column:
    """One vector from each row of a tile."""

    start: Pointer
    pitch: Value

    def __getitem__(self, row: Operand) -> Value:
        return (self.start + row * self.pitch).load(lanes_of(self.start.type))

    def __setitem__(self, row: Operand, value: Value) -> None:
        (self.start + row * self.pitch).store(value)


class _Chunks:
    """The passes over one chunk. States and totals are tuples, which end in a count if values are `counted`."""

    def __init__(self, statistic: Statistic, geometry: Geometry, ddof: Value, counted: bool) -> None:
        self.statistic, self.counted = statistic, counted
        work = self._work = statistic.work
        lanes = self._lanes = lanes_of(work)
        self.no_total = spread((statistic.reducer.identity(), *[constant(0, FLOAT64)] * counted), lanes)
        self._empty = spread((statistic.empty(), *[constant(0, work)] * counted), lanes)
        self._suffixes = _Records(statistic.chunk, self._empty)
        self._min_count, self._ddof = convert(geometry.min_count, FLOAT64), convert(ddof, work)
        # Where no value is missing, counts follow from positions, and what would be divided for is looked up.
        window = self._window = convert(geometry.window, work)
        self._per_freedom = 1 / maximum(window - self._ddof, 0)
        taken = convert(iota(statistic.chunk) + 1, work)
        self._shares, self._left_shares, self._balances = (stack(work, statistic.chunk) for _ in range(3))
        self._shares.store(1 / taken)
        self._left_shares.store(1 / (window - taken))
        self._balances.store((window - taken) * taken / window)

    def lift(self, values: Value) -> Value:
        """Values as tiles hold them: lifted, unless NaNs are still to be found."""
        return values if self.counted else self.statistic.lift(values)

    def merge(self, left: State, right: State) -> State:
        """Two totals as one. Only `left` keeps all its precision, so the one that is still growing goes there."""
        return self.statistic.reducer.merge(left[0], right[0]), *([left[1] + right[1]] if self.counted else [])

    def _add(self, state: State, held: Value, share: Value, earlier: Value | None = None) -> State:
        if not self.counted:
            return (self.statistic.add(state[0], held, share),)
        missing, count = is_nan(held), state[1] + 1
        share = 1 / (count if earlier is None else count + earlier)
        added = self.statistic.add_unless(missing, state[0], self.statistic.lift(held), share)
        return added, state[1] + select(missing, constant(0, self._work), 1)

    def total(self, state: State, length: Value) -> State:
        """The state of a whole chunk as a total."""
        count = convert(state[1] if self.counted else length, FLOAT64).spread(self._lanes)
        return self.statistic.total(state[0], count), *[count] * self.counted

    def summarise(self, entering: _Column, length: Value) -> State:
        """The state of a chunk that has no results."""
        state = Var(self._empty)
        for row in loop(0, length):
            state.value = self._add(state.value, entering[row], self._shares[row])
        return state.value

    def slide(self, leaving: _Column, entering: _Column, results: _Column, length: Value, middle: State) -> State:
        """Give the results of a chunk and return its state. `middle` is the total that its windows share, or None."""
        statistic, between, needed = self.statistic, None, self._min_count
        if middle is not None and self.counted:
            between, needed = convert(middle[1], self._work), needed - middle[1]
        needed = convert(needed, self._work)

        def settled(state: State) -> State:
            return state if middle is None else (statistic.settle(state[0], middle[0]), *state[1:])

        state = Var(self._empty)
        if middle is not None:
            state.value = statistic.resume(middle[0]), *self._empty[1:]
        self._suffixes[length - 1] = settled(state.value)
        for row in loop(length - 2, -1, -1):
            state.value = self._add(state.value, leaving[row + 1], self._left_shares[row], between)
            self._suffixes[row] = settled(state.value)

        state.value = self._empty
        for row in loop(0, length):
            left, right = self._suffixes[row], self._add(state.value, entering[row], self._shares[row])
            state.value = right
            if not self.counted:
                counts = Counts(self._window, self._balances[row], self._per_freedom)
                results[row] = statistic.finish(left[0], right[0], counts)
                continue
            earlier = left[1] if between is None else left[1] + between
            count = earlier + right[1]
            counts = Counts(count, earlier * right[1] / count, 1 / maximum(count - self._ddof, 0))
            results[row] = select(left[1] + right[1] < needed, np.nan, statistic.finish(left[0], right[0], counts))
        return state.value


class _Sweep:
    """One pass along a group of segments, tile by tile. A tile holds whole blocks, or whole chunks of one block."""

    def __init__(self, chunks: _Chunks, tiles: Tiles, scratch: Pointer, unit: Value) -> None:
        self._chunks, self._tiles, self._geometry = chunks, tiles, tiles.geometry
        self._width, self._rows = tiles.open(unit)
        room = self._geometry.tile_vectors * tiles.lanes
        self._inputs = scratch.view(chunks.lift(constant(0, scratch.type)).type)
        self._results = scratch + 2 * room
        # For each column: the total of this block so far; then, for each chunk, its own total once it has entered,
        # and until then that of the chunks which follow it in the block before.
        self._totals = _Records(scratch + 3 * room, chunks.no_total)

    def run(self) -> None:
        """Emit the pass. A long window starts one block early, to gather that block's totals."""
        geometry, chunk = self._geometry, self._chunks.statistic.chunk
        window, tile_rows = geometry.window, geometry.tile_rows
        is_long, fits = window > chunk, window <= tile_rows
        lag, whole_blocks = minimum(window, tile_rows), tile_rows // window * window
        position, place = Var(select(is_long, -window, 0)), Var(0)
        for column in loop(0, self._width):
            self._totals[column] = self._chunks.no_total
        with repeat() as leave_if:
            first = position.value
            leave_if(first >= self._rows)
            early = first < 0
            most = select(fits & ~early, whole_blocks, minimum(tile_rows, window - place.value))
            rows = minimum(most, self._rows - first)
            entering = self._inputs + lag * self._width * self._tiles.lanes
            is_joined = ~is_long & (first == 0)  # the leaving rows and the entering ones are read as one
            for part in loop(select(is_joined | ~(early | fits), 0, 1), select(is_joined, 1, 2)):
                tile = Pointer.at(select(part == 0, self._inputs.address, entering.address), entering.type)
                start, count = select(
                    part == 0, (first - window, select(is_joined, window + rows, most)), (first, rows)
                )
                self._tiles.load(tile, start + geometry.ahead, count)
            for long in either(is_long):
                if long:
                    self._long_windows(entering, rows, place, early)
                else:
                    self._short_windows(entering, rows)
            with when(~early):
                self._tiles.store(self._results, first, rows)
            position.value = first + rows
            with when(fits & (position.value < self._rows)):
                self._keep_last_block(rows)

    def _keep_last_block(self, rows: Value) -> None:
        """It leaves in the next tile, and is cheaper to move than to read again."""
        lanes = self._tiles.lanes
        block = self._inputs + rows * self._width * lanes
        for index in loop(0, self._geometry.window * self._width * lanes, lanes):
            (self._inputs + index).store((block + index).load(lanes))

    def _columns(self, entering: Pointer, row: Value, column: Value) -> list[_Column]:
        pitch = self._width * self._tiles.lanes
        offset = row * pitch + column * self._tiles.lanes
        return [_Column(tile + offset, pitch) for tile in (self._inputs, entering, self._results)]

    def _short_windows(self, entering: Pointer, rows: Value) -> None:
        window = self._geometry.window
        for column in loop(0, self._width):
            for row in loop(0, rows, window):
                leaving, new, results = self._columns(entering, row, column)
                self._chunks.slide(leaving, new, results, window, None)

    def _long_windows(self, entering: Pointer, rows: Value, place: Var[int], early: Value) -> None:
        chunks, totals, window, done = self._chunks, self._totals, self._geometry.window, Var(0)
        with repeat() as leave_if:
            leave_if(done.value >= rows)
            length = minimum(chunks.statistic.chunk, window - place.value)
            records = (place.value // chunks.statistic.chunk + 1) * self._width
            for column in loop(0, self._width):
                leaving, new, results = self._columns(entering, done.value, column)
                own = Var(chunks.no_total)
                for is_early in either(early):
                    if is_early:
                        own.value = chunks.total(chunks.summarise(new, length), length)
                    else:
                        middle = chunks.merge(totals[records + column], totals[column])
                        own.value = chunks.total(chunks.slide(leaving, new, results, length, middle), length)
                        totals[column] = chunks.merge(totals[column], own.value)
                totals[records + column] = own.value
            done.value += length
            place.value += length
            with when(place.value == window):
                place.value = 0
                self._close_block()

    def _close_block(self) -> None:
        chunks, totals = self._chunks, self._totals
        for column in loop(0, self._width):
            following = Var(chunks.no_total)
            for number in loop(ceil_divide(self._geometry.window, chunks.statistic.chunk), 0, -1):
                own = totals[number * self._width + column]
                totals[number * self._width + column] = following.value
                following.value = chunks.merge(following.value, own)
            totals[column] = chunks.no_total


def emit_rolling(task: Task, statistic: Statistic, access: Access, result: Element, along: bool, counted: bool) -> None:
    """Arguments: x, the C-ordered result, scratch (see `own_scratch`), `make_plan`'s plan, and ddof as a float."""
    x, out, shared, plan, ddof = task.pointer(), task.pointer(result), task.pointer(), task.pointer(), task.real()
    geometry = Geometry(*(plan[field] for field in range(HEAD)))
    spare = own_scratch(shared, task.worker, geometry.scratch_bytes).view(statistic.work)
    chunks = _Chunks(statistic, geometry, ddof, counted)
    line = Line(x, access, geometry.column_stride)
    tiles = (Along if along else Across)(line, out, geometry, plan + HEAD, spare, chunks.lift)
    first = task.index * geometry.task_units
    for unit in loop(first, minimum(first + geometry.task_units, geometry.units), tiles.together):
        _Sweep(chunks, tiles, spare + 2 * geometry.tile_vectors * tiles.lanes, unit).run()
