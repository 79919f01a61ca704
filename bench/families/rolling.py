"""`rolling`: one long series, many short ones, and panels along either axis."""

from typing import Any

import numpy as np

from bench import peers
from bench.inputs import Array, draw_array, log_uniform, pick
from bench.model import OURS, Call, Case, Family

_LONG = (1_000_000,)


def case(
    op: str,
    shape: tuple[int, ...],
    window: int,
    axis: int = 0,
    dtype: str = "float64",
    center: bool = False,
    **more: Any,
) -> Case:
    """With `nans`, a window needs only one value."""
    x = Array(shape, dtype, **more)
    name = f"{op} {x} window {window}" + f" axis {axis}" * (len(shape) > 1) + " NaNs" * bool(x.nans)
    params = {"op": op, "window": window, "axis": axis, "min_count": 1 if x.nans else window, "center": center}
    return Case(name + " centred" * center, (x,), params)


def _arguments(case: Case) -> tuple[str, int, int, int]:
    return tuple(case.params[name] for name in ("op", "window", "axis", "min_count"))


def ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    (op, window, axis, min_count), center = _arguments(case), case.params["center"]
    return lambda: dispatch.rolling(x, op, window, axis, min_count=min_count, center=center)


def bottleneck_(case: Case, x: np.ndarray) -> Call:
    import bottleneck

    op, window, axis, min_count = _arguments(case)
    peers.require(x.dtype.name in ("float32", "float64", "int32", "int64"), "type")
    peers.require(not case.params["center"])
    move = getattr(bottleneck, f"move_{op}")
    return lambda: move(x, window, min_count, axis)


def numbagg_(case: Case, x: np.ndarray) -> Call:
    import numbagg

    op, window, axis, min_count = _arguments(case)
    peers.require(op not in ("min", "max") and not case.params["center"])
    move, x = getattr(numbagg, f"move_{op}"), peers.for_numba(x)  # its var and std have ddof=1: the same work
    return lambda: move(x, window=window, min_count=min_count, axis=axis)


def polars_(case: Case, x: np.ndarray) -> Call:
    op, window, _, min_count = _arguments(case)
    series = peers.to_polars(x)
    move = getattr(series.fill_nan(None) if min_count < window else series, f"rolling_{op}")
    ddof = {"ddof": 0} if op in ("var", "std") else {}
    return lambda: move(window, min_samples=min_count, center=case.params["center"], **ddof)


def pandas_(case: Case, x: np.ndarray) -> Call:
    import pandas

    op, window, axis, min_count = _arguments(case)
    peers.require(x.ndim <= 2 and axis == 0 and not peers.is_narrow(x))
    move = getattr(pandas.DataFrame(x).rolling(window, min_count, case.params["center"]), op)
    return (lambda: move(ddof=0)) if op in ("var", "std") else move


def reference(case: Case, x: np.ndarray) -> np.ndarray:
    """Bottleneck in float64, whose drift on these inputs is far below the tolerance."""
    import bottleneck

    op, window, axis, min_count = _arguments(case)
    ahead, series = (window - 1) // 2 * case.params["center"], np.moveaxis(x.astype(np.float64), axis, -1)
    padded = np.pad(series, [(0, 0)] * (x.ndim - 1) + [(0, ahead)], constant_values=np.nan)
    return np.moveaxis(getattr(bottleneck, f"move_{op}")(padded, window, min_count)[..., ahead:], -1, axis)


def _draw(rng: np.random.Generator) -> Case:
    x = draw_array(
        rng, dtypes=("float32", "float64") * 5 + ("float16", "uint8", "int32", "int64"), ranks=(1, 1, 2, 2, 3)
    )
    axis = int(rng.integers(len(x.shape)))
    window = log_uniform(rng, 2, max(2, min(100_000, x.shape[axis])))
    nans = 0.01 if x.dtype.startswith("float") and rng.random() < 0.3 else 0.0
    op = pick(rng, ("sum", "mean", "min", "max", "var", "std"))
    return case(op, x.shape, window, axis, x.dtype, bool(rng.random() < 0.1), layout=x.layout, nans=nans)


FAMILY = Family(
    title="Rolling statistics",
    cases=[
        *[case("max", _LONG, window, 0, dtype) for dtype in ("float32", "float64") for window in (3, 100, 10_000)],
        *[case(op, _LONG, window) for op in ("mean", "std") for window in (5, 100, 10_000)],
        *[case(op, _LONG, 100, nans=0.01) for op in ("max", "mean", "std")],
        *[case(op, _LONG, 20, dtype="float32") for op in ("mean", "std")],
        *[case(op, (10_000,), 20) for op in ("max", "mean", "std")],
        *[case(op, (2500, 400), 20, axis) for axis in (0, 1) for op in ("max", "mean", "std")],
        *[case(op, (30_000, 32), 5, 1) for op in ("max", "mean")],
        case("mean", (300_000, 3), 50),
        case("mean", (20_000_000,), 100),
        case("max", _LONG, 100, dtype="float16"),
    ],
    contenders={OURS: ours, "bottleneck": bottleneck_, "numbagg": numbagg_, "polars": polars_, "pandas": pandas_},
    reference=reference,
    draw=_draw,
    note=(
        "With NaNs, 1% of the values are missing and `min_count` is 1. numbagg's `var` and `std` always use `ddof=1`. "
        "The reference is Bottleneck in float64, so an error in a float64 case is mostly its drift."
    ),
)
