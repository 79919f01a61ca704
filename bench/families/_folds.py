"""The plain `@njit` loops that a user would write for scans, segments and keys, around a scalar `step`."""

from collections.abc import Callable

import numba
import numpy as np

from bench import peers

STEPS: dict[str, Callable] = {
    "sum": lambda total, value: total + value,
    "prod": lambda total, value: total * value,
    "min": lambda total, value: min(total, value),
    "max": lambda total, value: max(total, value),
    "last": lambda total, value: total if np.isnan(value) else value,
}
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def result_type(x: np.ndarray, op: str) -> np.dtype:
    """The type that `dispatch` gives, so that every contender writes as many bytes."""
    if op not in ("sum", "prod"):
        return x.dtype.newbyteorder("=")
    return np.dtype(np.float32) if peers.is_narrow(x) else np.add.reduce(x.ravel()[:1]).dtype


def as_slabs(x: np.ndarray, axis: int) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """`x` as a view of shape (outer, axis) or (outer, axis, inner) in memory order, and the way back for results."""
    flipped = peers.for_numba(x).flags.f_contiguous and x.ndim > 1
    x, axis = (x.T, x.ndim - 1 - axis) if flipped else (x, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    slabs = x.reshape(int(np.prod(before)), x.shape[axis], *([-1] if after else []))
    peers.require(np.may_share_memory(slabs, x), "layout")
    return (
        slabs,
        lambda result: result.reshape(*before, -1, *after).T if flipped else result.reshape(*before, -1, *after),
    )


@numba.njit
def _scan_rows(step: Callable, x: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(x)):
        for segment in range(len(offsets) - 1):
            values, results = x[row, offsets[segment] : offsets[segment + 1]], out[row, offsets[segment] :]
            total = results[0] = out.dtype.type(values[0])
            for index in range(1, len(values)):
                total = results[index] = step(total, values[index])


@numba.njit
def _scan_columns(step: Callable, x: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for slab in range(len(x)):
        for segment in range(len(offsets) - 1):
            for column in range(x.shape[2]):
                out[slab, offsets[segment], column] = x[slab, offsets[segment], column]
            for row in range(offsets[segment] + 1, offsets[segment + 1]):
                above, values, results = out[slab, row - 1], x[slab, row], out[slab, row]
                for column in range(len(values)):
                    results[column] = step(above[column], values[column])


@numba.njit
def _reduce_rows(step: Callable, x: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(x)):
        for segment in range(len(offsets) - 1):
            values = x[row, offsets[segment] : offsets[segment + 1]]
            total = out.dtype.type(values[0])
            for index in range(1, len(values)):
                total = step(total, values[index])
            out[row, segment] = total


@numba.njit
def _reduce_columns(step: Callable, x: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for slab in range(len(x)):
        for segment in range(len(offsets) - 1):
            results = out[slab, segment]
            for column in range(len(results)):
                results[column] = x[slab, offsets[segment], column]
            for row in range(offsets[segment] + 1, offsets[segment + 1]):
                values = x[slab, row]
                for column in range(len(values)):
                    results[column] = step(results[column], values[column])


def segment_call(x: np.ndarray, op: str, offsets: np.ndarray, axis: int, *, scan: bool) -> Callable[[], np.ndarray]:
    """A call that scans or reduces each segment into a new array."""
    peers.require(op in STEPS)
    (slabs, restore), step, dtype = as_slabs(x, axis), numba.njit(STEPS[op]), result_type(x, op)
    inner = ((_reduce_rows, _reduce_columns), (_scan_rows, _scan_columns))[scan][slabs.ndim - 2]
    # Passing `step` from Python would cost microseconds.
    loop = numba.njit(lambda x, offsets, out: inner(step, x, offsets, out))
    shape = slabs.shape if scan else (len(slabs), len(offsets) - 1, *slabs.shape[2:])

    def call() -> np.ndarray:
        out = np.empty(shape, dtype)
        loop(slabs, offsets, out)
        return restore(out)

    return call
