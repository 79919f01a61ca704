import functools
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from tests.support import FLOATS, LAYOUTS, TYPES, guarded, sample

ORDERS = ["ascending", "descending"]
# Either side of a vector, of each change of method, and of a task.
LENGTHS = [0, 1, 2, 7, 33, 63, 64, 65, 257, 1023, 1025, 4097, 32767, 32769, 70001]


def stable_indices(x, order):
    """By NumPy's stable sort, on values for which its rules are ours."""
    if x.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            keys = x.astype(np.float64)
        return np.argsort(keys if order == "ascending" else -keys, kind="stable")
    return np.argsort(x if order == "ascending" else ~x, kind="stable")


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))


def check(x, order, indices_of=None, hold=np.asarray):
    indices_of = indices_of or functools.partial(stable_indices, order=order)
    indices = indices_of(x)
    assert_same_bits(dispatch.argsort(hold(x), order), indices)
    assert_same_bits(dispatch.sort(hold(x), order), x[indices])
    a, b = (part[indices_of(part)] for part in np.split(x, [len(x) * 2 // 5]))
    assert_same_bits(dispatch.merge(hold(a), hold(b), order), x[indices])


def patterns(rng, length, dtype):
    x = sample(rng, length, dtype, specials=0.05)
    yield x
    yield sample(rng, 5, dtype, specials=0.5)[rng.integers(0, 5, length)]
    yield rng.integers(0, 16, length).astype(dtype)
    for order in ORDERS:
        yield x[stable_indices(x, order)]


def nearer_zero(a, b):
    return abs(a) < abs(b)


def by_magnitude(x):
    return np.argsort(abs(x.astype(np.float64)), kind="stable")


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type(dtype):
    rng, order = np.random.default_rng(0), ORDERS[TYPES.index(dtype) % 2]
    with dispatch.use(threads=3):
        for length in LENGTHS:
            for x in patterns(rng, length, dtype):
                check(x, order)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "descending"), ("f4", "ascending"), ("f2", "descending")])
def test_every_target_stays_inside_its_arrays(target, dtype, order):
    rng = np.random.default_rng(1)
    with dispatch.use(threads=2):
        for length in [*range(70), 5000, 40001]:
            for side in ("start", "end"):
                check(sample(rng, length, dtype, specials=0.2), order, hold=functools.partial(guarded, side=side))


@pytest.mark.emulated
def test_sort_keeps_the_order_of_zeros(target):
    x = sample(np.random.default_rng(2), 300, "f4", specials=0.3)
    assert_same_bits(dispatch.sort(x), x[stable_indices(x, "ascending")])


@pytest.mark.emulated
def test_argsort_keeps_the_order_of_ties(target):
    x = sample(np.random.default_rng(2), 300, "f4", specials=0.3)
    assert_same_bits(dispatch.argsort(x, "descending"), stable_indices(x, "descending"))


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype.itemsize < 4], ids=str)
def test_every_bit_pattern_of_a_narrow_float(dtype):
    codes = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}")
    x = np.random.default_rng(3).permutation(np.resize(codes, 600_000)).view(dtype)
    with dispatch.use(threads=1):
        check(x, ORDERS[TYPES.index(dtype) % 2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    rng = np.random.default_rng(4)
    for length in (50, 5000):
        for x in patterns(rng, length, "f4"):
            check(x, "ascending", hold=LAYOUTS[layout])


def test_broadcast_input():
    assert dispatch.argsort(np.broadcast_to(np.float32(1), 100)).tolist() == list(range(100))


@pytest.mark.parametrize("length", [3, 100, 70001])
def test_keys_that_differ_only_in_their_last_bits(length):
    rng = np.random.default_rng(5)
    x = rng.integers(0, 1000, length) + (rng.integers(-2, 2, length) << 62)
    check(x, "ascending")
    check(np.append(1 + rng.integers(0, 1 << 20, length) * 2.0**-52, [np.nan, -np.inf]), "ascending")


@pytest.mark.parametrize(("dtype", "order"), [("f8", "descending"), ("f4", "ascending"), ("f2", "descending")])
def test_nearly_sorted_input_either_way_round(target, dtype, order):
    rng = np.random.default_rng(12)
    for length, share, step in itertools.product((512, 777, 40_001), (0, 0.002, 0.02, 0.08, 0.2), (1, -1)):
        x = np.sort(rng.integers(-length // 3, length // 3, length))[::step].astype(dtype)
        strays = rng.random(length) < share
        x[strays] = rng.permutation(np.concatenate([x, sample(rng, length, dtype, specials=0.1)]))[: strays.sum()]
        check(x, order, hold=functools.partial(guarded, side="end"))


@pytest.mark.parametrize(("dtype", "order"), [("f8", "descending"), ("f4", "ascending"), ("f2", "descending")])
def test_a_few_sorted_runs_of_any_lengths(target, dtype, order):
    rng = np.random.default_rng(14)
    for length, count in itertools.product((512, 3001, 40_001), (2, 3, 5, 8, 9, 16)):
        runs = np.split(sample(rng, length, dtype, specials=0.05), np.sort(rng.integers(1, length, count - 1)))
        check(np.concatenate([run[stable_indices(run, order)] for run in runs]), order)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "descending"), ("f4", "ascending"), ("f2", "descending")])
def test_few_distinct_values(target, dtype, order):
    """Either side of the most that are tallied, with the last of them turning up anywhere."""
    rng = np.random.default_rng(13)
    for length, distinct in itertools.product((4096, 70_001), (1, 2, 31, 32)):
        for position, last in itertools.product((0, length // 2, length - 1), (1e3, -0.0)):
            x = (rng.integers(0, distinct, length) * -1.5 + 0).astype(dtype)
            x[position] = last
            with dispatch.use(threads=3):
                check(x, order, hold=functools.partial(guarded, side="end"))
    check(np.append(rng.integers(0, 20, 50_000), rng.integers(20, 40, 50_000)).astype(dtype), order)


@pytest.mark.parametrize("dtype", ["f4", "u4", "f2"])
def test_indices_too_large_to_share_a_word_with_their_keys(monkeypatch, dtype):
    monkeypatch.setattr("dispatch.sorters._MOST_PACKED", 20_000)
    x = sample(np.random.default_rng(15), 40_000, dtype, specials=0.05)
    with dispatch.use(threads=2):
        assert_same_bits(dispatch.argsort(x, "descending"), stable_indices(x, "descending"))


def test_a_repeated_call_follows_each_new_layout():
    x = np.random.default_rng(14).random(300)
    for view in (x, x[:7], x[::-1], x[::2], x[::3], x[::5], x):
        check(view, "ascending")
    with pytest.raises(ValueError, match="x has shape"):
        dispatch.sort(x.reshape(-1, 1), "ascending")


def test_strictly_falling_input_is_reversed():
    check(np.arange(5000, 0, -1, dtype="f4"), "ascending")


def test_any_true_byte_is_true():
    x = np.resize(np.array([2, 0, 1, 255], np.uint8), 200).view(bool)
    assert dispatch.argsort(x).tolist() == sorted(range(200), key=lambda index: bool(x[index]))


@settings(max_examples=100)
@given(st.lists(st.floats() | st.sampled_from([0.0, -0.0, 1.0]), max_size=80), st.sampled_from(ORDERS))
def test_agrees_with_python(values, order):
    def indices_of(x):
        numbers = [index for index, value in enumerate(x) if value == value]
        numbers.sort(key=x.__getitem__, reverse=order == "descending")
        return np.array(numbers + [index for index, value in enumerate(x) if value != value], np.intp)

    check(np.array(values, np.float64), order, indices_of)


def test_a_users_comparison(target):
    rng = np.random.default_rng(6)
    for length in [*range(40), 1025, 70001]:
        check(rng.integers(-50, 50, length).astype("f4"), nearer_zero, by_magnitude, lambda x: guarded(x, "end"))


@pytest.mark.parametrize("dtype", [TYPES[3], np.dtype("i8")], ids=str)
def test_a_users_comparison_on_other_types(dtype):
    check(np.random.default_rng(7).integers(-50, 50, 777).astype(dtype), nearer_zero, by_magnitude)


def test_a_comparison_never_sees_padding():
    def before(a, b):
        if a == 0 or b == 0:
            raise ValueError
        return a < b

    assert dispatch.sort(np.arange(21, 0, -1), before).tolist() == list(range(1, 22))
    with pytest.raises(ValueError, match="raised"):
        dispatch.sort(np.arange(21), before)


def test_a_faulty_comparison_still_gives_a_permutation():
    def erratic(a, b):
        return (a * 7919 + b * 104729) % 11 < 5

    for length in (5, 100, 70001):
        x = guarded(np.random.default_rng(8).permutation(length), "end")
        np.testing.assert_array_equal(np.sort(dispatch.argsort(x, erratic)), np.arange(length))


@pytest.mark.parametrize("length", [2, 100, 70001])
def test_merge_refuses_unsorted_input(length):
    ordered = np.arange(length, dtype="f4")
    for position in {1, length // 2, min(8192, length - 1), length - 1}:
        broken = guarded(ordered, "end")
        broken[position] = -1
        with pytest.raises(ValueError, match="a is not sorted"):
            dispatch.merge(broken, ordered)
        with pytest.raises(ValueError, match="b is not sorted"):
            dispatch.merge(ordered, broken)
    with pytest.raises(ValueError, match="a is not sorted"):
        dispatch.merge(guarded(ordered[::-1], "start"), guarded(np.random.default_rng(9).permutation(ordered), "end"))


def test_merge_of_unequal_lengths_and_types():
    long, short = np.arange(50_000.0), np.array([-1, 7, 7, 49_000], np.int32)
    for pair in ((long, short), (short, long)):
        assert_same_bits(dispatch.merge(*pair), np.sort(np.concatenate(pair)))


@pytest.mark.parametrize(
    ("x", "order", "error", "message"),
    [
        (np.ones((2, 2)), "ascending", ValueError, r"x has shape \(2, 2\)"),
        (3.0, "ascending", ValueError, r"x has shape \(\)"),
        (np.ones(2, complex), "ascending", TypeError, "complex128"),
        (np.ma.ones(2), "ascending", TypeError, "masked"),
        ([1.0], "up", ValueError, "order='up'"),
        ([1.0], None, TypeError, "order=None"),
        ([1.0], lambda a, b: a - b, TypeError, "as a bool"),
        ([1.0], lambda a: a, TypeError, "cannot compile"),
    ],
)
def test_bad_arguments(x, order, error, message):
    with pytest.raises(error, match=message):
        dispatch.sort(x, order)


def test_fuzzed_arguments_give_a_right_result_or_a_clear_error():
    rng = np.random.default_rng(10)
    arrays = [None, "ab", {}, [], [[1]], [None], 2, [2.0, 1.0], (0.5, 3.0), np.ones(0), np.ones(3, "M8[s]"), [1j]]
    orders = [*ORDERS, *ORDERS, "", None, 0, b"ascending", ["ascending"], np.ones(2), print]
    succeeded = 0
    for _ in range(300):
        a, b, order = (options[rng.integers(len(options))] for options in (arrays, arrays, orders))
        call, inputs = [(dispatch.sort, [a]), (dispatch.argsort, [a]), (dispatch.merge, [a, b])][rng.integers(3)]
        try:
            result = call(*inputs, order)
        except (TypeError, ValueError) as error:
            assert str(error).startswith(("x ", "a ", "b ", "order=", "Numba cannot compile", "the function"))
            continue
        x = np.concatenate(inputs)
        indices = stable_indices(x, order)
        assert_same_bits(result, indices if call is dispatch.argsort else x[indices])
        succeeded += 1
    assert succeeded > 10


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_long_sort_and_leaves_it_usable():
    def slowly(a, b):
        for _ in range(10):
            a, b = np.tanh(a), np.tanh(b)
        return a < b

    x = np.random.default_rng(11).random(200_000)
    expected = dispatch.sort(x[:50], slowly)
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        dispatch.sort(x, slowly)
        time.sleep(10)
    assert any(entry.name == "sorted" for entry in caught.traceback)
    assert_same_bits(dispatch.sort(x[:50], slowly), expected)
