"""Which calls count as alike, so that a repeated one can skip its checks and planning."""

from types import FunctionType
from typing import Any

import numpy as np

from dispatch.operators import Operator
from dispatch.selection import IN_FORCE
from kernels.jit.entry import Function, with_memo
from kernels.jit.functions import UserFunction
from kernels.jit.memo import repeatable

__all__ = ["remembered", "repeatable"]

_UNCHANGING = (np.dtype, np.ufunc, type)
_NUMBERS = (float, int, np.number, np.bool)


def _identify(value: Any) -> tuple[Any, ...] | None:
    """A tuple that is equal only for arguments that no call can tell apart, or None."""
    if type(value) is FunctionType:
        return (UserFunction.of(value),)
    if type(value) is Operator:
        identity = () if value.identity is None else _identify(value.identity)
        return None if identity is None else (UserFunction.of(value.fn), bool(value.commutative), identity)
    if isinstance(value, _UNCHANGING):
        return type(value), value
    if isinstance(value, _NUMBERS):
        return type(value), value.tobytes() if isinstance(value, np.generic) else repr(value)  # -0.0 is not 0.0
    return (UserFunction.of(value),) if callable(value) else None


def remembered(call: Function) -> Function:
    """Decorate a public call, so that what it returns through `repeatable` answers later calls like it."""
    return with_memo(call, IN_FORCE, _identify)
