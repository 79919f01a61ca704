"""Inputs that other libraries get wrong, through each call that they apply to.

Forks and concurrent callers are in test_threads.py, and the cache folder in test_cache.py.
"""

import functools
import itertools

import ml_dtypes
import numba
import numpy as np
import pytest

import dispatch
from dispatch import (
    adjacent_difference,
    block_reduce,
    combine,
    reduce,
    reduce_by_key,
    reduce_window,
    rolling,
    scan,
    scan_by_key,
    segment_reduce,
    segment_scan,
)
from tests.support import LAYOUTS, NARROW, assert_identical

nan, inf, f2, f4 = np.nan, np.inf, np.float16, np.float32


def _lazy(x):
    return pytest.importorskip("dask.array").from_array(x, -(-len(x) // 3), name=False, asarray=False)


def _window(x, op, **options):
    """The padding keeps this from being handed to `reduce`."""
    return reduce_window(x, op, len(x), padding=[(1, 0)], axis=0, **options)


def _rolling(x, op, skipna=False, **options):
    return rolling(x, op, len(x), 0, min_count=1 if skipna else None, **options)


def _combined(x, op):
    return combine(x[:1].copy(), list(x[1:, None]), op)


def _in_rows(x, op, **options):
    """Along the last axis of a few copies."""
    return reduce(np.repeat(x.T[None], 5, 0).copy(), op, -1, **options)


def _keys(x):
    return np.zeros(len(x), int)


SCANS, WINDOWS = {"sum", "prod", "max"}, {"sum", "mean", "max"}
ALL = SCANS | WINDOWS | {"argmax", "minmax"}
# The last result of each covers all of axis 0.
CALLS = {
    "reduce": (ALL, lambda x, op, **options: reduce(x, op, None if x.ndim == 1 else 0, **options)),
    "reduce_rows": (ALL, _in_rows),
    "reduce_columns": (ALL, lambda x, op, **options: reduce(np.repeat(x[:, None], 9, 1), op, 0, **options)),
    "block_reduce": (ALL - {"argmax"}, lambda x, op, **options: block_reduce(x, op, len(x), axis=0, **options)),
    "kernel": (ALL, lambda x, op: dispatch.kernel(op, x.dtype)(x)),
    "combine": ({"max", "sum"}, _combined),
    "adjacent_difference": ({"max"}, lambda x, op: adjacent_difference(adjacent_difference(x, op), op)),
    "scan": (SCANS, lambda x, op, **options: scan(x, op, 0, **options)),
    "segment_scan": (SCANS, lambda x, op, **options: segment_scan(x, op, [0, len(x)], **options)),
    "scan_by_key": (SCANS, lambda x, op, **options: scan_by_key(x, op, _keys(x), **options)),
    "segment_reduce": (ALL, lambda x, op, **options: segment_reduce(x, op, [0, len(x)], **options)),
    "reduce_by_key": (ALL, lambda x, op, **options: reduce_by_key(x, op, _keys(x), **options)[1]),
    "reduce_window": (WINDOWS, _window),
    "rolling": (WINDOWS, _rolling),
    "dask_reduce": (ALL, lambda x, op, **options: reduce(_lazy(x), op, 0, keepdims=True, **options)),
    "dask_scan": (SCANS, lambda x, op, **options: scan(_lazy(x), op, 0, **options)),
    "dask_reduce_window": (WINDOWS, lambda x, op, **options: _window(_lazy(x), op, **options)),
    "dask_rolling": (WINDOWS, lambda x, op, **options: _rolling(_lazy(x), op, **options)),
}
# The rows that some calls have no way to take. Those that keep the type cannot make room for a sum.
TAKES = {
    "kernel": lambda x, options: not options and x.ndim == 1 and x.dtype.isnative and x.flags.c_contiguous,
    "combine": lambda x, options: not options and len(x) <= 3 and x.dtype != np.int32,
}
SKIP, WIDE = {"skipna": True}, {"dtype": np.float64}
ROWS = [  # x, op, options, the right result
    (np.full((100_000, 2), 0.1, f4), "mean", {}, pytest.approx(0.1, rel=2**-19)),
    (np.full(100_000, 0.1, f4), "sum", {}, pytest.approx(10_000, rel=2**-19)),
    (np.ones((3000, 2), f2), "sum", {}, 3000),
    (np.ones(1024, ml_dtypes.bfloat16), "sum", {}, 1024),
    (np.ones(64, ml_dtypes.float8_e4m3fn), "sum", {}, 64),
    *((np.full(2, 40_000, f2), "mean", options, 40_000) for options in ({}, SKIP)),
    (np.full(3, 2**62), "mean", {}, 2.0**62),
    (np.tile(f4([1e30, 1e-30]), 500), "prod", {}, pytest.approx(1, rel=1e-4)),
    (np.full(3, 2**30, np.int32), "sum", {}, 3 * 2**30),
    *(
        (np.array([1, nan, 3], ml_dtypes.bfloat16), op, SKIP, right)
        for op, right in (("sum", 4), ("mean", 2), ("argmax", 2))
    ),
    *((f4(x), op, {}, nan) for x in itertools.permutations([9, nan, 2]) for op in ("max", "minmax")),
    (np.full(3, -inf, f4), "max", {}, -inf),
    (f4([nan, -inf, -inf]), "argmax", SKIP, 1),
    *((f4(x), "max", {}, 0.0) for x in ([0.0, -0.0], [-0.0, 0.0])),
    (np.array([2**64 - 1, 0, 0], np.uint64), "max", {}, 2**64 - 1),
    (f4([inf, 1, 2]), "sum", {}, inf),
    *((LAYOUTS[layout](f4([1, 2, 3])), "sum", {}, 6) for layout in ("swapped", "field")),
    (np.full(3, 2**62), "sum", WIDE, 3 * 2.0**62),
    (f4([2**127, 2**127, 2**100]), "sum", WIDE, 2.0**128 + 2.0**100),
]


def assert_ends_in(results, right):
    for result in results if isinstance(results, tuple) else [results]:
        last = np.asarray(result).flat[-1]
        if isinstance(right, int | float):
            assert_identical(last, last.dtype.newbyteorder("=").type(right))
        else:
            assert last == right


def embedded(x, op, options, positions):
    """`x` at each position of a longer array whose other elements leave the result as it is."""
    filler = nan if options is SKIP else {"sum": 0, "max": -inf if x.dtype == f4 else 0}.get(op)
    if filler is not None and len(x) <= 3 and x.dtype.isnative:
        for length, position in positions:
            longer = np.full(length, filler, x.dtype)
            longer[position : position + len(x)] = x
            yield longer, position


POSITIONS = [*((70, at) for at in range(68)), *((2**17 + 9, at) for at in (2**15 - 1, 2**16 - 2, 2**17 + 6))]


@pytest.mark.parametrize("name", CALLS)
def test_hard_values(name):
    """The targets take turns, since each row needs kernels of its own."""
    (ops, call), targets = CALLS[name], dispatch.targets()
    positions = (
        [] if name in ("combine", "adjacent_difference") else POSITIONS[22:68:23] if "dask" in name else POSITIONS
    )
    for x, op, options, right in ROWS:
        if op in ops and TAKES.get(name, lambda *_: True)(x, options):
            with dispatch.use(targets[(list(CALLS).index(name) + len(op) + x.itemsize) % len(targets)]):
                assert_ends_in(call(x, op, **options), right)
                for longer, position in embedded(x, op, options, positions):
                    assert_ends_in(call(longer, op, **options), right + position if op == "argmax" else right)


NJIT_CALLS = {
    "reduce": (ALL, lambda op, skipna: lambda x: reduce(x, op, skipna=skipna)),
    "scan": (SCANS, lambda op, skipna: lambda x: scan(x, op, skipna=skipna)),
    "rolling": (WINDOWS, lambda op, _: lambda x: rolling(x, op, len(x))),
}


@pytest.mark.parametrize("name", NJIT_CALLS)
def test_hard_values_inside_njit(name):
    """Numba has no narrow floats. It would mistake masked and byte-swapped arrays, which test_njit.py covers."""
    ops, function = NJIT_CALLS[name]
    compiled = functools.cache(lambda *literals: numba.njit(function(*literals)))
    for x, op, options, right in ROWS:
        if op in ops and x.dtype not in NARROW and x.dtype.isnative and x.flags.aligned and options is not WIDE:
            call = compiled(op, options is SKIP)
            assert_ends_in(call(x.ravel()), right)
            for longer, position in embedded(x, op, options, POSITIONS):
                assert_ends_in(call(longer), right + position if op == "argmax" else right)


@pytest.mark.parametrize(("left", "right", "total"), [(1.9990234375, 2**-11, 2.0), (2**-15, 0, 2**-15)])
def test_a_narrow_sum_is_rounded_once(target, left, right, total):
    pairs = np.tile(f2([left, right]), 70)
    assert (combine(pairs[::2].copy(), pairs[1::2].copy(), "sum") == total).all()
    assert (adjacent_difference(pairs, "sum")[1:] == total).all()


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit], ids=["python", "njit"])
def test_a_destination_may_overlap_its_source(wrap):
    for function, right in [
        (lambda a: combine(a[1:], a[:-1], "sum"), [1, *[2] * 999]),
        (lambda a: scan(a[:-1], "sum", out=a[1:]), [1, *range(1, 1000)]),
        (lambda a: rolling(a[:-1], "sum", 2, min_count=1, out=a[1:]), [1, 1, *[2] * 998]),
    ]:
        wrap(function)(ones := np.ones(1000, f4))
        assert ones.tolist() == right


def test_an_empty_segment():
    assert segment_reduce([10, 20, 30], "sum", [0, 2, 2, 3]).tolist() == [30, 0, 30]
    assert segment_scan([10, 20, 30], "sum", [0, 2, 2, 3]).tolist() == [10, 30, 30]


@pytest.mark.parametrize("layout", ["c", "swapped", "field"])
def test_hard_values_in_order(layout):
    """NaN goes last, zeros tie, and integers do not pass through floats."""
    for ordered in (f4([-inf, 2, 9, nan]), np.array([0, 2**64 - 2, 2**64 - 1], np.uint64)):
        for x in map(LAYOUTS[layout], map(np.array, itertools.permutations(ordered))):
            assert_identical(dispatch.sort(x), ordered)
            assert_identical(x[dispatch.argsort(x)].astype(ordered.dtype), ordered)
        assert_identical(dispatch.merge(*map(LAYOUTS[layout], (ordered[::2], ordered[1::2]))), ordered)
        assert_identical(dispatch.run_length(LAYOUTS[layout](ordered))[0], ordered)
    for zeros in (f4([0.0, -0.0] * 40), f4([-0.0, 0.0] * 40)):
        assert_identical(dispatch.sort(LAYOUTS[layout](zeros), "descending"), zeros)


def test_a_spread_forgets_a_huge_value():
    x, spread = np.array([1e9, 1, 2, 3]), lambda x: rolling(x, "std", 2, ddof=1)
    for result in (spread(x), numba.njit(spread)(x), block_reduce(x, "std", 2, ddof=1), spread(_lazy(x))):
        assert_ends_in(result, pytest.approx(0.5**0.5))


@pytest.mark.parametrize(
    ("x", "op", "window", "ends"),
    [
        ([1e40, 1e20, 1, 2, 3, 4, 5], "sum", 3, [6, 9, 12]),
        ([1, inf, 2, 3, 4], "sum", 2, [inf, inf, 5, 7]),
        ([0.3, 0.6, 0, 0], "mean", 2, [0]),
    ],
)
def test_a_value_that_has_left_is_forgotten(x, op, window, ends):
    x = np.array(x)
    starts = np.arange(len(x) - window + 1)
    assert segment_reduce(x, op, starts, starts + window)[-len(ends) :].tolist() == ends
    assert numba.njit(lambda x, window: rolling(x, op, window))(x, window)[-len(ends) :].tolist() == ends
    for call, form in itertools.product((rolling, reduce_window), (np.asarray, _lazy)):
        assert np.asarray(call(form(x), op, window))[-len(ends) :].tolist() == ends


@pytest.mark.parametrize(
    "call",
    [
        *(lambda x, name=name: np.asarray(CALLS[name][1](x, "max")) for name in CALLS),
        lambda x: combine(np.arange(3), x, "max"),
        lambda x: scan([1, 2, 3], "sum", out=x),
        lambda x: reduce_by_key([1, 2, 3], "sum", x),
        lambda x: scan_by_key([1, 2, 3], "sum", x),
        lambda x: segment_reduce([1, 2, 3], "sum", x),
        lambda x: segment_scan([1, 2, 3], "sum", x),
        lambda x: dispatch.merge(x, [1]),
        lambda x: dispatch.merge([1], x),
        dispatch.run_length,
        dispatch.sort,
        dispatch.argsort,
    ],
)
def test_a_masked_array_is_refused_after_a_plain_one(call):
    call(np.array([0, 1, 3]))
    with pytest.raises(TypeError, match=r"masked array|MaskedArray"):
        call(np.ma.array([0, 1, 3], mask=[0, 1, 0]))


@pytest.mark.parametrize("form", [np.asarray, _lazy])
def test_a_panel_needs_an_axis(form):
    for call in (lambda x: scan(x, "sum"), lambda x: rolling(x, "sum", 2)):
        with pytest.raises(ValueError, match="axis=None"):
            call(form(np.ones((5, 3))))


@pytest.mark.parametrize("call", [segment_reduce, segment_scan])
def test_the_starts_of_reduceat_are_not_offsets(call):
    with pytest.raises(ValueError, match="end at the axis length 6"):
        call(np.ones(6), "sum", [0, 2, 4])


def test_positions_past_32_bits():
    x = np.zeros(2**31 + 9, np.uint8)
    x[-1] = 1
    assert reduce(x, "argmax") == dispatch.kernel("argmax", x.dtype)(x) == reduce(x[None], "argmax", 1) == 2**31 + 8
    assert numba.njit(lambda x: reduce(x, "argmax"))(x) == 2**31 + 8
    assert block_reduce(x, "max", 2**30).tolist() == [0, 0, 1]
    assert reduce_by_key(x, "argmax", x)[1].tolist() == [0, 2**31 + 8]
    assert segment_reduce(x, "argmax", [len(x) - 3, 0], [len(x)] * 2).tolist() == [2**31 + 8] * 2
    assert dispatch.run_length(x)[1].tolist() == [2**31 + 8, 1]
    assert reduce_window(x, "max", 9, 2**30).tolist() == [0, 0, 1]
    assert reduce(_lazy(x), "argmax").compute() == 2**31 + 8
