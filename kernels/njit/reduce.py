"""`reduce`, as code in a user's function."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from kernels.elements import FLOAT64, INT64
from kernels.jit.intrinsics import ArrayValue, Site, words
from kernels.jit.routine import Routine, Task
from kernels.njit import planners
from kernels.njit.arrays import degrees_of_freedom, exactly, on_stack, produce, whole_number
from kernels.njit.planners import ANY, SETTLE
from kernels.njit.plans import Kernels, parcel_of, plan_for
from kernels.operators import Reducer
from kernels.reduce.choice import main_routine, settling_routine, traits_of, whole_routine
from kernels.reduce.plan import ALONG, BUNDLES, LONGEST_CELL, piece_length
from kernels.reduce.runs import RowRun, row_total
from kernels.reduce.source import Source
from kernels.reduce.totals import Outcome
from kernels.vector import (
    Access,
    Pointer,
    Value,
    Var,
    constant,
    convert,
    each,
    either,
    leaves,
    loop,
    maximum,
    minimum,
    stack,
    when,
)
from kernels.vector.context import target
from kernels.vector.flow import call


def _longest_short(reducer: Reducer) -> int:
    return min(8, reducer.depth) * reducer.lanes(mixed=True)


def _reduce_short(task: Task, reducer: Reducer) -> None:
    """`reduce_whole` without its outer loops. Its three registers hold x, the length and room for the results."""
    row = Source(Access(reducer.element)).cursor([task.remaining().view(reducer.element)], [0])
    results = Pointer.at(task.worker, INT64)
    length = maximum(minimum(task.index, _longest_short(reducer)), 1)  # tells the optimiser the bounds
    if type(reducer).total_of is Reducer.total_of:  # which would only merge this one run with the identity
        total = reducer.summarise(RowRun(row, length, reducer.lanes(mixed=True)), reducer.identity())
    else:
        total = row_total(reducer, row, length)
    finished = reducer.finish(total, convert(length, FLOAT64), constant(0, FLOAT64))
    for index, result in enumerate(leaves(finished)):
        (results + index).view(result.type).store(result)


@dataclass(frozen=True)
class Reduction:
    """What is known of a call when it is compiled."""

    op: str
    source: Source
    outcome: Outcome
    keepdims: bool
    of_nothing: float | None  # the result for no elements and no `initial`, if there is one
    takes_ddof: bool
    has_ddof: bool  # unless it is a literal 0
    known_axis: int | None  # if there is one axis, and it is a literal

    def emit(self, site: Site, x: ArrayValue, axis: Any, initial: Value | None, ddof: Value, out: Any) -> Any:
        """The call. `axis` is None, a Value or a tuple of them."""
        reducer, rank = self.outcome.reducer, len(x.shape)
        axes: list[Any] = [*range(rank)] if axis is None else [whole_number(site, each) for each in leaves(axis)]
        ends, may_fail = self.op in ("first", "last"), reducer.positional and reducer.skip_nan
        freedom = degrees_of_freedom(site, ddof, used=self.takes_ddof)
        plain = self.outcome == Outcome(reducer, reducer.result) and not self.source.widened and out is None
        in_order = x.layout == "C" or (x.layout == "F" and not reducer.positional)
        whole = (axis is None or rank == len(axes) == 1) and not self.keepdims
        if plain and in_order and whole and not (ends or may_fail or (self.takes_ddof and self.has_ddof)):
            if axis is not None:
                site.refuse_if((axes[0] != 0) & (axes[0] != -1))
            return self._whole(site, x)

        seeds = [] if initial is None else [exactly(site, initial, reducer.result)]
        takes_empty = bool(seeds) or self.of_nothing is not None
        options = (self.keepdims, takes_empty, self.op == "last", ends and not reducer.skip_nan)
        traits, result_rank = (
            traits_of(reducer, x.start.type.size, target())._replace(most_channels=1),
            rank if self.keepdims else rank - len(axes),
        )
        given = (x.shape, x.strides, axes, options)
        plan = plan_for(site, planners.reduction, given, traits, self._kernels(x, len(axes)), result_rank)

        def fill(*results: Pointer) -> Value:
            if takes_empty:
                with when(plan.head.tasks == 0, likely=False):
                    value = seeds[0] if seeds else constant(self.of_nothing or 0, reducer.result)
                    for index in loop(0, ArrayValue(results[0], plan.shape, [], "A").size):
                        results[0][index] = convert(value, results[0].type)
            start, addresses = x.start.plus_bytes(plan.head.offset), list(map(on_stack, seeds))
            return plan.run(lambda partials: (plan.table, partials, freedom, start, *results, *addresses))

        return produce(site, plan, x, self.outcome.result, out, fill, may_fail=may_fail)

    def _whole(self, site: Site, x: ArrayValue) -> Any:
        """A contiguous array, which needs no plan."""
        reducer, size, item_bytes = self.outcome.reducer, x.size, x.start.type.size
        if self.of_nothing is None:
            site.refuse_if(size == 0)
        routines = (Routine(_reduce_short, target(), (reducer,)), whole_routine(reducer, target()))
        code, room = site.addresses([*map(parcel_of, routines), planners.compiled_piece_length()]), stack(INT64, 2)
        for short in either((size > 0) & (size <= _longest_short(reducer))):
            if short:
                call(code[0], x.start.address, size, room.address)
                continue
            piece = Var(piece_length(0, item_bytes))
            with when(size > piece.value):
                piece.value = call(code[2], size, item_bytes, 1)
            call(code[1], words(x.start, size, piece.value, room, 0, 0).address, 0, 0)
        places = iter(range(2))
        return each(lambda element: (room + next(places)).view(element).load(), reducer.result)

    def _kernels(self, x: ArrayValue, axes: int) -> Kernels:
        """Enough kernels for every plan that this call can get. Each takes time to compile, so there are no more."""
        element, rank = x.start.type, len(x.shape)
        outermost = {"C": (0, -rank), "F": (rank - 1, -1), "A": ()}[x.layout]
        forms = [(ALONG, False, step) for step in (1, None)]
        if axes < rank:
            forms += product([1], (False, True), (1, None))
        if axes < rank and self.known_axis not in outermost:
            forms += product(range(2, LONGEST_CELL + 1), (False, True), [1])
            forms += product([BUNDLES], (False, True), (1, None) if x.layout == "A" or self.op == "last" else [1])
        kernels: dict[tuple[int, int, int], Routine] = {}
        for cell, one_run, step in forms:
            source = Source(Access(element, step), widened=self.source.widened)
            label = (cell, one_run, element.size if step else ANY)
            kernels[label] = main_routine(source, self.outcome, cell, one_run, target())
        for cell in (ALONG, 1) if axes < rank else (ALONG,):
            kernels[SETTLE, cell != ALONG, ANY] = settling_routine(self.source, self.outcome, cell, target())
        return kernels
