"""The accuracy bounds on data chosen to break them, and inputs that are known to trip other libraries."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import dispatch
from tests.reference import assert_meets, expect
from tests.support import LAYOUTS, NARROW, assert_identical, bit_patterns

# (results, elements of each, whether the elements are the slow axis): along, columns, folded, cells and bundles,
# with and without pieces.
ARRANGEMENTS = [
    (1, 300_001, False),
    (2, 70_001, False),
    (3, 100_003, True),
    (35, 8195, True),
    (70, 15, True),
    (70, 3, False),
    (35, 61, False),
    (35, 250, False),
]


def with_outlier(values, place, size):
    values[place] = size
    return values


def half_ulps(rng, n, eps):
    """Each small term is lost whole when it is added to a large one, and every accumulator starts with one."""
    return np.where(np.arange(n) % 1024 < min(64, 1 + n // 16), 1, eps * 0.499)


SUMMANDS = {
    "constant": lambda rng, n, eps: np.full(n, 0.1),
    "half_ulps": half_ulps,
    "one_large": lambda rng, n, eps: with_outlier(np.full(n, eps * 0.499), 0, 1),
    "lost_runs": lambda rng, n, eps: with_outlier(np.full(n, eps / 5000), 0, 1),
    "wide_range": lambda rng, n, eps: rng.normal(size=n) * 10 ** rng.uniform(-20, 20, n),
}
SPREADS = {
    "large_mean": lambda rng, n, eps: rng.normal(0.01 / eps, 1, n),
    "last_bit": lambda rng, n, eps: 1 + eps * (rng.random(n) < 0.3),
    "outlier_first": lambda rng, n, eps: with_outlier(rng.normal(size=n), 0, 1e6),
    "outlier_last": lambda rng, n, eps: with_outlier(rng.normal(size=n), -1, -1e6),
    "one_among_zeros": lambda rng, n, eps: with_outlier(np.zeros(n), 0, 0.3),
    "trend": lambda rng, n, eps: np.linspace(-1e4, 1e4, n),
    "step": lambda rng, n, eps: np.where(np.arange(n) < n // 50, 1000.1, -0.1),
    "alternating": lambda rng, n, eps: np.resize([0.1, -0.1], n),
    "constant": lambda rng, n, eps: np.full(n, 0.1),
    "huge_constant": lambda rng, n, eps: np.full(n, -3e38 if eps > 1e-10 else -1.7e308),
}
FACTORS = {
    "alternating": lambda rng, n, eps: np.resize([1e30, 1e-30] if eps > 1e-10 else [1e300, 1e-300], n),
    "in_threes": lambda rng, n, eps: np.resize([2.0**-100, 2.0**110, 2.0**-10], n),
    "wandering": lambda rng, n, eps: 2 ** np.diff(rng.uniform(-60, 60, n), prepend=0),
    "near_one": lambda rng, n, eps: np.full(n, 1 + 3 * eps),
}


def check_everywhere(op, make, dtype, skipna=False):
    rng = np.random.default_rng(0)
    for results, length, slow in ARRANGEMENTS:
        row = make(rng, length, float(np.finfo(dtype).eps)).astype(dtype)
        if skipna:
            row[1::7] = np.nan
        x, expected = np.tile(row, (results, 1)), expect(row[None], op, 1, skipna=skipna)
        for target in dispatch.targets():
            with dispatch.use(target):
                found = dispatch.reduce(np.asfortranarray(x) if slow else x, op, 1, skipna=skipna)
            for value in np.unique(found):
                assert_meets(value[None], expected)


@pytest.mark.parametrize("kind", SUMMANDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sum(dtype, kind):
    check_everywhere("sum", SUMMANDS[kind], dtype)


@pytest.mark.parametrize("kind", SUMMANDS)
def test_mean_that_skips(kind):
    check_everywhere("mean", SUMMANDS[kind], np.float32, skipna=True)


@pytest.mark.parametrize("kind", SPREADS)
@pytest.mark.parametrize(("dtype", "skipna"), [(np.float32, False), (np.float64, False), (np.float32, True)])
def test_var(dtype, skipna, kind):
    check_everywhere("var", SPREADS[kind], dtype, skipna)


@pytest.mark.parametrize("kind", FACTORS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_prod(dtype, kind):
    check_everywhere("prod", FACTORS[kind], dtype)


def test_a_sum_of_many_short_lines_does_not_drift():
    x = np.full((200_000, 2, 5), 0.1, np.float32)[:, :, :3]
    for axis in (None, (0, 2), (0, 1)):
        assert_meets(dispatch.reduce(x, "sum", axis), expect(x, "sum", axis))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_extreme_integers_do_not_overflow_a_lane(dtype):
    for value, shape in itertools.product((np.iinfo(dtype).min, np.iinfo(dtype).max), [(70_000, 4), (300, 300)]):
        x = np.full(shape, value, dtype)
        for axis in (None, 0, 1):
            assert_identical(dispatch.reduce(x, "sum", axis), x.sum(axis))
            np.testing.assert_allclose(dispatch.reduce(x, "mean", axis), float(value), rtol=4e-15)


@pytest.mark.parametrize("dtype", NARROW[1:3], ids=str)
def test_counts_of_nan_do_not_overflow_a_lane(dtype):
    for shape in [(70_000, 4), (300, 300)]:
        for axis in (None, 0, 1):
            assert not np.any(dispatch.reduce(np.full(shape, np.nan, dtype), "count", axis))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_widening_every_bit_pattern(dtype, target):
    x = bit_patterns(dtype)
    with np.errstate(invalid="ignore"):
        assert_identical(dispatch.reduce(x, "max", (), dtype=np.float32), x.astype(np.float32))


def check_narrowing(wide, dtype):
    """Each value, each midpoint between two, and the wide numbers next to those."""
    with np.errstate(invalid="ignore", over="ignore"):
        codes = bit_patterns(dtype)[: 1 << 8 * dtype.itemsize - 1].astype(np.float64)
        finite = codes[np.isfinite(codes)]
        steps = np.append(finite, 2 * finite[-1] - finite[-2])  # what rounds to the last has overflowed
        middles = ((steps[:-1] + steps[1:]) / 2).astype(wide)
        below = np.arange(len(middles))
        x = [finite, np.nextafter(middles, wide(0)), middles, np.nextafter(middles, wide(np.inf))]
        x += [[np.finfo(wide).smallest_subnormal, np.finfo(wide).max, np.inf, np.nan]]
        nearest = np.concatenate([below, below, below + below % 2, below + 1, [0, len(finite), len(finite), -1]])
        x, expected = np.concatenate(x).astype(wide), codes[nearest]
        expected = np.concatenate([expected, -expected]).astype(dtype)
    assert_identical(dispatch.reduce(np.concatenate([x, -x]), "max", (), dtype=dtype), expected)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_narrowing_rounds_once_to_nearest_even(wide, dtype, target):
    check_narrowing(wide, dtype)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrowing_on_the_chosen_target(dtype):
    check_narrowing(np.float64, dtype)


NAN, INF, BFLOAT16, FLOAT8 = np.nan, np.inf, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize(
    ("x", "op", "options", "expected"),
    [
        (np.ones((3000, 2), np.float16), "sum", {"axis": 0}, np.float32([3000, 3000])),
        (np.ones(1024, BFLOAT16), "sum", {}, np.float32(1024)),
        (np.ones(64, FLOAT8), "sum", {}, np.float32(64)),
        (np.ones(500, FLOAT8), "sum", {"dtype": FLOAT8}, FLOAT8(NAN)),
        (np.float16([40000, 40000]), "mean", {}, np.float32(40000)),
        (np.float16([40000, 40000]), "mean", {"skipna": True}, np.float32(40000)),
        (np.int64([2**62] * 3), "mean", {}, np.float64(2**62)),
        (np.int32([2**30] * 3), "sum", {}, np.int64(3221225472)),
        (np.int32([2**30] * 3), "sum", {"dtype": np.int32}, np.int32(-(2**30))),
        (np.int8([-128, 127]), "absmax", {}, np.uint8(128)),
        (np.int8([-128, 127]), "absmax", {"initial": 200}, np.uint8(200)),
        (np.uint64([2**64 - 1, 0, 0]), "max", {}, np.uint64(2**64 - 1)),
        (np.uint64([0]), "max", {"initial": 2**64 - 1}, np.uint64(2**64 - 1)),
        (np.array([1, NAN, 3], BFLOAT16), "sum", {"skipna": True}, np.float32(4)),
        (np.array([1, NAN, 3], BFLOAT16), "mean", {"skipna": True}, np.float32(2)),
        (np.array([1, NAN, 3], BFLOAT16), "argmax", {"skipna": True}, np.intp(2)),
        (np.array([1, 2], FLOAT8), "max", {"initial": -INF}, FLOAT8(2)),
        (np.full(100, -INF), "max", {}, np.float64(-INF)),
        (np.array([NAN, -INF, -INF]), "argmax", {"skipna": True}, np.intp(1)),
        (np.array([0.0, -0.0]), "max", {}, np.float64(0.0)),
        (np.array([-0.0, 0.0]), "max", {}, np.float64(0.0)),
        (np.array([0.0, -0.0]), "min", {}, np.float64(-0.0)),
        (np.array([-0.0, 0.0]), "argmax", {}, np.intp(0)),
        (np.array([INF, 1, 2]), "sum", {}, np.float64(INF)),
        (np.array([1, 2, 3], ">f4"), "sum", {}, np.float32(6)),
        (LAYOUTS["field"](np.float32([1, 2, 3])), "sum", {}, np.float32(6)),
    ],
)
def test_known_traps(x, op, options, expected):
    assert_identical(dispatch.reduce(x, op, **options), expected)


def test_a_mean_down_columns_does_not_drift():
    np.testing.assert_allclose(dispatch.reduce(np.full((100_000, 2), 0.1, np.float32), "mean", 0), 0.1, rtol=2e-6)


def test_nan_wins_in_every_order(target):
    for order in itertools.permutations([9, NAN, 2]):
        assert np.isnan([dispatch.reduce(order, "max"), *dispatch.reduce(order, "minmax")]).all()


@pytest.mark.parametrize(("dtype", "usual", "odd"), [("uint8", 255, 254), ("int8", -128, -127), ("bool", 1, 0)])
def test_the_variance_of_bytes_that_are_nearly_constant(target, dtype, usual, odd):
    x = np.full(3_000_001, usual, dtype)
    x[12345] = odd
    assert dispatch.reduce(x, "var") == pytest.approx((x.size - 1) / x.size**2, rel=1e-15, abs=0)
