import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from dispatch import rolling
from tests.support import LAYOUTS, TYPES, assert_identical, guarded, sample
from tests.window_references import check_rolling

OPS = ("sum", "mean", "min", "max", "var", "std")


def check(x, op, window, axis=0, held=None, **options):
    actual = rolling(x if held is None else held, op, window, axis, **options)
    check_rolling(actual, x, op, window, axis, **options, every=1 + x.size * window // 400_000)


@st.composite
def calls(draw):
    """(shape, axis, window, min_count), with windows on both sides of a chunk, a tile and the axis."""
    length = draw(st.integers(1, 60) | st.integers(1, 3000))
    before = draw(st.sampled_from([(), (), (3,), (19,), (2, 2), (150,)]))
    after = draw(st.sampled_from([(), (), (), (2,), (12,), (13,), (3, 7), (300,)]))
    length = min(length, 50_000 // int(np.prod(before + after)))
    window = draw(st.integers(1, 34) | st.integers(1, 450))
    return (*before, length, *after), len(before), window, draw(st.none() | st.integers(1, window))


@pytest.mark.parametrize(("op", "dtype"), [("max", "float32"), ("mean", "float64"), ("var", "float64")])
@settings(max_examples=50)
@given(calls(), st.booleans(), st.sampled_from([0, 0.002, 0.5]), st.integers(0, 99))
def test_any_geometry(target, op, dtype, call, center, specials, seed):
    shape, axis, window, min_count = call
    x = sample(np.random.default_rng(seed), shape, dtype, specials)
    check(x, op, window, axis, min_count=min_count, center=center, ddof=seed % 2 * (op == "var"))


@pytest.mark.parametrize(("op", "dtype"), [("max", "float32"), ("mean", "float64")])
@settings(max_examples=40)
@given(st.integers(1, 2500), st.sampled_from([(40_000,), (9, 2600), (3, 700)]), st.integers(0, 3), st.integers(0, 99))
def test_long_series_at_any_window(target, op, dtype, window, shape, choices, seed):
    """Windows of up to three chunks of the widest vectors, over several segments."""
    x = sample(np.random.default_rng(seed), shape, dtype, specials=seed % 2 * 0.0002)
    min_count = 1 + seed % window if choices % 2 else None
    check(x, op, window, x.ndim - 1, guarded(x, "end"), min_count=min_count, center=choices > 1)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type(target, dtype):
    """Operators and kernels take turns, differently on each target."""
    turn = TYPES.index(dtype) + len(target)
    x = sample(np.random.default_rng(turn), (90, 70), dtype, specials=0.01)
    for window in (3, 40):
        check(x, OPS[turn % 6], window, turn // 2 % 2, min_count=2 if turn // 3 % 2 else None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    x = sample(np.random.default_rng(0), (5, 60, 20), np.float32, specials=0.002)
    for axis in range(3):
        check(x, "max", 4, axis, LAYOUTS[layout](x))


def test_broadcast_cropped_and_permuted_input():
    x = sample(np.random.default_rng(1), (6, 40, 30), np.float32)
    views = np.broadcast_to(x[0, 0], (4, 9, 30)), x[1:, 2:, 3:6], x[:, ::2], x.transpose(2, 0, 1), x[:, :1], x[..., :1]
    for view, axis in itertools.product(views, range(3)):
        check(view, "max", 4, axis)
    for view in (x.reshape(-1, 5)[::-1, :3], x.ravel()[::-1]):
        check(view, "max", 70, center=True)


@pytest.mark.parametrize("side", ["start", "end"])
def test_guard_pages(target, side):
    for shape in [*((length,) for length in range(1, 80)), (5000,), (100, 3), (50, 13), (40, 70), (301, 5), (70, 9, 3)]:
        x = sample(np.random.default_rng(2), shape, np.float32)
        for window, axis in itertools.product((2, 37), range(x.ndim)):
            out = guarded(x, side)
            rolling(guarded(x, side), "max", window, axis, center=True, out=out)
            check_rolling(out, x, "max", window, axis, center=True)


@pytest.mark.emulated
@pytest.mark.parametrize(("op", "axis", "min_count"), [("max", 1, None), ("std", 0, 2)])
def test_one_call_of_each_kernel(target, op, axis, min_count):
    x = sample(np.random.default_rng(3), (80, 75), np.float32, specials=0.003)
    for window in (3, 35):
        check(x, op, window, axis, min_count=min_count)


@pytest.mark.parametrize(("shape", "window"), [((300_000,), 20), ((300_000,), 3000), ((9000, 40), 50)])
@pytest.mark.parametrize("op", ["var", "mean"])
def test_many_tasks_and_any_thread_count(op, shape, window):
    x = sample(np.random.default_rng(4), shape, np.float64)
    results = []
    for threads in (1, 2, 5):
        with dispatch.use(threads=threads):
            results.append(rolling(x, op, window, 0))
    assert len({result.tobytes() for result in results}) == 1
    check_rolling(results[0], x, op, window, every=window + 1)


def test_a_value_never_spoils_a_window_that_it_has_left(target):
    assert rolling([1e40, 1e20, 1, 2, 3, 4, 5], "mean", 3)[-3:].tolist() == [2, 3, 4]
    assert rolling([0.3, 0.6, 0, 0], "mean", 2)[-1] == 0
    assert rolling([1e9, 1, 2, 3], "var", 2, ddof=1)[-1] == 0.5
    for window, spike, op in itertools.product((3, 50), (1e40, np.inf, np.nan), ("mean", "var")):
        x = np.random.default_rng(5).normal(size=6000)
        x[::101] = spike
        check(x, op, window)
        check(x, op, window, min_count=1)


def test_hard_values():
    assert rolling([1e40, 1e20, 1, 2, 3, 4, 5], "sum", 3)[-3:].tolist() == [6, 9, 12]
    assert_identical(rolling([1, np.inf, 2, 3, 4], "sum", 2), [np.nan, np.inf, np.inf, 5, 7])
    assert rolling([1e9, 1, 2, 3], "std", 2, ddof=1)[-1] == np.sqrt(0.5)
    assert rolling(np.full(3, 2**62), "mean", 3)[-1] == 2.0**62
    assert rolling(np.full(2, 40000, np.float16), "mean", 2)[-1] == 40000
    zeros = np.array([0.0, -0.0, -0.0, 0.0], np.float32)
    assert_identical(rolling(zeros, "max", 2)[1:], zeros[[0, 1, 0]])
    assert_identical(rolling(np.full(3, -np.inf, np.float32), "max", 2, min_count=1), np.full(3, -np.inf, np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("window", [16, 24, 47, 399, 799, 1000, 60_000])
def test_accuracy_at_any_window(dtype, window):
    rng, length = np.random.default_rng(6), 2 * window + 500
    outliers = np.where(np.arange(length) % window == 0, 1e4, rng.normal(size=length))
    for values in (np.full(length, 0.1), np.resize([0.1, -0.1], length), 1e4 + rng.normal(size=length), outliers):
        for op in ("mean", "var"):
            check(values.astype(dtype), op, window)


def test_variance_of_constants_is_exactly_zero(target):
    for value, window, min_count in itertools.product((0.1, -1e300, 1e-300), (3, 100), (None, 1)):
        assert not rolling(np.full(500, value), "var", window, min_count=min_count)[window:].any()


def test_windows_longer_than_the_axis():
    x = np.arange(5.0)
    assert np.isnan(rolling(x, "mean", 6)).all()
    assert rolling(x, "mean", 2**61, min_count=1).tolist() == [0, 0.5, 1, 1.5, 2]
    assert rolling(x, "mean", 2**61, min_count=5, center=True).tolist() == [2] * 5
    assert rolling(np.zeros((0, 3), np.int8), "max", 2, 1).shape == (0, 3)


@pytest.mark.parametrize(("window", "options"), [(20, {}), (500, {"center": True}), (20, {"min_count": 3})])
def test_ragged_series_share_a_plan_and_keep_their_bits(window, options):
    x = sample(np.random.default_rng(9), 9000, np.float64, specials=0.001)
    for view in (x[:600], x[:4095], x[:window], x[: window - 1], x[:4096], x[:777], x[:2000:2], x[:1500], x, x[:501]):
        actual = rolling(view, "mean", window, **options)
        check_rolling(actual, view, "mean", window, **options)
        assert_identical(actual, rolling(view, "mean", window, **options, out=np.empty(len(view))))


def test_dtype_and_out():
    x = sample(np.random.default_rng(7), (30, 50), np.float64)
    expected = rolling(x, "mean", 4, 1)
    assert_identical(rolling(x, "mean", 4, 1, dtype=np.float16), expected.astype(np.float16))
    assert rolling(np.asfortranarray(x), "mean", 4, 1).flags.f_contiguous
    for layout in ("fortran", "sparse", "swapped", "unaligned"):
        out = LAYOUTS[layout](np.zeros_like(x))
        assert rolling(x, "mean", 4, 1, out=out) is out
        np.testing.assert_array_equal(out, expected)
    assert_identical(rolling(x, "mean", 4, 1, out=x), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"op": "prod"}, "op='prod'"),
        ({"window": 0}, "window=0"),
        ({"window": 2.0}, "window=2.0"),
        ({"window": [2]}, r"window=\[2\]"),
        ({"window": 2**64}, "window="),
        ({"axis": None}, "axis=None"),
        ({"axis": 2}, "axis"),
        ({"min_count": 0}, "min_count=0"),
        ({"min_count": 3}, "min_count=3"),
        ({"ddof": "1"}, "ddof='1'"),
        ({"ddof": 1}, "ddof=1"),
        ({"dtype": int}, "dtype=int64"),
        ({"x": np.zeros((4, 5))}, "out has type"),
        ({"x": np.zeros((4, 6), np.float32)}, "out has shape"),
        ({"x": np.ma.zeros((4, 5), np.float32)}, "masked"),
    ],
)
def test_refusals_name_the_argument_and_write_nothing(arguments, message):
    good = {"x": np.zeros((4, 5), np.float32), "op": "max", "window": 2, "axis": 1}
    rolling(**good)
    out = np.full((4, 5), 7, np.float32)
    with pytest.raises((TypeError, ValueError), match=message):
        rolling(**{**good, **arguments}, out=out)
    assert (out == 7).all()


def test_fuzzed_arguments_give_a_right_result_or_a_clear_error():
    rng = np.random.default_rng(8)
    pool = [1, 1, 2, 2, 3, 40, 0, -1, None, None, 2**64, 1.0, "x", (1,)]
    accepted = 0
    for _ in range(2000):
        x = sample(rng, rng.integers(1, 20, rng.integers(0, 4)), np.float32, specials=0.1)
        window, axis, min_count = (pool[index] for index in rng.integers(len(pool), size=3))
        options = {"min_count": min_count, "center": rng.random() < 0.5}
        try:
            actual = rolling(x, "max", window, axis, **options)
        except (TypeError, ValueError) as error:
            assert any(name in str(error) for name in ("window", "axis", "min_count"))
            continue
        check_rolling(actual, x, "max", window, axis or 0, **options)
        accepted += 1
    assert accepted > 50
