"""One frame for every kernel in the registry, on every target that this CPU can run."""

from functools import lru_cache

import ml_dtypes
import numpy as np
import pytest

import dispatch
from kernels import registry
from kernels.jit import host
from kernels.targets import TARGETS
from tests.reference import COMPUTING, OPS, POSITIONAL, assert_meets, expect, telling_sample
from tests.support import FLOATS, NARROW, TYPES, assert_identical, bit_patterns, guarded, shifted

WIDEST_VECTOR = 64  # bytes
PIECE = 128 << 10


def lengths_for(dtype):
    """Either side of each vector, block, run and piece of any target. All of those are powers of two."""
    edges = [1 << bit for bit in range(2, (PIECE // dtype.itemsize).bit_length())]
    short = [3 * edge + 1 for edge in edges if edge <= 256]
    return sorted({1, 2, 6, *short, *(edge + step for edge in edges for step in (-1, 0, 1)), 2 * edges[-1] + 77})


def specials_of(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype not in FLOATS:
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    limits, bits = ml_dtypes.finfo(dtype), f"u{dtype.itemsize}"
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, limits.max, limits.min, limits.smallest_subnormal], dtype)
    least_nan = values[1:2].view(bits) + np.isinf(values[1:2]).astype(bits)
    return np.concatenate([values, least_nan.view(dtype), (~np.zeros(1, bits)).view(dtype)])


def backgrounds_of(dtype):
    """Values to surround a special one with: of each sign, so that neither a zero nor a finite filler goes unseen."""
    if dtype not in FLOATS:
        return np.array([0, 1] if dtype.kind == "b" else [3, -3] if dtype.kind == "i" else [3]).astype(dtype)
    return np.array([1, -1, 0.0, -0.0], dtype)


def every_row(call, rows):
    results = list(map(call, rows))
    return tuple(map(np.array, zip(*results, strict=True))) if type(results[0]) is tuple else np.array(results)


def repeated(expected, times):
    if isinstance(expected, list):
        return [repeated(each, times) for each in expected]
    values, dtype, slack = expected
    return type(expected)(np.repeat(values, times), dtype, slack if slack is None else np.repeat(slack, times))


@lru_cache(maxsize=1)  # the targets take turns with each
def cases_for(op, dtype):
    """(1-d array, expected) at each length, and (rows, expected) with special values and bit patterns."""
    lengths, rng = lengths_for(dtype), np.random.default_rng(0)
    data = telling_sample(rng, (lengths[-1],), dtype, op)
    arrays = [data[:length] for length in lengths]
    if op not in COMPUTING:  # sorted, so that the result lies at one end
        ordered = data[np.argsort(data.astype(np.float64), kind="stable")]
        arrays += [ordered[:: len(data) // length][:length][::way].copy() for length in lengths[::4] for way in (1, -1)]

    length = 5 * WIDEST_VECTOR // dtype.itemsize + 3  # a block, a vector and a tail
    specials, backgrounds = specials_of(dtype), backgrounds_of(dtype)
    firsts = np.repeat(backgrounds, len(specials))[:, None].repeat(length, axis=1)
    firsts[:, 0] = np.tile(specials, len(backgrounds))
    moved = firsts[:, (np.arange(length) - np.arange(length)[:, None]) % length].reshape(-1, length).copy()
    tables = [(moved, expect(moved, op, 1) if op in POSITIONAL else repeated(expect(firsts, op, 1), length))]

    tables_alone = [specials[:, None].repeat(width, axis=1) for width in (1, length)]
    if dtype in NARROW:
        patterns = bit_patterns(dtype)
        tables_alone += [patterns.reshape(-1, 256), rng.permutation(patterns).reshape(-1, 16)]
        neighbours = np.stack([patterns[:-1], patterns[1:]], axis=1)
        tables_alone += [patterns[:, None] if op in (*COMPUTING, "count") else neighbours]
    return [(x, expect(x, op)) for x in arrays], tables + [(rows, expect(rows, op, 1)) for rows in tables_alone]


def check_kernel(op, dtype):
    kernel = dispatch.kernel(op, dtype)
    arrays, tables = cases_for(op, dtype)
    for x, expected in arrays:
        assert_meets(kernel(x), expected)
    for rows, expected in tables:
        assert_meets(every_row(kernel, rows), expected)
    return kernel, [x for x, _ in arrays]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_kernel(op, dtype):
    for target in dispatch.targets():
        with dispatch.use(target):
            kernel, arrays = check_kernel(op, dtype)
        for index, x in enumerate(arrays):
            placed = [shifted(x, 1 + index % 63), guarded(x, "start"), guarded(x, "end")]
            assert {np.array(kernel(each)).tobytes() for each in placed} == {np.array(kernel(x)).tobytes()}


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *zip([*OPS, "sum"], TYPES, strict=True),
        *((op, np.dtype(name)) for op in ("max", "argmin") for name in ("float16", "float32", "float64")),
        *(("sum", np.dtype(name)) for name in ("float16", "float8_e4m3fn", "int8", "uint16")),
    ],
    ids=str,
)
def test_kernel_of_the_chosen_target(op, dtype):
    check_kernel(op, dtype)


def test_the_frame_covers_the_registry():
    assert sorted(registry.names()) == sorted(f"{op}_{dtype}" for op in OPS for dtype in TYPES)


def test_kernel_is_the_targets_own(target):
    assert dispatch.kernel("max", np.float16).name == f"{target}.max_float16"
    assert dispatch.kernel(np.maximum, "float16") is registry.get("max_float16", target)


def test_a_layer_overrides_only_what_it_does_better():
    assert set(registry.names("neonfp16")) == {f"{op}_float16" for op in ("min", "max", "minmax", "argmin", "argmax")}
    assert registry.get("sum_float32", "neonfp16").name == "neon.sum_float32"


def test_another_cpus_kernel_refuses_to_run():
    foreign = next(name for name, target in TARGETS.items() if host.lacks(target))
    with pytest.raises(ValueError, match=f"{foreign}.*needs"):
        registry.get("max_float16", foreign)(np.ones(3, np.float16))


@pytest.mark.parametrize("accumulators", [1, 2])
def test_fewer_accumulators(accumulators):
    assert registry.get("sum_int32", accumulators=accumulators)(np.arange(1001, dtype=np.int32)) == 500500


@pytest.mark.parametrize(
    "x",
    [
        [1.0],
        None,
        np.ones(3),
        np.ones(3, np.dtype(np.float32).newbyteorder()),
        np.ones((2, 2), np.float32),
        np.ones(9, np.float32)[::2],
        np.ones(0, np.float32),
        np.ma.masked_array(np.ones(3, np.float32)),
    ],
)
def test_kernel_refuses_what_it_cannot_read(x):
    with pytest.raises((TypeError, ValueError), match="x must be"):
        dispatch.kernel("max", np.float32)(x)


@pytest.mark.parametrize("op", [*COMPUTING, "count"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_kernel_of_nothing(op, dtype):
    assert_meets(dispatch.kernel(op, dtype)(np.empty(0, dtype)), expect(np.empty(0, dtype), op))


def test_any_byte_but_zero_is_true(target):
    x = np.arange(1024).astype(np.uint8).view(bool)
    assert_identical(dispatch.kernel("sum", bool)(x), np.int64(1020))
    assert dispatch.kernel("argmax", bool)(x) == 1


def test_unknown_names():
    with pytest.raises(ValueError, match="median_float32"):
        registry.get("median_float32")
    with pytest.raises(ValueError, match=r"sse9.*generic"):
        registry.names("sse9")
    with pytest.raises(TypeError, match=r"dtype.*complex"):
        dispatch.kernel("sum", np.complex64)
