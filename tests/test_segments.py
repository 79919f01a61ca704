import contextlib
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from tests import folds
from tests.folds import AFFINE, odd_words, python_scan, random_offsets, values_for
from tests.support import FLOATS, INTEGERS, LAYOUTS, TYPES, assert_identical, guarded, sample

OPS = [
    "sum",
    "prod",
    "min",
    "max",
    "minmax",
    "absmax",
    "mean",
    "var",
    "std",
    "argmin",
    "argmax",
    "count",
    "first",
    "last",
]


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def reference(values, op, skipna, start, length):
    """One segment of one column: the exact result, and the error that it may have in units of eps."""
    dtype = values.dtype
    wide = values.astype(np.float64).astype(np.longdouble) if dtype in FLOATS else values
    places = np.flatnonzero(~np.isnan(wide) | (not skipna))
    kept = wide[places]
    if op == "count":
        return np.count_nonzero(~np.isnan(wide)), 0
    if op in ("argmin", "argmax"):
        return start + places[getattr(kept, op)()] if len(kept) else length, 0
    if op in ("first", "last"):
        return kept[0 if op == "first" else -1] if len(kept) else np.nan, 0
    if op in ("mean", "var", "std"):
        kept = kept.astype(np.longdouble)
        if not len(kept):
            return np.nan, 0
        if op == "mean":
            return kept.mean(), 16 * abs(kept).mean()
        return (spread := getattr(kept, op)()), 64 * spread * (1 + abs(kept.mean()) / kept.std())
    if op == "absmax":
        return (np.nan if len(wide) and not len(kept) else abs(kept.astype(np.longdouble)).max(initial=0)), 0
    if len(wide) and not len(kept) and op in ("min", "max"):
        return np.nan, 0
    right, slack = folds.expected_scan(
        np.concatenate([values, values[:1] if len(values) else np.zeros(1, dtype)]), op, exclusive=True, skipna=skipna
    )
    return right[-1], slack[-1] / np.finfo(folds.result_type(op, dtype)).eps if slack[-1] else 0


def check(actual, x, op, starts, ends, axis=0, skipna=False):
    if op == "minmax":
        for part, name in zip(actual, ("min", "max"), strict=True):
            check(part, x, name, starts, ends, axis, skipna)
        return
    dtype, columns = dispatch.reduce(np.ones(1, x.dtype), op).dtype, np.moveaxis(x, axis, -1)
    right, slack = (np.zeros((*columns.shape[:-1], len(starts)), np.longdouble) for _ in range(2))
    with np.errstate(all="ignore"):
        for *column, segment in np.ndindex(right.shape):
            values = columns[(*column, slice(starts[segment], ends[segment]))]
            place = (*column, segment)
            right[place], slack[place] = reference(values, op, skipna, int(starts[segment]), x.shape[axis])
        slack *= np.finfo("f4" if dtype == "f4" else "f8").eps
        folds.assert_within(np.moveaxis(actual, axis, -1), right, slack, dtype)


@pytest.mark.parametrize("op", OPS)
def test_every_op_on_rows_and_columns(target, op, rng):
    turn = OPS.index(op) + 5 * dispatch.targets().index(target)
    for shape, dtype, skipna in [
        ((4000,), TYPES[turn % 15], turn % 2 == 0),
        ((150, 7), TYPES[turn % 3], turn % 2 == 1),
    ]:
        x = values_for(rng, op, shape, dtype, specials=0.03)
        offsets = random_offsets(rng, shape[0], 8, empties=dtype in FLOATS or op not in ("first", "last"))
        actual = dispatch.segment_reduce(guarded(x, "end"), op, guarded(offsets, "end"), skipna=skipna)
        check(actual, x, op, offsets[:-1], offsets[1:], skipna=skipna)


@pytest.mark.emulated
def test_sums_of_every_length(target, rng):
    offsets = np.cumsum([0, *range(70), 255, 256, 257, 5000, 0])
    x, out = sample(rng, offsets[-1], "f4"), guarded(np.zeros(len(offsets) - 1, "f4"), "end")
    check(dispatch.segment_reduce(guarded(x, "start"), "sum", offsets, out=out), x, "sum", offsets[:-1], offsets[1:])


@settings(max_examples=40)
@given(
    lengths=st.lists(st.sampled_from([0, 0, 1, 2, 3, 8, 15, 16, 17, 40, 300]), min_size=1, max_size=20),
    others=st.lists(st.sampled_from([1, 2, 3, 9]), max_size=2),
    op=st.sampled_from(OPS),
    dtype=st.sampled_from(["f4", "f8", "f2"]),
    layout=st.sampled_from(list(LAYOUTS)),
    flags=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
def test_any_segments_shape_and_layout(lengths, others, op, dtype, layout, flags, seed):
    rng, (skipna, scattered), axis = np.random.default_rng(seed), flags, seed % (len(others) + 1)
    offsets, length = np.cumsum([0, *lengths]), sum(lengths)
    x = values_for(rng, op, (*others[:axis], length, *others[axis:]), dtype, specials=0.02)
    starts = rng.integers(0, length - np.array(lengths) + 1) if scattered else offsets[:-1]
    ends = (starts + lengths).astype("u2")
    with dispatch.use(dispatch.targets()[seed % len(dispatch.targets())]):
        cuts = (starts, ends) if scattered else (offsets,)
        actual = dispatch.segment_reduce(LAYOUTS[layout](x), op, *cuts, axis=axis, skipna=skipna)
    check(actual, x, op, starts, ends, axis, skipna)


@pytest.mark.parametrize("layout", list(LAYOUTS))
def test_any_layout_and_axis(layout, rng):
    x = sample(rng, (9, 40, 70), "i4")
    for axis in range(3):
        offsets = random_offsets(rng, x.shape[axis], 4, empties=False)
        actual = dispatch.segment_reduce(LAYOUTS[layout](x), "max", offsets, axis=axis)
        assert_identical(actual, np.maximum.reduceat(x, offsets[:-1], axis))


@pytest.mark.parametrize("op", ["sum", "argmin", "first"])
def test_short_rows_share_their_bundles(target, op, rng):
    for shape, typical in [((37, 4), 2), ((21, 19), 3), ((2, 5, 90), 2), ((9, 700), 400), ((3, 1), 1)]:
        x, offsets = guarded(sample(rng, shape, "f4", specials=0.1), "end"), random_offsets(rng, shape[-1], typical)
        actual = dispatch.segment_reduce(x, op, offsets, axis=-1, skipna=True)
        check(actual, x, op, offsets[:-1], offsets[1:], -1, skipna=True)


@pytest.mark.parametrize("op", OPS)
def test_narrow_rows_are_read_several_at_once(op, rng):
    turn, targets = OPS.index(op), dispatch.targets()
    for columns, dtype, skipna in [(2 + turn % 4, FLOATS[turn % 3], turn % 2 == 0), (3, TYPES[turn], turn % 2 == 1)]:
        x = guarded(values_for(rng, op, (200, columns), dtype, specials=0.03), "end")
        offsets = random_offsets(rng, len(x), 12, empties=False)
        with dispatch.use(targets[(turn + columns) % len(targets)]):
            check(dispatch.segment_reduce(x, op, offsets, skipna=skipna), x, op, offsets[:-1], offsets[1:], 0, skipna)


def test_one_segment_and_one_element(rng):
    for shape, axis in itertools.product([(70, 1), (1, 70), (70, 70), (1, 1)], (0, 1)):
        x = sample(rng, shape, "i4")
        whole = x.max(axis, keepdims=True)
        assert_identical(dispatch.segment_reduce(x, "max", [0, shape[axis]], axis=axis), whole)
        assert_identical(
            dispatch.segment_reduce(x, "max", [0] * 3, [shape[axis]] * 3, axis=axis), whole.repeat(3, axis)
        )


def test_offsets_of_any_integer_type_and_layout():
    forms = [np.array([0, 2, 2, 3], dtype) for dtype in INTEGERS[::3]]
    for offsets in [*forms, *(LAYOUTS[layout](forms[1]) for layout in ("swapped", "field", "reversed"))]:
        assert_identical(dispatch.segment_reduce([10, 20, 30], "sum", offsets), [30, 0, 30])


@pytest.mark.parametrize("shape", [(3_000_000,), (300_000, 10)])
def test_threads_change_no_bit_even_on_a_giant_segment(shape, rng):
    x, small = rng.random(shape, np.float32), random_offsets(rng, shape[0] // 8, 9, empties=False)
    offsets, results = np.concatenate([small, shape[0] - small[::-1]]), []
    for threads in (1, 3):
        with dispatch.use(threads=threads):
            results.append(dispatch.segment_reduce(x, "sum", offsets, initial=5))
    assert results[0].tobytes() == results[1].tobytes()
    np.testing.assert_allclose(results[0], np.add.reduceat(x.astype("f8"), offsets[:-1]) + 5, rtol=16 * 2.0**-23)
    found = dispatch.segment_reduce(x, "argmax", [0, 7, shape[0]], skipna=True)
    assert_identical(found[1], 7 + x[7:].argmax(0))
    x[7:] = np.nan
    assert np.all(dispatch.segment_reduce(x, "argmax", [0, 7, shape[0]], skipna=True)[1] == shape[0])


def test_operators_keep_their_order(target, rng):
    for shape in [(3000,), (200, 3)]:
        x, offsets = odd_words(rng, shape, 2), random_offsets(rng, shape[0], 9)
        actual = np.array(dispatch.segment_reduce(x, AFFINE, offsets))
        for index, (start, stop) in enumerate(itertools.pairwise(offsets)):
            if start == stop:
                assert np.all(actual[0, index] == 1) and np.all(actual[1, index] == 0)
            else:
                right = python_scan(folds.compose, tuple(part[start:stop] for part in x))
                assert_identical(actual[:, index], np.array(right)[:, -1])


def test_an_operator_sees_only_true_neighbours(rng):
    offsets = random_offsets(rng, 5000, 9, empties=False)
    start = np.arange(5000) + 7 * np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) + 1
    actual = dispatch.segment_reduce((start, start + 1), folds.join_intervals, offsets)
    assert_identical(actual, (start[offsets[:-1]], start[offsets[1:] - 1] + 1))


def test_empty_segments():
    x, offsets = [np.nan, 4.0], [0, 1, 1, 2]
    assert_identical(dispatch.segment_reduce(x, "max", offsets, skipna=True), [np.nan, -np.inf, 4])
    assert_identical(dispatch.segment_reduce(x, "max", offsets, skipna=True, initial=1), [1.0, 1, 4])
    assert_identical(dispatch.segment_reduce(x, "argmax", offsets, skipna=True), [2, 2, 1])
    assert_identical(dispatch.segment_reduce([1.0, 3], "var", [0, 2, 2], ddof=1), [2, np.nan])
    assert_identical(dispatch.segment_reduce(np.zeros((0, 2)), "sum", [0, 0]), np.zeros((1, 2)))
    assert_identical(dispatch.segment_reduce(x, "sum", [], []), [])
    for op in ("first", max):
        with pytest.raises(ValueError, match="empty segment"):
            dispatch.segment_reduce([1, 2], op, offsets)


@pytest.mark.parametrize(
    ("offsets", "ends", "error"),
    [
        ([0, 2, 4], None, ValueError),
        ([1, 6], None, ValueError),
        ([], None, ValueError),
        ([0, 4, 2, 6], None, ValueError),
        ([0, 2**62, -(2**62) - 5, 6], None, ValueError),
        (np.array([0, 2**64 - 1, 6], np.uint64), None, ValueError),
        ([[0, 6]], None, ValueError),
        ([0.0, 6.0], None, TypeError),
        ([False, True], None, TypeError),
        ([0, 1], [7, 2], ValueError),
        ([-1, 1], [2, 2], ValueError),
        ([3, 1], [2, 2], ValueError),
        ([0, 1], [2], ValueError),
    ],
)
def test_bad_offsets_are_refused_before_anything_is_written(offsets, ends, error):
    out = np.full(6, 7.0)
    with pytest.raises(error, match="offsets"):
        dispatch.segment_reduce(np.ones(6), "sum", offsets, ends, out=out[:2])
    if ends is None:
        with pytest.raises(error, match="offsets"):
            dispatch.segment_scan(np.ones(6), "sum", offsets, out=out)
    assert np.all(out == 7)


def test_a_bad_offset_is_found_in_every_position():
    for place in [*range(1, 20), 32767, 32768, 32769, 69_999]:
        offsets = np.arange(70_001)
        offsets[place] += 2
        with pytest.raises(ValueError, match=f"segment {place - (place == 69_999)} "):
            dispatch.segment_reduce(np.ones(70_000), "sum", offsets)


@pytest.mark.parametrize(("shape", "axis"), [((6,), 0), ((6, 3), 0), ((50, 6), 1), ((0, 6), 1)])
@pytest.mark.parametrize("function", [dispatch.segment_reduce, dispatch.segment_scan])
def test_a_repeated_call_checks_its_offsets_again(function, shape, axis):
    x = np.ones(shape)
    for bad in ([1, 2, 4, 6], [0, 2, 4, 5], [0, 4, 2, 6], [0, 9, 9, 6], [0, -1, 4, 6]):
        function(x, "sum", np.array([0, 2, 4, 6]), axis=axis)
        with pytest.raises(ValueError, match="offsets"):
            function(x, "sum", np.array(bad), axis=axis)


def test_a_repeated_call_notices_an_empty_segment():
    x, gcd = np.array([12, 18, 5]), dispatch.Operator(math.gcd, identity=0)
    for offsets, right in [([0, 2, 3], [6, 5]), ([0, 0, 3], [0, 1]), ([0, 1, 3], [12, 1])]:
        assert_identical(dispatch.segment_reduce(x, gcd, np.array(offsets)), right)
    dispatch.segment_reduce(x, "first", np.array([0, 2, 3]))
    with pytest.raises(ValueError, match="empty segment"):
        dispatch.segment_reduce(x, "first", np.array([0, 0, 3]))


def test_fuzzed_arguments_give_the_right_sums_or_a_clear_error(rng):
    junk = [None, -1, 1, 2**70, 1.5, np.nan, "sum", [], [0, 6], [6, 0], (), b"x", {}, np.ones((2, 2)), True, object()]
    x, answered = guarded(np.arange(6.0), "end"), 0
    calls = [
        (dispatch.scan, {"axis": 0, "out": None, "initial": None}, [0, 1, 3, 6, 10, 15]),
        (dispatch.segment_scan, {"offsets": [0, 6], "axis": 0, "out": None}, [0, 1, 3, 6, 10, 15]),
        (dispatch.segment_reduce, {"offsets": [0, 6], "ends": None, "axis": 0, "ddof": 0, "out": None}, [15]),
        (dispatch.scan_by_key, {"keys": [1] * 6, "equal": None, "axis": 0}, [0, 1, 3, 6, 10, 15]),
    ]
    for _ in range(1500):
        function, good, right = calls[rng.integers(len(calls))]
        arguments = {"op": "sum", "dtype": None, **good}
        for name in rng.choice(list(arguments), rng.integers(1, 3)):
            arguments[name] = junk[rng.integers(len(junk))]
        with contextlib.suppress(TypeError, ValueError):
            result = function(x, **arguments)
            if arguments.get("ends") is None:
                assert_identical(result, np.add(right, float(arguments.get("initial") or 0)))
                answered += 1
    assert answered > 50
