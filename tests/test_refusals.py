"""Bad arguments: a clear error, and nothing written."""

import ast
import sys

import numpy as np
import pytest
from numpy.exceptions import AxisError

import dispatch
from dispatch import Operator, adjacent_difference, block_reduce, combine, reduce
from tests.support import LAYOUTS, run_python

X = LAYOUTS["read_only"](np.arange(12, dtype=np.float32).reshape(3, 4))
ROW = X[0]
MASKED = np.ma.masked_array(ROW.copy(), [0, 1, 0, 0])
UNFUZZED = ("Operator", "use", "target", "targets")  # on their own; the fuzzer passes them to or around the others


def add(left, right):
    return left + right


# Each call is given a float32 array of 4 elements that it could write to.
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: reduce(X, "median", 0, out=out), ValueError, "op='median'.*sum"),
        (lambda out: reduce(X, np.subtract, 0, out=out), ValueError, "op=.*subtract"),
        (lambda out: reduce(X, 3), TypeError, "op=3"),
        (lambda out: reduce(X, "sum", 2, out=out), AxisError, "axis 2"),
        (lambda out: reduce(X, "sum", (0, -2), out=out), ValueError, "axis"),
        (lambda out: reduce(X, "sum", 0.0, out=out), TypeError, "axis=0.0"),
        (lambda out: reduce(X, "sum", True), TypeError, "axis=True"),
        (lambda out: reduce(X, "sum", np.array([0, 1])), TypeError, "axis=array"),
        (lambda out: reduce(X, "argmax", (0, 1)), TypeError, r"axis=\(0, 1\)"),
        (lambda out: reduce(X, add, (0, 1)), TypeError, r"axis=\(0, 1\)"),
        (lambda out: reduce(X.astype(complex), "sum"), TypeError, "x .*complex128.*float64"),
        (lambda out: reduce(np.zeros(3, "datetime64[s]"), "max"), TypeError, "x .*datetime64"),
        (lambda out: reduce(["a"], "max"), TypeError, "x .*U1"),
        (lambda out: reduce(None, "max"), TypeError, "x .*object"),
        (lambda out: (reduce(ROW, "sum"), reduce(MASKED, "sum")), TypeError, "masked.*filled"),
        (lambda out: reduce((ROW, MASKED), add), TypeError, "masked"),
        (lambda out: reduce([MASKED, MASKED], "sum"), TypeError, "masked"),
        (lambda out: reduce((ROW, X), add), ValueError, "x .*shapes"),
        (lambda out: reduce(X[:0], "max", 0, out=out), ValueError, "max.*initial"),
        (lambda out: reduce(X, "mean", 0, initial=1, out=out), ValueError, "initial=1"),
        (lambda out: reduce(X, "sum", 0, initial="1", out=out), TypeError, "initial='1'"),
        (lambda out: reduce(X.astype(np.uint8), "max", initial=-1), ValueError, "initial=-1"),
        (lambda out: reduce(X.astype(int), "sum", initial=0.5), ValueError, "initial=0.5"),
        (lambda out: reduce(X.astype("float8_e4m3fn"), "max", initial=-1e9), ValueError, "initial=-1000000000"),
        (lambda out: reduce(X, "sum", 0, ddof=1, out=out), ValueError, "ddof=1"),
        (lambda out: reduce(X, "var", 0, ddof="1", out=out), TypeError, "ddof='1'"),
        (lambda out: reduce(X, "sum", 0, transform=1, out=out), TypeError, "transform=1"),
        (lambda out: reduce(X, "sum", dtype=int), TypeError, "dtype=int"),
        (lambda out: reduce(X, "sum", dtype="nonsense"), TypeError, "dtype.*nonsense"),
        (lambda out: reduce(X, "sum", 1, out=out), ValueError, r"out.*\(4,\).*\(3,\)"),
        (lambda out: reduce(X.astype(float), "sum", 0, out=out), TypeError, "out.*dtype=float32"),
        (lambda out: reduce(X, "sum", 0, out=ROW), ValueError, "out.*read-only"),
        (lambda out: reduce(X, "sum", 0, out=[0] * 4), TypeError, "out.*list"),
        (lambda out: reduce(X, "minmax", 0, out=out), TypeError, "out.*2"),
        (lambda out: reduce(X, "minmax", 0, out=(out, ROW)), ValueError, "out.*read-only"),
        (lambda out: reduce([[1, np.nan]] * 2, "argmax", 0, skipna=True, out=out.view("i8")), ValueError, "NaN"),
        (lambda out: reduce(ROW, len), TypeError, "cannot compile the function len"),
        (lambda out: Operator(3), TypeError, "fn=3"),
        (lambda out: combine(out, ROW, "mean"), ValueError, "op='mean'"),
        (lambda out: combine(out, X, "sum"), ValueError, r"src.*\(3, 4\)"),
        (lambda out: combine(out, [ROW, ROW[:3]], "sum"), ValueError, r"src.*\(3,\)"),
        (lambda out: combine(out, [ROW, ROW.astype(float)], "sum"), TypeError, "src.*float64"),
        (lambda out: combine(out.view(np.float16)[:4], ROW, "sum"), TypeError, "src.*float32"),
        (lambda out: combine(out, [1, 2, 3, 4], "sum"), TypeError, "src.*ambiguous"),
        (lambda out: combine(out.view("float8_e4m3fn"), np.inf, "sum"), ValueError, "src=inf"),
        (lambda out: combine(out, MASKED, "sum"), TypeError, "src.*masked"),
        (lambda out: combine(MASKED, ROW, "sum"), TypeError, "dst.*masked"),
        (lambda out: (combine(ROW.copy(), ROW, "sum"), combine(ROW, out, "sum")), ValueError, "dst.*read-only"),
        (lambda out: combine([1.0], ROW, "sum"), TypeError, "dst.*list"),
        (lambda out: combine(np.ndarray(4, "f4", out, strides=(0,)), ROW, "sum"), ValueError, "dst.*share"),
        (
            lambda out: combine(np.ndarray((2, 3), "f4", out, strides=(4, 4)), X[1:, 1:], "sum"),
            ValueError,
            "dst.*share",
        ),
        (lambda out: combine(out.view(bool), out.view(bool), "subtract"), TypeError, "subtract.*bool"),
        (lambda out: combine(out, bytes(16), "sum"), TypeError, "src.*dtype="),
        (lambda out: combine(out, bytes(4), "sum", dtype="f4"), ValueError, "src has 4 bytes.*16"),
        (lambda out: combine(out.view("u1")[:15], bytes(15), "sum", dtype="f4"), ValueError, "dst.*15"),
        (lambda out: combine(out.view("u1"), np.ones(4, "u1"), "sum", dtype="f4"), ValueError, "src has 4 bytes"),
        (lambda out: combine(out.view("u1"), b"1", "sum", dtype="u1"), ValueError, "src has 1 bytes"),
        (lambda out: combine(bytes(16), bytes(16), "sum", dtype="f4"), ValueError, "dst.*read-only"),
        (lambda out: combine(out, ROW, "sum", dtype="i4"), TypeError, "dtype=int32"),
        (lambda out: block_reduce(ROW, "argmax", 1, out=out), ValueError, "op='argmax'"),
        (lambda out: block_reduce(ROW, "sum", 0, out=out), ValueError, "block=0"),
        (lambda out: block_reduce(ROW, "sum", 1.5, out=out), TypeError, "block=1.5"),
        (lambda out: block_reduce(X, "sum", (1, 2, 3)), ValueError, r"block=\(1, 2, 3\)"),
        (lambda out: block_reduce(ROW, "sum", 3, out=out), ValueError, "out.*shape"),
        (lambda out: block_reduce(MASKED, "sum", 1, out=out), TypeError, "masked"),
        (lambda out: adjacent_difference(X), ValueError, "axis"),
        (lambda out: adjacent_difference(ROW, axis=1, out=out), AxisError, "axis 1"),
        (lambda out: adjacent_difference(ROW, "mean", out=out), ValueError, "op='mean'"),
        (lambda out: adjacent_difference(ROW[:3], out=out), ValueError, "out.*shape"),
        (lambda out: adjacent_difference(MASKED, out=out), TypeError, "masked"),
    ],
)
def test_refusal(call, error, message):
    out = np.full(4, 7, np.float32)
    with pytest.raises(error, match=message):
        call(out)
    assert out.tolist() == [7] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs a cap on memory, and guard pages")
@pytest.mark.parametrize(
    "names", np.array_split([name for name in dispatch.__all__ if name not in UNFUZZED], 4), ids="-".join
)
def test_any_arguments_give_a_right_result_or_a_refusal(names):
    done = run_python("-m", "tests.fuzz", *names, "--calls", "30", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    tally = ast.literal_eval(done.stdout)
    assert min(tally["right"], tally["refused"]) > 10 * len(names)
