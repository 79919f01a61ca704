"""What it costs to pass a tensor or a column in place of the same NumPy array."""

import functools
import importlib
from typing import Any

import numpy as np

from bench import peers
from bench.inputs import Array
from bench.model import OURS, Call, Case, Family, Goal

_HOLDERS = {
    "torch": peers.to_torch,
    "jax": peers.to_jax,
    "polars": peers.to_polars,
    "pandas": lambda x: importlib.import_module("pandas").Series(x),
    "arrow": lambda x: importlib.import_module("pyarrow").array(x),
    "arrow chunked": lambda x: importlib.import_module("pyarrow").chunked_array([x]),
    "memoryview": memoryview,
}


def _case(call: str, holder: str, dtype: str) -> Case:
    goal = Goal(1, slack=3e-6 * (2 if call == "combine" else 1), floor=False)
    return Case(f"{call} {holder} {dtype}", (Array((1000,), dtype),), {"call": call, "holder": holder}, goal)


def _call(case: Case, x: Any, dst: Any) -> Call:
    import dispatch

    if case.params["call"] == "combine":
        return functools.partial(dispatch.combine, dst, x, "max")
    return functools.partial(dispatch.reduce, x, "max")


def _held(case: Case, x: np.ndarray) -> Call:
    hold = _HOLDERS[case.params["holder"]]
    return _call(case, hold(x), hold(x.copy()))


FAMILY = Family(
    title="Tensors and columns",
    cases=[
        *[_case("reduce", holder, "float32") for holder in _HOLDERS],
        *[_case("reduce", holder, "bfloat16") for holder in ("torch", "jax")],
        _case("combine", "torch", "float32"),
    ],
    contenders={OURS: _held, "dispatch on NumPy": lambda case, x: _call(case, x, x.copy())},
    reference=lambda case, x: x if case.params["call"] == "combine" else x.max(),
    note="The goal is at most 3 us more than the same call on a NumPy array of 1,000 elements; `combine` takes two.",
)
