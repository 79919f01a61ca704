"""Dask results are held to the ordinary calls' results, which other tests hold to exact references."""

import functools
import pickle
import sys

import numpy as np
import pytest

import dispatch
from dispatch.selection import current
from kernels.operators import OPERATORS
from tests.support import assert_identical, sample

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def pick(rng, *options):
    return options[rng.integers(len(options))]


def chunked(rng, x):
    """Cut at random places, some of them twice, which leaves empty chunks."""
    cuts = [np.sort(rng.integers(0, length + 1, rng.integers(5))) for length in x.shape]
    return da.from_array(x, [tuple(np.diff([0, *at, n]).tolist()) for at, n in zip(cuts, x.shape, strict=True)])


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def check(call, x, lazy, *arguments, **options):
    """The same results, or the same kind of error."""
    try:
        expected = call(x, *arguments, **options)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            dask.compute(call(lazy, *arguments, **options))
        return
    for result, right in zip(parts(call(lazy, *arguments, **options)), parts(expected), strict=True):
        assert (result.shape, result.dtype) == (right.shape, right.dtype)
        actual = result.compute()
        assert (actual.shape, actual.dtype) == (right.shape, right.dtype)
        if right.dtype.kind == "f" and arguments[0] in ("sum", "prod", "mean", "var", "std"):
            eps = np.finfo(right.dtype).eps
            np.testing.assert_allclose(actual, right, rtol=64 * eps, atol=256 * eps * (arguments[0] != "prod"))
        else:
            assert_identical(actual, right)


def compose(first, then):
    return first[0] * then[0], first[1] * then[0] + then[1]


def later(left, right):
    return right


def add(left, right):
    return left + right


@pytest.mark.parametrize("op", OPERATORS)
def test_reduce_for_any_chunks(op):
    rng = np.random.default_rng(0)
    for trial, axis in enumerate([0, 0, 0, 0, 0, (0, -1), None, -1]):
        x = sample(rng, (9, 2) if trial > 4 else 23, "f2" if trial else "i2", specials=(0, 0.1, 0.8)[trial % 3])
        options = {"keepdims": pick(rng, False, True), "skipna": trial > 2}
        if op in ("sum", "prod", "max", "absmax"):
            options["initial"] = pick(rng, None, None, 3)
        if op in ("var", "std"):
            options["ddof"] = pick(rng, 0, 1, 6)
        check(dispatch.reduce, x, chunked(rng, x), op, axis, **options)


@pytest.mark.parametrize("op", ["mean", "last"])
def test_reduce_of_unusual_shapes(op):
    rng = np.random.default_rng(7)
    for shape, axis in [((), None), ((0, 3), None), ((0, 3), 0), ((0, 3), 1), ((4,), ()), ((3, 4, 2), (0, 2))]:
        x = sample(rng, shape, "f2")
        check(dispatch.reduce, x, chunked(rng, x), op, axis, keepdims=pick(rng, False, True))


@pytest.mark.parametrize("op", ["sum", "prod", "min", "last"])
def test_scan_for_any_chunks(op):
    rng = np.random.default_rng(1)
    for shape, dtype in [(23, "f2")] * 5 + [(23, "i2"), ((9, 2), "f2"), ((0, 2), "f2")]:
        x = sample(rng, shape, dtype, specials=pick(rng, 0, 0.6))
        options = {name: pick(rng, False, True) for name in ("exclusive", "reverse", "skipna")}
        check(dispatch.scan, x, chunked(rng, x), op, 0, initial=pick(rng, None, None, 2), **options)


def test_rolling_for_any_chunks():
    rng = np.random.default_rng(2)
    for _ in range(30):
        x = sample(rng, pick(rng, (23,), (9, 4), (1,), (0,)), "f4", specials=0.1)
        options = {"min_count": pick(rng, None, 1), "center": pick(rng, False, True)}
        check(dispatch.rolling, x, chunked(rng, x), pick(rng, "max", "mean"), pick(rng, 1, 2, 5, 8, 60), 0, **options)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_reduce_window_for_any_chunks(mode):
    rng = np.random.default_rng(3)
    for _ in range(25):
        x = sample(rng, pick(rng, (23,), (9, 6), (2,)), "f4", specials=0.02)
        window, strides = (rng.integers(1, most, x.ndim).tolist() for most in (6, 5))
        padding = pick(rng, "same", "valid", 1, rng.integers(0, 12, (x.ndim, 2)).tolist())
        options = {"mode": mode, "dilation": pick(rng, 1, 1, 2), "count_include_pad": pick(rng, False, True)}
        check(dispatch.reduce_window, x, chunked(rng, x), pick(rng, "max", "mean"), window, strides, padding, **options)


def test_operators_keep_their_order():
    rng = np.random.default_rng(4)
    maps = tuple(rng.integers(-9, 9, (2, 6, 5)) | 1)
    operator = pickle.loads(pickle.dumps(dispatch.Operator(compose, identity=(1, 0))))
    for axis in (None, 1):
        lazy = (chunked(rng, maps[0]), chunked(rng, maps[1]))
        check(dispatch.reduce, maps, lazy, operator, axis, initial=(2, 3))
        check(dispatch.scan, maps, (lazy[0], maps[1]), operator, axis, exclusive=axis == 1)


@pytest.mark.parametrize("op", [later, dispatch.Operator(add, identity=0, commutative=True)], ids=["later", "add"])
def test_operators_skip_missing_values_but_not_their_own_nans(op):
    rng = np.random.default_rng(5)
    for _ in range(6):
        x = rng.choice([np.nan] * 6 + [np.inf, -np.inf, 1, 2], 16).astype("f2")
        options = {"skipna": pick(rng, True, True, False), "initial": pick(rng, None, 5)}
        check(dispatch.reduce, x, chunked(rng, x), op, 0, **options)
        check(dispatch.scan, x, chunked(rng, x), op, 0, exclusive=pick(rng, False, True), **options)


@pytest.mark.parametrize("op", ["sum", "var", "argmax"])
def test_transform_and_dtype(op):
    x = np.array([[np.nan, -3], [np.nan, 1], [-2, 2], [1, 2.5]], "f4")
    check(dispatch.reduce, x, da.from_array(x, 2), op, 0, transform=abs, skipna=True, dtype="f8")


def test_accuracy_does_not_depend_on_the_chunks():
    def lazily(call, x, chunks, *arguments):
        return call(da.from_array(x, chunks), *arguments).compute()

    tenths = np.full(100_000, 0.1, "f4")
    assert lazily(dispatch.scan, tenths, 700, "sum")[-1] == pytest.approx(10_000, rel=16 * 2.0**-23)
    assert lazily(dispatch.reduce, tenths, 700, "mean") == pytest.approx(0.1, rel=3e-7)
    assert lazily(dispatch.reduce, np.full(100, 0.1), ((3, 7, 41, 49),), "var") == 0
    assert lazily(dispatch.reduce, 1e9 + np.arange(100.0), 7, "var") == pytest.approx(833.25, rel=1e-7)
    assert lazily(dispatch.reduce, np.full(3, 2**62), 2, "mean") == 2.0**62
    assert lazily(dispatch.reduce, np.full(4, 40_000, "f2"), 2, "mean") == 40_000
    for big, dtype in ((1e300, "f8"), (1e30, "f4")):
        factors = np.array([1 / big, big, big, 1 / big, 1 / big, big], dtype)
        assert lazily(dispatch.reduce, factors, ((1, 2, 2, 1),), "prod") == pytest.approx(1, rel=1e-6)
        running = lazily(dispatch.scan, factors, ((1, 2, 2, 1),), "prod")
        np.testing.assert_allclose(running, [1 / big, 1, big, 1, 1 / big, 1], rtol=1e-6)


def test_ties_go_to_the_first_index_of_the_whole_array():
    x = np.zeros((4, 4))
    x[1, 0] = x[0, 3] = 1
    assert dispatch.reduce(da.from_array(x, 2), "argmax").compute() == 3


def test_chunks_of_unknown_size():
    x = da.arange(20, chunks=3)
    assert dispatch.reduce(x[x > 14], "mean").compute() == 17
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        dispatch.reduce(x[x > 14], "argmax")


def test_nothing_is_computed_until_asked():
    def fail(block):
        raise AssertionError("computed")

    x = da.ones(8, chunks=4).map_blocks(fail, meta=np.empty(0))
    for call, arguments in [("reduce", ()), ("scan", ()), ("rolling", (2,)), ("reduce_window", (2,))]:
        assert isinstance(getattr(dispatch, call)(x, "sum", *arguments), da.Array)
        with pytest.raises(TypeError, match="lazy result"):
            getattr(dispatch, call)(x, "sum", *arguments, out=np.empty(8))
        with pytest.raises(ValueError, match="op='median'"):
            getattr(dispatch, call)(x, "median", *arguments)
    for refused in (
        lambda: dispatch.sort(x),
        lambda: dispatch.combine(np.ones(8), x, "sum"),
        lambda: dispatch.block_reduce(x, "sum", 2),
        lambda: dispatch.segment_scan(x, "sum", [0, 8]),
        lambda: dispatch.reduce([x, x], "sum"),
    ):
        with pytest.raises(TypeError, match="is a Dask array"):
            refused()


def test_a_lazy_xarray_is_refused():
    xarray = pytest.importorskip("xarray")
    with pytest.raises(TypeError, match="lazy DataArray"):
        dispatch.reduce(xarray.DataArray(da.ones(3)), "sum")


@pytest.mark.parametrize(
    ("call", "arguments"), [("reduce", ()), ("scan", ()), ("rolling", (1,)), ("reduce_window", (1,))]
)
def test_tasks_use_one_thread(call, arguments, monkeypatch):
    seen = set()

    def noting():
        seen.add(current().threads)
        return current()

    function = getattr(dispatch, call)
    lazy = function(da.ones(8, chunks=4), "sum", *arguments)
    monkeypatch.setattr(sys.modules[function.__module__], "current", noting)
    with dispatch.use(threads=4):
        lazy.compute()
    assert seen == {1}


def test_a_cluster_of_two_processes():
    distributed = pytest.importorskip("distributed")
    x = sample(np.random.default_rng(6), (60, 50), "f4")
    lazy = da.from_array(x, (16, 20))
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client, dask.config.set(scheduler=client):
        same = functools.partial(check, dispatch.reduce, x, lazy)
        same("var", 0)
        same(dispatch.Operator(lambda left, right: right), 1)
        check(dispatch.scan, x, lazy, "max", 0)
        check(dispatch.rolling, x, lazy, "max", 5, 0)
        check(dispatch.reduce_window, x, lazy, "max", 3, padding="same", mode="reflect")
        tasks_run = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(tasks_run) == 2
    assert all(tasks_run.values())


def test_an_empty_array_with_long_axes():
    x = da.ones((1019, 662, 0), chunks=(340, 221, 1))
    assert dispatch.scan(x, "sum", 1).compute().shape == dispatch.rolling(x, "sum", 7, 2).compute().shape == x.shape


def test_an_added_operator_is_not_merged_by_guesswork(monkeypatch):
    monkeypatch.setitem(OPERATORS, "tally", OPERATORS["count"])
    with pytest.raises(ValueError, match="op='tally' has no way to merge"):
        dispatch.reduce(da.ones(4, chunks=2), "tally")


@pytest.mark.parametrize("call", [dispatch.rolling, dispatch.reduce_window])
def test_a_tuple_of_dask_arrays_has_no_windows(call):
    with pytest.raises(TypeError, match="x is a Dask array"):
        call((da.ones(3), da.ones(3)), "sum", 2, axis=1)
