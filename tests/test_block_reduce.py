"""`block_reduce`, against the reference for `reduce` on each tile."""

import numpy as np
import pytest

import dispatch
from tests.reference import OPS, POSITIONAL, assert_meets, expect, telling_sample
from tests.support import FLOATS, LAYOUTS, TYPES, assert_identical, guarded_view, pick

NAMES = [op for op in OPS if op not in POSITIONAL]


@pytest.mark.parametrize("seed", range(3 * len(NAMES)))
def test_random_tiles(seed):
    rng, op = np.random.default_rng(seed), NAMES[seed % len(NAMES)]
    shape = pick(rng, [(1000,), (256,), (32, 24), (21, 35), (6, 9, 10), (3, 300)])
    x = telling_sample(rng, shape, pick(rng, TYPES + FLOATS), op, pick(rng, [0, 0.02]))
    x = guarded_view(pick(rng, LAYOUTS.values())(x), "end")
    axes = tuple(rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist())
    block = tuple(pick(rng, [1, 2, 3, 4, 8, 16, 128]) for _ in axes)
    options = {"skipna": bool(rng.integers(2)), "ddof": int(op == "var")}
    with dispatch.use(pick(rng, dispatch.targets())):
        found = dispatch.block_reduce(x, op, block, axis=axes, **options)

    sizes = [dict(zip(axes, block, strict=True)).get(axis, 1) for axis in range(x.ndim)]
    tiles = tuple(-(-length // size) for length, size in zip(shape, sizes, strict=True))
    assert np.shape(found) == ((2, *tiles) if op == "minmax" else tiles)
    for place in np.ndindex(tiles):
        tile = x[tuple(slice(index * size, (index + 1) * size) for index, size in zip(place, sizes, strict=True))]
        assert_meets(
            tuple(each[place] for each in found) if op == "minmax" else found[place], expect(tile, op, **options)
        )


def test_a_quantisers_scales():
    x = np.random.default_rng(0).normal(size=(512, 1024)).astype("bfloat16")
    magnitudes = np.abs(x)
    assert_identical(dispatch.block_reduce(x, "absmax", 128, axis=-1), magnitudes.reshape(512, 8, 128).max(2))
    assert_identical(dispatch.block_reduce(x, "absmax", 128), magnitudes.reshape(4, 128, 8, 128).max((1, 3)))


def test_dtype_and_an_out_that_overlaps():
    x = np.full(10, 100, np.int8)
    out = x[6:]
    assert dispatch.block_reduce(x, "sum", 3, dtype=np.int8, out=out) is out
    assert out.tolist() == [44, 44, 44, 100]
    pair = np.zeros(2), np.zeros(2)
    assert dispatch.block_reduce([3.0, 1, 2], "minmax", 2, out=pair) is pair
    assert_identical(pair, [[1.0, 2], [3, 2]])


def test_an_empty_axis_has_no_tiles():
    assert_identical(dispatch.block_reduce(np.zeros((0, 5)), "max", 2), np.zeros((0, 3)))


def test_an_operator_keeps_its_order_in_each_tile():
    assert dispatch.block_reduce(np.arange(7), lambda left, right: right, 3).tolist() == [2, 5, 6]


@pytest.mark.parametrize(
    ("op", "dtype", "block", "channels"),
    [("mean", "float32", (2, 2), 3), ("var", "float64", (9, 3), 2), ("sum", "bfloat16", (40, 8), 5)],
)
def test_images_with_their_channels_last(target, op, dtype, block, channels):
    tiled = telling_sample(np.random.default_rng(0), (3, block[0], 301, block[1], channels), dtype, op, 1e-4)
    image = guarded_view(tiled.reshape(3 * block[0], -1, channels), "end")
    assert_meets(dispatch.block_reduce(image, op, block, axis=(0, 1)), expect(tiled, op, (1, 3)))


@pytest.mark.parametrize("block", [(64, 2), (64, 8), (300, 7), (3, 8)])
def test_tiles_of_the_largest_bytes_do_not_overflow(block):
    x = np.full((2 * block[0], 70 * block[1]), 255, np.uint8)
    assert (dispatch.block_reduce(x, "sum", block) == 255 * block[0] * block[1]).all()
    assert not dispatch.block_reduce(x, "var", block).any()
