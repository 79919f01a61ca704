import array
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dispatch
from dispatch.arrays import as_array
from dispatch.foreign import reader_for
from tests.support import TYPES, assert_identical, sample

ROOT = Path(__file__).parents[1]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def test_no_library_is_imported():
    script = (
        "import sys, dispatch; dispatch.reduce([1.0], 'sum'); dispatch.scan((1.0,), 'sum');"
        "print({'torch', 'jax', 'pandas', 'polars', 'pyarrow', 'dask', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "set()"


def test_public_calls_pickle():
    for name in dispatch.__all__:
        assert pickle.loads(pickle.dumps(getattr(dispatch, name))) is getattr(dispatch, name)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_tensors_are_viewed(torch, dtype):
    x = sample(np.random.default_rng(0), (4, 6), dtype)
    tensor = torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, dtype.name))
    for index in (np.s_[...], np.s_[1:, ::2], np.s_[2, 3, ...]):
        assert_identical(as_array(tensor[index]), x[index])
        assert np.shares_memory(as_array(tensor[index]), x)


def test_tensors_with_lazy_state_give_their_values(torch):
    assert dispatch.reduce(torch.nn.Parameter(torch.ones(3, dtype=torch.bfloat16)), "sum") == 3
    negated = torch.tensor([1 + 2j, 1 + 3j]).conj().imag
    assert negated.is_neg()
    assert dispatch.reduce(negated, "max") == -2


def test_tensors_that_cannot_be_read_are_refused(torch):
    for tensor, message in [
        (torch.ones(2, device="meta"), "device meta"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.tensor([1j]).conj(), "complex64"),
        (torch.tensor([1j]), "complex64"),
        (torch.ones(2).to(torch.float8_e4m3fnuz), "float8_e4m3fnuz"),
    ]:
        with pytest.raises(TypeError, match=message):
            dispatch.reduce(tensor, "sum")


def test_writes_reach_tensors(torch):
    dst, out = torch.ones(2, 3, dtype=torch.bfloat16), torch.zeros(6)
    assert dispatch.combine(dst, dst[0].clone(), "sum") is dst
    dispatch.reduce(dst, "sum", 0, out=out[::2])
    assert out.tolist() == [4, 0, 4, 0, 4, 0]
    with torch.inference_mode():
        assert dispatch.combine(torch.ones(1), torch.ones(1), "sum").item() == 2


def test_writes_never_corrupt_a_gradient(torch):
    weights, inputs = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(ValueError, match="requires grad"):
        dispatch.combine(weights, inputs, "sum")
    with pytest.raises(ValueError, match="negated"):
        dispatch.combine(torch.tensor([1j, 1j]).conj().imag, inputs, "sum")
    loss = (weights * inputs).sum()
    dispatch.combine(inputs, inputs, "sum")
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("dtype", [dtype for dtype in TYPES if dtype.itemsize < 8], ids=str)
def test_jax_arrays_are_viewed(jax, dtype):
    x = sample(np.random.default_rng(1), (4, 6), dtype)
    held = jax.device_put(x, jax.devices("cpu")[0])
    assert_identical(as_array(held), x)
    assert as_array(held).ctypes.data == held.unsafe_buffer_pointer()


def test_jax_refusals(jax):
    with pytest.raises((TypeError, ValueError), match="dst"):
        dispatch.combine(jax.numpy.ones(2), np.ones(2, "f4"), "sum")
    with pytest.raises(TypeError, match="JAX tracer"):
        jax.jit(lambda x: dispatch.reduce(x, "sum"))(1.0)

    class OnGpu:
        device_set = (SimpleNamespace(platform="gpu"),)

    with pytest.raises(TypeError, match="on gpu"):
        reader_for(type(jax.numpy.ones(1)))(SimpleNamespace(sharding=OnGpu()), "x")


def test_buffers():
    numbers = array.array("f", [1, 2, 3])
    dispatch.combine(numbers, memoryview(numbers), "sum")
    dispatch.scan(numbers, "sum", out=numbers)
    assert numbers.tolist() == [2, 6, 12]
    assert dispatch.reduce(b"\x01\xff", "max") == dispatch.reduce(bytearray(b"\x01\xff"), "max") == 255
    with pytest.raises(ValueError, match="out is read-only"):
        dispatch.scan(numbers, "sum", out=memoryview(numbers).toreadonly())
    with pytest.raises(TypeError, match="not list"):
        dispatch.scan(numbers, "sum", out=[0, 0, 0])


def _arrow(values, name):
    return pytest.importorskip("pyarrow").array(values, name)


def _polars(values, name):
    polars = pytest.importorskip("polars")
    return polars.Series(values, dtype=getattr(polars, name.title().replace("Bool", "Boolean")))


def _pandas(values, name):
    return pytest.importorskip("pandas").Series(values, dtype=name.title().replace("Bool", "boolean"))


def _pandas_on_arrow(values, name):
    column, pandas = _arrow(values, name), pytest.importorskip("pandas")
    return pandas.Series(column, dtype=pandas.ArrowDtype(column.type))


COLUMNS = {
    "arrow": _arrow,
    "arrow_chunk": lambda *column: pytest.importorskip("pyarrow").chunked_array([_arrow(*column)]),
    "arrow_slice": lambda values, name: _arrow([None, *values], name)[1:],
    "polars": _polars,
    "pandas": _pandas,
    "pandas_array": lambda *column: _pandas(*column).array,
    "pandas_on_arrow": _pandas_on_arrow,
}
FRAMES = {
    "arrow": lambda *column: pytest.importorskip("pyarrow").table({name: _arrow(*column) for name in "ab"}),
    "polars": lambda *column: pytest.importorskip("polars").DataFrame({name: _polars(*column) for name in "ab"}),
    "pandas": lambda *column: pytest.importorskip("pandas").DataFrame({name: _pandas(*column) for name in "ab"}),
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_columns(make):
    for name, values in [("int64", [2**62 + 1, 2]), ("float32", [1.5, 2])]:
        column = make(values, name)
        assert_identical(as_array(column), np.array(values, name))
        assert np.shares_memory(as_array(column), as_array(column))
    assert dispatch.reduce(make([True, False, True], "bool"), "sum") == 2
    assert_identical(as_array(make([1, None], "float32")), np.array([1, np.nan], "f4"))
    for name, values in [("int32", [1, None]), ("bool", [True, None])]:
        with pytest.raises(ValueError, match="x has nulls"):
            dispatch.reduce(make(values, name), "sum")
    with pytest.raises(TypeError, match="dst must be"):
        dispatch.combine(make([1, 2], "int64"), np.ones(2, "i8"), "sum")


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_frames(make):
    assert dispatch.reduce(make([1, None, 2], "float64"), "sum", 0, skipna=True).tolist() == [3, 3]
    with pytest.raises(ValueError, match="a column of x has nulls"):
        dispatch.reduce(make([1, None], "int64"), "sum")


def test_columns_of_several_chunks():
    pyarrow = pytest.importorskip("pyarrow")
    assert_identical(as_array(pyarrow.chunked_array([[1.0], [None, 2.0]])), np.array([1, np.nan, 2]))
    with pytest.raises(ValueError, match="nulls"):
        as_array(pyarrow.chunked_array([[1], [None, 2]]))


def test_integers_never_pass_through_floats():
    polars, pandas = pytest.importorskip("polars"), pytest.importorskip("pandas")
    for column in (
        polars.Series([[1, None]], dtype=polars.Array(polars.Int64, 2)),
        pandas.Series([1, None], dtype="category"),
    ):
        with pytest.raises((TypeError, ValueError), match="x has"):
            as_array(column)


def test_a_plain_pandas_column_is_viewed():
    x = np.arange(4.0)
    assert np.shares_memory(as_array(pytest.importorskip("pandas").Series(x, copy=False)), x)


def test_the_allreduce_example(tmp_path):
    pytest.importorskip("mpi4py")
    if not (mpiexec := shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")):
        pytest.skip("needs mpiexec")
    script = tmp_path / "allreduce.py"
    script.write_text((ROOT / "docs/interop.md").read_text().split("```python\n")[1].partition("```")[0])
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([mpiexec, "-n", "2", sys.executable, script], env=environment, timeout=100)
    assert printed.strip() == b"[3.0, 3.0, 3.0] 300000.0"


@pytest.mark.filterwarnings("error")
def test_times_with_a_zone_are_keys_in_utc():
    pd = pytest.importorskip("pandas")
    times = pd.to_datetime(["2024-03-04T01:00+01:00"] * 2 + [None])
    for keys in (times, pd.Series(times), times.array):
        first, counts = dispatch.run_length(keys)
        assert (first.astype("M8[m]").astype(str).tolist(), counts.tolist()) == (["2024-03-04T00:00", "NaT"], [2, 1])
