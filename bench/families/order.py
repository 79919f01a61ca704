"""Stable `sort`, `argsort` and `merge`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import peers
from bench.inputs import MB, Array, draw_array, pick
from bench.model import OURS, Call, Case, Family, Goal

_MATCH, _SMALL = Goal(ratio=1 / 1.1), Goal(ratio=1, slack=1e-6)


def _sorted(rng: np.random.Generator, size: int) -> np.ndarray:
    return np.sort(rng.random(size)) * 100


def _few(rng: np.random.Generator, size: int, count: int = 16) -> np.ndarray:
    return (rng.random(count) * 100)[rng.integers(0, count, size)]


def _nearly_sorted(rng: np.random.Generator, size: int) -> np.ndarray:
    return np.where(rng.random(size) < 0.01, rng.random(size) * 100, _sorted(rng, size))


_FILLS = {"random": None, "sorted": _sorted, "16 values": _few, "99% sorted": _nearly_sorted}
_DRAWN_FILLS = _FILLS | {
    "2 values": functools.partial(_few, count=2),
    "1000 values": functools.partial(_few, count=1000),
    "falling": lambda rng, size: _sorted(rng, size)[::-1],
    "in 8 runs": lambda rng, size: np.concatenate([np.sort(run) for run in np.array_split(rng.random(size) * 100, 8)]),
}


def _nearer_zero(a: float, b: float) -> bool:
    return abs(a) < abs(b)


def _in_order(x: Array, descending: bool) -> np.ndarray:
    values = x()
    return values[np.argsort(values.astype(np.float64) * (-1 if descending else 1))]


def _case(
    call: str, dtype: str, length: int, values: str = "random", order: str = "ascending", layout: str = "C"
) -> Case:
    x = Array((length,), dtype, layout, fill=_DRAWN_FILLS[values])
    inputs: tuple[Any, ...] = (x,)
    if call == "merge":
        inputs = tuple(
            functools.partial(_in_order, dataclasses.replace(x, seed=seed), order == "descending") for seed in (0, 1)
        )
    goal = _SMALL if length <= 5000 else _MATCH if call == "sort" else Goal()
    name = f"{call} {x} {values}" + f" {order}" * (order != "ascending")
    return Case(name, inputs, {"call": call, "order": order}, goal, tolerance=0, nbytes=len(inputs) * x.nbytes)


def _draw(rng: np.random.Generator) -> Case:
    call, order = pick(rng, ("sort", "argsort", "merge")), pick(rng, ("ascending",) * 3 + ("descending",))
    layouts = ("C",) if call == "merge" else ("C",) * 6 + ("sliced", "reversed")
    x = draw_array(rng, ranks=(1,), layouts=layouts, max_bytes=8 * MB)
    return _case(call, x.dtype, x.shape[0], pick(rng, ("random", "random", *_DRAWN_FILLS)), order, x.layout)


def _reference(case: Case, *arrays: np.ndarray) -> np.ndarray:
    x = np.concatenate(arrays)
    key = {"ascending": np.positive, "descending": np.negative, "by function": np.abs}[case.params["order"]]
    indices = np.argsort(key(x.astype(np.float64)), kind="stable")
    return indices if case.params["call"] == "argsort" else x[indices]


def _ours(case: Case, *arrays: np.ndarray) -> Call:
    import dispatch

    order = _nearer_zero if case.params["order"] == "by function" else case.params["order"]
    return functools.partial(getattr(dispatch, case.params["call"]), *arrays, order)


def _numpy(case: Case, x: np.ndarray, *others: np.ndarray) -> Iterator[Call]:
    call, order = case.params["call"], case.params["order"]
    if order == "descending" and call != "argsort":
        yield lambda: _in_place(np.concatenate((x, *others)), "quicksort")[::-1]
    elif order != "ascending":
        key = np.negative if order == "descending" else np.abs
        peers.require(call == "argsort")
        yield lambda: np.argsort(key(x), kind="stable")
    elif call == "argsort":
        yield functools.partial(np.argsort, x, kind="stable")
    else:
        for kind in ("quicksort", "stable"):
            yield (
                (lambda kind=kind: _in_place(np.concatenate((x, *others)), kind))
                if others
                else functools.partial(np.sort, x, kind=kind)
            )


def _in_place(x: np.ndarray, kind: str) -> np.ndarray:
    x.sort(kind=kind)
    return x


def _torch(case: Case, x: np.ndarray, *others: np.ndarray) -> Call:
    peers.require(not others and case.params["order"] != "by function")
    tensor, part = peers.to_torch(x), int(case.params["call"] == "argsort")
    return lambda: tensor.sort(stable=True, descending=case.params["order"] == "descending")[part]


def _polars(case: Case, x: np.ndarray, *others: np.ndarray) -> Call:
    series, order = peers.to_polars(x), case.params["order"]
    if others:
        peers.require(order == "ascending")
        left, right = series.to_frame("x"), peers.to_polars(others[0]).to_frame("x")
        return lambda: left.merge_sorted(right, "x").to_series()
    if order == "by function":
        peers.require(case.params["call"] == "argsort")
        return lambda: series.abs().arg_sort()
    method = series.sort if case.params["call"] == "sort" else series.arg_sort
    return functools.partial(method, descending=order == "descending")


def _merge_loop(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    i = j = 0
    while i < len(a) and j < len(b):
        overtakes = b[j] < a[i]
        out[i + j] = b[j] if overtakes else a[i]
        i, j = i + (not overtakes), j + overtakes
    out[i + j : len(a) + j] = a[i:]
    out[len(a) + j :] = b[j:]
    return out


def _numba(case: Case, x: np.ndarray, *others: np.ndarray) -> Call:
    import numba

    peers.require(others and case.params["order"] == "ascending")
    loop, a, b = numba.njit(_merge_loop), peers.for_numba(x), others[0]
    return lambda: loop(a, b, np.empty(len(a) + len(b), a.dtype))


FAMILY = Family(
    title="Sorting and merging",
    cases=[
        *[
            _case(call, dtype, length, values)
            for dtype, length, values in [
                *[("float32", length, "random") for length in (100, 20_000)],
                *[(dtype, 10**6, values) for dtype in ("float32", "float64") for values in _FILLS],
                *[(dtype, 10**6, "random") for dtype in ("int64", "int16", "uint8", "bfloat16")],
            ]
            for call in ("sort", "argsort")
        ],
        *[_case("argsort", "float32", 10**6, order=order) for order in ("descending", "by function")],
        *[_case("merge", dtype, length) for dtype in ("float32", "int64") for length in (100, 20_000, 10**6)],
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "polars": _polars, "numba": _numba},
    reference=_reference,
    draw=_draw,
    note=(
        "`sort` is set against NumPy's unstable sort too, and its goal is to match the fastest peer. "
        "`by function` orders by magnitude: a comparison for us, and a precomputed key for the peers."
    ),
)
