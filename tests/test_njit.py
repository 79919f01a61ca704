"""The calls inside `@njit`. The reference is the Python call, bit for bit, so any drift between the two shows here."""

import ast
import inspect
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba import TypingError

import dispatch
from kernels.jit.fingerprint import leads_to
from kernels.njit import planners
from tests.plans import PLANS
from tests.support import INTEGERS, LAYOUTS, assert_identical, guarded, pick, run_python, sample

LENGTHS = (1, 2, 3, 5, 8, 9, 16, 17, 33, 70, 131)
NATIVE_LAYOUTS = [LAYOUTS[name] for name in ("c", "c", "fortran", "sparse", "reversed")]


def any_layout(dtype, rank):
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "A")


def jit(function, *types):
    """With `types`, one compiled version takes every layout."""
    return numba.njit(types)(function) if types else numba.njit(function)


def agree(compiled, *arguments):
    """The compiled function gives what its Python gives, or raises the same error."""
    try:
        expected = compiled.py_func(*arguments)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error), match=f"^{re.escape(str(error))}$"):
            compiled(*arguments)
        return error
    actual = compiled(*arguments)
    for ours, theirs in zip(
        *(each if isinstance(each, tuple) else (each,) for each in (actual, expected)), strict=True
    ):
        assert_identical(theirs.dtype.type(ours) if np.isscalar(theirs) else ours, theirs)
    return None


def arrays(rng, dtype, rank, count, layouts=NATIVE_LAYOUTS, specials=0.002):
    for _ in range(count):
        yield pick(rng, layouts)(sample(rng, [pick(rng, LENGTHS) for _ in range(rank)], dtype, specials))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.emulated
def test_a_sum_and_a_max_run_inside_a_function():
    x = np.arange(1001, dtype=np.float32)
    assert jit(lambda x: dispatch.reduce(x, "sum") + dispatch.reduce(x, "max"))(x) == 501_500


@pytest.mark.parametrize(
    ("op", "dtype", "skipna"),
    [
        *zip(["sum", "prod", "min", "max", "minmax", "absmax", "mean", "var"], INTEGERS, [False] * 8, strict=True),
        *[(op, np.float32, False) for op in ("sum", "std", "argmin", "minmax")],
        *[(op, np.float64, True) for op in ("mean", "count", "max")],
        ("max", bool, False),
    ],
)
def test_whole_arrays(rng, op, dtype, skipna):
    compiled = jit(lambda x: dispatch.reduce(x, op, skipna=skipna))
    for length in (0, *LENGTHS, 5003, 300_001):
        agree(compiled, guarded(sample(rng, length, dtype, 0.3 if skipna else 0.2 / (length + 1)), "end"))
    expected = compiled.py_func(np.ones(1, dtype))
    assert compiled.nopython_signatures[0].return_type == numba.typeof(expected)


@pytest.mark.parametrize(("op", "dtype"), [("sum", np.float32), ("argmax", np.int16)])
def test_one_axis_in_any_layout(rng, op, dtype):
    compiled = jit(lambda x, axis: dispatch.reduce(x, op, axis), any_layout(dtype, 3), numba.int64)
    for case in PLANS.values():
        if isinstance(case.axis, int):
            agree(compiled, np.atleast_3d(sample(rng, case.shape, dtype)), case.axis)
    broadcast = np.lib.stride_tricks.as_strided(sample(rng, 70, dtype), (9, 70, 3), (0, np.dtype(dtype).itemsize, 0))
    for x in (*arrays(rng, dtype, 3, 60), broadcast, np.empty((0, 3, 2), dtype)):
        for axis in (0, 1, -1):
            agree(compiled, x, axis)


def test_several_axes(rng):
    pair = numba.types.UniTuple(numba.int64, 2)
    compiled = jit(lambda x, axes: dispatch.reduce(x, "sum", axes, keepdims=True), any_layout("f4", 3), pair)
    for x in (
        *(sample(rng, case.shape, "f4") for case in PLANS.values() if case.axis == (0, 2)),
        *arrays(rng, "f4", 3, 40),
    ):
        for axes in ((0, 2), (1, 0), (-1, -2)):
            agree(compiled, x, axes)
    assert agree(compiled, x, (1, -2))


@pytest.mark.parametrize("order", "CF")
def test_literal_axes_of_contiguous_arrays(rng, order):
    compiled = jit(lambda x: (dispatch.reduce(x, "sum", 0), dispatch.reduce(x, "sum", axis=-1)))
    for x in arrays(rng, np.float32, 3, 80, [lambda x: x.copy(order)]):
        agree(compiled, x)
    assert {signature.return_type[0].layout for signature in compiled.nopython_signatures} == {"C", order}


@pytest.mark.parametrize(("op", "skipna"), [("sum", False), ("first", False), ("last", True), ("argmin", True)])
def test_all_axes_in_any_layout(rng, op, skipna):
    compiled = jit(lambda x: dispatch.reduce(x, op, skipna=skipna), any_layout("f4", 2))
    long = sample(rng, (300, 531), "f4")
    for x in (*arrays(rng, "f4", 2, 30, specials=0.5 * skipna), long, long[:, :501], long[:0], long[:2] * np.nan):
        agree(compiled, x)


def test_ddof_and_dtype(rng):
    assert not agree(jit(lambda x: dispatch.reduce(x, "var", 0)), np.asfortranarray(sample(rng, (266, 6, 17), "u2")))
    compiled = jit(lambda x, ddof: dispatch.reduce(x, "std", 0, ddof=ddof, dtype=np.float64))
    for x in (*arrays(rng, "f4", 2, 20, [LAYOUTS["c"]]), np.empty((0, 3), "f4")):
        agree(compiled, x, 1.5)
    assert agree(compiled, x, np.nan)


@pytest.mark.parametrize("initials", [(0, 7, 255, 256, -1), (7.0, 7.5, 256.0, np.nan)])
def test_initial_must_fit(initials):
    compiled = jit(lambda x, initial: dispatch.reduce(x, "max", initial=initial))
    for initial in initials:
        for x in (np.arange(5, dtype="u1"), np.empty(0, "u1")):
            assert bool(agree(compiled, x, initial)) == (initial not in (0, 7, 255))


def test_out_may_be_strided_or_overlap(rng):
    compiled = jit(lambda x, out: dispatch.reduce(x, "sum", 0, out=out), any_layout("f4", 2), any_layout("f4", 1))
    x = sample(rng, (40, 70), "f4")
    expected = dispatch.reduce(x, "sum", 0)
    for place in (lambda x: np.empty(70, "f4"), lambda x: np.empty(140, "f4")[::-2], lambda x: x[3]):
        out = place(own := x.copy())
        assert compiled(own, out) is out
        assert_identical(out, expected)
    out = np.zeros(69, "f4")
    assert agree(compiled, x, out)
    assert not out.any()


def test_out_may_be_a_wider_pair():
    least, greatest = np.zeros(()), np.zeros((), "i2")
    jit(lambda x, out: dispatch.reduce(x, "minmax", out=out))(np.array([3, -7, 5], "i2"), (least, greatest))
    assert (least, greatest) == (-7, 5)


def test_out_is_untouched_if_an_index_is_missing():
    x, out = np.array([[1, np.nan], [2, np.nan]], "f4"), np.full(2, 9)
    assert agree(jit(lambda x, out: dispatch.reduce(x, "argmin", 0, skipna=True, out=out)), x, out)
    assert out.tolist() == [9, 9]


def combined(compiled, memory, place):
    """Compare on the `(dst, src)` that `place` cuts from copies of `memory`, all of which must end up the same."""
    ours, theirs = memory.copy(), memory.copy()
    dst, src = place(ours)
    assert compiled(dst, src) is dst
    compiled.py_func(*place(theirs))
    assert_identical(ours, theirs)


@pytest.mark.parametrize(("op", "dtype"), [("subtract", np.float32), ("max", np.uint8)])
def test_combine(rng, op, dtype):
    def function(dst, src):
        return dispatch.combine(dst, src, op)

    compiled, general = jit(function), jit(function, any_layout(dtype, 2), any_layout(dtype, 2))
    line, square = sample(rng, 2002, dtype, 0.1), sample(rng, (150, 150), dtype, 0.1)
    for length in (0, *LENGTHS, 1001):
        combined(compiled, line, lambda x, n=length: (x[:n], x[1001 : 1001 + n]))
    for place in (lambda x: (x[1:], x[:-1]), lambda x: (x, x), lambda x: (x, x[7:8]), lambda x: (x, 3)):
        combined(compiled, line, place)
    combined(compiled, square, lambda x: (x, x[5]))
    for place in (lambda x: (x, x.T), lambda x: (x[:70, ::-3], x[80:, :50]), lambda x: (x[:, :3], x[:, 9:10])):
        combined(general, square, place)
    assert agree(compiled, line[:5], line[5:9])
    assert agree(general, np.lib.stride_tricks.as_strided(line, (3, 2), (0, line.itemsize)), square[:3, :2])


def test_combine_with_a_transposed_source(rng):
    compiled = jit(lambda x: dispatch.combine(np.zeros(x.shape, x.dtype), x, "max"))
    assert not agree(compiled, np.asfortranarray(sample(rng, (17, 19, 9), "i1")))


def test_no_planner_pops_by_index():
    """Numba's `pop(index)` leaves a stale pointer, which the next `append` frees while its list is still in use."""
    calls = [planners.reduction, planners.combination, planners.scan, planners.rolling]
    sources = {inspect.getsource(each) for planner in calls for each in (planner, *planners.called_by(planner))}
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    pops = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "pop"]
    assert pops
    assert [ast.unparse(pop) for pop in pops if pop.args] == []


@pytest.mark.parametrize(
    ("op", "dtype", "rank", "exclusive", "reverse"),
    [("sum", "f8", 3, False, False), ("max", "f8", 1, True, True), ("prod", "i4", 1, True, False)],
)
def test_scan_in_any_layout(rng, op, dtype, rank, exclusive, reverse):
    def function(x, axis):
        return dispatch.scan(x, op, axis, exclusive=exclusive, reverse=reverse, skipna=exclusive)

    compiled = jit(function, any_layout(dtype, rank), numba.int64)
    large = [(150_001,)] if rank == 1 else [(1, 1, 150_001), (40_001, 1, 3)]
    for x in (*arrays(rng, dtype, rank, 40), *(sample(rng, shape, dtype) for shape in (*large, (0,) * rank))):
        for axis in range(-1, rank + 1):
            assert bool(agree(compiled, x, axis)) == (axis == rank)


def test_scan_of_contiguous_arrays(rng):
    compiled = jit(lambda x, axis: dispatch.scan(x, "sum", axis))
    for rank in (1, 2):
        for x in arrays(rng, "f8", rank, 60, [LAYOUTS["c"], LAYOUTS["fortran"]]):
            agree(compiled, x, rng.integers(rank))


def test_a_long_running_product_has_the_same_bits(rng):
    assert not agree(jit(lambda x: dispatch.scan(x, "prod", initial=0.1)), rng.normal(1, 1e-4, 10**6).astype("f4"))


def test_scan_in_place_from_initial():
    x = np.arange(5.0)
    jit(lambda x: dispatch.scan(x, np.add, initial=10, out=x))(x)
    assert x.tolist() == [10, 11, 13, 16, 20]


@pytest.mark.parametrize(("op", "dtype", "rank", "layout"), [("std", "f4", 3, "A"), ("max", "i4", 2, "C")])
def test_rolling(rng, op, dtype, rank, layout):
    def function(x, window, axis, min_count, center):
        return dispatch.rolling(x, op, window, axis, min_count=min_count, center=center, ddof=int(op == "std"))

    compiled = jit(function, any_layout(dtype, rank).copy(layout=layout), *[numba.int64] * 3, numba.boolean)
    layouts = NATIVE_LAYOUTS if layout == "A" else [LAYOUTS["c"]]
    long = sample(rng, (1,) * (rank - 1) + (100_003,), dtype)
    for x in (*arrays(rng, dtype, rank, 50, layouts), long[:0], long):
        for axis in range(rank):
            window = pick(rng, LENGTHS)
            assert not agree(compiled, x, window, axis, pick(rng, (window, 1)), pick(rng, (False, True)))
    for window, axis, min_count in ((0, 0, 1), (2**62, 0, 1), (3, 0, 4), (3, 0, 0), (3, rank, 1)):
        assert agree(compiled, x, window, axis, min_count, False)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: dispatch.reduce(x, "median"), "op='median' is not one of sum"),
        (lambda x: dispatch.reduce(x, "sum" if x.size else "max"), "op must be a literal such as 'sum'"),
        (lambda x: dispatch.reduce(x, "sum", skipna=x.size > 0), "skipna must be a literal such as True"),
        (lambda x: dispatch.reduce(x * 1j, "sum"), "x must be an array of one of float64"),
        (lambda x: dispatch.reduce([1.0], "sum"), "x must be an array"),
        (lambda x: dispatch.reduce(x, "sum", transform=abs), "transform= is not supported inside @njit"),
        (lambda x: dispatch.reduce(x, "sum", 1.0), "axis=1.0 is not a whole number"),
        (lambda x: dispatch.reduce(x, "argmax", (0, 1)), "must be None or an int for op='argmax'"),
        (lambda x: dispatch.reduce(x, "mean", initial=1), "does not go with op='mean'"),
        (lambda x: dispatch.reduce(x, "sum", dtype="float16"), "dtype must be one of float64"),
        (lambda x: dispatch.reduce(x, "sum", dtype=np.int32), "would turn a float64 result into integers"),
        (lambda x: dispatch.reduce(x, "sum", 0, out=x), "the result has 1 dimensions"),
        (lambda x: dispatch.reduce(x, "sum", 0, out=np.empty(2, np.float32)), "out has type float32"),
        (lambda x: dispatch.reduce(x, "sum", keep=True), "unexpected keyword argument 'keep'"),
        (lambda x: dispatch.combine(x, (x, x), "sum"), "call combine once for each source"),
        (lambda x: dispatch.combine(x, np.empty(2, np.int8), "sum"), "src has type int8 and dst has float64"),
        (lambda x: dispatch.combine(LENGTHS_ARRAY, 1, "sum"), "dst is read-only"),
        (lambda x: dispatch.scan(x, "sum"), "name the axis"),
        (lambda x: dispatch.rolling(x, "sum", 2.0, 0), "window=1.0 is not a whole number"),
    ],
)
def test_what_cannot_be_compiled_says_why(function, message):
    with pytest.raises(TypingError, match=re.escape(message)) as caught:
        jit(function)(np.ones((2, 2)))
    assert "literal such as" in message or "inside @njit, not unicode" not in str(caught.value)


LENGTHS_ARRAY = np.array(LENGTHS)  # Numba freezes a global array


def test_a_refusal_can_be_caught_and_a_result_too_large_is_an_error():
    @numba.njit
    def first_total(x):
        try:
            return dispatch.reduce(x, "max")
        except Exception:
            return -1.0

    assert (first_total(np.ones(1)), first_total(np.ones(0))) == (1, -1)
    with pytest.raises(MemoryError):
        jit(lambda x: dispatch.scan(x, "sum"))(np.broadcast_to(1.0, 2**55))


def test_calls_keep_no_reference_to_their_arguments():
    compiled = jit(lambda x, axis, out: dispatch.scan(x, "sum", axis, out=out))
    x, out = np.ones(5), np.ones(5)
    before = sys.getrefcount(x), sys.getrefcount(out)
    compiled(x, 0, out)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before


@numba.njit
def peak(row):
    return dispatch.reduce(row, "max")


@pytest.mark.parametrize(
    ("function", "wrap"),
    [
        (lambda x: dispatch.reduce(x, "max"), np.asanyarray),
        (lambda x: peak(x[1:] * 1), np.asanyarray),
        (lambda x: peak(x[0] * 1), lambda x: (x, 2)),
        (lambda x: peak(x[0]), lambda x: numba.typed.List([x])),
    ],
)
def test_arrays_that_numba_takes_for_plain_ones_are_refused(function, wrap, tmp_path):
    class Derived(np.ma.MaskedArray):
        pass

    compiled, x = jit(function), np.array([1, 2, 3], "f4")
    mapped = np.memmap(tmp_path / "file", "f4", "w+", shape=3)
    mapped[:] = x
    assert compiled(wrap(x)) == compiled(wrap(mapped)) == 3
    for masked in (np.ma.array(x, mask=[0, 0, 1]), Derived(x)):
        with pytest.raises((TypeError, TypingError), match=r"(?i)masked ?array"):
            compiled(wrap(masked))
    for swapped in (LAYOUTS["swapped"](x), mapped.view(x.dtype.newbyteorder())):
        with pytest.raises((TypeError, TypingError), match=r"byte-swapped|>f4"):
            compiled(wrap(swapped))


def test_looking_for_calls_runs_no_code_of_other_objects():
    class Touchy(type(sys)):
        def __getattribute__(self, name):
            raise AssertionError(name)

    module, proxy = Touchy("module"), type("Proxy", (), {"__getattribute__": Touchy.__getattribute__})()

    def unrelated():
        return module.name, proxy, unrelated, np.sum, filled_later

    assert not leads_to(unrelated, [dispatch.reduce])
    filled_later = peak
    assert leads_to(unrelated, [dispatch.reduce])


def test_only_functions_that_make_a_call_are_guarded():
    plain, calling = jit(lambda x: x.sum()), jit(lambda x: peak(np.frombuffer(x, np.float32)))
    assert (plain(np.ones(2)), calling(bytearray(np.float32(7).tobytes()))) == (2, 7)
    guarded = ["simd_reduce_process" in each.inspect_llvm(each.signatures[0]) for each in (plain, calling)]
    assert guarded == [False, True]


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_a_refusal_in_a_parallel_loop_is_raised(layer):
    """Each of the two threads meets the empty row in turn. Only the default layer gives the calling thread a share."""
    script = """
        import numba, numpy as np, dispatch
        peak = numba.njit(lambda row: dispatch.reduce(row, "max"))
        @numba.njit(parallel=True)
        def total(x, empty):
            result = 0.0
            for index in numba.prange(len(x)):
                result += peak(x[index, : 9 * (index != empty)])
            return result
        x = np.ones((100, 9))
        for given, empty in ((x, -1), (x, 0), (x, 99), (x, -1), (np.ma.array(x), -1)):
            try:
                print(total(given, empty))
            except (TypeError, ValueError) as error:
                print(str(error)[:22])
    """
    said = run_python("-c", textwrap.dedent(script), NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2).stdout
    assert said.splitlines() == ["100.0", *["op='max' has no result"] * 2, "100.0", "x is a masked array; p"]


def test_threads_share_the_table_of_plans(rng):
    @numba.njit(nogil=True)
    def mistakes(x, first):
        count = 0
        for turn in range(60_000):  # more shapes than slots, so plans are replaced while others read them
            columns = 1 + (first + turn * 7) % 1500
            sums = dispatch.reduce(x[: 1 + turn % 2, :columns], "sum", 0)
            count += sums.size != columns or sums[-1] != 1 + turn % 2
        return count

    x = np.ones((2, 1500), "f4")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mistakes, [x] * 4, range(4))) == [0] * 4


def test_cached_and_parallel_functions_work_in_later_processes(tmp_path):
    """The second run compiles a caller of a function that it loads; the third loads that, with no kernel cache."""
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
        import sys
        import numba, numpy as np
        import dispatch

        @numba.njit(cache=True)
        def peak(row):
            return dispatch.reduce(dispatch.scan(row, "sum"), "max")

        @numba.njit(cache=True, parallel=True)
        def total(x):
            result = 0.0
            for index in numba.prange(len(x)):
                result += peak(x[index]) + dispatch.reduce(x[index], "sum")
            return result

        x = np.ones((100, 50))
        function, argument = (peak, x[0]) if sys.argv[1] == "peak" else (total, x)
        print(function(argument), len(function.stats.cache_hits))
        if function is peak:
            try:
                peak(x[0, :0])
            except ValueError as error:
                print(error)
        """)
    )

    def run(name, **variables):
        return run_python(script, name, PYTHONPATH=".", NUMBA_CACHE_DIR=tmp_path / "numba", **variables).stdout

    refusal = "op='max' has no result for x of shape (0,) without initial=\n"
    assert run("peak") == "50.0 0\n" + refusal
    assert run("total") == "10000.0 0\n"
    assert run("total", DISPATCH_CACHE_DIR=tmp_path / "empty") == "10000.0 1\n"
    assert run("peak", DISPATCH_TARGET="generic") == "50.0 1\n" + refusal


def test_importing_dispatch_leaves_the_rest_for_the_first_compile():
    run_python("-c", "import sys, dispatch; assert not {'dispatch.njit.calls', 'kernels.njit'} & set(sys.modules)")
