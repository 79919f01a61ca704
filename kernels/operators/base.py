"""What an operator is to the loops that run it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from kernels.elements import Element
from kernels.vector import Operand, Value, Var, lanes_of, leaves

State = Any  # a Value or tuples of them: a scalar for one result, or a lane for each of several
Step = Callable[..., State]  # (state, elements, *given) -> state
Merge = Callable[[State, State], State]

ACCUMULATORS = 4


class Run(Protocol):
    """A stretch of the elements of one result, or of one result a lane, short enough to stay in the nearest cache.

    How the elements lie in memory is the run's business. An operator says only what to do with them.
    """

    @property
    def length(self) -> Value:
        """How many elements each result has here; at least 1."""

    @property
    def mixes_lanes(self) -> bool:
        """Whether all lanes of the elements given to a step belong to the same result."""

    @property
    def is_one_row(self) -> bool:
        """Whether there is a single result, so that a large state is cheap to fold."""

    def first(self) -> Any:
        """Each result's first element here."""

    def find(self, matches: Callable[[Any], Value]) -> Value:
        """If `is_one_row`: the offset of the first element that `matches`, as one must."""

    def position(self, offset: Value) -> Value:
        """The index, as `argmax` counts, of the element at the int64 `offset` in this run."""

    def fold(
        self,
        start: State,
        step: Step,
        merge: Merge,
        *,
        given: tuple[Value, ...] = (),
        then: Callable[[State], State] | None = None,
        offsets: Element | None = None,
        zero_is_neutral: bool = False,
        ordered: bool = False,
    ) -> State:
        """Pass over the elements, and give one state for each result.

        Any number of accumulators begin at the scalars `start`, take at most `Reducer.depth` steps, go through `then`
        and are merged. If `mixes_lanes`, `start` may be a vector of fewer lanes than the elements. A step must reach
        values that differ by result through `given`. With `offsets`, its last argument is the elements' offsets in the
        run, of that type. `zero_is_neutral` says that zero bits can fill a partial vector; `ordered`, that `merge` does
        not commute.
        """


@dataclass(frozen=True)
class Reducer(ABC):
    """An operator over one element type. Its `repr` names its code in the cache."""

    element: Any  # an Element; a tuple of them for a user's operator over several arrays
    skip_nan: bool = False

    depth: ClassVar[int] = 64  # the most steps that an accumulator takes before its run is merged into the total
    commutative: ClassVar[bool] = True
    cost: ClassVar[int] = 1  # time for a byte, against streaming it: dearer work is shared among threads sooner
    exact: ClassVar[bool] = False  # whether results are the same however the elements are grouped into runs
    idempotent: ClassVar[bool] = False  # whether a total merged with itself is unchanged
    positional: ClassVar[bool] = False  # whether it asks for positions
    ranks: ClassVar[bool] = False  # whether it compares elements through a `Ranking`
    of_nothing: ClassVar[float | None] = None  # the result for no elements, if there is one
    computes: ClassVar[bool] = False  # whether it does arithmetic, which a wider `dtype=` makes more exact
    takes_initial: ClassVar[bool] = False  # whether it has a `seed`
    takes_ddof: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # The cache's key covers this package's source alone, so code for a class from elsewhere is never reused.
        if not cls.__module__.startswith("kernels."):
            cls.__qualname__ += f"_{os.urandom(8).hex()}"

    @property
    @abstractmethod
    def result(self) -> Any:
        """The Element of what `finish` gives, or a tuple of them."""

    @property
    def may_be_slow(self) -> bool:
        """Whether a step is scalar code of any size and duration.

        Kernels then hold few copies of it and do no work twice, and tasks are short for the sake of Ctrl-C.
        """
        return False

    def lanes(self, *, mixed: bool) -> int:
        """How many elements a step should get; `mixed` as in `Run.mixes_lanes`."""
        return min(lanes_of(element) for element in leaves(self.element))

    @abstractmethod
    def identity(self) -> State:
        """The total of no elements, as scalars."""

    @abstractmethod
    def summarise(self, run: Run, total: State | None) -> State:
        """The total of a run alone. `total`, that of the runs before it if there were any, is only a hint."""

    @abstractmethod
    def merge(self, left: State, right: State) -> State:
        """The total of `left`'s elements followed by `right`'s."""

    @abstractmethod
    def finish(self, total: State, count: Value, ddof: Value) -> Any:
        """The result for `count` elements, skipped ones included. Both numbers are float64."""

    def seed(self, initial: Any) -> State:
        """The total that stands for `initial`, which has the type `result.computed` or `result`."""
        raise NotImplementedError

    @property
    def running(self) -> "Monoid":
        """What a scan keeps for each element. After its `depth` merges in a row, it goes back into a total."""
        raise NotImplementedError

    @property
    def shortcut(self) -> "Reducer | None":
        """The same totals with a cheaper `running`, whose `doubts` tell a scan when to do a block again."""
        return None

    def to_running(self, total: State) -> State:
        """A total as a state of `running`."""
        return total

    def from_running(self, state: State) -> State:
        """A state of `running` as a total."""
        return state

    def moved(self, total: State, distance: Operand) -> State:
        """`total` if its elements had come `distance` positions later."""
        return total

    def total_of(self, runs: Callable[[], Iterator[Run]], run_at: Callable[[Value], Run], before: State) -> State:
        """`before` merged with one result's consecutive runs. `run_at` finds a run again by its first position."""
        total = Var(before)
        for run in runs():
            total.value = self.merge(total.value, self.summarise(run, total.value))
        return total.value


@dataclass(frozen=True)
class Monoid(Reducer):
    """An operator whose totals are as cheap as its elements, so that scans and windows can keep one for each."""

    doubtful_bits: ClassVar[int] = -1

    @abstractmethod
    def lift(self, elements: Any) -> State:
        """Each element as a total."""

    @abstractmethod
    def lower(self, total: State) -> Any:
        """Each total as a result."""

    def summarise(self, run: Run, total: State | None) -> State:
        """One pass, merging each element in."""
        return run.fold(self.identity(), self.step, self.merge, ordered=not self.commutative)

    @property
    def running(self) -> "Monoid":
        return self

    @property
    def vectorises(self) -> bool:
        """Whether a merge of vectors costs about what a merge of scalars does, so that a scan can afford spare ones."""
        return True

    def doubts(self, state: State) -> Value | None:
        """Integers that have some of `doubtful_bits` in each lane that cannot be trusted, if there can be any."""
        return None

    def step(self, state: State, elements: Any) -> State:
        """`state` followed by `elements`."""
        return self.merge(state, self.lift(elements))

    def finish(self, total: State, count: Value, ddof: Value) -> Any:
        """`lower`, which needs neither number."""
        return self.lower(total)

    def seed(self, initial: Any) -> State:
        """`lift`, where results have the elements' type."""
        return self.lift(initial)
