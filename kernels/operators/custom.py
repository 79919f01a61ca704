"""A user's function as an operator."""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, ClassVar

import numpy as np

from kernels.elements import ELEMENTS
from kernels.jit.functions import UserFunction
from kernels.operators.base import Monoid, State
from kernels.vector import (
    Var,
    any_lane,
    constant,
    convert,
    each,
    either,
    first_set,
    is_nan,
    lanes_of,
    leaves,
    select,
    spread,
    when,
    width,
)


@dataclass(frozen=True)
class Custom(Monoid):
    """A total is (values, presence). Presence stands in for an identity, so the function never has to have one.

    The function is applied to all lanes at once. Where a side is absent, it is given a pair that is present in some
    other lane, and its answer there is dropped: it never sees filler. A function that is straight code, with no way to
    raise or to loop, cannot tell, and so is spared that search.
    """

    function: UserFunction = field(kw_only=True)
    commutative: bool = field(kw_only=True, default=False)  # type: ignore[misc]

    depth: ClassVar[int] = 1 << 12
    cost: ClassVar[int] = 2
    takes_initial: ClassVar[bool] = True

    @property
    def result(self) -> Any:
        return self.element

    @property
    def _working(self) -> Any:
        return each(lambda element: element.computed, self.element)

    @property
    def _presence(self) -> Any:
        return ELEMENTS[f"int{max(element.bits for element in leaves(self._working))}"]

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return not any(element.is_float for element in leaves(self.element))

    @property
    def vectorises(self) -> bool:
        working = self._working
        return self.function.is_straight(working, working, returns=working, lanes=self.lanes(mixed=True))

    @property
    def may_be_slow(self) -> bool:
        return not self.vectorises

    def lanes(self, *, mixed: bool) -> int:
        return lanes_of(self._presence)

    def identity(self) -> State:
        nothing = each(lambda element: constant(np.nan if element.is_float else 0, element), self._working)
        return nothing, constant(0, self._presence)

    def lift(self, elements: Any) -> State:
        values = each(convert, elements, self._working)
        presence = constant(-1, self._presence, width(values))
        return values, select(reduce(or_, map(is_nan, leaves(values))), 0, presence) if self.skip_nan else presence

    def apply(self, left: Any, right: Any) -> Any:
        """The function on values that are all present, as they are in a total."""
        return self.function(left, right, returns=self._working)

    def merge(self, left: State, right: State) -> State:
        left, right = spread((left, right), width((left, right)))
        both = (left[1] & right[1]) < 0
        either_side = select(left[1] < 0, left[0], right[0])
        if self.vectorises:
            return select(both, self.apply(left[0], right[0]), either_side), left[1] | right[1]
        merged = Var(either_side)
        for everywhere in either(~any_lane(~both), likely=True):
            if everywhere:
                merged.value = self.apply(left[0], right[0])
            elif both.lanes > 1:
                with when(any_lane(both)):
                    lane = first_set(both)
                    pairs = (left[0], right[0])
                    answer = self.apply(*select(both, pairs, each(lambda value, lane=lane: value[lane], pairs)))
                    merged.value = select(both, answer, merged.value)
        return merged.value, left[1] | right[1]

    def lower(self, total: State) -> Any:
        return each(convert, total[0], self.element)
