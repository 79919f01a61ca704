"""Calls on 10 to 5,000 elements, where the cost of the call itself is most of the time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench import peers
from bench.inputs import Array, ascending
from bench.model import OURS, Call, Case, Family, Goal

_TWICE = Goal(2, floor=False)
_WITHIN_1_US = Goal(1, slack=1e-6, floor=False)


class _Pair(NamedTuple):
    """A call and its NumPy counterpart. Each takes the module and the inputs."""

    ours: Callable[..., object]
    numpy: Callable[..., object]
    inputs: Callable[[int], tuple[Array, ...]] = lambda n: (Array((n,)),)
    goal: Goal = _WITHIN_1_US


def _rows(n: int) -> tuple[Array, ...]:
    return (Array((n // 5, 5)),)


def _two(n: int) -> tuple[Array, ...]:
    return Array((n,)), Array((n,), seed=1)


def _two_sorted(n: int) -> tuple[Array, ...]:
    return tuple(Array((n // 2,), fill=lambda rng, size: np.sort(rng.random(size)), seed=seed) for seed in (0, 1))


def _offsets(n: int) -> tuple[Array, ...]:
    return Array((n,)), Array((n // 5 + 1,), "int64", fill=lambda rng, size: 5 * ascending(rng, size))


def _keys(n: int) -> tuple[Array, ...]:
    return Array((n,)), Array((n,), "int64", fill=lambda rng, size: ascending(rng, size) // 5)


def _run_starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1])))


_PAIRS = {
    "max": _Pair(lambda d, x: d.reduce(x, "max"), lambda np, x: np.max(x), goal=_TWICE),
    "sum": _Pair(lambda d, x: d.reduce(x, "sum"), lambda np, x: np.sum(x), goal=_TWICE),
    "mean": _Pair(lambda d, x: d.reduce(x, "mean"), lambda np, x: np.mean(x), goal=_TWICE),
    "var": _Pair(lambda d, x: d.reduce(x, "var"), lambda np, x: np.var(x)),
    "argmax": _Pair(lambda d, x: d.reduce(x, "argmax"), lambda np, x: np.argmax(x)),
    "sum skipna": _Pair(lambda d, x: d.reduce(x, "sum", skipna=True), lambda np, x: np.nansum(x)),
    "sum axis=0": _Pair(lambda d, x: d.reduce(x, "sum", 0), lambda np, x: np.sum(x, 0), _rows),
    "max axis=1": _Pair(lambda d, x: d.reduce(x, "max", 1), lambda np, x: np.max(x, 1), _rows),
    "combine": _Pair(lambda d, x, y: d.combine(x, y, "sum"), lambda np, x, y: np.add(x, y, out=x), _two),
    "reduce_window": _Pair(lambda d, x: d.reduce_window(x, "max", 3), lambda _, x: sliding_window_view(x, 3).max(1)),
    "block_reduce": _Pair(lambda d, x: d.block_reduce(x, "sum", 5), lambda _, x: x.reshape(-1, 5).sum(1)),
    "scan": _Pair(lambda d, x: d.scan(x, "sum"), lambda np, x: np.cumsum(x)),
    "segment_reduce": _Pair(
        lambda d, x, offsets: d.segment_reduce(x, "sum", offsets),
        lambda np, x, offsets: np.add.reduceat(x, offsets[:-1]),
        _offsets,
    ),
    "reduce_by_key": _Pair(
        lambda d, x, keys: d.reduce_by_key(x, "sum", keys),
        lambda np, x, keys: (keys[starts := _run_starts(keys)], np.add.reduceat(x, starts)),
        _keys,
    ),
    "run_length": _Pair(
        lambda d, _, keys: d.run_length(keys), lambda np, _, keys: np.unique(keys, return_counts=True), _keys
    ),
    "adjacent_difference": _Pair(lambda d, x: d.adjacent_difference(x)[1:], lambda np, x: np.diff(x)),
    "sort": _Pair(lambda d, x: d.sort(x), lambda np, x: np.sort(x)),
    "argsort": _Pair(lambda d, x: d.argsort(x), lambda np, x: np.argsort(x, kind="stable")),
    "merge": _Pair(
        lambda d, a, b: d.merge(a, b), lambda np, a, b: np.sort(np.concatenate((a, b)), kind="stable"), _two_sorted
    ),
}


def _ours(case: Case, *inputs: np.ndarray) -> Call:
    import dispatch

    if case.params.get("kernel"):
        return partial(dispatch.kernel("sum", inputs[0].dtype), *inputs)
    return partial(_PAIRS[case.params["call"]].ours, dispatch, *inputs)


def _numpy(case: Case, *inputs: np.ndarray) -> Call:
    return partial(_PAIRS[case.params["call"]].numpy, np, *inputs)


def _bottleneck(case: Case, x: np.ndarray, *_: np.ndarray) -> Call:
    import bottleneck

    name = "nan" + case.params["call"]
    peers.require(hasattr(bottleneck, name))
    return partial(getattr(bottleneck, name), x)


def _numba(case: Case, x: np.ndarray, *_: np.ndarray) -> Call:
    peers.require(case.params.get("kernel"))
    from bench import loops

    return partial(loops.first, x)


def _reference(case: Case, *inputs: np.ndarray) -> object:
    return _numpy(case, *(peers.widen(x) if peers.is_float(x) else x for x in inputs))()


FAMILY = Family(
    title="Small calls",
    cases=[
        *[
            Case(f"{name} n={n}", pair.inputs(n), {"call": name}, pair.goal, in_place=name == "combine")
            for name, pair in _PAIRS.items()
            for n in (10, 500, 5000)
        ],
        Case("kernel sum n=10", (Array((10,)),), {"call": "sum", "kernel": True}, Goal(1 / 1.1, floor=False)),
    ],
    contenders={OURS: _ours, "numpy": _numpy, "numba": _numba, "bottleneck": _bottleneck},
    reference=_reference,
    asides=("bottleneck",),
    note=(
        "float32. The goal is twice NumPy's speed for `max`, `sum` and `mean`, and NumPy's time plus 1 us for the "
        "other calls. `dispatch.kernel` is set against a Numba call that only returns the first element. Bottleneck "
        "shows what a C extension costs."
    ),
)
