import _thread
import itertools
import time
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
from dispatch import reduce_window, sliding, window_routes
from kernels.window.tiling import Layout
from tests.support import LAYOUTS, TYPES, assert_identical, guarded, sample
from tests.window_references import check_window

OPS = ("max", "min", "absmax", "sum", "mean")
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def check(x, op, window, strides=1, padding=(0, 0), dilation=1, held=None, **options):
    """Compare with the reference. A lone size, or pair of paddings, goes for every axis."""
    sizes = [size if isinstance(size, list) else [size] * x.ndim for size in (window, strides, padding, dilation)]
    actual = reduce_window(x if held is None else held, op, *sizes[:3], dilation=sizes[3], **options)
    check_window(actual, x, op, *sizes, **options)


@st.composite
def geometries(draw):
    """Any geometry. Random shapes of small windows would each need a kernel, so one side is always long."""
    rank = draw(st.integers(1, 4))
    longest, widest = (5000, 150, 30, 12)[rank - 1], (200, 20, 9, 4)[rank - 1]
    axes = []
    for axis in range(rank):
        length = draw(st.integers(1, longest))
        if axis < rank - 1 and draw(st.booleans()):
            axes.append((length, 1, 1, (0, 0), 1))
            continue
        window = draw(st.integers(12, max(12, widest)) if axis == rank - 1 else st.integers(1, widest))
        stride, dilation = draw(st.sampled_from((1, 1, 2, 3, 4, 7, window))), draw(st.sampled_from((1, 1, 2, 3)))
        before, after = draw(st.sampled_from((0, 0, 1, 5))), draw(st.sampled_from((0, 0, 2, 20)))
        after = max(after, dilation * (window - 1) + 1 - length - before)
        axes.append((length, window, stride, (before, after), dilation))
    return [list(sizes) for sizes in zip(*axes, strict=True)]


@pytest.mark.parametrize(("op", "dtype"), [("max", "float32"), ("min", "uint8"), ("sum", "int64"), ("mean", "float32")])
@settings(max_examples=60)
@given(geometries(), st.sampled_from(MODES[:1] * 2 + MODES), st.booleans(), st.integers(0, 99))
def test_any_geometry(target, op, dtype, geometry, mode, count_include_pad, seed):
    shape, *sizes = geometry
    x = sample(np.random.default_rng(seed), shape, dtype, specials=seed % 2 * 0.003)
    check(x, op, *sizes, mode=mode, count_include_pad=count_include_pad)


@pytest.mark.parametrize("window", [[1, 1, 1], [1, 4, 1], [1, 3, 3], [2, 9, 1], [1, 6, 12]])
@pytest.mark.parametrize("channels", [3, 40])
def test_every_stride_around_plain_axes(window, channels):
    x = sample(np.random.default_rng(0), (5, 13, 24, channels), np.int64)
    for stride, mode in itertools.product((5, 6), ("constant", "reflect")):
        check(x, "sum", [*window, 1], [1, stride, stride, 1], [(0, 0), (1, 2), (2, 0), (0, 0)], mode=mode)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type(target, dtype):
    """Operators and kernels take turns, differently on each target."""
    turn = TYPES.index(dtype) + len(target)
    x = sample(np.random.default_rng(turn), (11, 150), dtype, specials=0.03)
    check(x, OPS[turn % 5], [2, 9], 1, (1, 2), skipna=turn % 2 == 0)
    check(x, OPS[(turn + 3) % 5], 3, 1 + turn % 2, (1, 1), skipna=turn % 3 == 0)


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "window", "strides", "padding", "dilation"),
    [
        ("max", "float32", (3, 9, 70), [1, 2, 2], [1, 2, 2], [(0, 0), (0, 1), (0, 1)], 1),
        ("max", "float32", (40, 5, 3), [1, 3, 3], 1, [(0, 0), (1, 1), (1, 1)], 1),
        ("min", "uint8", (70, 90, 3), [5, 5, 1], 1, [(2, 2), (2, 2), (0, 0)], 1),
        ("sum", "int32", (2, 9, 8, 21), [1, 3, 3, 1], [1, 2, 2, 1], [(0, 0), (1, 1), (1, 1), (0, 0)], 1),
        ("mean", "float64", (7, 9, 40), [3, 2, 3], [2, 3, 3], [(3, 3)] * 3, [2, 1, 1]),
        ("sum", "float32", (300, 700), [7, 2], [1, 1], [(4, 9)] * 2, [1, 6]),
        ("absmax", "int16", (30, 200), [4, 6], [2, 4], [(0, 5)] * 2, 1),
    ],
)
def test_small_windows_beside_guard_pages(target, op, dtype, shape, window, strides, padding, dilation):
    x = sample(np.random.default_rng(1), shape, dtype, specials=0.01)
    for side, fill in (("start", None), ("end", 2)):
        check(x, op, window, strides, padding, dilation, guarded(x, side), fill=fill, count_include_pad=op != "mean")
        expected = reduce_window(x, op, window, strides, padding, dilation=dilation)
        out = guarded(np.zeros_like(expected), side)
        reduce_window(x, op, window, strides, padding, dilation=dilation, out=out)
        assert_identical(out, expected)


@pytest.mark.parametrize("mode", MODES[1:])
def test_small_windows_repeat_cells_beside_guard_pages(mode):
    for side, shape in itertools.product(("start", "end"), [(2, 3, 30, 1), (3, 200, 41, 1), (1, 9, 22, 3)]):
        x = sample(np.random.default_rng(1), shape, np.float32)
        check(x, "sum", [2, 3, 3, 1], 1, [(1, 2), (4, 1), (23, 2), (0, 0)], held=guarded(x, side), mode=mode)


@pytest.mark.parametrize("side", ["start", "end"])
def test_every_short_length_beside_guard_pages(target, side):
    for length, mode in itertools.product(range(1, 140), ("constant", "wrap")):
        x = sample(np.random.default_rng(length), (length,), np.uint8)
        out = guarded(x, side)
        reduce_window(guarded(x, side), "min", 9, padding=4, mode=mode, out=out)
        check_window(out, x, "min", [9], [1], [(4, 4)], [1], mode=mode)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    x = sample(np.random.default_rng(2), (6, 20, 45), np.float32, specials=0.002)
    check(x, "max", [1, 3, 3], 1, [(0, 0), (1, 1), (1, 1)], held=LAYOUTS[layout](x))
    check(x, "max", [2, 9, 9], [1, 2, 1], (3, 1), held=LAYOUTS[layout](x), mode="symmetric")


def test_broadcast_cropped_and_permuted_input():
    x = sample(np.random.default_rng(3), (8, 30, 2000), np.float32)
    for view in (np.broadcast_to(x[0, 0, :50], (4, 9, 50)), x[1:, 2:, 3:60], x[..., 5:], x.transpose(2, 0, 1)[:99]):
        check(view, "max", [1, 3, 3], 1, [(0, 0), (1, 1), (1, 1)])


def test_result_lies_in_memory_as_the_input_does():
    channels_last = np.zeros((2, 8, 9, 16), np.float32).transpose(0, 3, 1, 2)
    assert reduce_window(channels_last, "max", 2, 2, axis=(2, 3)).transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.emulated
@pytest.mark.parametrize(("op", "window"), [("max", 3), ("mean", 9)])
def test_one_call_of_each_kernel(target, op, window):
    check(sample(np.random.default_rng(4), (12, 45), np.float32, specials=0.01), op, window, 2, (1, 1))


@pytest.mark.parametrize("window", [3, 11, 13])
def test_thread_count_changes_nothing(window):
    x = sample(np.random.default_rng(5), (700, 900), np.float32)
    results = []
    for threads in (1, 2, 5):
        with dispatch.use(threads=threads):
            results.append(reduce_window(x, "mean", window, padding="same").tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("mode", MODES[1:])
def test_extremes_with_every_overhang(mode):
    for window, before, after, length in itertools.product((8, 9), range(11), (0, 4, 5), (3, 12)):
        if before + length + after >= window:
            for x in (np.arange(length, dtype=np.uint8), np.arange(length, 0, -1, dtype=np.uint8)):
                check(x, "min", window, 1, (before, after), mode=mode)


@pytest.mark.parametrize(("op", "dtype"), [("max", "float32"), ("sum", "int64"), ("mean", "float32")])
@settings(max_examples=150)
@given(st.integers(0, 20), st.integers(1, 40), st.integers(1, 6), st.integers(1, 30), st.data())
def test_windows_that_reach_far_into_the_padding(op, dtype, length, window, stride, dilation, data):
    span = dilation * (window - 1) + 1
    before, spare = data.draw(st.integers(0, span + 5)), data.draw(st.integers(0, 30))
    x = LAYOUTS["sparse"](sample(np.random.default_rng(length), (length,), dtype))
    check(x, op, window, stride, (before, max(0, span - length - before) + spare), dilation, count_include_pad=False)


@pytest.mark.parametrize(
    ("op", "dtype", "options"),
    [
        ("sum", "float32", {"skipna": True}),
        ("mean", "float16", {"fill": 0.1}),
        ("sum", "int16", {"mode": "reflect"}),
        ("mean", "uint8", {"mode": "wrap"}),
        ("max", "bfloat16", {"skipna": True, "fill": 0.5}),
        ("absmax", "int32", {"mode": "symmetric"}),
        ("min", "float64", {}),
    ],
)
def test_long_windows_along_one_axis(target, op, dtype, options):
    x = sample(np.random.default_rng(16), (2, 2400), dtype, specials=0.0004)
    for window, padding in ((12, (0, 0)), (70, (3, 100)), (300, (120, 0)), (2300, (20, 30))):
        check(x, op, [1, window], 1, [(0, 0), padding], held=guarded(x, "end"), **options)
    height = 4100 if dtype == "uint8" else 410  # sums of integers stay longer in tiles
    check(guarded(np.resize(x, (30, 131)), "end"), op, [height, 1], 1, [(height - 20, 2), (0, 0)], **options)
    check(x[0], op, 260, 1, (3000, 3000), held=guarded(x[0], "start"), **options)


@pytest.mark.parametrize(
    ("op", "dtype", "inner", "window", "padding", "options"),
    [
        ("max", "uint8", (3,), [3], [(1, 1)], {}),
        ("sum", "int16", (4,), [4], [(0, 0)], {}),
        ("mean", "float32", (2,), [5], [(3, 4)], {"count_include_pad": False}),
        ("min", "float64", (8,), [3], [(1, 0)], {"mode": "wrap"}),
        ("max", "bfloat16", (9, 14), [8, 13], [(0, 0), (1, 1)], {}),
        ("sum", "float32", (2, 3), [2, 1], [(0, 1), (0, 0)], {"mode": "reflect"}),
    ],
)
def test_windows_across_narrow_axes(target, op, dtype, inner, window, padding, options):
    for length, height, stride in ((70, 2, 1), (3001, 1, 1), (1500, 13, 2)):
        x = sample(np.random.default_rng(length), (3, length, *inner), dtype, specials=0.001)
        strides, paddings = [1, stride, *[1] * len(inner)], [(0, 0), (height // 2, 0), *padding]
        check(x, op, [1, height, *window], strides, paddings, held=guarded(x, "end"), **options)


def test_windows_that_skip_cells_in_step():
    x = sample(np.random.default_rng(13), (9, 14, 50), np.int64)
    for before, side in itertools.product(range(4), ("start", "end")):
        padding = [(before, 1), (3, before), (before, 30)]
        check(x, "sum", [2, 1, 12], [2, 3, 6], padding, [4, 1, 3], guarded(x, side), fill=7)


@pytest.mark.parametrize(("op", "dtype"), [("max", "bfloat16"), ("sum", "int64"), ("mean", "float32")])
def test_a_few_huge_windows_need_no_tile(op, dtype):
    x = sample(np.random.default_rng(14), (1_400_000, 2), dtype).T
    check(x, op, [1, 600_000], [1, 300_001])
    tracemalloc.start()
    reduce_window(x, op, 600_000, 300_001, axis=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_huge_windows_and_many_axes_need_little_memory():
    assert reduce_window([1, 5, 2], "max", 2**40, padding="same").tolist() == [5] * 3
    assert reduce_window([1, 5, 2], "sum", 3, padding="same", dilation=2**40).tolist() == [1, 5, 2]
    counts = reduce_window(np.ones((2,) * 18, np.float32), "sum", 2, padding="same")
    assert_identical(counts, np.prod(2 - np.indices(counts.shape, np.int8), axis=0, dtype=np.float32))


@pytest.mark.parametrize(
    ("op", "dtype", "options"),
    [
        ("max", "float32", {"skipna": True, "fill": 0.5}),
        ("absmax", "int8", {"mode": "wrap"}),
        ("sum", "float32", {"skipna": True}),
        ("sum", "uint8", {"mode": "reflect"}),
        ("mean", "float16", {"fill": 0.1}),
        ("mean", "float32", {"count_include_pad": False}),
    ],
)
def test_two_stages_agree_with_one(monkeypatch, op, dtype, options):
    monkeypatch.setattr(Layout, "is_mostly_margin", True)
    stages, in_two_stages = [], window_routes._in_two_stages

    def once(*arguments, **keywords):
        monkeypatch.undo()
        stages.append(in_two_stages(*arguments, **keywords))
        return stages[-1]

    monkeypatch.setattr(window_routes, "_in_two_stages", once)
    x = sample(np.random.default_rng(10), (7, 3, 11, 30), dtype, specials=0.003).transpose(1, 0, 2, 3)
    check(x, op, [1, 3, 8, 13], [1, 2, 9, 1], [(0, 0), (4, 1), (2, 0), (6, 20)], [1, 1, 1, 2], **options)
    assert stages


@pytest.mark.parametrize(("dtype", "window", "stride"), [("f4", 3, 1), ("f8", 7, 1), ("f4", 3, 2), ("f4", 2, 3)])
def test_one_nan_or_minus_zero_anywhere(target, dtype, window, stride):
    """A call with an array for its window is not remembered, so each first tries the kernel that cannot take these."""
    for width, padding in ((61, 0), (64, 1), (40 + window - 1, 0)):
        for column, (op, value) in itertools.product(range(width), [("max", np.nan), ("min", -0.0)]):
            x = np.zeros((9, width), dtype)
            x[column % 9, column] = value
            actual = reduce_window(x, op, np.array([window] * 2), stride, padding)
            check_window(actual, x, op, [window] * 2, [stride] * 2, [(padding, padding)] * 2, [1, 1])


def test_a_repeated_call_follows_nans_that_come_and_go():
    x = sample(np.random.default_rng(11), (20, 50), np.float32)
    for turn in range(40):
        x[5, 5] = np.nan if turn in (2, 3, 19, 20, 39) else 1
        check(x, "max", 3, 1, (1, 1))


def test_global_pooling():
    x = sample(np.random.default_rng(6), (3, 5, 7, 7), np.float32, specials=0.01)
    check(x, "mean", [1, 1, 7, 7], skipna=True)
    check(x, "max", [1, 1, 7, 7], 7, [(0, 0), (0, 0), (0, 3), (0, 0)], fill=50)


@pytest.mark.parametrize(("length", "stride", "window"), [(10, 1, 4), (10, 3, 4), (9, 3, 2), (2, 5, 9)])
def test_same_padding_puts_the_odd_cell_after(length, stride, window):
    x = np.arange(1, length + 1)
    outputs = -(-length // stride)
    total = max(0, (outputs - 1) * stride + window - length)
    actual = reduce_window(x, "sum", window, stride, "same")
    assert actual.shape == (outputs,)
    check_window(actual, x, "sum", [window], [stride], [(total // 2, total - total // 2)], [1])


def test_axes_in_any_order_and_sizes_of_any_kind():
    x = np.arange(240).reshape(4, 6, 10)
    actual = reduce_window(x, np.add, np.array([9, 2]), [np.int8(2), 1], (1, [0, 2]), axis=(-1, 0))
    check_window(actual, x, "sum", [2, 1, 9], [1, 1, 2], [(0, 2), (0, 0), (1, 1)], [1, 1, 1])


def test_empty_and_scalar_input():
    assert reduce_window(np.zeros((0, 5)), "max", 2, axis=1).shape == (0, 4)
    assert reduce_window(np.zeros(0), "max", 3, padding="same").shape == (0,)
    assert_identical(reduce_window(np.zeros(0), "max", 2, padding=2), np.full(3, -np.inf))
    assert_identical(reduce_window(np.int8(-128), "absmax", 1), np.uint8(128))


def test_dtype_and_out():
    x = np.random.default_rng(7).integers(0, 256, (20, 30)).astype(np.uint8)
    wide = reduce_window(x, "sum", 9)
    assert_identical(reduce_window(x, "sum", 9, dtype=np.uint8), wide.astype(np.uint8))
    weights = x.astype(ml_dtypes.bfloat16)
    narrow = reduce_window(weights, "mean", 9, dtype=weights.dtype)
    assert_identical(narrow, reduce_window(weights, "mean", 9).astype(weights.dtype))
    for layout in ("fortran", "sparse", "swapped", "unaligned"):
        out = LAYOUTS[layout](np.zeros_like(wide))
        assert reduce_window(x, "sum", 9, out=out) is out
        np.testing.assert_array_equal(out, wide)
    expected = reduce_window(x, "min", 9, padding="same")
    assert_identical(reduce_window(x, "min", 9, padding="same", out=x), expected)


@pytest.mark.parametrize(
    ("op", "window", "padding", "options"),
    [
        ("max", 3, (1, 1), {}),
        ("sum", 31, (0, 0), {"dilation": 2}),
        ("mean", 100, (70, 300), {"count_include_pad": False}),
        ("mean", 12, (400, 9), {"mode": "reflect"}),
        ("min", 9, (4, 4), {"mode": "wrap"}),
    ],
)
def test_ragged_series_share_a_plan_and_keep_their_bits(op, window, padding, options):
    x = sample(np.random.default_rng(15), 9000, np.float32, specials=0.001)
    for view in (x[:900], x[:300], x[:1500], x[:1499], x[:229], x[:131], x[:110], x, x[:777], x[:800:2], x[:501]):
        check(view, op, window, 1, padding, **options)
        actual = reduce_window(view, op, window, 1, [padding], **options)
        assert_identical(actual, reduce_window(view, op, window, 1, [padding], **options, out=np.empty_like(actual)))


def test_plans_do_not_confuse_equal_arguments():
    x = np.full(2, -1.0)
    for fill in (0.0, -0.0, 0):
        assert_identical(reduce_window(x, "max", 3, padding=1, fill=fill), np.full(2, float(fill)))
    reduce_window(x, "max", (1,), padding=((1, 1),))
    for sizes in (((1.0,), 1, ((1, 1),)), ((True,), 1, ((1, 1),)), ((1,), 1, ((1.0, 1),))):
        with pytest.raises(TypeError, match="not a whole number"):
            reduce_window(x, "max", *sizes)


@pytest.mark.parametrize("window", [3, 9])
def test_hard_values_in_every_position(target, window):
    def on_a_diagonal(background, value, dtype):
        return np.where(np.eye(70, dtype=bool), np.array(value, dtype), np.array(background, dtype))

    for op, x in [
        ("max", on_a_diagonal(9, np.nan, np.float32)),
        ("max", on_a_diagonal(9, -np.nan, np.float32)),
        ("max", on_a_diagonal(-0.0, 0.0, np.float32)),
        ("max", np.full((70, 70), -np.inf, np.float32)),
        ("mean", on_a_diagonal(0.1, 1e30, np.float32)),
        ("mean", on_a_diagonal(0, np.inf, np.float32)),
    ]:
        check(x, op, window, 1, (1, 1))


def test_hard_values(target):
    assert reduce_window(np.array([2**64 - 1, 0, 0, 0], np.uint64), "max", 3).tolist() == [2**64 - 1, 0]
    assert reduce_window(np.full(4, 2**30, np.int32), "sum", 3).tolist() == [3221225472] * 2
    assert reduce_window(np.full(4, 2**62), "mean", 3).tolist() == [2.0**62] * 2
    assert reduce_window(np.full(3, 40000, np.float16), "mean", 2).tolist() == [40000] * 2
    assert reduce_window(np.ones(3001, np.float16), "mean", 3000).tolist() == [1] * 2
    check(np.full(100_003, 0.1, np.float32), "mean", 99_999)


def test_integer_means_are_rounded_once(target):
    x = np.random.default_rng(9).integers(-(2**15), 2**15, 3000).astype(np.int16)
    x[:200] = 1
    for window in (3, 49, 107):
        assert_identical(reduce_window(x, "mean", window), np.convolve(x, np.ones(window), "valid") / window)


@pytest.mark.parametrize("shape", [(70, 200), (3, 25, 130), (20, 20, 41, 3)])
def test_running_sums_of_integers(target, shape):
    x = sample(np.random.default_rng(12), shape, np.int64)
    for window, mode in itertools.product((9, 15, 16), ("constant", "reflect")):
        sides = [*[2] * (x.ndim - 2), window, 3] if x.ndim < 4 else [window, 9, 1, 1]
        check(x, "sum", sides, 1, (4, 1), mode=mode)


def test_integer_sums_at_the_limit_of_narrow_lanes():
    for dtype, value, limit in ((np.uint16, 65535, 32768), (np.uint8, 255, 128), (np.int8, -128, 128)):
        for window in (limit - 1, limit, limit * 5 // 4):
            assert reduce_window(np.full(window + 1, value, dtype), "sum", window).tolist() == [value * window] * 2


def test_scratch_memory_does_not_grow_with_the_input():
    x = np.zeros((3000, 3000), np.uint8)
    out = np.empty_like(x)
    with dispatch.use(threads=1):
        reduce_window(x, "min", 21, padding="same", out=out)
        tracemalloc.start()
        reduce_window(x, "min", 21, padding="same", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes // 8


@pytest.mark.parametrize(("call", "op"), [(reduce_window, "sum"), (dispatch.rolling, "sum"), (dispatch.rolling, "var")])
def test_ctrl_c_reaches_a_kernel_whose_tasks_are_huge(monkeypatch, call, op):
    x, real_job = np.ones(7777, np.float32), sliding.job
    out = np.full_like(call(x[::-1], op, 30), -1)

    def job(*arguments):
        def run(x, result, scratch, plan, last):
            _thread.interrupt_main()
            deadline = time.monotonic() + 20
            while not plan[0] and time.monotonic() < deadline:
                time.sleep(0.001)
            return real_job(*arguments).run(x, result, scratch, plan, last)

        return run, 1

    monkeypatch.setattr(sliding, "BATCH_BYTES", 0)
    monkeypatch.setattr(sliding, "job", job)
    with pytest.raises(KeyboardInterrupt):
        call(x, op, np.array(30), out=out)  # an array, so that the call is not remembered
    assert (out == -1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"op": "prod"}, "op='prod'"),
        ({"window": 0}, "window=0"),
        ({"window": 2.5}, "window=2.5"),
        ({"window": (2, 2, 2)}, r"window=\(2, 2, 2\)"),
        ({"window": 7}, "window=7"),
        ({"window": 2**70}, "window="),
        ({"window": 2**31, "padding": "same", "mode": "wrap"}, "window="),
        ({"window": 2**61, "dilation": 2**61, "padding": "same"}, "window="),
        ({"strides": -1}, "strides=-1"),
        ({"dilation": 0}, "dilation=0"),
        ({"dilation": 9}, "dilation=9"),
        ({"padding": -1}, "padding=-1"),
        ({"padding": "full"}, "padding='full'"),
        ({"padding": [(1, 2, 3), 1]}, "padding"),
        ({"padding": 2**40}, "padding="),
        ({"axis": 2}, "axis"),
        ({"axis": (0, 0)}, "axis"),
        ({"mode": "nearest"}, "mode='nearest'"),
        ({"mode": "edge", "fill": 1}, "fill=1"),
        ({"fill": 0.5}, "fill=0.5"),
        ({"op": "mean", "dtype": np.int32}, "dtype=int32"),
        ({"op": "sum"}, "out has type"),
        ({"window": 3}, "out has shape"),
        ({"x": np.zeros((0, 6), np.int32), "padding": 2, "mode": "wrap"}, "mode='wrap'"),
        ({"x": np.zeros((5, 6), complex)}, "complex128"),
        ({"x": np.ma.zeros((5, 6))}, "masked"),
    ],
)
def test_refusals_name_the_argument_and_write_nothing(arguments, message):
    out = np.full((4, 5), 7, np.int32)
    with pytest.raises((TypeError, ValueError), match=message):
        reduce_window(**{"x": np.zeros((5, 6), np.int32), "op": "max", "window": 2, "out": out, **arguments})
    assert (out == 7).all()


def test_fuzzed_arguments_give_a_right_result_or_a_clear_error():
    rng = np.random.default_rng(8)
    pool = [1, 1, 1, 2, 3, 8, 9, 0, -1, 2**50, 2**61, 2**64, 1.0, None, "x", True]

    def draw():
        return pool[rng.integers(7 if rng.random() < 0.9 else len(pool))]

    accepted = 0
    for _ in range(1500):
        x = LAYOUTS["sparse"](sample(rng, rng.integers(0, 12, rng.integers(1, 4)), np.int64))
        window, strides, dilation = ([draw() for _ in x.shape] for _ in range(3))
        padding, mode = [(draw(), draw()) for _ in x.shape], MODES[rng.integers(5)]
        try:
            actual = reduce_window(x, "sum", window, strides, padding, dilation=dilation, mode=mode)
        except (TypeError, ValueError) as error:
            assert any(f"{name}=" in str(error) for name in ("window", "strides", "padding", "dilation", "mode"))
            continue
        if np.max(padding) < 100:
            check_window(actual, x, "sum", window, strides, padding, dilation, mode=mode)
            accepted += 1
    assert accepted > 100
