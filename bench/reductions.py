"""Each library's way to do `reduce(x, op, axis, skipna=...)`, shared by the families that time it."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from bench import inputs, peers
from bench.inputs import Array
from bench.model import Call, Case
from bench.peers import require

Axis = int | tuple[int, ...] | None
COMPUTED = ("sum", "prod", "mean", "var", "std")


def case(op: str, x: Array, axis: Axis = None, skipna: bool = False, label: str = "") -> Case:
    if op == "prod":
        x = dataclasses.replace(x, fill=inputs.near_one)
    if skipna:
        x = dataclasses.replace(x, nans=0.01)
    words = [op, label or str(x), "" if axis is None else f"axis={axis}".replace(" ", ""), "skipna" * skipna]
    params = {"op": op, "axis": axis, "skipna": skipna}
    tolerance = 1e-5 + (op == "prod") * math.prod(x.shape) * 2.0**-23  # a product's bound grows with its length
    return Case(" ".join(filter(None, words)), (x,), params, tolerance=tolerance)


def _unpack(case: Case) -> tuple[str, Axis, bool]:
    return case.params["op"], case.params["axis"], case.params["skipna"]


def _array_api(xp: ModuleType, x: Any, op: str, axis: Axis, skipna: bool, dtype: type | None) -> Any:
    """The reduction in NumPy's spelling, which JAX shares."""
    if op == "minmax":
        return tuple(_array_api(xp, x, each, axis, skipna, None) for each in ("min", "max"))
    if op == "absmax":
        return _array_api(xp, xp.abs(x), "max", axis, skipna, None)
    if op == "count":
        return xp.count_nonzero(x == x, axis=axis)
    options = {"dtype": dtype} if dtype and op in COMPUTED else {}
    return getattr(xp, "nan" * skipna + op)(x, axis=axis, **options)


def reference(case: Case, x: np.ndarray) -> Any:
    op, axis, skipna = _unpack(case)
    if peers.is_narrow(x):
        x = x.astype(np.float32)
    elif op == "absmax" and x.dtype.kind == "i":
        x = x.astype(np.int64)
    with warnings.catch_warnings(action="ignore"):
        return _array_api(np, x, op, axis, skipna, peers.wide_type(x))


def ours(case: Case, x: np.ndarray) -> Call:
    from dispatch import reduce

    op, axis, skipna = _unpack(case)
    if axis is None and not skipna:
        return lambda: reduce(x, op)
    return lambda: reduce(x, op, axis, skipna=skipna)


def one_accumulator(case: Case, x: np.ndarray) -> Call:
    import dispatch
    from kernels import registry

    op, axis, skipna = _unpack(case)
    require(axis is None and not skipna and x.ndim == 1 and x.flags.c_contiguous)
    return partial(registry.get(f"{op}_{x.dtype.name}", dispatch.target(), accumulators=1), x)


def numpy_(case: Case, x: np.ndarray) -> Call:
    op, axis, skipna = _unpack(case)
    if not skipna and not peers.is_narrow(x) and hasattr(x, op):
        return partial(getattr(x, op), axis)
    return partial(_array_api, np, x, op, axis, skipna, np.float32 if peers.is_narrow(x) else None)


def jax_(case: Case, x: np.ndarray) -> Call:
    import jax.numpy as jnp

    op, axis, skipna = _unpack(case)
    return peers.jax_call(lambda a: _array_api(jnp, a, op, axis, skipna, np.float32 if peers.is_narrow(x) else None), x)


def torch_(case: Case, x: np.ndarray) -> Iterator[Call]:
    import torch

    op, axis, skipna = _unpack(case)
    require(not skipna or op in ("sum", "mean"))
    require(peers.is_float(x) or op not in ("mean", "var", "std"), "type")
    require(not isinstance(axis, tuple) or op not in ("prod", "minmax"))
    tensor, dim = peers.to_torch(x), {} if axis is None else {"dim": axis}
    if op == "absmax":
        call = lambda: tensor.abs().amax(**dim)  # noqa: E731
    elif op == "count":
        call = lambda: (tensor == tensor).sum(**dim)  # noqa: E731
    else:
        name = {"min": "amin", "max": "amax", "minmax": "aminmax"}.get(op, "nan" * skipna + op)
        call = partial(getattr(torch, name), tensor, **dim, **({"correction": 0} if op in ("var", "std") else {}))
    yield from peers.torch_threads(call, x.nbytes)
    if op == "absmax" and peers.is_float(x):

        def from_extremes() -> Any:
            return torch.maximum(tensor.amax(**dim), -tensor.amin(**dim))

        yield from peers.torch_threads(from_extremes, x.nbytes)


def polars_(case: Case, x: np.ndarray) -> Call:
    op, axis, skipna = _unpack(case)
    require(axis is None and not skipna and op != "count")
    series = peers.to_polars(x)
    if op == "minmax":
        return lambda: (series.min(), series.max())
    if op == "absmax":
        return lambda: max(series.max(), -series.min())
    if op in ("var", "std"):
        return partial(getattr(series, op), ddof=0)
    return getattr(series, {"prod": "product", "argmin": "arg_min", "argmax": "arg_max"}.get(op, op))


def numkong_(case: Case, x: np.ndarray) -> Call:
    import numkong

    op, axis, skipna = _unpack(case)
    require(x.dtype.isnative and x.dtype.kind != "b", "type")
    require(not skipna or op in ("min", "max", "argmin", "argmax"))  # These always skip NaN.
    require(axis is not None or x.flags.c_contiguous or not op.startswith("arg"), "layout")
    tensor = numkong.Tensor(x) if x.flags.c_contiguous else x
    if op in ("sum", "min", "max", "argmin", "argmax"):
        return partial(getattr(numkong, op), tensor, **({} if axis is None else {"axis": axis}))
    require(axis is None and op in ("mean", "minmax", "absmax"))
    if op == "mean":
        return lambda: numkong.sum(tensor) / x.size
    if op == "minmax":
        return lambda: numkong.minmax(tensor)[::2]
    return lambda: max(map(abs, numkong.minmax(tensor)[::2]))


def bottleneck_(case: Case, x: np.ndarray) -> Call:
    import bottleneck

    op, axis, _ = _unpack(case)
    require(x.dtype.name in ("float32", "float64", "int32", "int64"), "it would call NumPy")
    require(hasattr(bottleneck, f"nan{op}") and not isinstance(axis, tuple))
    return partial(getattr(bottleneck, f"nan{op}"), x, axis)


def numbagg_(case: Case, x: np.ndarray) -> Call:
    import numbagg

    op, axis, _ = _unpack(case)
    require(hasattr(numbagg, f"nan{op}"))
    options = {"ddof": 0} if op in ("var", "std") else {}
    return partial(getattr(numbagg, f"nan{op}"), peers.for_numba(x), axis=axis, **options)


def numba_(case: Case, x: np.ndarray) -> Call:
    from bench import loops

    op, axis, skipna = _unpack(case)
    require(axis is None and not skipna and x.ndim == 1)
    x = peers.for_numba(x)
    zero = x[:0].sum()
    calls = {
        "sum": partial(loops.total, x, zero),
        "mean": lambda: loops.total(x, zero) / x.size,
        "prod": partial(loops.product, x, zero + 1),
        "max": partial(loops.largest, x),
        "min": partial(loops.smallest, x),
        "minmax": partial(loops.extremes, x),
        "absmax": partial(loops.largest_magnitude, x),
    }
    require(op in calls)
    return calls[op]
