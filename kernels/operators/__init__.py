"""The operators. Each is one record, from which every family's loops are built."""

from collections.abc import Callable
from functools import partial

from kernels.elements import Element
from kernels.operators.base import Monoid, Reducer, Run, State
from kernels.operators.custom import Custom
from kernels.operators.extremes import AbsMax, First, Last, Max, Min, MinMax
from kernels.operators.indices import ArgMax, ArgMin
from kernels.operators.products import FloatProduct, IntegerProduct
from kernels.operators.spreads import spread_of
from kernels.operators.sums import Count, Mean, NanMean, Sum

__all__ = ["OPERATORS", "Custom", "Monoid", "Reducer", "Run", "State", "reducer_for"]

OPERATORS: dict[str, Callable[[Element, bool], Reducer]] = {
    "sum": Sum,
    "prod": lambda element, skip_nan: (FloatProduct if element.is_float else IntegerProduct)(element, skip_nan),
    "min": Min,
    "max": Max,
    "minmax": MinMax,
    "absmax": AbsMax,
    "mean": lambda element, skip_nan: (NanMean if skip_nan else Mean)(element, skip_nan),
    "var": partial(spread_of, root=False),
    "std": partial(spread_of, root=True),
    "argmin": ArgMin,
    "argmax": ArgMax,
    "count": lambda element, _: Count(element),
    "first": First,
    "last": Last,
}


def reducer_for(name: str, element: Element, *, skip_nan: bool = False) -> Reducer:
    """The built-in operator `name` over `element`."""
    return OPERATORS[name](element, skip_nan and element.is_float)
