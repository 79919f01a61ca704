"""Slow, plain references for scans and segments, and operators whose operands do not commute."""

import itertools

import numpy as np

import dispatch
from tests.reference import result_type
from tests.support import FLOATS, assert_identical, sample


def compose(first, then):
    """Affine maps v -> a * v + b."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def matrix_product(p, q):
    return p[0] * q[0] + p[1] * q[2], p[0] * q[1] + p[1] * q[3], p[2] * q[0] + p[3] * q[2], p[2] * q[1] + p[3] * q[3]


def last_valid(left, right):
    return left if np.isnan(right) else right


def join_intervals(left, right):
    """Raises on any pair but true neighbours, so on filler, on swapped operands and across a segment's end."""
    if left[1] != right[0]:
        raise ValueError
    return left[0], right[1]


AFFINE = dispatch.Operator(compose, identity=(1, 0))
MATRICES = dispatch.Operator(matrix_product, identity=(1, 0, 0, 1))


def odd_words(rng, shape, count, dtype=np.uint32):
    """Arrays whose wrapping products never die out, so that every element counts in every later result."""
    return tuple(sample(rng, shape, dtype) | 1 for _ in range(count))


def unimodular(rng, shape):
    a, b = odd_words(rng, shape, 2)
    return a * b + 1, a, b, np.ones(shape, np.uint32)


def python_scan(function, arrays, axis=0, initial=None):
    """`function` folded along `axis` of a tuple of arrays, one step at a time."""
    rows = zip(*(np.moveaxis(array, axis, 0) for array in arrays), strict=True)
    if initial is not None:
        initial = tuple(array.dtype.type(value) for array, value in zip(arrays, initial, strict=True))
    with np.errstate(over="ignore"):
        totals = list(itertools.accumulate(rows, function, initial=initial))[initial is not None :]
    return tuple(np.moveaxis(np.array(part), 0, axis) for part in zip(*totals, strict=True))


def values_for(rng, op, shape, dtype, specials=0.0):
    x = sample(rng, shape, dtype, specials)
    if op != "prod" or x.dtype.kind == "b":
        return x
    if x.dtype not in FLOATS:
        return x | 1
    # Each factor is followed by about its inverse along every axis, which keeps long products in range.
    signs = np.indices(shape).sum(0) % 2 * 2 - 1
    tame = (rng.choice([-1, 1], shape) * 2.0**signs * (1 + rng.normal(0, 1e-4, shape))).astype(dtype)
    return np.where(rng.random(shape) < specials, x, tame)


def _running(x, op, skipna):
    """The inclusive scan along axis 0, in long double for floats."""
    if x.dtype.kind != "f":
        ufunc = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}.get(op)
        return ufunc.accumulate(x) if ufunc else x
    if op in ("sum", "prod"):
        x = np.where(np.isnan(x) & skipna, op == "prod", x)
        return np.cumprod(x, 0) if op == "prod" else np.cumsum(x, 0) + 0.0
    if op == "last":
        places = np.indices(x.shape)[0]
        return np.take_along_axis(x, np.maximum.accumulate(np.where(np.isnan(x) & skipna, 0, places)), 0)
    sign = 1 if op == "max" else -1
    best = (np.fmax if skipna else np.maximum).accumulate(sign * x)
    upper_zero_seen = np.logical_or.accumulate((x == 0) & ~np.signbit(sign * x))
    return sign * np.where(best == 0, np.where(upper_zero_seen, 0.0, -0.0), best)


def identity_of(op, dtype):
    if op not in ("min", "max"):
        return {"prod": 1, "last": np.nan}.get(op, 0)
    if dtype in FLOATS:
        return (448.0 if dtype.name == "float8_e4m3fn" else np.inf) * (1 if op == "min" else -1)
    return op == "min" if dtype.kind == "b" else np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min


def expected_scan(x, op, axis=0, *, offsets=None, exclusive=False, reverse=False, skipna=False, initial=None):
    """The exact results, and for float sums and products the error that each may have."""
    result = result_type(op, x.dtype)
    wide = np.moveaxis(x.astype(np.float64).astype(np.longdouble) if result in FLOATS else x.astype(result), axis, 0)
    wide = wide[::-1] if reverse else wide
    seed = identity_of(op, x.dtype) if initial is None and exclusive else initial
    right, slack = np.empty_like(wide), np.zeros(wide.shape, np.longdouble)
    for start, stop in itertools.pairwise([0, len(wide)] if offsets is None else map(int, offsets)):
        part, kept = wide[start:stop], slice(None)
        if seed is not None:
            part = np.concatenate([np.full((1, *part.shape[1:]), seed, part.dtype), part])
            kept = slice(-1) if exclusive else slice(1, None)
        right[start:stop] = _running(part, op, skipna)[kept]
        if result in FLOATS and op == "sum":
            slack[start:stop] = 16 * np.finfo(result).eps * _running(abs(part), op, skipna)[kept]
        elif result in FLOATS and op == "prod":
            slack[start:stop] = (np.indices(part.shape)[0][kept] + 1) * np.finfo(result).eps * abs(right[start:stop])
    return [np.moveaxis(array[::-1] if reverse else array, 0, axis) for array in (right, slack)]


def assert_within(actual, right, slack, dtype):
    """`actual` has `dtype`, and is `right` wherever `slack` is zero or not finite."""
    assert (actual.dtype, actual.shape) == (dtype, right.shape)
    loose = (slack > 0) & np.isfinite(slack) & np.isfinite(right)
    exact = right[~loose]
    assert_identical(actual[~loose], (exact.astype(np.float64) if dtype in FLOATS else exact).astype(dtype))
    assert np.all(abs(actual[loose].astype(np.longdouble) - right[loose]) <= slack[loose])


def check_scan(actual, x, op, axis=0, **options):
    with np.errstate(invalid="ignore", over="ignore"):
        assert_within(actual, *expected_scan(x, op, axis, **options), result_type(op, x.dtype))


def random_offsets(rng, length, typical, *, empties=True):
    """Skewed segments: most near `typical` in length, and a few far longer."""
    sizes = (
        rng.geometric(1 / typical, length)
        - empties
        + (rng.random(length) < 0.02) * rng.integers(0, 60 * typical, length)
    )
    inner = np.cumsum(sizes)
    return np.concatenate([[0], inner[inner < length], [length]])
