"""`segment_reduce` and `segment_scan`, over very short, very long and skewed segments, and over rows."""

from collections.abc import Iterator

import numpy as np

from bench import peers
from bench.families._ragged import Offsets
from bench.inputs import FLOATS, Array, draw_array, log_uniform, pick
from bench.model import OURS, Call, Case, Family

_MILLION = (1_000_000,)


def _case(op: str, x: Array, mean: int, axis: int = 0, *, skewed: bool = False, scan: bool = False) -> Case:
    offsets = Offsets(x.shape[axis], mean, skewed)
    name = f"{'running ' * scan}{op} {x}{f' axis {axis}' * (axis > 0)}, {offsets}"
    return Case(name, (x, offsets), {"op": op, "axis": axis, "scan": scan})


def _draw(rng: np.random.Generator) -> Case:
    x, scan = draw_array(rng, ranks=(1, 1, 1, 2, 2, 3)), rng.random() < 0.4
    axis = pick(rng, [axis for axis, length in enumerate(x.shape) if length >= 16])
    op = pick(rng, ("sum", "sum", "min", "max") + ("mean",) * (not scan and x.dtype in FLOATS[:2]))
    return _case(op, x, log_uniform(rng, 2, x.shape[axis] / 4), axis, skewed=rng.random() < 0.3, scan=scan)


def _lengths(case: Case, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Of the segments, in the type of `x`, and shaped to divide their sums."""
    return np.diff(offsets).astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - case.params["axis"]))


def _reference(case: Case, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    wide = np.ascontiguousarray(x, np.float64 if peers.is_float(x) else None)
    return (_njit if case.params["scan"] else _numpy)(case, wide, offsets)()


def _ours(case: Case, x: np.ndarray, offsets: np.ndarray) -> Call:
    import dispatch

    function = dispatch.segment_scan if case.params["scan"] else dispatch.segment_reduce
    op, axis = case.params["op"], case.params["axis"]
    return lambda: function(x, op, offsets, axis=axis)


def _numpy(case: Case, x: np.ndarray, offsets: np.ndarray) -> Call:
    from bench.families import _folds

    op, axis, starts = case.params["op"], case.params["axis"], offsets[:-1]
    peers.require(not case.params["scan"])
    if op == "mean":
        return lambda: np.add.reduceat(x, starts, axis) / _lengths(case, x, offsets)
    reduceat, dtype = _folds.UFUNCS[op].reduceat, _folds.result_type(x, op)
    return lambda: reduceat(x, starts, axis, dtype)


def _torch(case: Case, x: np.ndarray, offsets: np.ndarray) -> Iterator[Call]:
    import torch

    peers.require(not case.params["scan"] and x.dtype.name in FLOATS[:4])
    op, axis, tensor, cuts = case.params["op"], case.params["axis"], peers.to_torch(x), torch.from_numpy(offsets)
    every = cuts.expand(*x.shape[:axis], -1).contiguous()
    yield lambda: torch.segment_reduce(tensor, op, offsets=every, axis=axis, unsafe=True)
    if x.ndim == 2 and axis == 0 and op != "min":
        rows, bag = torch.arange(len(x)), torch.nn.functional.embedding_bag
        yield from peers.torch_threads(lambda: bag(rows, tensor, cuts, mode=op, include_last_offset=True), x.nbytes)


def _polars(case: Case, x: np.ndarray, offsets: np.ndarray) -> Call:
    import polars
    import pyarrow

    peers.require(not case.params["scan"])
    lists = polars.Series(pyarrow.LargeListArray.from_arrays(offsets, peers.to_polars(x).to_arrow()))
    return getattr(lists.list, case.params["op"])


def _njit(case: Case, x: np.ndarray, offsets: np.ndarray) -> Call:
    from bench.families import _folds

    return _folds.segment_call(x, case.params["op"], offsets, case.params["axis"], scan=case.params["scan"])


FAMILY = Family(
    title="Segments",
    cases=[
        *[_case("sum", Array(_MILLION, dtype), mean) for dtype in FLOATS[:2] for mean in (2, 6, 50, 1000, 200_000)],
        *[_case("max", Array(_MILLION, dtype), mean) for dtype in FLOATS[:2] for mean in (6, 1000)],
        *[_case("sum", Array(_MILLION, dtype), 20, skewed=True) for dtype in ("float32", "int64")],
        *[_case("sum", Array((n,)), 6) for n in (20_000, 20_000_000)],
        *[_case("sum", Array(shape), 10) for shape in [(300_000, 3), (20_000, 64), (4000, 300)]],
        *[_case(op, Array((20_000, 64)), 10) for op in ("mean", "max")],
        *[_case("sum", Array(_MILLION, dtype), mean, scan=True) for dtype in FLOATS[:2] for mean in (2, 6, 1000)],
        _case("max", Array(_MILLION), 20, skewed=True, scan=True),
        _case("sum", Array((20_000, 64)), 10, scan=True),
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "polars": _polars, "numba": _njit},
    reference=_reference,
    draw=_draw,
    note="The last figure is a segment's length. `numba` is a plain `@njit` loop. Only `dispatch` checks the offsets.",
)
