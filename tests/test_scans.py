import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from dispatch import scans
from tests import folds
from tests.folds import AFFINE, MATRICES, check_scan, odd_words, python_scan, random_offsets, values_for
from tests.support import FLOATS, LAYOUTS, TYPES, assert_identical, guarded, sample

OPS = ("sum", "prod", "min", "max", "last")
LENGTHS = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 257, 1000, 4097)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_along_rows_and_columns(target, dtype, rng):
    turn = TYPES.index(dtype) + dispatch.targets().index(target)
    along, across, skipna = OPS[turn % 5], OPS[(turn + 3) % 5], turn % 2 == 0
    for length, side in zip(LENGTHS, itertools.cycle(["start", "end"]), strict=False):
        x = values_for(rng, along, (length,), dtype, specials=2 / length)
        out = guarded(np.zeros(length, folds.result_type(along, dtype)), side)
        check_scan(dispatch.scan(guarded(x, side), along, skipna=skipna, out=out), x, along, skipna=skipna)
    for shape in [(1, 64), (19, 65), (70, 131)]:
        x = values_for(rng, across, shape, dtype, specials=0.02)
        out = guarded(np.zeros(shape, folds.result_type(across, dtype)), "end")
        check_scan(dispatch.scan(guarded(x, "end"), across, 0, skipna=skipna, out=out), x, across, skipna=skipna)


@pytest.mark.parametrize("op", OPS)
def test_a_special_value_in_every_position(target, op):
    for special in (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0):
        x = np.where(np.eye(140, dtype=bool), special, np.resize([-2, 0.5, -0.25, 4], 140))
        check_scan(dispatch.scan(x, op, 1), x, op, 1)
    zeros = np.where(np.eye(140, dtype=bool), 0.0, -0.0)
    for x in (zeros, -zeros):
        check_scan(dispatch.scan(x, op, 1), x, op, 1)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("skipna", [False, True])
def test_a_special_value_after_a_long_ordinary_stretch(op, skipna):
    sign = -1 if op == "max" else 1
    for special in (np.nan, -np.inf * sign, 0.0, -0.0):
        x = np.where(np.eye(300, dtype=bool), special, sign * np.linspace(9, 1, 300)).astype("f4")
        x[np.arange(299), np.arange(1, 300)] = -special
        for along, axis in [(x, 1), (x.T.copy(), 0)]:
            check_scan(dispatch.scan(along, op, axis, skipna=skipna), along, op, axis, skipna=skipna)
        for initial in (np.nan, -0.0, 0.0, 5 * sign):
            options = {"skipna": skipna, "initial": initial}
            check_scan(dispatch.scan(x, op, 1, **options), x, op, 1, **options)


@settings(max_examples=40)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 5, 17, 40, 130]), min_size=1, max_size=3),
    layout=st.sampled_from(list(LAYOUTS)),
    op=st.sampled_from(OPS),
    dtype=st.sampled_from(["f4", "f8", "i2", "f2"]),
    flags=st.tuples(*[st.booleans()] * 4),
    seed=st.integers(0, 1000),
)
def test_any_shape_layout_and_options(shape, layout, op, dtype, flags, seed):
    rng, (exclusive, reverse, skipna, seeded) = np.random.default_rng(seed), flags
    x, axis = values_for(rng, op, tuple(shape), dtype, specials=0.02), seed % len(shape)
    options = {"exclusive": exclusive and (op, dtype) != ("last", "i2"), "reverse": reverse, "skipna": skipna}
    options["initial"] = 3 if seeded and op != "last" else None
    with dispatch.use(dispatch.targets()[seed % len(dispatch.targets())]):
        check_scan(dispatch.scan(LAYOUTS[layout](x), op, axis, **options), x, op, axis, **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_short_rows_of_every_length(target, reverse, rng):
    for length in [*range(1, 35), 63, 64]:
        x, side = sample(rng, (37, length), "f4"), "start" if reverse else "end"
        options = {"reverse": reverse, "exclusive": reverse}
        out = guarded(x * 0, side)
        check_scan(dispatch.scan(guarded(x, side), "sum", 1, out=out, **options), x, "sum", 1, **options)


def test_segments_of_short_rows(target, rng):
    for length in (1, 2, 5, 12, 19, 32):
        x, offsets = sample(rng, (70, length), "f4"), random_offsets(rng, length, 3)
        check_scan(dispatch.segment_scan(x, "sum", offsets, axis=1), x, "sum", 1, offsets=offsets)
        keys = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        check_scan(dispatch.scan_by_key(x, "sum", keys, axis=1), x, "sum", 1, offsets=offsets)


def test_views_whose_axes_do_not_merge(rng):
    volume = sample(rng, (6, 7, 20, 21), "i8")
    for x in (volume[1:, 2:, 1:-1, 2:], volume.transpose(2, 0, 3, 1), np.broadcast_to(volume[:, :1], volume.shape)):
        for axis in range(4):
            assert_identical(dispatch.scan(x, "sum", axis), np.cumsum(x, axis))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((400_001,), 0), ((40_001,), 0), ((3, 400_001), 1), ((150_001, 3), 0), ((3001, 30), 0), ((2, 3001, 70), 0),
     ((2, 3001, 70), 1), ((600, 2100), 0), ((90_001, 5), 1)],
)  # fmt: skip
def test_threads_change_no_bit(shape, axis, rng, monkeypatch):
    monkeypatch.setattr("kernels.scan.plan._CACHED_BYTES", 1 << 20)  # to plan these as if they were large
    for op, dtype, reverse in [("sum", "f4", False), ("max", "i4", True), ("prod", "f8", False)]:
        x, results = values_for(rng, op, shape, dtype), []
        for threads in (1, 2, 7):
            with dispatch.use(threads=threads):
                results.append(dispatch.scan(x, op, axis, reverse=reverse))
        check_scan(results[0], x, op, axis, reverse=reverse)
        assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


@pytest.mark.parametrize("shape", [(400_000,), (150_000, 3)])
@pytest.mark.parametrize("segmented", [False, True])
def test_a_piece_whose_forerunners_are_late_reduces_them_itself(shape, segmented, rng, monkeypatch):
    x = sample(rng, shape, "f4")

    def call():
        zero = np.zeros((), "f4")  # a call that is given `initial` as an array is never remembered
        if segmented:
            return dispatch.segment_scan(x, "sum", [0, 50_000, len(x)], initial=zero)
        return dispatch.scan(x, "sum", 0, initial=zero)

    def backwards(routine, tasks, work_bytes, threads):
        def run(*arguments):
            assert tasks > 4
            for ticket in reversed(range(tasks)):
                arguments[3 + segmented].view(np.int64)[0] = ticket
                routine.launcher()(1, 0, 1, *arguments)
            ran.append(tasks)

        return dispatch.threads.Job(run, 1)

    in_order, ran = call(), []
    monkeypatch.setattr(scans, "job", backwards)
    for cached in ("_prepare", "_for_shape"):
        monkeypatch.setattr(scans, cached, getattr(scans, cached).__wrapped__)
    assert call().tobytes() == in_order.tobytes()
    assert ran


@pytest.mark.parametrize("shape", [(1_200_000,), (2000, 700)])
@pytest.mark.parametrize(("reverse", "side"), [(False, "end"), (True, "start")])
def test_touching_pages_ahead_changes_no_result_and_stays_inside(shape, reverse, side):
    x, way = np.ones(shape, "i8"), slice(None, None, -1 if reverse else 1)
    with dispatch.use(threads=2):
        out = dispatch.scan(x, "sum", 0, reverse=reverse, out=guarded(x * 0, side))
    assert_identical(out[way], np.cumsum(x, 0))


def test_segmented_products_leave_the_plain_range_and_come_back(target):
    factors = np.repeat([2.0**30, 2.0**-30, 2.0**-30, 2.0**30], 50)
    for gap in (7, 90, 700):
        offsets = np.r_[0:3000:gap, 3000]
        powers = np.concatenate([np.cumsum(part) for part in np.split(np.resize(np.log2(factors), 3000), offsets[1:])])
        with np.errstate(over="ignore"):
            right = np.ldexp(1.0, powers.astype(int))
        assert_identical(dispatch.segment_scan(np.resize(factors, 3000), "prod", offsets), right)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_do_not_drift(target, dtype):
    x = np.full(300_000, 0.1, dtype)
    right = np.arange(1, len(x) + 1) * np.longdouble(x[0])
    for result in (dispatch.scan(x, "sum"), dispatch.scan(np.stack([x, x], 1), "sum", 0)[:, 1]):
        assert np.all(abs(result - right) <= 16 * np.finfo(dtype).eps * right)


def test_hard_inputs():
    assert dispatch.scan(np.full(3, 2**30, np.int32), "sum")[-1] == 3221225472
    assert dispatch.scan(np.ones(3000, np.float16), "sum")[-1] == 3000
    assert np.all(dispatch.scan(np.r_[np.inf, np.ones(300_000)], "sum") == np.inf)
    assert dispatch.scan(np.array([2**64 - 1, 0], np.uint64), "max")[-1] == 2**64 - 1
    assert_identical(dispatch.scan(np.array([1, 2, 3], ">f4"), "sum"), np.float32([1, 3, 6]))


@pytest.mark.parametrize(("dtype", "large"), [("f4", 1e30), ("f8", 1e300)])
def test_products_survive_regrouping(target, dtype, large):
    for pattern in ([large, 1 / large], [1 / large, large, large, 1 / large], [1.9999999] * 100 + [2.0**-100]):
        x = np.resize(np.array(pattern, dtype), 1000)
        check_scan(dispatch.scan(x, "prod"), x, "prod")
    there_and_back = np.repeat(np.array([1 / 4, 4, 4, 1 / 4], dtype), 1100)
    with np.errstate(over="ignore"):
        right = np.ldexp(np.ones(1, dtype), np.cumsum(np.log2(there_and_back)).astype(int))
    assert_identical(dispatch.scan(there_and_back, "prod"), right)


@pytest.mark.emulated
def test_affine_maps_keep_their_order(target, rng):
    for length in (1, 5, 16, 131, 700):
        x = odd_words(rng, length, 2)
        assert_identical(dispatch.scan(x, AFFINE), python_scan(folds.compose, x))


@pytest.mark.emulated
def test_segmented_float_sum(target, rng):
    x, offsets = sample(rng, 3000, "f4", specials=0.002), random_offsets(rng, 3000, 6)
    check_scan(dispatch.segment_scan(x, "sum", offsets), x, "sum", offsets=offsets)


def test_operators_keep_their_order_across_threads_and_axes(rng):
    for shape, axis in [((140_000,), 0), ((50_000, 2), 0), ((300, 5), 1)]:
        x = odd_words(rng, shape, 2)
        with dispatch.use(threads=3):
            assert_identical(dispatch.scan(x, AFFINE, axis), python_scan(folds.compose, x, axis))
    x = folds.unimodular(rng, 300)
    right = python_scan(folds.matrix_product, tuple(part[::-1] for part in x), initial=(2, 3, 5, 7))
    assert_identical(dispatch.scan(x, MATRICES, reverse=True, initial=(2, 3, 5, 7)), np.flip(right, 1))


def test_operator_over_mixed_types_and_layouts(rng):
    def best(left, right):
        return right if right[0] > left[0] else left

    x = sample(rng, 300, "f2"), np.arange(600)[::-2]
    for actual, right in zip(dispatch.scan(x, best), python_scan(best, x), strict=True):
        assert_identical(actual, right)


def test_operator_options(rng):
    x = sample(rng, 500, "f4", specials=0.8)
    assert_identical(dispatch.scan(x, folds.last_valid), dispatch.scan(x, "last", skipna=True))
    assert_identical(dispatch.scan([np.nan, 2, np.nan, 1, 3], max, skipna=True), [np.nan, 2, 2, 2, 3])
    gcd = dispatch.Operator(math.gcd, identity=0)
    assert_identical(dispatch.scan([84, 36, 120, 7], gcd, exclusive=True), [0, 84, 12, 12])


def test_an_operator_sees_only_true_neighbours(target, rng):
    for length in (1, 3, 37, 1000):
        offsets = random_offsets(rng, length, 5)
        start = np.arange(length) + 7 * np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) + 1
        heads = np.repeat(offsets[:-1], np.diff(offsets))
        assert_identical(
            dispatch.segment_scan((start, start + 1), folds.join_intervals, offsets), (start[heads], start + 1)
        )


@pytest.mark.parametrize(("shape", "axis"), [((9000,), 0), ((3, 30_000), 1), ((2, 9000, 3), 1)])
def test_an_operator_that_is_not_vector_code_takes_its_pieces_in_turn(shape, axis, rng):
    start = np.indices(shape)[axis]
    offsets = random_offsets(rng, shape[axis], 3000)
    heads = np.take(start, np.repeat(offsets[:-1], np.diff(offsets)), axis)
    with dispatch.use(threads=3):
        assert_identical(dispatch.scan((start, start + 1), folds.join_intervals, axis), (start * 0, start + 1))
        actual = dispatch.segment_scan((start, start + 1), folds.join_intervals, offsets, axis=axis)
    assert_identical(actual, (heads, start + 1))


@pytest.mark.parametrize("dtype", ["f4", "f8", "u8", "i1"])
def test_a_running_extreme_moves_after_a_steady_stretch(target, dtype):
    op, sign = ("max", 1) if dtype in ("f4", "u8") else ("min", -1)
    steady, *moves = [-0.0 * sign, 0.0 * sign, np.nan, sign] if dtype[0] == "f" else [5, 5 + sign]
    x = np.full((40, 4200), steady, dtype)
    x[np.arange(40), 3000 + 29 * np.arange(40)] = np.resize(moves, 40)
    check_scan(dispatch.scan(x, op, 1), x, op, 1)


def test_an_operator_that_raises_stops_every_thread():
    start = np.arange(300_000)
    assert_identical(dispatch.scan((start, start + 1), folds.join_intervals), (start * 0, start + 1))
    with dispatch.use(threads=4), pytest.raises(ValueError, match="raised"):
        dispatch.scan((start, start + 1 + (start == 20_000)), folds.join_intervals)


@pytest.mark.parametrize("op", OPS)
def test_segments_of_any_length(target, op, rng):
    turn = OPS.index(op) + dispatch.targets().index(target)
    dtype, skipna = (
        (FLOATS[:3] if op == "last" else [*FLOATS[:3], np.dtype("i1")])[turn % (4 - (op == "last"))],
        turn % 2 == 1,
    )
    options = {"skipna": skipna, "exclusive": turn % 3 == 0, "initial": 2 if turn % 4 == 1 and op != "last" else None}
    for length, typical in [(1, 2), (100, 2), (9000, 6), (9000, 500)]:
        x, offsets = values_for(rng, op, (length,), dtype, 0.01), random_offsets(rng, length, typical)
        result = dispatch.segment_scan(guarded(x, "end"), op, guarded(offsets, "end"), **options)
        check_scan(result, x, op, offsets=offsets, **options)


@pytest.mark.parametrize(
    ("shape", "axis"), [((400_000,), 0), ((50_000,), 0), ((120_000, 3), 0), ((4, 900, 37), 1), ((5, 5000), 1)]
)
def test_segments_along_any_axis_and_across_threads(shape, axis, rng):
    x = sample(rng, shape, "f4")
    for typical in (40, 40_000):
        offsets, results = random_offsets(rng, shape[axis], typical).astype(np.int32), []
        for threads in (1, 3):
            with dispatch.use(threads=threads):
                results.append(dispatch.segment_scan(x, "sum", offsets, axis=axis))
        check_scan(results[0], x, "sum", axis, offsets=offsets)
        assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("reverse", [False, True])
def test_lengths_that_share_a_plan(reverse, rng):
    x, way = sample(rng, 20_000, "i4"), slice(None, None, -1 if reverse else 1)
    for length in [3, 0, 1, 2, 1999, 2000, 2001, 2560, 2561, 8000, 8001, *rng.integers(2, 10_000, 20)]:
        for part in (x[:length], x[: 2 * length : 2], x[:length][::-1]):
            assert_identical(dispatch.scan(part, "max", reverse=reverse), np.maximum.accumulate(part[way])[way])
            differences = np.diff(part[way], prepend=np.int32(0))[way]
            assert_identical(dispatch.adjacent_difference(part, reverse=reverse), differences)
            offsets = np.r_[0:length:7, length]
            assert_identical(dispatch.segment_reduce(part, "min", offsets), np.minimum.reduceat(part, offsets[:-1]))


def test_result_types(rng):
    x = sample(rng, 300, "i1")
    assert_identical(dispatch.scan(x, np.add, dtype=x.dtype), np.cumsum(x, dtype=x.dtype))
    assert_identical(dispatch.scan(np.float32([1, 2**-30]), "sum", dtype="f8"), [1, 1 + 2**-30])
    assert_identical(dispatch.scan(np.ones(3000, "f2"), "sum", dtype="f2"), np.arange(1, 3001).astype("f2"))
    assert_identical(dispatch.scan(np.zeros((0, 3), "u1"), "sum", 1), np.zeros((0, 3), "u8"))
    assert_identical(dispatch.segment_scan([], "max", [0]), [])


@pytest.mark.parametrize("layout", ["c", "fortran", "every_second", "swapped", "unaligned"])
def test_out_in_any_layout(layout, rng):
    for order in "CF":
        x, out = sample(rng, (20, 30), "i8").copy(order), LAYOUTS[layout](np.zeros((20, 30), "i8"))
        assert dispatch.scan(x, "sum", 0, out=out) is out
        np.testing.assert_array_equal(out, np.cumsum(x, 0))


def test_out_may_overlap_the_inputs():
    x = np.ones(1001, np.int64)
    dispatch.scan(x[:-1], "sum", out=x[1:])
    assert_identical(x[1:], np.arange(1, 1001))
    offsets = np.arange(9001)
    dispatch.segment_scan(np.full(9000, -5), "sum", offsets, out=offsets[1:])
    assert np.all(offsets[1:] == -5)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (np.ones((2, 2)), {}, ValueError, "axis"),
        (np.ones(()), {"axis": 0}, np.exceptions.AxisError, "axis"),
        (np.ones(4), {"axis": 0.0}, TypeError, "axis"),
        (np.ma.ones(4), {}, TypeError, "masked"),
        (np.ones(4, complex), {}, TypeError, "complex"),
        (np.ones(4), {"op": "mean"}, ValueError, "op='mean'"),
        (np.ones(4), {"op": max, "exclusive": True}, ValueError, "identity"),
        (np.ones(4, int), {"op": "last", "exclusive": True}, ValueError, "exclusive"),
        (np.ones(4), {"op": "last", "initial": 0}, ValueError, "initial"),
        (np.ones(4, int), {"initial": 0.5}, ValueError, "initial"),
        (np.ones(4), {"dtype": int}, TypeError, "dtype"),
        (np.ones(5), {}, ValueError, "out has shape"),
        ((np.ones(4), np.ones(3)), {"op": AFFINE}, ValueError, "shapes"),
    ],
)
def test_a_refused_call_writes_nothing(x, options, error, message):
    out = np.full(4, 7.0)
    with pytest.raises(error, match=message):
        dispatch.scan(x, **{"op": "sum", **options}, out=out)
    assert np.all(out == 7)
