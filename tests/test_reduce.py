"""`reduce` against the exact reference, over shape, axis, layout, type, target and every option."""

import ctypes
import math
import mmap
import sys
import tracemalloc

import hypothesis
import hypothesis.extra.numpy as strategies
import numpy as np
import pytest

import dispatch
from dispatch import reduction_plans
from kernels.reduce.plan import ALONG, BUNDLES, Header
from tests.plans import ONE_AXIS, PLANS
from tests.reference import (
    COMPUTING,
    OPS,
    POSITIONAL,
    TAKE_INITIAL,
    NoResultError,
    assert_meets,
    expect,
    result_type,
    telling_sample,
)
from tests.support import FLOATS, LAYOUTS, TYPES, assert_identical, guarded, guarded_view, pick, shifted

OUT_LAYOUTS = [layout for name, layout in LAYOUTS.items() if name != "read_only"] + [lambda x: guarded(x, "end")] * 4


def check(x, op, axis=None, **options):
    try:
        expected = expect(x, op, axis, **options)
    except NoResultError:
        with pytest.raises(ValueError, match=op):
            dispatch.reduce(x, op, axis, **options)
        return None
    result = dispatch.reduce(x, op, axis, **options)
    assert_meets(result, expected)
    for each in result if op == "minmax" else (result,):
        assert isinstance(each, np.ndarray if np.ndim(each) else np.generic)
    return result


def random_view(rng, dtype, op):
    """Up to four axes, permuted, flipped, cropped or broadcast, in any of the layouts."""
    shape = [
        pick(rng, [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 130, 300, 1100])
        for _ in range(pick(rng, [1, 2, 2, 3, 3, 4]))
    ]
    while math.prod(shape) > pick(rng, [5000, 100_000]):
        shape[rng.integers(len(shape))] //= 2
        shape = [max(1, length) for length in shape]
    x = telling_sample(rng, shape, dtype, op, specials=pick(rng, [0, 0, 0.002, 0.05, 0.9]))
    x = pick(rng, [LAYOUTS["c"]] * 6 + list(LAYOUTS.values()))(x)
    x = x[tuple(pick(rng, [np.s_[:]] * 7 + [np.s_[::-1], np.s_[::2], np.s_[:-1]]) for _ in shape)]
    if rng.random() < 0.15:
        place = rng.integers(x.ndim + 1)
        x = np.broadcast_to(np.expand_dims(x, place), (*x.shape[:place], pick(rng, [2, 19]), *x.shape[place:]))
    return x.transpose(rng.permutation(x.ndim)) if rng.random() < 0.4 else x


def random_options(rng, x, op):
    axes = [None, *range(-x.ndim, x.ndim)]
    if op not in POSITIONAL:
        axes += [tuple(rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)].tolist()) for _ in range(x.ndim)]
    options = {"axis": pick(rng, axes), "keepdims": rng.random() < 0.3, "skipna": rng.random() < 0.4}
    if op in TAKE_INITIAL and rng.random() < 0.3:
        options["initial"] = 1 if x.dtype == bool else pick(rng, [0, 2, 5])
    if op in ("var", "std"):
        options["ddof"] = pick(rng, [0, 1, 1, 2.5])
    if rng.random() < 0.25:
        options["dtype"] = pick(rng, FLOATS if result_type(op, x.dtype) in FLOATS else TYPES)
    return options


@pytest.mark.parametrize("seed", range(10 * len(OPS)))
def test_random_call(seed):
    rng, op = np.random.default_rng(seed), OPS[seed % len(OPS)]
    x = random_view(rng, pick(rng, TYPES + FLOATS), op)
    options, before = random_options(rng, x, op), x.tobytes()
    with dispatch.use(pick(rng, dispatch.targets())):
        result = check(x, op, **options)
        if result is not None and x.size:
            for side in ("start", "end"):
                assert_identical(dispatch.reduce(guarded_view(x, side), op, **options), result)
            results, layout = result if op == "minmax" else (result,), pick(rng, OUT_LAYOUTS)
            outs = tuple(layout(np.zeros_like(each)) for each in results)
            out = outs if op == "minmax" else outs[0]
            assert dispatch.reduce(x, op, **options, out=out) is out
            assert_identical([each.astype(results[0].dtype) for each in outs], results)
    assert x.tobytes() == before


@pytest.mark.parametrize("op", OPS)
def test_every_plan(op):
    rng, targets = np.random.default_rng(OPS.index(op)), dispatch.targets()
    dtype, skipna = pick(rng, TYPES + FLOATS), bool(rng.integers(2))
    for case in (ONE_AXIS if op in POSITIONAL else PLANS).values():
        x = case.of(telling_sample(rng, case.shape, dtype, op, specials=1 / max(case.shape)))
        with dispatch.use(targets[OPS.index(op) % len(targets)]):
            check(guarded_view(x, "end"), op, case.axis, skipna=skipna)


def check_shapes(rng, op, dtype, count):
    """Lengths of every size, so that tiles, pieces and folds end in every way. Few kernels serve them all."""
    data = guarded(rng.integers(0, 100, 1 << 20).astype(dtype), "end")
    data[rng.integers(len(data), size=300)] = 100
    for _ in range(count):
        shares = rng.dirichlet([0.7] * rng.integers(2, 5))
        shape = (2 ** (rng.uniform(6, 20) * shares)).astype(int).tolist()
        x = data[-math.prod(shape) :].reshape(shape)
        x = x[tuple(np.s_[min(1, length - 1) :] if rng.random() < 0.15 else np.s_[:] for length in shape)]
        x = x.transpose(rng.permutation(x.ndim)) if rng.random() < 0.3 else x
        axis = pick(rng, [None, *range(x.ndim), *range(x.ndim)])
        if op not in POSITIONAL and rng.random() < 0.5:
            axis = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim)].tolist())
        found, expected = dispatch.reduce(x, op, axis), getattr(np, op)(x, axis)
        assert np.array_equal(found, expected), (x.shape, x.strides, axis)


@pytest.mark.parametrize(("op", "dtype"), [("sum", "int16"), ("argmax", "float32")])
def test_random_shapes(op, dtype, target):
    check_shapes(np.random.default_rng(len(target)), op, dtype, 200)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("plan", "op", "dtype"),
    [
        ("along_in_pieces", "var", "float32"),
        ("along_cropped", "argmax", "float16"),
        ("columns_in_one_run", "sum", "bfloat16"),
        ("columns", "argmin", "float32"),
        ("columns_in_pieces", "mean", "int64"),
        ("folded_columns", "max", "float16"),
        ("cells", "minmax", "uint8"),
        ("cells_down_rows", "prod", "float64"),
        ("bundles", "min", "float32"),
        ("bundles_down_rows", "sum", "float8_e5m2"),
    ],
)
def test_plan_on_the_chosen_target(plan, op, dtype):
    case = PLANS[plan]
    check(case.of(telling_sample(np.random.default_rng(1), case.shape, dtype, op, 1e-4)), op, case.axis)


def test_the_cases_take_every_kind_of_plan(monkeypatch):
    made, plan_reduction = [], reduction_plans.plan_reduction
    monkeypatch.setattr(
        reduction_plans, "plan_reduction", lambda *given: made.append(plan_reduction(*given)) or made[-1]
    )
    with dispatch.use(threads=77):  # settings that nothing has been planned for
        for case in PLANS.values():
            dispatch.reduce(case.of(np.zeros(case.shape, np.float32)), "sum", case.axis)
    kinds = {
        (min(plan.cell, 2), Header(*plan.table[: len(Header._fields)]).folds > 1, plan.settling_tasks > 0)
        for plan in made
    }
    assert kinds >= {(cell, False, False) for cell in (ALONG, BUNDLES, 1, 2)} | {(1, True, False)}
    assert kinds >= {(ALONG, False, True), (1, False, True), (1, True, True)}


@pytest.mark.parametrize("op", ["argmin", "argmax", "first", "last"])
@pytest.mark.parametrize("plan", ONE_AXIS)
def test_ties_and_rare_values_keep_their_positions(op, plan):
    rng, case = np.random.default_rng(2), PLANS[plan]
    length = math.prod(case.shape) if case.axis is None else case.shape[case.axis]
    for background in (0.0, np.nan):
        rare = rng.choice([-np.inf, -1, -0.0, 1, 1, np.inf], case.shape)
        x = case.of(np.where(rng.random(case.shape) < 20 / length, rare, background).astype(np.float32))
        check(x, op, case.axis, skipna=True)


@pytest.mark.parametrize("length", range(1, 20))
def test_short_last_axes(length):
    x = telling_sample(np.random.default_rng(length), (131, length), np.float32, "argmax", 0.02)
    for axis in (0, 1):
        check(guarded(x, "end"), "argmax", axis)


@hypothesis.given(
    strategies.arrays(hypothesis.strategies.sampled_from(FLOATS[:3]), hypothesis.strategies.integers(1, 200)),
    hypothesis.strategies.sampled_from(OPS),
    hypothesis.strategies.booleans(),
)
@hypothesis.settings(max_examples=300)
def test_any_floats(x, op, skipna):
    check(x, op, skipna=skipna)


@pytest.mark.parametrize("op", OPS)
def test_empty_and_single_inputs(op):
    for shape, axis in [((0,), None), ((0, 3), 0), ((0, 3), 1), ((2, 0, 3), 2), ((), None), ((1, 1), 0)]:
        x = np.ones(shape, np.float32)
        check(x, op, axis)
        check(x, op, axis, keepdims=True, skipna=True)
        if op in TAKE_INITIAL:
            check(x, op, axis, initial=7)


@pytest.mark.parametrize("op", OPS)
def test_nothing_left_after_skipping(op):
    x = np.full((70, 70), np.nan, np.float32)
    for axis in (None, 0, 1):
        check(x, op, axis, skipna=True)
    if op in TAKE_INITIAL:
        check(x, op, 0, skipna=True, initial=3)


@pytest.mark.parametrize(("op", "dtype"), [("sum", "f4"), ("sum", "f8"), ("var", "f4"), ("prod", "f8"), ("mean", "f2")])
def test_the_same_bits_for_any_thread_count_and_address(op, dtype):
    values = np.random.default_rng(3).normal(1, 1e-3 if op == "prod" else 100, 2_100_000).astype(dtype)
    for shape, axis in [(-1, None), ((3, -1), 1), ((-1, 3), 0), ((-1, 3), 1), ((-1, 700), 0), ((-1, 30), 1)]:
        results = set()
        for threads, offset in [(1, 0), (2, 0), (3, 8), (7, 1)]:
            with dispatch.use(threads=threads):
                results.add(dispatch.reduce(shifted(values.reshape(shape), offset), op, axis).tobytes())
        assert len(results) == 1


def test_out_may_overlap_the_input():
    for axis, part in [(0, np.s_[0]), (0, np.s_[-1]), (1, np.s_[-1]), (1, np.s_[:, 0]), (1, np.s_[5, ::-1])]:
        x = np.random.default_rng(4).integers(0, 1000, (700, 700))
        expected = x.sum(axis)
        assert_identical(dispatch.reduce(x, "sum", axis, out=x[part]), expected)


def test_a_wider_out():
    out = np.zeros(2)
    dispatch.reduce(np.array([[1, 2], [3, 4]], np.float32), "sum", 0, out=out)
    assert out.tolist() == [4, 6]


def test_lists_scalars_and_memory_maps(tmp_path):
    assert_identical(dispatch.reduce([[1, 2], [3, 4]], "sum", 0), np.array([4, 6]))
    assert_identical(dispatch.reduce((1.5, 2), "max"), np.float64(2))
    assert_identical(dispatch.reduce(np.float32(3), "mean"), np.float32(3))
    np.arange(12, dtype=np.float32).tofile(tmp_path / "values")
    mapped = np.memmap(tmp_path / "values", np.float32, "r", shape=(3, 4))
    check(mapped, "sum", 1)
    assert dispatch.kernel("sum", np.float32)(mapped[1]) == 22


@pytest.mark.parametrize(
    ("ufunc", "op"), [(np.add, "sum"), (np.multiply, "prod"), (np.minimum, "min"), (np.maximum, "max")]
)
def test_ufuncs_stand_for_names(ufunc, op):
    x = np.array([100, -3, 100], np.int8)
    assert_identical(dispatch.reduce(x, ufunc), dispatch.reduce(x, op))


def test_more_than_2_to_the_32_elements():
    length = 2**32 + 9
    ones = np.broadcast_to(np.uint8(1), length)
    assert dispatch.reduce(ones, "sum") == dispatch.reduce(ones, "count") == length
    assert dispatch.reduce(np.broadcast_to(np.float32(0.1), length), "mean") == pytest.approx(0.1, rel=2e-6)
    x = np.zeros(length, np.uint8)  # pages that are never written take no memory
    x[-1] = 1
    assert dispatch.reduce(x, "argmax") == length - 1
    assert dispatch.reduce(x[: 2**31 + 9], "argmax") == 0
    assert dispatch.reduce(x[1:].reshape(-1, 2), "argmax", 0).tolist() == [0, 2**31 + 3]
    assert dispatch.reduce(x[1:].reshape(2, -1), "max", 1).tolist() == [0, 1]


@pytest.mark.parametrize("op", [*COMPUTING[::3], "argmax"])
def test_scratch_memory_is_bounded(op):
    flat = np.zeros(1 << 26, np.dtype(np.float32).newbyteorder())
    for shape, axis in [(-1, None), ((-1, 2), 0), ((-1, 4096), 0), ((-1, 1 << 16), 0), ((64, -1), 1)]:
        dispatch.reduce(flat.reshape(shape), op, axis)  # compiling takes memory too
        tracemalloc.start()
        try:
            dispatch.reduce(flat.reshape(shape), op, axis)
            assert tracemalloc.get_traced_memory()[1] < 8 << 20
        finally:
            tracemalloc.stop()


def test_an_out_whose_elements_share_memory_is_refused():
    x, out = np.ones((3, 4)), np.zeros(8)
    with pytest.raises(ValueError, match=r"out has strides \(0,\)"):
        dispatch.reduce(x, "sum", 0, out=np.lib.stride_tricks.as_strided(out, (4,), (0,)))
    with pytest.raises(ValueError, match="out holds arrays that share memory"):
        dispatch.reduce(x, "minmax", 0, out=(out[:4], out[3:7]))
    assert not out.any()
    dispatch.reduce(x, "minmax", 0, out=(out[::2], out[1::2]))
    assert out.all()
    interleaved = np.lib.stride_tricks.as_strided(out, (2, 3), (24, 16))
    assert dispatch.reduce(np.ones((5, 2, 3)), "sum", 0, out=interleaved).tolist() == [[5] * 3] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")
def test_pages_between_rows_are_not_read(target):
    pages = np.frombuffer(mmap.mmap(-1, 40 * mmap.PAGESIZE), np.uint8).reshape(20, 2, -1)
    for hole in pages[:, 1]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(hole.ctypes.data), ctypes.c_size_t(hole.size), 0) == 0
    for x in (pages[:, 0, :10], pages[:, 0, -10:]):
        x[...] = 1
        assert dispatch.reduce(x, "sum", 1).tolist() == [10] * 20
