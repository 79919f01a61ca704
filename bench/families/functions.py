"""Users' functions inside `reduce`, and `adjacent_difference`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import loops, peers
from bench.inputs import KB, MB, Array, size_label, vector
from bench.model import OURS, Call, Case, Family

_FUNCTIONS = {"add": operator.add, "max": max}
_BUILT_IN = {"add": "sum", "max": "max"}


def _square(value: float) -> float:
    return value * value


def ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    work = case.params["work"]
    if work == "difference":
        return lambda: dispatch.adjacent_difference(x, axis=-1)[..., 1:]
    if work == "squares":
        return lambda: dispatch.reduce(x, "sum", transform=_square)
    op = dispatch.Operator(_FUNCTIONS[work], commutative=case.params["commutative"])
    return lambda: dispatch.reduce(x, op)


def built_in(case: Case, x: np.ndarray) -> Call:
    from dispatch import reduce

    peers.require(case.params["work"] in _BUILT_IN)
    op = _BUILT_IN[case.params["work"]]
    return lambda: reduce(x, op)


def numpy_(case: Case, x: np.ndarray) -> Call:
    peers.require(case.params["work"] not in _FUNCTIONS)
    return (lambda: np.diff(x)) if case.params["work"] == "difference" else (lambda: x @ x)


def torch_(case: Case, x: np.ndarray) -> Iterator[Call]:
    peers.require(case.params["work"] not in _FUNCTIONS)
    tensor = peers.to_torch(x)
    return peers.torch_threads(
        tensor.diff if case.params["work"] == "difference" else lambda: tensor @ tensor, x.nbytes
    )


def numba_(case: Case, x: np.ndarray) -> Call:
    peers.require(case.params["work"] in _FUNCTIONS)
    zero = x.dtype.type(0)
    return (lambda: loops.total(x, zero)) if case.params["work"] == "add" else (lambda: loops.largest(x))


def _reference(case: Case, x: np.ndarray) -> Any:
    wide = peers.widen(x)
    return {"add": np.sum, "max": np.max, "squares": lambda a: a @ a, "difference": np.diff}[case.params["work"]](
        x if case.params["work"] == "difference" else wide
    )


def _case(name: str, x: Array, **params: Any) -> Case:
    return Case(f"{name} {x.dtype} {size_label(x.nbytes)}", (x,), params, tolerance=1e-3)


_SIZES = (512 * KB, 8 * MB)

FAMILY = Family(
    title="Users' functions, and differences",
    cases=[
        *[
            _case(f"{label} {work}", vector(size, "float32"), work=work, commutative=label == "commutative")
            for size in _SIZES
            for label in ("commutative", "ordered")
            for work in _FUNCTIONS
        ],
        *[_case("sum of squares", vector(size, "float32"), work="squares") for size in _SIZES],
        *[
            _case("difference", vector(size, dtype), work="difference")
            for size in _SIZES
            for dtype in ("float64", "int16")
        ],
    ],
    contenders={OURS: ours, "built-in": built_in, "numpy": numpy_, "torch": torch_, "numba": numba_},
    reference=_reference,
    asides=("built-in",),
    note="`built-in` is our `sum` or `max`, and `numba` a plain `@njit` loop. The peers' sum of squares is `x @ x`.",
)
