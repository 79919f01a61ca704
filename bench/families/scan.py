"""`scan`: running sums, products, extremes, forward fills and a linear recurrence, along each axis."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bench import peers
from bench.inputs import FLOATS, Array, draw_array, near_one, pick
from bench.model import OURS, Call, Case, Family

_MILLION = (1_000_000,)


def _case(op: str, x: Array, axis: int = 0) -> Case:
    fill, nans = near_one if op == "prod" else x.fill, 0.3 if op == "last" else 0.0
    x = Array(x.shape, x.dtype, x.layout, nans, fill)
    name = f"{'forward fill' if op == 'last' else op} {x}" + f" axis {axis}" * (len(x.shape) > 1)
    return Case(
        name + " walk" * (fill is _walk), (x,), {"op": op, "axis": axis}, tolerance=1e-3 if op == "prod" else 1e-4
    )


def _walk(rng: np.random.Generator, size: int) -> np.ndarray:
    """Prices that drift upward, so that new highs keep coming."""
    return np.cumsum(rng.normal(0.05, 1, size))


def _decay(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.uniform(0.9, 1, size)


def _recurrence(shape: tuple[int, ...], dtype: str) -> Case:
    inputs = (Array(shape, dtype, fill=_decay), Array(shape, dtype))
    return Case(f"linear recurrence {inputs[1]}", inputs, {"op": "recurrence", "axis": 0})


def _draw(rng: np.random.Generator) -> Case:
    x = draw_array(rng, ranks=(1, 1, 2, 2, 2, 3, 3))
    op = pick(rng, ("sum", "sum", "min", "max") + ("prod", "last") * (x.dtype in FLOATS[:2]))
    if op == "max" and x.dtype in FLOATS[:2] and rng.random() < 0.5:
        x = replace(x, fill=_walk)
    return _case(op, x, int(rng.integers(len(x.shape))))


def _compose(first: tuple, then: tuple) -> tuple:
    return first[0] * then[0], first[1] * then[0] + then[1]


def _reference(case: Case, *arrays: np.ndarray) -> np.ndarray | tuple:
    from bench.families import _folds

    op, axis, x = case.params["op"], case.params["axis"], arrays[0]
    if op == "recurrence":
        return _njit(case, *(array.astype(np.float64) for array in arrays))()
    if op == "last":
        places = np.where(np.isnan(x), 0, np.indices(x.shape)[axis])
        return np.take_along_axis(x, np.maximum.accumulate(places, axis), axis)
    return _folds.UFUNCS[op].accumulate(peers.widen(x) if peers.is_float(x) else x, axis)


def _ours(case: Case, *arrays: np.ndarray) -> Call:
    from dispatch import scan

    op, axis, x = case.params["op"], case.params["axis"], arrays[0]
    if op == "recurrence":
        return lambda: scan(arrays, _compose, axis)
    return lambda: scan(x, op, axis, skipna=op == "last")


def _numpy(case: Case, x: np.ndarray, *_: np.ndarray) -> Call:
    from bench.families import _folds

    op, axis = case.params["op"], case.params["axis"]
    peers.require(op in _folds.UFUNCS)
    accumulate, dtype = _folds.UFUNCS[op].accumulate, _folds.result_type(x, op)
    return lambda: accumulate(x, axis, dtype)


def _torch(case: Case, x: np.ndarray, *_: np.ndarray) -> Iterator[Call]:
    import torch

    op, axis, tensor = case.params["op"], case.params["axis"], peers.to_torch(x)
    peers.require(op in ("sum", "prod", "min", "max"))
    function, dtype = getattr(torch, f"cum{op}"), torch.float32 if peers.is_narrow(x) else None
    if op in ("min", "max"):
        return peers.torch_threads(lambda: function(tensor, axis).values, x.nbytes)
    return peers.torch_threads(lambda: function(tensor, axis, dtype=dtype), x.nbytes)


def _polars(case: Case, x: np.ndarray, *_: np.ndarray) -> Call:
    op, series = case.params["op"], peers.to_polars(x)
    peers.require(op != "recurrence" and (op != "sum" or x.itemsize == 8 or x.dtype == np.float32))
    return series.fill_nan(None).forward_fill if op == "last" else getattr(series, f"cum_{op}")


def _njit(case: Case, *arrays: np.ndarray) -> Call:
    import numba

    from bench.families import _folds

    op, axis = case.params["op"], case.params["axis"]
    if op != "recurrence":
        return _folds.segment_call(arrays[0], op, np.array([0, arrays[0].shape[axis]]), axis, scan=True)

    @numba.njit
    def recur(a: np.ndarray, b: np.ndarray, gains: np.ndarray, states: np.ndarray) -> tuple:
        gain, state = a.dtype.type(1), b.dtype.type(0)
        for index in range(len(a)):
            gain = gains[index] = gain * a[index]
            state = states[index] = state * a[index] + b[index]
        return gains, states

    return lambda: recur(*arrays, *map(np.empty_like, arrays))


FAMILY = Family(
    title="Scans",
    cases=[
        *[_case("sum", Array((n,), dtype)) for n in (10_000, 100_000, 10**6, 2 * 10**7) for dtype in FLOATS[:2]],
        *[_case("sum", Array(_MILLION, dtype)) for dtype in ("int64", "int32", "bool", "bfloat16")],
        *[_case(op, Array(_MILLION, dtype)) for op in ("max", "prod", "last") for dtype in FLOATS[:2]],
        _case("max", Array(_MILLION, "float64", fill=_walk)),
        _case("max", Array(_MILLION, "int32")),
        *[_case("sum", Array(shape), axis) for shape in [(1000, 1000), (300_000, 3), (30_000, 30)] for axis in (0, 1)],
        _case("max", Array((5000, 200), "float64"), 0),
        _case("sum", Array((100, 100, 100), "float64"), 1),
        *[_recurrence(_MILLION, dtype) for dtype in FLOATS[:2]],
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "polars": _polars, "numba": _njit},
    reference=_reference,
    draw=_draw,
    note="`numba` is a plain `@njit` loop. A forward fill has 30% of its values missing, which Polars gets as nulls.",
)
