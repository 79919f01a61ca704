"""Calls inside `@njit` must give the Python calls' bits on any shape. The exit status says if all did.

A compiled call holds a fixed set of kernels, so this finds a plan that has none, as well as a fault in the planners.
"""

import argparse
import itertools
import sys
import time

import numba
import numpy as np

import dispatch
from kernels.vector import leaves
from tests.fuzz.cases import LENGTHS, Draw
from tests.fuzz.memory import STYLES
from tests.support import INTEGERS, assert_identical

_STYLES = [style for style in STYLES if style not in ("swapped", "odd", "unaligned")]  # which Numba does not take
_OPS = {
    "reduce": ["sum", "prod", "max", "minmax", "argmin", "var", "last"],
    "scan": ["sum", "prod", "max"],
    "rolling": ["mean", "max", "var"],
    "combine": ["max"],
}


def calls(op, flag, fixed):
    """Functions of (x, axis, a positive number)."""
    return {
        "reduce": [
            lambda x, axis, _: dispatch.reduce(x, op, axis, keepdims=flag),
            lambda x, _, __: dispatch.reduce(x, op, fixed),
            lambda x, axis, _: dispatch.reduce(x, op, (axis, axis - 1)),
        ],
        "scan": [lambda x, axis, _: dispatch.scan(x, op, axis, reverse=flag)],
        "rolling": [lambda x, axis, n: dispatch.rolling(x, op, n, axis, min_count=n if n % 2 else 1, center=n % 3 > 1)],
        "combine": [lambda x, _, __: dispatch.combine(x.copy(), x[::-1], op)],
    }


def one_round(seed, count):
    """Compile one function and call it `count` times, or until it fails. Say whether it passed."""
    rng = np.random.default_rng(seed)
    pick = Draw(rng, {}).pick
    name, dtype = pick("reduce", *_OPS), np.dtype(pick(*INTEGERS, bool, *["f4", "f8"] * 4))
    op, rank = pick(*_OPS[name]), pick(1, 2, 2, 3, 3, 4)
    layout, flag, fixed = pick("C", "A", "F" if rank > 1 else "C"), pick(False, True), pick(None, 0, -1)
    function = pick(*calls(op, flag, fixed)[name][: 3 if rank > 1 and op not in ("argmin", "last") else 2])
    array_type = numba.types.Array(numba.from_dtype(dtype), rank, layout, readonly=True)
    compiled = numba.njit((array_type, numba.int64, numba.int64))(function)
    for _ in range(count):
        draw = Draw(rng, {"op": op})
        values = draw.values(draw.shape([rank]), dtype)
        x = draw.arena.place(values, draw.pick(*_STYLES)) if layout == "A" else values.copy(layout)
        arguments = x, int(rng.integers(rank)), draw.pick(*LENGTHS)
        if x.size and not (layout == "F" and x.flags.c_contiguous):  # Numba would take that for a C array
            try:
                for ours, theirs in zip(leaves(compiled(*arguments)), leaves(function(*arguments)), strict=True):
                    assert_identical(theirs.dtype.type(ours) if np.isscalar(theirs) else ours, theirs)
            except Exception as error:
                print(f"--seed {seed}:", name, op, dtype, x.shape, x.strides, *arguments[1:], f"\n  {error!r:.300}")
                return False
    return True


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.njit", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each later one adds 1")
    parser.add_argument("--seconds", type=float, default=0, help="go on for this long, not just for one round")
    parser.add_argument("--calls", type=int, default=500, help="in a round, which compiles one function")
    options = parser.parse_args()
    stop, passed = time.monotonic() + options.seconds, []
    for seed in itertools.count(options.seed):
        passed.append(one_round(seed, options.calls))
        if time.monotonic() > stop:
            break
    print(f"{sum(passed)} of {len(passed)} rounds passed")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
