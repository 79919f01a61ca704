"""The compiled entries, which answer common calls without running Python code and so count references themselves."""

import gc
import inspect
import pickle
import sys

import numpy as np
import pytest

import dispatch


def refused(x):
    with pytest.raises(TypeError, match="axis"):
        dispatch.reduce(x, "sum", [x, object()])


CALLS = {
    "whole": lambda x: dispatch.reduce(x, "sum"),
    "pair": lambda x: dispatch.reduce(x, "minmax"),
    "declined": lambda x: dispatch.reduce(x[::2], "sum"),
    "axis": lambda x: dispatch.reduce(x, "sum", 0),
    "kernel": lambda x: dispatch.kernel("sum", x.dtype)(x[0]),
    "combine": lambda x: dispatch.combine(x, x.copy(), "max"),
    "combine_declined": lambda x: dispatch.combine(x, x[0], "max"),
    "converted": lambda x: dispatch.reduce(memoryview(x), "sum", 0),
    "listed": lambda x: dispatch.combine(x, [x.copy(), x.copy()], op=np.maximum),
    "out": lambda x: dispatch.reduce(x, "sum", axis=(1,), initial=0.5, out=np.empty(4, x.dtype)),
    "too_many": lambda x: dispatch.combine(x, [x.T] * 97, "max"),
    "refused": refused,
}


@pytest.mark.parametrize("name", CALLS)
def test_references_are_neither_leaked_nor_dropped(name):
    x = np.ones((4, 4), np.float32)

    def counts_after_calls():
        for _ in range(600):
            CALLS[name](x)
        gc.collect()
        held = (x, x.dtype, NotImplemented, dispatch.selection.current())
        return [*map(sys.getrefcount, held), sys.getallocatedblocks()]

    np.testing.assert_allclose(counts_after_calls(), counts_after_calls(), rtol=0, atol=450)


def test_a_repeated_call_follows_use():
    x = np.random.default_rng(0).normal(size=(50, 1000)).astype(np.float32)  # whose sums differ between targets
    for target in dispatch.targets() * 2:
        with dispatch.use(target):
            assert [dispatch.reduce(row, "sum") for row in x] == [*map(dispatch.kernel("sum", x.dtype), x)]


def test_a_repeated_call_sees_an_array_that_has_changed():
    x = np.arange(6, dtype=np.int32)
    assert dispatch.combine(x, x.copy(), "sum").tolist() == [0, 2, 4, 6, 8, 10]
    assert dispatch.reduce(x, "sum", 0) == 30
    assert dispatch.reduce(x.reshape(2, 3), "sum", 0).tolist() == [6, 10, 14]
    assert dispatch.reduce(x.reshape(3, 2).T, "sum", 0).tolist() == [2, 10, 18]
    with pytest.raises(np.exceptions.AxisError):
        dispatch.reduce(x[0, ...], "sum", 0)
    assert [dispatch.reduce(x[:3], "var", ddof=ddof) for ddof in (0, 1, 2)] == pytest.approx([8 / 3, 4, 8])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        dispatch.combine(x, x.copy(), "sum")


def test_calls_that_only_compare_equal_are_told_apart():
    x = np.zeros((2, 3))
    assert dispatch.reduce(x, "sum", 1).shape == (2,)
    for axis in (1.0, True, np.float64(1), ((1,),)):
        with pytest.raises(TypeError, match="axis"):
            dispatch.reduce(x, "sum", axis)
    for zero in (0.0, -0.0, np.float32(0), np.float32(-0.0), np.array(0.0), np.array(-0.0)) * 2:
        assert np.signbit(dispatch.reduce(x, "min", initial=zero)) == np.signbit(zero)
    assert dispatch.reduce(x, "sum", 0, keepdims=True).shape != dispatch.reduce(x, "sum", 0, skipna=True).shape


def test_arrays_keep_their_roles_whatever_the_order_of_the_keywords():
    for _ in range(3):
        x, start, out = np.arange(4.0), np.array(10.0), np.array(0.0)
        assert dispatch.reduce(x, "sum", out=out, initial=start) == dispatch.reduce(x, "sum", initial=start) == 16
        assert dispatch.reduce(x, "sum", out=start, initial=start) == 16
        assert dispatch.combine(x, op="subtract", src=np.ones(4)).tolist() == [-1, 0, 1, 2]


def test_a_repeated_call_sees_arrays_that_now_overlap():
    for step in (1, -1):
        apart, shared = np.ones((2, 2000), np.int32)[:, ::step]
        dispatch.combine(apart[2::2], shared[:-2:2], "sum")
        dispatch.combine(shared[2::2], shared[:-2:2], "sum")
        np.testing.assert_array_equal(apart, shared)


def test_a_repeated_call_sees_what_its_function_now_reads():
    factor, x = 1, np.arange(4)

    def scaled(value):
        return value * factor

    for factor in (1, 2, 1):
        assert dispatch.reduce(x, "sum", transform=scaled) == 6 * factor


def test_ever_new_arguments_take_bounded_memory():
    x = np.ones(1)

    def blocks_after(first):
        for initial in range(first, first + 5000):
            assert dispatch.reduce(x, "sum", initial=initial) == initial + 1
        return sys.getallocatedblocks()

    counts = [blocks_after(first) for first in range(0, 30_000, 5000)]
    assert max(counts[3:]) < max(counts[:3]) + 30_000


@pytest.mark.parametrize("call", [dispatch.reduce, dispatch.combine])
def test_they_pass_for_python_functions(call):
    assert {"op", "dtype"} <= inspect.signature(call).parameters.keys()
    assert ">>>" in call.__doc__
    assert pickle.loads(pickle.dumps(call)) is call


def test_numbers_that_only_print_alike_are_told_apart():
    class Cents(float):
        def __repr__(self):
            return f"{float(self):.2f}"

    assert [dispatch.reduce(np.zeros(3), "sum", initial=Cents(each)) for each in (0.001, 0.004)] == [0.001, 0.004]
