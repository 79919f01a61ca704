"""`run_length`, `reduce_by_key` and `scan_by_key`, over sorted keys."""

from collections.abc import Iterator

import numpy as np

from bench import peers
from bench.families._ragged import Keys, Offsets
from bench.inputs import KB, Array, log_uniform, pick
from bench.model import OURS, Call, Case, Family

_CALLS = ("run_length", "reduce_by_key", "scan_by_key")


def _case(
    call: str, length: int, mean: int, key_type: str = "int64", dtype: str = "float64", layout: str = "C"
) -> Case:
    keys = Keys(Offsets(length, mean), key_type)
    values = () if call == "run_length" else (Array((length,), dtype, layout),)
    name = f"{call} {length} {key_type} keys" + f", {dtype}{f' {layout}' * (layout != 'C')} sum" * len(values)
    return Case(f"{name}, about {mean}", (keys, *values), {"call": call})


def _draw(rng: np.random.Generator) -> Case:
    key_type = pick(rng, ("int64", "int64", "int32", "int32", "int16", "uint8", "float64", "float32"))
    dtype, layout = pick(rng, ("float64", "float32", "int64")), pick(rng, ("C",) * 5 + ("sliced", "reversed"))
    length = log_uniform(rng, 32 * KB / np.dtype(key_type).itemsize, 4e6)
    return _case(pick(rng, _CALLS), length, log_uniform(rng, 2, length / 4), key_type, dtype, layout)


def _reference(case: Case, keys: np.ndarray, *values: np.ndarray) -> np.ndarray | tuple:
    return _numpy(case, keys, *map(peers.widen, values))()


def _ours(case: Case, keys: np.ndarray, *values: np.ndarray) -> Call:
    import dispatch

    function, arguments = getattr(dispatch, case.params["call"]), (*values, "sum", keys) if values else (keys,)
    return lambda: function(*arguments)


def _numpy(case: Case, keys: np.ndarray, *values: np.ndarray) -> Call:
    def call() -> np.ndarray | tuple:
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        if case.params["call"] == "reduce_by_key":
            return keys[starts], np.add.reduceat(values[0], starts)
        lengths = np.diff(starts, append=len(keys))
        if not values:
            return keys[starts], lengths
        totals = np.cumsum(values[0])
        return totals - np.repeat(totals[starts] - values[0][starts], lengths)

    return call


def _torch(case: Case, keys: np.ndarray, *values: np.ndarray) -> Iterator[Call]:
    import torch

    peers.require(case.params["call"] != "scan_by_key")
    labels, tensors = peers.to_torch(keys), list(map(peers.to_torch, values))

    def call() -> tuple:
        firsts, lengths = torch.unique_consecutive(labels, return_counts=True)
        return firsts, torch.segment_reduce(*tensors, "sum", lengths=lengths, unsafe=True) if values else lengths

    return peers.torch_threads(call, keys.nbytes)


def _polars(case: Case, keys: np.ndarray, *values: np.ndarray) -> Call:
    import polars

    peers.require(bool(np.all(keys[:-1] <= keys[1:])), "unsorted keys")
    labels = peers.to_polars(keys).set_sorted()
    if not values:
        return lambda: tuple(labels.rle().struct.unnest().select("value", "len"))
    frame, column = polars.DataFrame({"key": labels, "x": values[0]}), polars.col("x")
    if case.params["call"] == "scan_by_key":
        return lambda: frame.select(column.cum_sum().over("key")).to_series()
    return lambda: tuple(frame.group_by("key", maintain_order=True).agg(column.sum()))


def _njit(case: Case, keys: np.ndarray, *values: np.ndarray) -> Call:
    import numba

    @numba.njit
    def scan(keys: np.ndarray, x: np.ndarray, out: np.ndarray) -> np.ndarray:
        total = out[0] = x[0]
        for index in range(1, len(keys)):
            total = out[index] = total + x[index] if keys[index] == keys[index - 1] else x[index]
        return out

    @numba.njit
    def reduce(keys: np.ndarray, x: np.ndarray | None, firsts: np.ndarray, out: np.ndarray) -> tuple:
        run, key, total = 0, keys[0], out.dtype.type(0)
        for index in range(len(keys)):
            if keys[index] != key:
                firsts[run], out[run] = key, total
                run, key, total = run + 1, keys[index], out.dtype.type(0)
            total += out.dtype.type(1) if x is None else x[index]
        firsts[run], out[run] = key, total
        return firsts[: run + 1], out[: run + 1]

    x = values[0] if values else None
    if case.params["call"] == "scan_by_key":
        return lambda: scan(keys, x, np.empty_like(x))
    return lambda: reduce(keys, x, np.empty_like(keys), np.empty(len(keys), np.intp if x is None else x.dtype))


FAMILY = Family(
    title="Keys",
    cases=[
        *[_case(call, 10**6, mean) for call in _CALLS for mean in (2, 6, 1000)],
        *[_case(call, length, 20, "int32", "float32") for call in _CALLS for length in (20_000, 10**7)],
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "polars": _polars, "numba": _njit},
    reference=_reference,
    draw=_draw,
    note="The last figure is a run's length. `numba` is a plain `@njit` loop. Polars is told that the keys are sorted.",
)
