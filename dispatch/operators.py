"""The `op` argument: a name, a ufunc, or a user's function."""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from kernels.elements import FLOAT32
from kernels.jit.functions import UserFunction
from kernels.operators import Custom, Reducer, reducer_for

_UFUNC_NAMES: dict[Any, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.subtract: "subtract",
}


@dataclass(frozen=True)
class Operator:
    """A pure, associative scalar function `fn(left, right)`, compiled into the same kernels as the built-in operators.

    Operands keep their order unless `commutative` is true, which is faster. `identity` is the result for no elements.
    The function gets narrow floats as float32 and follows NumPy's error model, and each result is cast back to the
    input's type. Over a tuple of arrays it takes and returns tuples.

    >>> import math, numpy as np, dispatch
    >>> gcd = dispatch.Operator(math.gcd, identity=0, commutative=True)
    >>> dispatch.reduce(np.array([84, 36, 120]), gcd)
    np.int64(12)
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    identity: Any = None
    commutative: bool = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn={self.fn!r} is not a function")


OperatorLike = str | Operator | Callable[..., Any]


class Compiled(NamedTuple):
    """An Operator as it is at this call. Unlike the Operator, it is a safe key for a cache of plans."""

    function: UserFunction
    commutative: bool


def resolve(op: OperatorLike, names: Collection[str], *, functions: bool = True) -> str | Compiled:
    """`op` as one of `names`, or as a user's operator where the call takes `functions`."""
    if functions and isinstance(op, Operator):
        return Compiled(UserFunction.of(op.fn), bool(op.commutative))
    name = op if isinstance(op, str) else _UFUNC_NAMES.get(op) if isinstance(op, np.ufunc) else None
    if name is not None and name in names:
        return name
    if name is None and functions and callable(op):
        return Compiled(UserFunction.of(op), commutative=False)
    choices = ", ".join(names) + (", or an Operator" if functions else "")
    raise (TypeError if name is None else ValueError)(f"op={op!r} is not one of {choices}")


def label_of(op: str | Compiled) -> str:
    """How an error names a resolved `op`."""
    return repr(op) if isinstance(op, str) else op.function.name


def record_of(op: str | Compiled) -> Reducer:
    """The record for a resolved `op`, for the facts about it that hold on every element type."""
    return reducer_of(op, FLOAT32, skipna=False)


def keeps_order(op: str | Compiled) -> bool:
    """Whether the results of `op` depend on the order of the elements."""
    record = record_of(op)
    return record.positional or not record.commutative


def reducer_of(op: str | Compiled, element: Any, *, skipna: bool) -> Reducer:
    """The kernels' record for a resolved `op` over an Element, or over a tuple of them for a user's operator."""
    if isinstance(op, Compiled):
        return Custom(element, skipna, function=op.function, commutative=op.commutative)
    if isinstance(element, tuple):
        raise TypeError(f"x is a tuple of arrays, which needs an Operator, not op={op!r}")
    return reducer_for(op, element, skip_nan=skipna)
