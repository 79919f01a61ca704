"""`reduce`, `combine`, `scan` and `rolling` inside a user's `@njit` function."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from dispatch.elementwise import combine
from dispatch.reduction import reduce
from dispatch.rolling import rolling
from dispatch.scans import scan
from kernels.jit.backend import rewrites
from kernels.jit.fingerprint import leads_to

_CALLS = (reduce, combine, scan, rolling)
# Inlined, a call often lets Numba drop the atomic reference counts on its arguments, which cost 12 ns an array. The
# caller's `fastmath` would be inherited, and with it the checks for NaN could go.
_OPTIONS = {"forceinline": True, "fastmath": False}


def _register(function: Callable[..., Any]) -> None:
    def implementation(*arguments: Any, **keywords: Any) -> Any:
        from dispatch.njit import calls  # only those who compile such a call pay for the import

        return calls.implementation(function, arguments, keywords)

    implementation.__name__ = function.__name__  # for Numba's messages
    overload(function, jit_options=_OPTIONS, prefer_literal=True, strict=False)(implementation)


def _guards_for(function: Callable[..., Any]) -> Any:
    """Only the functions that make one of the calls, however indirectly, and the calls themselves, are guarded."""
    if function.__module__ != f"{__name__}.calls" and not leads_to(function, _CALLS):
        return None
    from kernels.njit import guards

    return guards


for _function in _CALLS:
    _register(_function)
rewrites.guard_functions(_guards_for)
