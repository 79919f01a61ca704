"""Inputs that other libraries get wrong, through each call that runs, slides or cuts. `reduce` has its own tests."""

import itertools

import ml_dtypes
import numba
import numpy as np
import pytest

import dispatch
from dispatch import reduce_by_key, reduce_window, rolling, scan, scan_by_key, segment_reduce, segment_scan
from tests.support import LAYOUTS, assert_identical

nan, inf, f2, f4 = np.nan, np.inf, np.float16, np.float32


def _lazy(x):
    return pytest.importorskip("dask.array").from_array(x, -(-len(x) // 3), asarray=False)


def _window(x, op, **options):
    """The padding keeps this from being handed to `reduce`."""
    return reduce_window(x, op, len(x), padding=[(1, 0)], axis=0, **options)


def _rolling(x, op, skipna=False, **options):
    return rolling(x, op, len(x), 0, min_count=1 if skipna else None, **options)


def _keys(x):
    return np.zeros(len(x), int)


SCANS, WINDOWS = {"sum", "prod", "max"}, {"sum", "mean", "max"}
ALL = SCANS | WINDOWS | {"argmax", "minmax"}
# The last result of each covers all of axis 0.
CALLS = {
    "scan": (SCANS, lambda x, op, **options: scan(x, op, 0, **options)),
    "segment_scan": (SCANS, lambda x, op, **options: segment_scan(x, op, [0, len(x)], **options)),
    "scan_by_key": (SCANS, lambda x, op, **options: scan_by_key(x, op, _keys(x), **options)),
    "segment_reduce": (ALL, lambda x, op, **options: segment_reduce(x, op, [0, len(x)], **options)),
    "reduce_by_key": (ALL, lambda x, op, **options: reduce_by_key(x, op, _keys(x), **options)[1]),
    "reduce_window": (WINDOWS, _window),
    "rolling": (WINDOWS, _rolling),
    "dask_reduce": (ALL, lambda x, op, **options: dispatch.reduce(_lazy(x), op, 0, keepdims=True, **options)),
    "dask_scan": (SCANS, lambda x, op, **options: scan(_lazy(x), op, 0, **options)),
    "dask_reduce_window": (WINDOWS, lambda x, op, **options: _window(_lazy(x), op, **options)),
    "dask_rolling": (WINDOWS, lambda x, op, **options: _rolling(_lazy(x), op, **options)),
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


@pytest.mark.parametrize("name", CALLS)
def test_hard_values(name):
    ops, call = CALLS[name]
    for x, op, options, right in ROWS:
        if op in ops:
            results = call(x, op, **options)
            for result in results if op == "minmax" else [results]:
                last = np.asarray(result).flat[-1]
                if isinstance(right, int | float):
                    assert_identical(last, last.dtype.type(right))
                else:
                    assert last == right, (x, op)


def test_hard_sums_inside_njit():
    @numba.njit("(float32[::1],)")
    def sums(x):
        return dispatch.reduce(x, "sum"), dispatch.scan(x, "sum")[-1], dispatch.rolling(x, "sum", len(x))[-1]

    assert sums(np.full(100_000, 0.1, f4)) == pytest.approx((10_000,) * 3, rel=2**-19)
    assert sums(f4([inf, 1, 2])) == (inf,) * 3


@pytest.mark.parametrize("form", [np.asarray, _lazy])
def test_a_spread_forgets_a_huge_value(form):
    assert np.asarray(rolling(form(np.array([1e9, 1, 2, 3])), "std", 2, ddof=1))[-1] == pytest.approx(0.5**0.5)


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
    for call, form in itertools.product((rolling, reduce_window), (np.asarray, _lazy)):
        assert np.asarray(call(form(x), op, window))[-len(ends) :].tolist() == ends


@pytest.mark.parametrize(
    "call",
    [
        *(lambda x, name=name: np.asarray(CALLS[name][1](x, "sum")) for name in CALLS),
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
    with pytest.raises(TypeError, match="masked array"):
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
    assert segment_reduce(x, "argmax", [len(x) - 3, 0], [len(x)] * 2).tolist() == [2**31 + 8] * 2
    assert dispatch.run_length(x)[1].tolist() == [2**31 + 8, 1]
    assert reduce_window(x, "max", 9, 2**30).tolist() == [0, 0, 1]
