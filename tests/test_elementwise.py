"""`combine` and `adjacent_difference`, against NumPy's arithmetic."""

import functools
import mmap
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

import dispatch
from tests.support import (
    FLOATS,
    LAYOUTS,
    NARROW,
    TYPES,
    assert_identical,
    bit_patterns,
    guarded,
    guarded_view,
    pick,
    sample,
    shifted,
)

UFUNCS = {"sum": np.add, "prod": np.multiply, "subtract": np.subtract, "min": np.minimum, "max": np.maximum}
PAIRS = [(op, dtype) for op in UFUNCS for dtype in TYPES if (op, dtype.kind) != ("subtract", "b")]
WRITABLE = [layout for name, layout in LAYOUTS.items() if name != "read_only"]


def applied(op, left, right):
    result = UFUNCS[op](left, right)
    if op in ("min", "max") and result.dtype.kind == "f":  # NumPy leaves the order of the zeros open
        negative = (np.logical_or if op == "min" else np.logical_and)(np.signbit(left), np.signbit(right))
        return np.where((left == 0) & (right == 0), np.where(negative, -0.0, 0.0), result).astype(result.dtype)
    return result


def combined(op, dst, *sources):
    native = dst.dtype if dst.dtype.isnative else dst.dtype.newbyteorder()
    with np.errstate(all="ignore"):
        operands = [each.astype(np.float32 if native in NARROW else native) for each in (dst, *sources)]
        return np.asarray(functools.reduce(functools.partial(applied, op), operands)).astype(native)


def check(dst, src, op):
    expected = combined(op, dst, *(src if isinstance(src, list) else [src]))
    assert dispatch.combine(dst, src, op) is dst
    assert_identical(dst.astype(expected.dtype), expected)


def check_pair(op, dtype):
    rng = np.random.default_rng(0)
    left, right = (sample(rng, 2200, dtype, specials=0.3) for _ in range(2))
    for length in (0, 1, 3, 15, 16, 17, 63, 65, 255, 257, 1023, 2200):
        dst = shifted(left, length % 64)
        check(dst[:length], right[:length], op)
        assert dst[length:].tobytes() == left[length:].tobytes()
    if dtype in NARROW:
        patterns = bit_patterns(dtype)
        partners = np.repeat(patterns, 256) if dtype.itemsize == 1 else rng.permutation(patterns)
        for src in (partners, np.roll(np.resize(patterns, 1 << 16), 1)):
            check(np.resize(patterns, 1 << 16), src, op)
    return left, right


@pytest.mark.parametrize(("op", "dtype"), PAIRS, ids=str)
def test_combine(op, dtype, target):
    left, right = check_pair(op, dtype)
    for length in (1, 7, 37, 2199):
        for side in ("start", "end"):
            check(guarded(left[:length], side), guarded(right[:length], side), op)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("op", "dtype"), [*zip(list(UFUNCS) * 2, TYPES[2:9], strict=False), ("max", TYPES[2])], ids=str
)
def test_combine_on_the_chosen_target(op, dtype):
    check_pair(op, dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_the_tail_rounds_as_the_body_does(dtype, target):
    rng = np.random.default_rng(1)
    left, right = (rng.choice(bit_patterns(dtype), (1000, 3)) for _ in range(2))
    expected = combined("sum", left, right)
    for dst, src in zip(left, right, strict=True):
        dispatch.combine(dst, src, "sum")
    assert_identical(left, expected)


def test_float16_rounding(target):
    for length in (1, 100):
        dst, src = np.tile(np.float16([1.9990234375, 2**-15]), length), np.tile(np.float16([2**-11, 0]), length)
        assert dispatch.combine(dst, src, "sum").tolist() == [2.0, 2**-15] * length


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_floats_go_into_float32(dtype, target):
    src = bit_patterns(dtype)
    check(np.full(len(src), -0.0, np.float32), src, "sum")


@pytest.mark.parametrize("seed", range(60))
def test_random_layouts_broadcasts_and_sources(seed):
    rng = np.random.default_rng(seed)
    op, dtype = pick(rng, PAIRS)
    shape = pick(
        rng, [(), (1,), (1001,), (37, 45), (700, 3), (7000, 3), (3, 700), (5, 9, 33), (90, 70, 2, 2), (300, 270)]
    )

    def source():
        lengths = [length if rng.random() < 0.7 else 1 for length in shape][pick(rng, [0, 0, 1, -1]) :]
        held = pick(rng, [dtype, *NARROW]) if dtype == np.float32 else dtype
        return guarded_view(pick(rng, LAYOUTS.values())(sample(rng, lengths, held, 0.05)), pick(rng, ["start", "end"]))

    dst = pick(rng, WRITABLE + WRITABLE[:1] * 5)(sample(rng, shape, dtype, 0.05))
    with dispatch.use(pick(rng, dispatch.targets())):
        check(guarded_view(dst, "end"), [source() for _ in range(pick(rng, [1, 1, 1, 2, 3, 11]))], op)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("count", [0, 2, 100])
def test_many_sources_fold_left_to_right_and_round_once(dtype, count):
    rng = np.random.default_rng(2)
    check(sample(rng, 1003, dtype), [sample(rng, 1003, dtype) for _ in range(count)], "subtract")


def test_what_lies_between_the_elements_is_not_written():
    whole = np.zeros((300, 3), np.int16)
    dispatch.combine(whole[:, 1], np.ones(300, np.int16), "sum")
    assert whole.sum(0).tolist() == [0, 300, 0]


@pytest.mark.parametrize("length", [1000, 1_000_000])
@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a, a),
        lambda a: (a, a[::-1]),
        lambda a: (a, a[3:4]),
        lambda a: (a[::2], a[1::2]),
        lambda a: (a[1:], [a[:-1], a[1:], a[:-1]]),
        lambda a: (a.reshape(-1, 4), a[:4]),
        lambda a: (a[:900].reshape(30, 30), a[:900].reshape(30, 30).T),
    ],
)
def test_overlap_is_as_if_there_were_none(views, length):
    check(*views(np.arange(length, dtype=np.int32)), "sum")


def test_two_arrays_over_one_buffer_overlap_too():
    memory = bytearray(np.ones(1000, np.int32).tobytes())
    dispatch.combine(memoryview(memory)[4:], memoryview(memory)[:-4], "sum", dtype=np.int32)
    assert np.frombuffer(memory, np.int32).tolist() == [1] + [2] * 999


def test_threads_give_the_same_result():
    rng = np.random.default_rng(3)
    with dispatch.use(threads=3):
        check(sample(rng, 1_000_003, "f4"), sample(rng, 1_000_003, "f4"), "sum")
        check(sample(rng, (1003, 701), "f4"), sample(rng, (701, 1003), "f4").T, "sum")


def test_sources_of_many_layouts_are_not_expanded():
    dst = np.zeros((2000, 2000), np.float32)
    sources = [np.ones(shape, np.float32) for shape in [(2000,), (2000, 1)] * 6]
    dispatch.combine(dst, sources, "sum")
    tracemalloc.start()
    try:
        dispatch.combine(dst, sources, "sum")
        assert tracemalloc.get_traced_memory()[1] < 2 * dst.nbytes
    finally:
        tracemalloc.stop()
    assert np.all(dst == 24)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_raw_bytes_at_any_alignment(dtype):
    rng = np.random.default_rng(4)
    left, right = sample(rng, 301, dtype), sample(rng, 301, dtype)
    memory = bytearray(b"x" + left.tobytes() + b"y")
    dst = memoryview(memory)[1:-1]
    assert dispatch.combine(dst, [right.tobytes(), memoryview(b"abc" + right.tobytes())[3:]], "sum", dtype=dtype) is dst
    assert memory == b"x" + combined("sum", left, right, right).tobytes() + b"y"


def test_maps_and_shared_memory():
    values = np.arange(mmap.PAGESIZE, dtype=np.float32)
    shared = SharedMemory(create=True, size=values.nbytes)
    try:
        with mmap.mmap(-1, values.nbytes) as mapped:
            dispatch.combine(shared, values.tobytes(), "sum", dtype="float32")
            dispatch.combine(mapped, [shared.buf, values], "sum", dtype="float32")
            assert mapped[:] == (2 * values).tobytes()
    finally:
        shared.close()
        shared.unlink()


def test_raw_bytes_in_the_other_byte_order():
    memory = bytearray(np.array([1, 2], ">i4").tobytes())
    dispatch.combine(memory, np.array([255, 256], ">i4").tobytes(), "sum", dtype=">i4")
    assert np.frombuffer(memory, ">i4").tolist() == [256, 258]


def differences(x, op, axis, reverse):
    flip = (lambda each: np.flip(each, axis)) if reverse else (lambda each: each)
    rows = np.moveaxis(flip(x), axis, 0)
    return flip(np.moveaxis(np.concatenate([combined(op, rows[:1]), combined(op, rows[1:], rows[:-1])]), 0, axis))


@pytest.mark.parametrize("seed", range(40))
def test_adjacent_difference(seed):
    rng = np.random.default_rng(seed)
    op, dtype = pick(rng, PAIRS + [("subtract", each) for each in FLOATS] * 5)
    shape = pick(rng, [(0,), (1,), (2,), (1001,), (300_001,), (37, 45), (700, 3), (3, 700), (5, 1, 33), (4, 0)])
    x = pick(rng, LAYOUTS.values())(sample(rng, shape, dtype, 0.05))
    axis, reverse = int(rng.integers(-x.ndim, x.ndim)), bool(rng.integers(2))
    expected = differences(x, op, axis, reverse)
    out = pick(rng, WRITABLE)(np.zeros_like(expected))
    with dispatch.use(pick(rng, dispatch.targets())):
        x = guarded_view(x, pick(rng, ["start", "end"])) if x.size else x
        assert_identical(dispatch.adjacent_difference(x, op, axis, reverse=reverse), expected)
        assert dispatch.adjacent_difference(x, op, axis, reverse=reverse, out=out) is out
    assert_identical(out.astype(expected.dtype), expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_adjacent_difference_in_place(reverse):
    x = np.arange(1000) ** 2
    expected = differences(x, "subtract", 0, reverse)
    assert_identical(dispatch.adjacent_difference(x, reverse=reverse, out=x), expected)


def test_a_users_function_gets_its_operands_in_order():
    def weigh(own, other):
        return 10 * own + other

    assert dispatch.adjacent_difference([1, 2, 3], weigh).tolist() == [1, 21, 32]
    assert dispatch.adjacent_difference([1, 2, 3], weigh, reverse=True).tolist() == [12, 23, 3]
    assert dispatch.combine(np.array([1]), [np.array([2]), np.array([3])], weigh).tolist() == [123]


@pytest.mark.parametrize("shape", [(2,), (1, 2), (9000, 2), (1, 1, 2), (3, 9000, 2)])
def test_a_short_row_that_is_already_broadcast(shape):
    dst = np.zeros((3, 9000, 2))
    assert (dispatch.combine(dst, np.broadcast_to([1.0, 2.0], shape), "max") == [1, 2]).all()
