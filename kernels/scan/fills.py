"""A forward fill, at half the cost of the general `Last`."""

from dataclasses import dataclass

import numpy as np

from kernels.operators import Reducer
from kernels.operators.extremes import Last
from kernels.vector import Value, constant, is_nan, select


@dataclass(frozen=True)
class _Fill(Last):
    """The last float that is not NaN. NaN itself says that there is none, so a total needs no flag."""

    def identity(self) -> Value:
        return constant(np.nan, self.element)

    def lift(self, elements: Value) -> Value:
        return elements

    def merge(self, left: Value, right: Value) -> Value:
        return select(is_nan(right), left, right)

    def lower(self, total: Value) -> Value:
        return total


def for_scanning(reducer: Reducer) -> Reducer:
    """`reducer`, or one that scans to the same results for less."""
    fills = type(reducer) is Last and reducer.skip_nan and reducer.element.is_float
    return _Fill(reducer.element, skip_nan=True) if fills else reducer
