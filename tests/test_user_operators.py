"""`Operator` and `transform=` in `reduce` and `combine`, against plain Python folds."""

import functools
import gc
import itertools
import math
import pickle
import types

import numba
import numpy as np
import pytest

import dispatch
from dispatch import Operator
from kernels.jit import backend
from tests.plans import ONE_AXIS, PLANS
from tests.reference import assert_meets, expect
from tests.support import LAYOUTS, NARROW, TYPES, assert_identical, guarded_view, sample


def add(left, right):
    return left + right


def larger(left, right):
    return max(left, right)


def latest_number(left, right):
    return left if right != right else right


def affine(first, then):
    return first[0] * then[0], first[1] * then[0] + then[1]


def packed_affine(first, then):
    """Two 16-bit affine maps in one word: any change of order changes the result."""
    scale = then >> 16
    return ((first >> 16) * scale & 0xFFFF) << 16 | ((first & 0xFFFF) * scale + then) & 0xFFFF


def matrix_product(a, b):
    return a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]


def strict_add(left, right):
    if left < 1 or right < 1:
        raise ValueError
    return left + right


def maps(shape, seed=0):
    return sample(np.random.default_rng(seed), shape, np.uint32) | np.uint32(1 << 16)  # odd scales lose nothing


def folded(function, x, axis, *initial):
    """Fold along `axis`, in Python's own integers where there are few results."""
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    if rows[0].size > 20:
        return functools.reduce(function, rows, *(x.dtype.type(each) for each in initial))
    columns = rows.reshape(len(rows), -1).T.tolist()
    return np.array([functools.reduce(function, each, *initial) for each in columns], x.dtype).reshape(rows.shape[1:])


@pytest.mark.parametrize("plan", ONE_AXIS)
def test_order_is_kept_on_every_plan(plan, target):
    case = PLANS[plan]
    x = guarded_view(case.of(maps(case.shape)), "end")
    assert_identical(dispatch.reduce(x, packed_affine, case.axis), folded(packed_affine, x, case.axis))


@pytest.mark.emulated
def test_order_is_kept_across_lanes_blocks_and_threads():
    x = maps(400_003)
    prefixes = list(itertools.accumulate(x.tolist(), packed_affine))
    lengths = [*range(1, 200), *((1 << bit) + step for bit in range(8, 19) for step in (-1, 0, 1)), len(x)]
    for threads in (1, 3):
        with dispatch.use(threads=threads):
            assert [dispatch.reduce(x[:n], packed_affine) for n in lengths] == [prefixes[n - 1] for n in lengths]


@pytest.mark.parametrize("layout", ["fortran", "reversed", "every_third", "swapped"])
def test_order_is_that_of_the_indices_and_not_of_memory(layout):
    x = maps((37, 45))
    for axis in (None, 0, 1):
        assert_identical(dispatch.reduce(LAYOUTS[layout](x), packed_affine, axis), folded(packed_affine, x, axis))


def test_initial_enters_once_on_the_left():
    for shape, axis in [(300_000, None), ((50, 70), 0), ((50, 70), 1)]:
        x = maps(shape)
        assert_identical(
            dispatch.reduce(x, packed_affine, axis, initial=0x30005), folded(packed_affine, x, axis, 0x30005)
        )


def test_matrix_products(target):
    rng = np.random.default_rng(1)
    for length in (1, 7, 67, 20_011):
        upper, lower = rng.integers(0, 100, (2, length)).astype(np.uint32)
        entries = (1 + upper * lower, upper, lower, np.ones(length, np.uint32))
        rows = zip(*(each.tolist() for each in entries), strict=True)
        expected = functools.reduce(lambda a, b: tuple(each % 2**32 for each in matrix_product(a, b)), rows)
        assert dispatch.reduce(entries, matrix_product) == expected


@pytest.mark.parametrize("plan", ["along", "columns", "columns_in_pieces", "cells", "bundles"])
def test_tuples_of_different_types_and_layouts(plan):
    rng, case = np.random.default_rng(2), PLANS[plan]
    scale, shift = rng.choice(np.int8([-1, 1]), case.shape), rng.integers(-9, 9, case.shape).astype(np.float64)
    expected = functools.reduce(affine, zip(*(np.moveaxis(each, case.axis, 0) for each in (scale, shift)), strict=True))
    for arrays in [(scale, shift), (scale, np.asfortranarray(shift))]:
        found = dispatch.reduce(arrays, affine, case.axis)
        assert_identical(found[0], expected[0])
        np.testing.assert_array_equal(found[1], expected[1], strict=True)


@pytest.mark.parametrize("commutative", [False, True])
def test_a_function_never_sees_padding(commutative, target):
    operator = Operator(strict_add, commutative=commutative)
    for name in ("along", "columns", "columns_in_pieces", "folded_columns", "cells", "bundles"):
        shape, axis, _ = PLANS[name]
        assert np.all(dispatch.reduce(np.ones(shape, np.float32), operator, axis) == shape[axis])
    for length in range(1, 70):
        assert dispatch.reduce(np.ones(length, np.float32), operator) == length
        assert np.all(dispatch.combine(np.ones(length, np.float32), np.ones(length, np.float32), operator) == 2)


def test_a_transform_never_sees_padding(target):
    def strict(value):
        if value < 1:
            raise ValueError
        return value

    for name in ("along", "columns", "cells", "bundles"):
        shape, axis, _ = PLANS[name]
        assert np.all(dispatch.reduce(np.ones(shape, np.int16), "sum", axis, transform=strict) == shape[axis])


def test_a_function_that_raises_gives_an_error():
    for length in (5, 1_000_000):
        x = np.ones(length, np.float32)
        x[-2] = 0
        with pytest.raises(ValueError, match="raised"):
            dispatch.reduce(x, strict_add)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_results_are_cast_back_to_the_type(dtype):
    x = sample(np.random.default_rng(3), 1001, dtype)
    if dtype.kind not in "iub":
        x = (np.arange(1001) % 3 - 0.75).astype(
            dtype
        )  # exact in float32, and far from it if a narrow type held the sum
    expected = x.astype(np.float32).sum().astype(dtype) if dtype in NARROW else x.sum(dtype=dtype)
    assert_identical(dispatch.reduce(x, Operator(add, commutative=True)), expected)


@pytest.mark.emulated
def test_a_commutative_operator_takes_several_axes():
    x = sample(np.random.default_rng(4), (5, 3, 1101), np.float32)
    assert_identical(dispatch.reduce(x, Operator(larger, commutative=True), (0, 2)), x.max((0, 2)))


def test_dtype_converts_a_narrow_result_once():
    x = np.array([256, 1], "bfloat16")  # which cannot hold 257
    assert_identical(dispatch.reduce(x, add, dtype=np.float32), np.float32(257))
    assert_identical(dispatch.scan(x, add, dtype=np.float32), np.float32([256, 257]))
    assert_identical(dispatch.segment_reduce(x, add, [0, 2], dtype=np.float32), np.float32([257]))
    assert dispatch.reduce((np.ones(2, np.int8), x), affine, dtype=np.float64) == (1, 257)


def test_last_number():
    x = np.full((3, 70_001), np.nan)
    x[0, 5], x[1, [3, 69_000]] = 1, [2, 3]
    assert_identical(dispatch.reduce(x, latest_number, 1), [1, 3, np.nan])


def test_skipna_and_identity():
    x, operator = np.array([[np.nan, 2, 3], [np.nan] * 3]), Operator(strict_add)
    assert_identical(dispatch.reduce(x, operator, 1, skipna=True), [5, np.nan])
    assert_identical(dispatch.reduce(x, Operator(add, identity=0), 1, skipna=True), [5.0, 0.0])
    assert_identical(dispatch.reduce(x[:, :0], Operator(add, identity=0), 1), [0.0, 0.0])
    assert_identical(dispatch.reduce(x[:, :0], operator, 1, initial=4), [4.0, 4.0])
    assert dispatch.reduce((x[0, :0], x[0, :0]), Operator(affine, identity=(1, 0))) == (1, 0)
    with pytest.raises(ValueError, match=r"strict_add.*initial"):
        dispatch.reduce(x[:, :0], operator, 1)


def test_an_identity_is_not_rounded_to_a_narrow_type_before_it_is_used():
    x = np.array([1, np.nan], NARROW[2])  # float8_e4m3fn has no infinity
    assert dispatch.reduce(x, Operator(larger, identity=-np.inf), skipna=True) == 1


def test_numpys_error_model():
    assert dispatch.combine(np.ones(3), np.zeros(3), lambda a, b: a / b).tolist() == [np.inf] * 3
    assert dispatch.combine(np.ones(3, int), np.zeros(3, int), lambda a, b: a // b).tolist() == [0] * 3


@pytest.mark.parametrize(
    "function", [max, np.fmax, numba.njit(larger), Operator(larger)], ids=lambda f: type(f).__name__
)
def test_kinds_of_function(function):
    assert dispatch.reduce(np.array([3.0, 9, 4]), function) == 9


def test_operators_pickle():
    operator = Operator(add, identity=0, commutative=True)
    assert pickle.loads(pickle.dumps(operator)) == operator


def square(value):
    return value * value


def positive(value):
    return value > 0


def root(value):
    return math.sqrt(value)


@pytest.mark.parametrize(
    ("op", "transform", "vectorised", "dtype", "plan"),
    [
        ("sum", square, np.square, "float32", "along_in_pieces"),
        ("sum", positive, lambda x: x > 0, "float64", "columns"),
        ("mean", positive, lambda x: x > 0, "int8", "bundles"),
        ("max", square, lambda x: np.square(x.astype(np.float32)), "float16", "cells"),
        ("argmin", abs, np.abs, "float32", "folded_columns"),
        ("var", root, np.sqrt, "float64", "along"),
        ("count", root, np.sqrt, "float64", "bundles"),
        ("last", root, np.sqrt, "float64", "columns"),
        ("sum", np.int16, np.int16, "int64", "along"),
    ],
)
def test_transform_comes_before_skipna_and_may_change_the_type(op, transform, vectorised, dtype, plan, target):
    shape, axis, _ = PLANS[plan]
    x = sample(np.random.default_rng(5), shape, dtype)
    with np.errstate(invalid="ignore"):
        expected = expect(vectorised(x), op, axis, skipna=True)
    assert_meets(dispatch.reduce(x, op, axis, transform=transform, skipna=True), expected)


def test_transform_of_a_tuple():
    x, y = np.arange(100.0), np.arange(100, dtype=np.int8)
    assert dispatch.reduce((x, y), add, transform=lambda pair: pair[0] * pair[1]) == x @ y


SCALE = 1
settings = types.ModuleType("settings")


@numba.extending.register_jitable
def scaled_by_global(value):
    return value * SCALE


def scaled_by(factor):
    return lambda value: value * factor


def total(transform):
    return dispatch.reduce(np.ones(3), "sum", transform=transform)


def test_the_same_function_is_compiled_once(monkeypatch):
    def calls():
        return total(scaled_by(7)), dispatch.reduce(np.ones(9), Operator(lambda a, b: a + b))

    assert calls() == (21, 9)
    monkeypatch.setattr(backend, "emit_module", None)
    monkeypatch.setattr(backend, "compile_scalar_function", None)
    assert calls() == (21, 9)


def test_captured_values_are_never_stale():
    assert [total(scaled_by(factor)) for factor in (2, 3, 2.5, 2)] == [6, 9, 7.5, 6]
    signs = [dispatch.reduce(np.ones(3), "max", transform=scaled_by(zero)) for zero in (0.0, -0.0)]
    assert_identical(signs, [0.0, -0.0])
    factor = 1
    transform = lambda value: value * factor  # noqa: E731
    assert total(transform) == 3
    factor = 5
    assert total(transform) == 15


def test_globals_are_never_stale(monkeypatch):
    for scale in (2, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        settings.scale = scale
        assert total(scaled_by_global) == total(lambda value: value * settings.scale) == 3 * scale


def test_defaults_are_never_stale():
    assert [total(lambda value, factor=factor: value * factor) for factor in (2, 3)] == [6, 9]


@pytest.mark.parametrize("length", [4, 200_000])
def test_captured_arrays_are_never_stale(length):
    """Numba copies a small array into the code, and refers to a large one by its address."""

    def looked_up_in(table):
        return lambda value: table[int(value)]

    table = np.ones(length)
    assert total(looked_up_in(table)) == 3
    table[1] = 2
    assert total(looked_up_in(table)) == 6
    assert total(looked_up_in(np.ones(length))) == 3
    gc.collect()
    assert total(looked_up_in(np.ones(length))) == 3


def uses_a_set(left, right):
    return {left, "right"}


def gives_text(left, right):
    return "sum"


def gives_a_pair(left, right):
    return left, right


def takes_one(value):
    return value


def imports(left, right):
    import os

    return os.getpid()


@pytest.mark.parametrize("function", [uses_a_set, gives_text, gives_a_pair, takes_one, imports, print])
def test_an_unfit_function_gets_a_short_error_that_names_it(function):
    dst = np.ones(3)
    for call in (lambda: dispatch.reduce(dst, function), lambda: dispatch.combine(dst, dst + 1, function)):
        with pytest.raises(TypeError, match=function.__name__) as caught:
            call()
        assert len(str(caught.value)) < 400
    assert dst.tolist() == [1, 1, 1]


def test_arrays_of_a_tuple_each_keep_their_own_layout():
    records = np.arange(600, dtype=np.int32).reshape(100, 3, 2)  # the first array steps by the size of both
    x = records[..., 0], np.asfortranarray(records[..., 1])
    sums = dispatch.reduce(x, lambda left, right: (left[0] + right[0], left[1] + right[1]), 1)
    np.testing.assert_array_equal(sums, [each.sum(1) for each in x])
