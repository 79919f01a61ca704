import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from tests.folds import check_scan, random_offsets
from tests.support import LAYOUTS, TYPES, assert_identical, guarded, sample


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def keys_in_runs(rng, length, typical, dtype):
    sizes = np.diff(random_offsets(rng, length, typical))
    return np.repeat(sample(rng, len(sizes), dtype, specials=0.3), sizes)


def offsets_of(keys, equal=np.equal):
    with np.errstate(invalid="ignore"):
        return np.flatnonzero(np.r_[True, ~equal(keys[:-1], keys[1:]), True])


def check_runs(actual, keys, equal=np.equal):
    offsets = offsets_of(keys, equal)
    assert_identical(actual[0], keys[offsets[:-1]])
    assert_identical(actual[1], np.diff(offsets))


@pytest.mark.parametrize("third", range(3))
def test_run_length_of_every_type(target, third, rng):
    for dtype in TYPES[(third + dispatch.targets().index(target)) % 9 :: 9]:
        for length in (1, 2, 31, 32, 33, 64, 65, 66, 1000):
            keys = keys_in_runs(rng, length, 3, dtype)
            check_runs(dispatch.run_length(guarded(keys, "end")), keys)


@pytest.mark.parametrize("dtype", TYPES[5:9], ids=str)
def test_runs_that_span_tasks(dtype, rng):
    for length, typical in [(32768, 2), (32769, 2), (65537, 100), (400_000, 60_000)]:
        keys = keys_in_runs(rng, length, typical, dtype)
        check_runs(dispatch.run_length(keys), keys)
    check_runs(dispatch.run_length(np.ones(200_000, dtype)), np.ones(200_000, dtype))


@settings(max_examples=25)
@given(
    lengths=st.lists(st.sampled_from([1, 1, 2, 31, 32, 33, 63, 64, 65, 500]), min_size=1, max_size=12),
    dtype=st.sampled_from(["f4", "i8", "u1"]),
    layout=st.sampled_from(["c", "every_second", "reversed", "swapped", "field"]),
    seed=st.integers(0, 1000),
)
def test_any_runs_in_any_layout(lengths, dtype, layout, seed):
    rng = np.random.default_rng(seed)
    keys = np.repeat(sample(rng, len(lengths), dtype, specials=0.3), lengths)
    x, offsets, held = sample(rng, len(keys), "i4"), offsets_of(keys), LAYOUTS[layout](keys)
    check_runs(dispatch.run_length(held), keys)
    assert_identical(dispatch.reduce_by_key(x, "minmax", held)[1][0], np.minimum.reduceat(x, offsets[:-1]))
    check_scan(dispatch.scan_by_key(x, "sum", held), x, "sum", offsets=offsets)


def test_dates_are_keys_and_each_missing_one_is_a_run():
    days = np.array(["2024-01-01", "2024-01-01", "NaT", "NaT", "2024-01-03"], "M8[D]")
    check_runs(dispatch.run_length(days), days)
    check_runs(dispatch.run_length(days.astype(">M8[D]")), days)


def test_equal_compares_neighbours_in_order(target, rng):
    def close_after(previous, current):
        return (current > previous) & (current - previous < 8)

    def never_zero(previous, current):
        if previous == 0 or current == 0:
            raise ValueError
        return previous == current

    keys = np.cumsum(rng.integers(-2, 10, 1001))
    check_runs(dispatch.run_length(keys, equal=close_after), keys, close_after)
    for keys in (np.array([3, 3, 4]), keys_in_runs(rng, 5000, 700, "i8") | 1):
        check_runs(dispatch.run_length(keys, equal=never_zero), keys)
    with pytest.raises(ValueError, match="raised"):
        dispatch.run_length(np.r_[keys, 0], equal=never_zero)


@pytest.mark.parametrize(("shape", "axis"), [((100_000,), 0), ((500, 20), 0), ((3, 500), 1)])
def test_reductions_and_scans_by_key(shape, axis, rng):
    x, keys = sample(rng, shape, "i4"), keys_in_runs(rng, shape[axis], 6, "i8")
    offsets = offsets_of(keys)
    first_keys, greatest = dispatch.reduce_by_key(x, "max", keys, axis=axis)
    assert_identical(first_keys, keys[offsets[:-1]])
    assert_identical(greatest, np.maximum.reduceat(x, offsets[:-1], axis))
    totals = dispatch.scan_by_key(x, "sum", keys, axis=axis, exclusive=True, initial=4)
    check_scan(totals, x, "sum", axis, offsets=offsets, exclusive=True, initial=4)


@pytest.mark.parametrize("shape", [(1,), (64,), (4097,), (40_000,), (300_000,), (80_000, 3)])
def test_scans_by_key_restart_across_words_spans_and_threads(shape, rng):
    x, length = sample(rng, shape, "i4"), shape[0]
    for heads in (2, 50, length // 3 + 1):
        for spacing in (1, 64):
            keys = np.zeros(length, "i8")
            keys[rng.integers(length, size=heads) // spacing * spacing] = 1
            keys = np.cumsum(keys)
            offsets, totals = offsets_of(keys), np.cumsum(x, 0)
            expected = totals - np.repeat((totals - x)[offsets[:-1]], np.diff(offsets), 0)
            with dispatch.use(threads=2):
                assert_identical(dispatch.scan_by_key(x, "sum", keys), expected)


def test_no_keys():
    nothing = np.zeros(0, np.int64)
    assert_identical(dispatch.run_length(nothing), (nothing, nothing))
    assert_identical(dispatch.reduce_by_key(nothing, "max", nothing), (nothing, nothing))
    assert_identical(dispatch.scan_by_key(nothing, "sum", nothing), nothing)


@pytest.mark.parametrize(
    ("keys", "equal", "error", "message"),
    [
        ([1, 2], None, ValueError, "keys has 2"),
        ([[1, 2, 3]], None, ValueError, "keys has shape"),
        (["a", "b", "c"], None, TypeError, "keys has the unsupported type"),
        (np.ma.ones(3), None, TypeError, "keys is a masked"),
        ([1, 2, 3], "==", TypeError, "equal="),
        ([1, 2, 3], lambda a, b: (a, b), TypeError, "equal="),
    ],
)
def test_bad_keys_are_refused(keys, equal, error, message):
    for function in (dispatch.reduce_by_key, dispatch.scan_by_key):
        with pytest.raises(error, match=message):
            function([1, 2, 3], "sum", keys, equal=equal)
