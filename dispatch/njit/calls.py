"""What Numba compiles for each call.

Each call is first rehearsed in Python on empty arrays, which compiles nothing and makes every check that depends on
types and literals alone.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numba import TypingError, types

from dispatch.njit.arguments import Arguments
from dispatch.njit.refusals import Refusal, describe
from dispatch.operands import checked_ddof, typed
from dispatch.scans import implied_initial, typed_for_scan
from dispatch.selection import AT_IMPORT
from kernels.jit import store
from kernels.jit.intrinsics import ELEMENT_OF, NUMBA_TYPES, emitted
from kernels.njit.arrays import result_layout
from kernels.njit.combine import emit_combine
from kernels.njit.reduce import Reduction
from kernels.njit.running import emit_rolling_call, emit_scan
from kernels.reduce.source import Source
from kernels.reduce.totals import Outcome
from kernels.rolling.statistics import statistic_for
from kernels.scan.assignment import Scan
from kernels.vector import Access, each

_reasons: dict[tuple[Any, ...], str] = {}


def implementation(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The function that Numba compiles in place of a call of `function` on arguments of these types."""
    # After a failure Numba asks again without the literals. The first reason is the true one.
    if reason := _reasons.pop((function, arguments, *keywords.values()), None):
        raise TypingError(reason)
    try:
        made = _CALLS[function.__name__](Arguments(function, arguments, keywords))
    except (TypeError, ValueError) as error:
        again = (function, tuple(map(types.unliteral, arguments)), *map(types.unliteral, keywords.values()))
        reason = _reasons[again] = f"dispatch.{function.__name__}: {error}"
        raise TypingError(reason) from None
    # Numba's symbol for it must differ from those in functions that were cached with other kernels.
    made.__qualname__ += store.key_for(__name__, AT_IMPORT.target.name)
    return made


def _emitted(given: Arguments, passed: tuple[str, ...], emit: Callable[..., Any], returns: Any) -> Any:
    return emitted(emit, returns, Refusal, describe(given, passed), AT_IMPORT.target)


def _returns(given: Arguments, results: Any, rank: int) -> Any:
    """Numba's type for a call's new result."""
    if given.given("out"):
        out = given.types["out"]
        if any(array.ndim != rank for array in (out if isinstance(out, types.BaseTuple) else [out])):
            raise TypeError(f"out has the type {out}, and the result has {rank} dimensions")
        return types.none
    layout = result_layout(given.array("x").layout, rank)
    one = each(lambda of: types.Array(NUMBA_TYPES[of], rank, layout) if rank else NUMBA_TYPES[of], results)
    return types.Tuple(one) if isinstance(one, tuple) else one


def _takes_ddof(op: str) -> bool:
    with suppress(ValueError):
        return bool(checked_ddof(1, op))
    return False


def _reduce(given: Arguments) -> Any:
    given.forbid("transform")
    x, op, wanted = given.array("x"), given.op(), given.dtype()
    keepdims, skipna, element = given.flag("keepdims"), given.flag("skipna"), ELEMENT_OF[x.dtype]
    rehearse = partial(given.function, op=op, skipna=skipna, dtype=given.literals.get("dtype"))
    initial, axis = given.number("initial", 0, optional=True), given.axis(1)
    given.number("ddof", 0)
    rehearse(
        np.empty((0, 1), element.dtype), axis=1 if axis is None else axis, initial=initial, out=given.empty("out", 1)
    )
    of_nothing = None
    with suppress(ValueError):
        of_nothing = rehearse(np.empty(0, element.dtype), keepdims=True, dtype=None).item()

    axes = x.ndim if axis is None else len(given.types["axis"]) if isinstance(axis, tuple) else 1
    if axes > x.ndim:
        raise ValueError(f"axis names {axes} axes, and x has {x.ndim}")
    reducer, results, widened = typed("first" if op == "last" else op, element, None, skipna, wanted)
    source, outcome = Source(Access(element), widened=widened), Outcome(reducer, results, initial is not None)
    has_ddof = given.known("ddof") != 0
    reduction = Reduction(op, source, outcome, keepdims, of_nothing, _takes_ddof(op), has_ddof, given.known("axis"))
    passed = ("x", "axis", "initial", "ddof", "out")
    run = _emitted(given, passed, reduction.emit, _returns(given, results, x.ndim if keepdims else x.ndim - axes))

    def reduce(  # type: ignore[no-untyped-def]
        x, op, axis=None, keepdims=False, skipna=False, initial=None, transform=None, ddof=0, dtype=None, out=None
    ):
        result = run((x, axis, initial, ddof, out))
        return result if out is None else out

    return reduce


def _combine(given: Arguments) -> Any:
    given.forbid("dtype")
    dst, op = given.array("dst"), given.op()
    if isinstance(given.types["src"], types.BaseTuple | types.List | types.ListType):
        raise TypeError("src must be one array or number inside @njit; call combine once for each source")
    is_array = isinstance(given.types["src"], types.Array)
    if is_array and given.array("src").ndim > dst.ndim:
        raise ValueError(f"src has {given.array('src').ndim} dimensions, and does not broadcast to dst's {dst.ndim}")
    given.function(given.empty("dst", 1), [given.empty("src", 1) if is_array else np.empty(0, str(dst.dtype))] * 2, op)
    if not is_array:
        given.number("src", 0)
    run = _emitted(given, ("dst", "src"), partial(emit_combine, op), types.none)

    def combine(dst, src, op, dtype=None):  # type: ignore[no-untyped-def]
        run((dst, src))
        return dst

    return combine


def _scan(given: Arguments) -> Any:
    x, op, wanted = given.array("x"), given.op(), given.dtype()
    exclusive, reverse, skipna = map(given.flag, ("exclusive", "reverse", "skipna"))
    initial, element = given.number("initial", 0, optional=True), ELEMENT_OF[x.dtype]
    given.function(
        given.empty("x"), axis=given.axis(0), initial=initial, out=given.empty("out", x.ndim), **given.literals
    )
    reducer, result, widened = typed_for_scan(op, element, skipna, wanted)
    implied = implied_initial(op, op, element.dtype, exclusive, skipna)
    outcome = Outcome(reducer, result, initial is not None or implied is not None)
    form = Scan(Source(Access(element), widened=widened), outcome, exclusive)
    passed = ("x", "axis", "initial", "out")
    run = _emitted(given, passed, partial(emit_scan, form, reverse, implied), _returns(given, result, x.ndim))

    def scan(  # type: ignore[no-untyped-def]
        x, op, axis=None, exclusive=False, reverse=False, skipna=False, initial=None, dtype=None, out=None
    ):
        result = run((x, axis, initial, out))
        return result if out is None else out

    return scan


def _rolling(given: Arguments) -> Any:
    x, op, wanted = given.array("x"), given.op(), given.dtype()
    numbers = {
        "window": given.number("window", 1),
        "min_count": given.number("min_count", 1, optional=True),
        "ddof": given.number("ddof", 0),
    }
    if not isinstance(types.unliteral(given.types["center"]), types.Boolean | types.Integer):
        raise TypeError(f"center must be True or False, not {given.types['center']}")
    given.function(given.empty("x"), axis=given.axis(0), out=given.empty("out", x.ndim), **numbers, **given.literals)
    statistic, natural = statistic_for(op, ELEMENT_OF[x.dtype], wanted)
    result = wanted or natural
    passed = ("x", "window", "axis", "min_count", "center", "ddof", "out")
    run = _emitted(
        given, passed, partial(emit_rolling_call, statistic, result, _takes_ddof(op)), _returns(given, result, x.ndim)
    )

    def rolling(  # type: ignore[no-untyped-def]
        x, op, window, axis=None, min_count=None, center=False, ddof=0, dtype=None, out=None
    ):
        result = run((x, window, axis, min_count, center, ddof, out))
        return result if out is None else out

    return rolling


_CALLS = {"reduce": _reduce, "combine": _combine, "scan": _scan, "rolling": _rolling}
