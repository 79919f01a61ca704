"""Which calls count as alike, so that a repeated one can skip its checks and planning."""

from types import FunctionType
from typing import Any

import numpy as np

from dispatch.arrays import as_array
from dispatch.foreign import is_dask
from dispatch.operators import Operator
from dispatch.selection import IN_FORCE
from kernels.jit.entry import Function, with_memo
from kernels.jit.functions import UserFunction
from kernels.jit.memo import repeatable

__all__ = ["remembered", "repeatable"]

_UNCHANGING = (np.dtype, np.ufunc, type)


def _identify(value: Any) -> tuple[Any, ...] | None:
    """A tuple that is equal only for arguments that no call can tell apart, or None."""
    if type(value) is FunctionType:
        return (UserFunction.of(value),)
    if type(value) is Operator:
        identity = () if value.identity is None else _identify(value.identity)
        return None if identity is None else (UserFunction.of(value.fn), bool(value.commutative), identity)
    if isinstance(value, _UNCHANGING):
        return type(value), value
    if type(value) in (float, int):
        return type(value), repr(value)  # as -0.0 == 0.0
    if isinstance(value, np.generic):
        return type(value), value.dtype, value.tobytes()
    return (UserFunction.of(value),) if callable(value) else None


def remembered(call: Function) -> Function:
    """Decorate a public call, so that what it returns through `repeatable` answers later calls like it.

    Its first argument is converted beforehand, so that tensors and lists gain too. The call gets that as it came if it
    is a tuple, a Dask array, passed by name, or a `dst` to write to.
    """
    first = call.__code__.co_varnames[0]

    def converting(x: Any, /, *others: Any, **options: Any) -> Any:
        if isinstance(x, tuple) or is_dask(x):
            return call(x, *others, **options)
        return public(as_array(x, first), *others, **options)

    public: Function = with_memo(call, call if first == "dst" else converting, IN_FORCE, _identify)
    return public
