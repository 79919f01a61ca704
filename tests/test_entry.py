"""The compiled entries, which answer common calls without running Python code and so count references themselves."""

import inspect
import pickle
import sys

import numpy as np
import pytest

import dispatch

CALLS = {
    "whole": lambda x: dispatch.reduce(x, "sum"),
    "pair": lambda x: dispatch.reduce(x, "minmax"),
    "declined": lambda x: dispatch.reduce(x[::2], "sum"),
    "axis": lambda x: dispatch.reduce(x, "sum", 0),
    "kernel": lambda x: dispatch.kernel("sum", x.dtype)(x[0]),
    "combine": lambda x: dispatch.combine(x, x.copy(), "max"),
    "combine_declined": lambda x: dispatch.combine(x, x[0], "max"),
}


@pytest.mark.parametrize("name", CALLS)
def test_references_are_neither_leaked_nor_dropped(name):
    x = np.ones((4, 4), np.float32)

    def counts_after_calls():
        for _ in range(2000):
            CALLS[name](x)
        held = (x, x.dtype, NotImplemented, dispatch.selection.current())
        return [*map(sys.getrefcount, held), sys.getallocatedblocks()]

    np.testing.assert_allclose(counts_after_calls(), counts_after_calls(), rtol=0, atol=500)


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
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        dispatch.combine(x, x.copy(), "sum")


@pytest.mark.parametrize("call", [dispatch.reduce, dispatch.combine])
def test_they_pass_for_python_functions(call):
    assert {"op", "dtype"} <= inspect.signature(call).parameters.keys()
    assert ">>>" in call.__doc__
    assert pickle.loads(pickle.dumps(call)) is call
