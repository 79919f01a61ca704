"""Operators that give the index of an element."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from kernels.elements import ELEMENTS, INT64, Element
from kernels.operators.base import Reducer, Run, State
from kernels.operators.extremes import best_keys
from kernels.vector import Operand, Ranking, Value, Var, any_lane, constant, convert, is_nan, minimum, select, when
from kernels.vector.ranking import equals

NO_INDEX = int(INT64.highest)  # what argmin and argmax give where every element was skipped


@dataclass(frozen=True)
class ArgMax(Reducer):
    """The first index of the greatest element, or of NaN. A total is (tied key, index).

    A long row is read once for its best key, as fast as `max`, and the run that held it again for the index. Columns,
    and short rows of 32 bits or more, track the index as they go.
    """

    greatest: ClassVar[bool] = True
    depth: ClassVar[int] = 64  # keeps offsets within 8 bits down a column, and 16 along a row
    positional: ClassVar[bool] = True
    ranks: ClassVar[bool] = True
    exact: ClassVar[bool] = True

    @property
    def result(self) -> Element:
        return INT64

    @property
    def _ranking(self) -> Ranking:
        return Ranking(self.element, self.greatest, self.skip_nan)

    def identity(self) -> State:
        return self._ranking.worst(tied=True), constant(NO_INDEX)

    def _total(self, run: Run, best: Value, offset: Value) -> State:
        index = run.position(convert(offset, INT64))
        return best, select(best == self._ranking.worst(tied=True), NO_INDEX, index) if self.skip_nan else index

    def _best(self, run: Run) -> Value:
        return self._ranking.tied(self._ranking.decode(best_keys(run, self._ranking)[0]))

    def _locate(self, run: Run, best: Value) -> State:
        offsets, wanted = ELEMENTS[f"int{max(16, self.element.bits)}"], self._ranking.untied(best)

        def step(matches: Callable[..., Value], earliest: Value, elements: Value, *given: Value) -> Value:
            return select(matches(elements, *given[:-1]), minimum(earliest, given[-1]), earliest)

        def search(matches: Callable[..., Value], *given: Value) -> Value:
            if run.is_one_row:
                return run.find(lambda elements: matches(elements, *given))
            none = constant(offsets.highest, offsets)
            return run.fold(none, partial(step, matches), minimum, given=given, offsets=offsets)

        earliest = Var(search(equals, wanted))
        if self.element.is_float and not self.skip_nan:
            with when(any_lane(is_nan(wanted)), likely=False):
                earliest.value = select(is_nan(wanted), search(is_nan), earliest.value)
        return self._total(run, best, earliest.value)

    def _track(self, run: Run) -> State:
        """One pass that carries the offset along with the best so far."""
        ranking, offsets = self._ranking, self.element.signed
        directly = self.element.is_float and not self.element.is_narrow

        def step(holder: State, elements: Value, offset: Value) -> State:
            challenger = elements if directly else ranking.tied(elements)
            return select(ranking.beats(challenger, holder[0]), (challenger, offset), holder)

        def keyed(state: State) -> State:
            return ranking.tied(state[0]) if directly else state[0], state[1]

        worst = ranking.decode(ranking.worst()) if directly else ranking.worst(tied=True)
        return self._total(run, *run.fold((worst, constant(0, offsets)), step, self.merge, then=keyed, offsets=offsets))

    def summarise(self, run: Run, total: State | None) -> State:
        # Narrow lanes cannot count along a row, and narrow floats' keys cost more than a second pass.
        return self._locate(run, self._best(run)) if run.mixes_lanes and self.element.bits < 32 else self._track(run)

    def total_of(self, runs: Callable[[], Iterator[Run]], run_at: Callable[[Value], Run], before: State) -> State:
        """Reads only the winning run again, so sorted input costs no more than any other."""
        winner = Var(self.identity())
        for run in runs():
            winner.value = self.merge(winner.value, (self._best(run), run.position(constant(0))))
        total = Var(before)
        with when(self._wins(winner.value, before)):
            best, start = winner.value
            total.value = self.merge(before, self._locate(run_at(start), best))
        return total.value

    def _wins(self, challenger: State, holder: State) -> Value:
        earlier = (challenger[0] == holder[0]) & (challenger[1] < holder[1])
        return self._ranking.beats(challenger[0], holder[0]) | earlier

    def merge(self, left: State, right: State) -> State:
        return select(self._wins(right, left), right, left)

    def moved(self, total: State, distance: Operand) -> State:
        return total[0], select(total[1] == NO_INDEX, total[1], total[1] + distance)

    def finish(self, total: State, count: Value, ddof: Value) -> Value:
        return total[1]


@dataclass(frozen=True)
class ArgMin(ArgMax):
    """The first index of the least element, or of NaN."""

    greatest: ClassVar[bool] = False
