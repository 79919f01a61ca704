"""Calls inside a user's `@njit` function, against Numba's own methods and the loops that its users write."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench import peers
from bench.inputs import Array
from bench.model import OURS, Call, Case, Family, Goal

_WINDOW = 5
_NOT_BEHIND = Goal(1 / 1.1, floor=False)


def case(call: str, shape: tuple[int, ...], dtype: str, goal: Goal = _NOT_BEHIND) -> Case:
    """One call on each of many arrays of `shape`, so that entering the compiled function does not count."""
    count = max(8, min(1000, 32_000 // int(np.prod(shape))))
    name = f"{call} {dtype} {'x'.join(map(str, shape))}, {count} calls"
    return Case(name, (Array((count, *shape), dtype),), {"call": call}, goal, tolerance=1e-3)


def _over_rows(function: Callable[..., Any], x: np.ndarray) -> Call:
    import numba

    each = numba.njit(inline="always")(function)

    @numba.njit
    def over_rows(x: np.ndarray, spare: np.ndarray, results: np.ndarray) -> np.ndarray:
        for index in range(len(x)):
            results[index] = each(x[index], spare)
        return results

    spare, results = np.zeros_like(x[0]), np.zeros(len(x))
    return lambda: over_rows(x, spare, results)


def _ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    calls = {
        "max": lambda a, _: dispatch.reduce(a, "max"),
        "sum": lambda a, _: dispatch.reduce(a, "sum"),
        "sum axis 0": lambda a, _: dispatch.reduce(a, "sum", 0)[-1],
        "sum axis 1": lambda a, _: dispatch.reduce(a, "sum", 1)[-1],
        "max axis 0": lambda a, _: dispatch.reduce(a, "max", 0)[-1],
        "max axis 1": lambda a, _: dispatch.reduce(a, "max", 1)[-1],
        "combine max": lambda a, spare: dispatch.combine(spare, a, "max")[-1],
        "scan sum": lambda a, _: dispatch.scan(a, "sum")[-1],
        "rolling mean": lambda a, _: dispatch.rolling(a, "mean", _WINDOW)[-1],
    }
    return _over_rows(calls[case.params["call"]], x)


# Each of these runs as it is in NumPy, too.
_METHODS = {
    "max": lambda a, _: a.max(),
    "sum": lambda a, _: a.sum(),
    "sum axis 0": lambda a, _: a.sum(axis=0)[-1],
    "sum axis 1": lambda a, _: a.sum(axis=1)[-1],
    "combine max": lambda a, spare: np.maximum(spare, a, spare)[-1],
    "scan sum": lambda a, _: a.cumsum()[-1],
}


def _numba(case: Case, x: np.ndarray) -> Call:
    peers.require(case.params["call"] in _METHODS)
    return _over_rows(_METHODS[case.params["call"]], x)


def _loop_for(call: str) -> Callable[..., Any] | None:
    from numba.extending import register_jitable

    merge = register_jitable((lambda a, b: max(a, b)) if "max" in call else (lambda a, b: a + b))

    def down(a: np.ndarray, _: np.ndarray) -> float:
        results = a[0].copy()
        for row in range(1, a.shape[0]):
            for column in range(a.shape[1]):
                results[column] = merge(results[column], a[row, column])
        return results[-1]

    def along(a: np.ndarray, _: np.ndarray) -> float:
        results = np.empty(len(a), a.dtype)
        for row in range(a.shape[0]):
            held = a[row, 0]
            for column in range(1, a.shape[1]):
                held = merge(held, a[row, column])
            results[row] = held
        return results[-1]

    def combine(a: np.ndarray, spare: np.ndarray) -> float:
        for index in range(len(a)):
            spare[index] = merge(spare[index], a[index])
        return spare[-1]

    def rolling(a: np.ndarray, _: np.ndarray) -> float:
        results, held = np.empty_like(a), 0.0
        for index in range(len(a)):
            held += a[index] - (a[index - _WINDOW] if index >= _WINDOW else 0)
            results[index] = held / _WINDOW if index >= _WINDOW - 1 else np.nan
        return results[-1]

    loops = {"axis 0": down, "axis 1": along, "combine": combine, "rolling": rolling}
    return next((loop for name, loop in loops.items() if name in call), None)


def _loop(case: Case, x: np.ndarray) -> Call:
    loop = _loop_for(case.params["call"])
    peers.require(loop is not None)
    return _over_rows(loop, x)


def _reference(case: Case, x: np.ndarray) -> np.ndarray:
    others = {
        "max axis 0": lambda a, _: a[:, -1].max(),
        "max axis 1": lambda a, _: a[-1].max(),
        "rolling mean": lambda a, _: a[-_WINDOW:].mean(),
    }
    function, spare = (_METHODS | others)[case.params["call"]], np.zeros(x.shape[1:])
    return np.array([function(a, spare) for a in peers.widen(x)])


FAMILY = Family(
    title="Inside `@njit`",
    cases=[
        *[
            case(call, (length,), dtype, goal)
            for call in ("max", "sum")
            for dtype in ("float32", "float64")
            for length, goal in ((16, _NOT_BEHIND), (10_000, Goal(5, floor=False)))
        ],
        *[
            case(f"{op} axis {axis}", shape, "float64")
            for op, axis in (("sum", 0), ("sum", 1), ("max", 0), ("max", 1))
            for shape in ((8, 8), (100, 3), (64, 64))
        ],
        *[
            case(call, (length,), "float64")
            for call in ("combine max", "scan sum", "rolling mean")
            for length in (16, 256, 4096)
        ],
    ],
    contenders={OURS: _ours, "numba": _numba, "loop": _loop},
    reference=_reference,
    note=(
        "A compiled loop makes the stated number of calls, each on another array. `numba` is Numba's own method or "
        "ufunc, and `loop` a plain loop that ignores NaN and rounding; its rolling mean, of 5, adds and subtracts. The "
        "goal is 5 times Numba's speed for `max` and `sum` of 10,000 elements, and not to be behind elsewhere."
    ),
)
