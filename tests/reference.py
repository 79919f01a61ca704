"""What each reduction must give, and how far off it may be, worked out with no help from the kernels.

Selections and integer results are exact. Float results come from `math.fsum` and 40-digit decimals.
"""

import decimal
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tests.support import FLOATS, NARROW, assert_identical

SELECTING = ["min", "max", "minmax", "absmax"]
POSITIONAL = ["argmin", "argmax", "first", "last"]
COMPUTING = ["sum", "prod", "mean", "var", "std"]
OPS = [*COMPUTING, *SELECTING, *POSITIONAL, "count"]
TAKE_INITIAL = ["sum", "prod", "min", "max", "absmax"]


class NoResultError(Exception):
    """The call must raise ValueError."""


class Expected(NamedTuple):
    """True values, the type to give them in, and the error allowed: None for none, and inf for no promise."""

    values: np.ndarray
    dtype: np.dtype
    slack: np.ndarray | None = None


def result_type(op, dtype):
    dtype = np.dtype(dtype).newbyteorder("=") if not np.dtype(dtype).isnative else np.dtype(dtype)
    if op in ("argmin", "argmax", "count"):
        return np.dtype(np.intp)
    if op not in COMPUTING:
        return np.dtype(f"u{dtype.itemsize}") if op == "absmax" and dtype.kind == "i" else dtype
    if dtype in FLOATS:
        return np.dtype(np.float32) if dtype in NARROW else dtype
    return np.dtype(np.float64 if op not in ("sum", "prod") else np.uint64 if dtype.kind == "u" else np.int64)


def _fsum(rows):
    """Each row's sum, correctly rounded. Scaling keeps `fsum` from overflowing on the way."""
    finite = np.isfinite(rows)
    terms = np.where(finite, rows, 0)
    scale = np.where(np.abs(terms).max(axis=1, initial=0) > 2.0**960, 2.0**64, 1)
    exact = np.fromiter(map(math.fsum, (terms / scale[:, None]).tolist()), np.float64, len(rows)) * scale
    return np.where(finite.all(axis=1), exact, np.where(finite, 0, rows).sum(axis=1))


def _sum(rows, kept, limits):
    terms = np.where(kept, rows, 0).astype(np.float64)
    magnitude = np.abs(np.where(np.isfinite(terms), terms, 0)).sum(axis=1)
    promised = (magnitude < float(limits.max) / 2) | np.isnan(terms).any(axis=1)
    return _fsum(terms), np.where(promised, 16 * float(limits.eps) * magnitude, np.inf)


def _product(rows, kept, limits):
    with decimal.localcontext(prec=40, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[]):
        factors = np.where(kept, rows, 1).astype(np.float64).tolist()
        values = np.array([float(math.prod(map(decimal.Decimal, row))) for row in factors])
    return values, rows.shape[1] * float(limits.eps) * np.abs(values) + float(limits.smallest_subnormal)


def _variance(rows, kept, ddof, limits):
    rows, count = rows.astype(np.float64), kept.sum(axis=1)
    lowest, highest = np.where(kept, rows, np.inf).min(axis=1), np.where(kept, rows, -np.inf).max(axis=1)
    mean = np.where(lowest == highest, lowest, _fsum(np.where(kept, rows, 0)) / count)
    deviations = np.where(kept, rows - mean[:, None], 0)
    squares = _fsum(deviations**2) - _fsum(deviations) ** 2 / count
    values = squares / np.maximum(count - ddof, 0)
    slack = 64 * float(limits.eps) * (1 + np.abs(mean) / np.sqrt(squares / count)) * values + float(limits.tiny)
    overflows = np.isfinite(lowest) & np.isfinite(highest) & ~((highest - lowest) ** 2 * count < float(limits.max) / 4)
    underflows = (lowest < highest) & (squares < float(limits.tiny) * count)
    return values, np.where(overflows | underflows, np.inf, np.where(lowest == highest, 0, slack))


def _computed(op, rows, kept, ddof, natural):
    if natural.kind != "f":
        return Expected((np.sum if op == "sum" else np.prod)(rows.astype(natural), axis=1), natural)
    limits = np.finfo(natural)
    if op == "prod":
        values, slack = _product(rows, kept, limits)
    elif op in ("sum", "mean"):
        values, slack = _sum(rows, kept, limits)
        if op == "mean":
            count = kept.sum(axis=1)
            values, slack = values / count, slack / np.maximum(count, 1) + float(limits.smallest_subnormal)
    elif rows.shape[1] == 0:
        values, slack = np.full(len(rows), np.nan), np.zeros(len(rows))
    else:
        values, slack = _variance(rows, kept, ddof, limits)
        if op == "std":
            values, slack = np.sqrt(values), np.where(np.isinf(slack) | (slack == 0), slack, slack / np.sqrt(values))
    return Expected(values, natural, slack)


def _extreme(rows, kept, *, greatest):
    if rows.dtype.kind != "f":
        return rows.max(axis=1) if greatest else rows.min(axis=1)
    rows = rows if greatest else -rows
    best = np.where(kept, rows, -np.inf).max(axis=1)
    zero = np.where(((rows == 0) & ~np.signbit(rows)).any(axis=1), 0.0, -0.0)
    best = np.where(kept.any(axis=1), np.where(best == 0, zero, best), np.nan)
    return best if greatest else -best


def _of_rows(op, rows, skipna, ddof, natural):
    kept = rows == rows if skipna else np.ones(rows.shape, bool)
    if op in COMPUTING:
        return _computed(op, rows, kept, ddof, natural)
    if op == "count":
        return Expected((rows == rows).sum(axis=1), natural)
    if rows.shape[1] == 0 or (op.startswith("arg") and not kept.any(axis=1).all()):
        raise NoResultError
    if op in ("first", "last"):
        rows, kept = (rows, kept) if op == "first" else (rows[:, ::-1], kept[:, ::-1])
        return Expected(rows[np.arange(len(rows)), kept.argmax(axis=1)], natural)
    if op == "absmax":
        rows = np.abs(rows.astype(np.int64)).view(np.uint64) if rows.dtype.kind == "i" else np.abs(rows)
    best = _extreme(rows, kept, greatest=op.endswith("max"))
    if op.startswith("arg"):
        return Expected(((rows == best[:, None]) | (kept & (rows != rows))).argmax(axis=1), natural)
    return Expected(best, natural)


def expect(x, op, axis=None, *, keepdims=False, skipna=False, initial=None, ddof=0, dtype=None):
    """What `dispatch.reduce` must give: an Expected, or a list of two for minmax."""
    if op == "minmax":
        return [expect(x, side, axis, keepdims=keepdims, skipna=skipna, dtype=dtype) for side in ("min", "max")]
    x = np.asarray(x)
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    others = [each for each in range(x.ndim) if each not in axes]
    shape = [1 if each in axes else x.shape[each] for each in range(x.ndim) if keepdims or each in others]
    natural = result_type(op, x.dtype)
    if op in COMPUTING and dtype is not None and np.dtype(dtype) in FLOATS and natural.kind != "f":
        natural = np.dtype(np.float64)  # a float result does not wrap round
    with np.errstate(all="ignore"):
        rows = x.transpose(others + axes).reshape(math.prod(shape), math.prod(x.shape[each] for each in axes))
        rows = rows.astype(np.float64 if result_type("max", x.dtype) in FLOATS else result_type("max", x.dtype))
        if initial is not None:
            rows = rows.astype(natural) if op in COMPUTING and rows.dtype.kind != "f" else rows
            rows = np.hstack([np.full((len(rows), 1), initial, rows.dtype), rows])
        values, _, slack = _of_rows(op, rows, skipna, ddof, natural)
    final = natural if dtype is None else np.dtype(dtype)
    return Expected(values.reshape(shape), final, None if slack is None else slack.reshape(shape))


def assert_meets(actual, expected):
    """`actual` has the type and shape of `expected`, and values that are within its slack."""
    if isinstance(expected, list):
        assert isinstance(actual, tuple)
        for pair in zip(actual, expected, strict=True):
            assert_meets(*pair)
        return
    actual, (values, dtype, slack) = np.asarray(actual), expected
    with np.errstate(all="ignore"):
        if slack is None:
            assert_identical(actual, values.astype(dtype))
            return
        assert (actual.dtype, actual.shape) == (dtype, values.shape)
        margin = np.where(np.isfinite(values), slack, 0)
        ends = (actual, values - margin, values + margin)
        actual, low, high = (np.asarray(each).astype(dtype).astype(np.float64) for each in ends)
        # In float8_e4m3fn, an end that is out of range is NaN.
        right = np.where(np.isnan(actual), np.isnan(low) | np.isnan(high), ~(actual < low) & ~(actual > high))
        right &= np.isnan(actual) | ~(np.isnan(low) & np.isnan(high))
    wrong = np.flatnonzero(~right & ~np.isinf(slack))
    assert not wrong.size, (
        f"{wrong.size} of {values.size} are wrong; number {wrong[0]} is {actual.flat[wrong[0]]!r}, "
        f"not {values.flat[wrong[0]]!r} +- {slack.flat[wrong[0]]:.3g}"
    )


def telling_sample(rng, shape, dtype, op, specials=0.0):
    """Random values whose result would show a lost element: products stay in range, and sums do not cancel."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < (0.98 if op in ("prod", "min", "argmin") else 0.02))
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) | dtype.type(op == "prod"))
    if op == "prod":
        lively = rng.random(shape) < 2000 / max(1, math.prod(shape))
        values = np.where(lively, rng.choice([0.5, 2, 0.875, 1.125], shape), 1) * rng.choice([-1, 1], shape)
    else:
        values = rng.normal(op in COMPUTING, 3, shape)
    odd = rng.choice([np.nan, -np.nan, np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    return np.where(rng.random(shape) < specials, odd, values).astype(dtype)
