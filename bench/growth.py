"""How time and memory grow when the input is ten times as large."""

import math
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.inputs import MB, Array, size_label
from bench.results import Survey
from bench.tables import duration

_SMALLER = 64 * MB  # beyond the caches, so that both sizes are read from memory


def _calls(x: np.ndarray) -> dict[str, Callable[[], Any]]:
    import dispatch as d

    side = math.isqrt(x.size)
    square, points = x[: side * side].reshape(side, side), x[: x.size // 3 * 3].reshape(-1, 3)
    offsets, keys = np.linspace(0, x.size, x.size // 20).astype(np.int64), np.arange(x.size, dtype=np.int32) // 20
    total, ordered = np.zeros_like(x), np.sort(x[: x.size // 2])
    return {
        "`reduce` var": partial(d.reduce, x, "var"),
        "`reduce` sum, axis 0 of a square": partial(d.reduce, square, "sum", 0),
        "`reduce` argmax, axis 1 of points": partial(d.reduce, points, "argmax", 1),
        "`reduce` with a user's function": partial(d.reduce, x, lambda left, right: max(left, right)),
        "`block_reduce` mean, 7x7": partial(d.block_reduce, square, "mean", 7),
        "`combine` max": partial(d.combine, total, x, "max"),
        "`adjacent_difference`": partial(d.adjacent_difference, x),
        "`reduce_window` max, 9x9": partial(d.reduce_window, square, "max", 9, padding="same"),
        "`reduce_window` sum, window of 1%": partial(d.reduce_window, x, "sum", x.size // 100),
        "`rolling` std, window 100": partial(d.rolling, x, "std", 100),
        "`rolling` max, window of 1%": partial(d.rolling, x, "max", x.size // 100),
        "`scan` sum": partial(d.scan, x, "sum"),
        "`scan` max, axis 0 of a square": partial(d.scan, square, "max", 0),
        "`segment_reduce` mean, about 20": partial(d.segment_reduce, x, "mean", offsets),
        "`segment_scan` sum, about 20": partial(d.segment_scan, x, "sum", offsets),
        "`reduce_by_key` sum, runs of 20": partial(d.reduce_by_key, x, "sum", keys),
        "`scan_by_key` max, runs of 20": partial(d.scan_by_key, x, "max", keys),
        "`run_length`, runs of 20": partial(d.run_length, keys),
        "`sort`": partial(d.sort, x),
        "`argsort`": partial(d.argsort, x),
        "`merge`": partial(d.merge, ordered, ordered),
    }


def _cost(call: Callable[[], Any]) -> tuple[float, int]:
    """The best of three times, and the most memory in use beyond the result."""
    call()
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return min(timeit.repeat(call, number=1, repeat=3)), peak - kept


def survey() -> Survey:
    sizes = (_SMALLER, 10 * _SMALLER)
    inputs = (Array((size // 4,), fill=lambda rng, count: rng.random(count, np.float32)) for size in sizes)
    smaller, larger = ({name: _cost(call) for name, call in _calls(x()).items()} for x in inputs)
    rows = [
        [name, duration(before), duration(after), f"{after / before:.1f}x", size_label(little), size_label(more)]
        for (name, (before, little)), (after, more) in zip(smaller.items(), larger.values(), strict=True)
    ]
    labels = [size_label(size) for size in sizes]
    headings = ["call", *(f"time at {label}" for label in labels), "growth", *(f"scratch at {each}" for each in labels)]
    return Survey("Growth", "float32. Scratch is the peak of allocated memory, less the result.", headings, rows)
