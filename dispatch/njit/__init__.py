"""`reduce`, `combine`, `scan` and `rolling` inside a user's `@njit` function."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from dispatch.elementwise import combine
from dispatch.reduction import reduce
from dispatch.rolling import rolling
from dispatch.scans import scan


def _register(function: Callable[..., Any]) -> None:
    def implementation(*arguments: Any, **keywords: Any) -> Any:
        from dispatch.njit import calls  # only those who compile such a call pay for the import

        return calls.implementation(function, arguments, keywords)

    implementation.__name__ = function.__name__  # for Numba's messages
    overload(function, prefer_literal=True, strict=False)(implementation)


for _function in (reduce, combine, scan, rolling):
    _register(_function)
