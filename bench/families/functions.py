"""Users' functions inside `reduce`, and `adjacent_difference`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import loops, peers
from bench.inputs import KB, MB, Array, draw_array, size_label, vector
from bench.model import OURS, Call, Case, Family

_FUNCTIONS = {"add": operator.add, "max": max}
_BUILT_IN = {"add": "sum", "max": "max"}


def _square(value: float) -> float:
    return value * value


def ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    work = case.params["work"]
    if work == "difference":
        axis = case.params["axis"]
        differences = (*[slice(None)] * axis, slice(1, None))  # the peers give no first element
        return lambda: dispatch.adjacent_difference(x, axis=axis)[differences]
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
    axis = case.params.get("axis")
    return (lambda: x @ x) if axis is None else (lambda: np.diff(x, axis=axis))


def torch_(case: Case, x: np.ndarray) -> Iterator[Call]:
    peers.require(case.params["work"] not in _FUNCTIONS)
    tensor, axis = peers.to_torch(x), case.params.get("axis")
    return peers.torch_threads((lambda: tensor @ tensor) if axis is None else lambda: tensor.diff(dim=axis), x.nbytes)


def numba_(case: Case, x: np.ndarray) -> Call:
    peers.require(case.params["work"] in _FUNCTIONS)
    zero = x.dtype.type(0)
    return (lambda: loops.total(x, zero)) if case.params["work"] == "add" else (lambda: loops.largest(x))


def _reference(case: Case, x: np.ndarray) -> Any:
    if case.params["work"] == "difference":
        return np.diff(x, axis=case.params["axis"])
    return {"add": np.sum, "max": np.max, "squares": lambda a: a @ a}[case.params["work"]](peers.widen(x))


def _case(name: str, x: Array, **params: Any) -> Case:
    return Case(f"{name} {x.dtype} {size_label(x.nbytes)}", (x,), params, tolerance=1e-3)


def _difference(x: Array, axis: int = 0) -> Case:
    return Case(f"difference {x}" + f" axis {axis}" * (len(x.shape) > 1), (x,), {"work": "difference", "axis": axis})


def _draw(rng: np.random.Generator) -> Case:
    x = draw_array(rng, ranks=(1, 2, 2, 3))
    return _difference(x, int(rng.integers(len(x.shape))))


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
            _case("difference", vector(size, dtype), work="difference", axis=0)
            for size in _SIZES
            for dtype in ("float64", "int16")
        ],
    ],
    contenders={OURS: ours, "built-in": built_in, "numpy": numpy_, "torch": torch_, "numba": numba_},
    reference=_reference,
    draw=_draw,
    asides=("built-in",),
    note="`built-in` is our `sum` or `max`, and `numba` a plain `@njit` loop. The peers' sum of squares is `x @ x`.",
)
