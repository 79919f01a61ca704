"""Other libraries' arrays and columns as NumPy arrays. A library is imported only by whoever made its object."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels.elements import element_of

Reader = Callable[[Any, str], NDArray[Any]]  # (object, the argument's name)


def is_dask(x: Any) -> bool:
    """Whether `x` is a Dask array, or a tuple that holds one."""
    if type(x) is tuple:
        return _refuse_dask_array in map(reader_for, set(map(type, x)))
    return reader_for(type(x)) is _refuse_dask_array


def _plain(x: Any, argument: str) -> NDArray[Any]:
    return np.asarray(x)


def _sequence(x: Any, argument: str) -> NDArray[Any]:
    """NumPy would convert the items by its own rules, dropping masks and computing what is lazy."""
    if {_plain, _sequence}.issuperset(map(reader_for, set(map(type, x)))):
        return np.asarray(x)
    return np.asarray([reader_for(type(item))(item, argument) for item in x])


def _refuse_dask_array(x: Any, argument: str) -> NDArray[Any]:
    raise TypeError(
        f"{argument} is a Dask array, which only reduce, reduce_window, rolling and scan take, as x; "
        f"pass {argument}.compute(), or use map_blocks"
    )


def _maybe_lazy(x: Any, argument: str) -> NDArray[Any]:
    if x.__dask_graph__() is not None:
        raise TypeError(f"{argument} is a lazy {type(x).__name__}; pass the Dask array inside, or {argument}.compute()")
    return np.asarray(x)


def _refuse_masked(x: Any, argument: str) -> NDArray[Any]:
    raise TypeError(f"{argument} is a masked array; pass {argument}.filled(np.nan) with skipna=True, or .compressed()")


@lru_cache
def _tensor_bits(dtype: Any) -> tuple[Any, np.dtype[Any]] | None:
    """For a type that PyTorch will not hand to NumPy: its integer of that width, and the NumPy type."""
    name = str(dtype).removeprefix("torch.")
    if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        element = element_of(name)
        return getattr(sys.modules["torch"], element.signed.name), element.dtype
    return None


def _tensor(x: Any, argument: str) -> NDArray[Any]:
    try:
        x, bits = x.detach() if x.requires_grad else x, _tensor_bits(x.dtype)
        array: NDArray[Any] = x.view(bits[0]).numpy().view(bits[1]) if bits else x.numpy()
    except (TypeError, RuntimeError) as error:
        if not x.is_cpu:
            where = f"on the device {x.device}, not in CPU memory"
            raise TypeError(f"{argument} is a tensor {where}; pass {argument}.cpu()") from None
        if x.is_neg():
            return _tensor(x.resolve_neg(), argument)
        raise TypeError(f"{argument} is a {x.layout} {x.dtype} tensor that NumPy cannot view: {error!s:.200}") from None
    return array


@lru_cache
def _other_platforms(sharding: Any) -> str:
    return ", ".join({device.platform for device in sharding.device_set} - {"cpu"})


def _jax(x: Any, argument: str) -> NDArray[Any]:
    if elsewhere := _other_platforms(x.sharding):
        raise TypeError(f"{argument} is a JAX array on {elsewhere}, not in CPU memory; pass jax.device_get({argument})")
    # np.asarray tries the buffer protocol first, which is quick for NumPy's own types and fails slowly for others.
    array: NDArray[Any] = np.asarray(x) if x.dtype.isbuiltin == 1 else x.__array__()
    return array


def _refuse_tracer(x: Any, argument: str) -> NDArray[Any]:
    raise TypeError(f"{argument} is a JAX tracer, which has no values; call this outside jit, or by jax.pure_callback")


def _nulls_refused(argument: str, dtype: Any) -> ValueError:
    return ValueError(f"{argument} has nulls, and its type {dtype} has no NaN; fill or drop them, or cast it to float")


def _arrow(x: Any, argument: str) -> NDArray[Any]:
    types = sys.modules["pyarrow"].types
    if x.null_count and not (types.is_floating(x.type) or types.is_timestamp(x.type) or types.is_date(x.type)):
        raise _nulls_refused(argument, x.type)
    array: NDArray[Any] = x.to_numpy(False)  # a view where there can be one
    return array


def _arrow_chunks(x: Any, argument: str) -> NDArray[Any]:
    return _arrow(x.chunk(0) if x.num_chunks == 1 else x, argument)


def _polars(x: Any, argument: str) -> NDArray[Any]:
    array: NDArray[Any] = x.to_numpy()
    # Polars turns integers into floats, and bools into objects, to make room for nulls or for 128 bits.
    if array.dtype.kind in "fO" and not (dtype := x.dtype).is_float():
        while hasattr(dtype, "inner"):  # rows of a fixed length
            dtype = dtype.inner
        if not dtype.is_float():
            if x.null_count():
                raise _nulls_refused(argument, x.dtype)
            raise TypeError(f"{argument} has the type {x.dtype}, which NumPy cannot hold exactly; cast it first")
    return array


def _pandas(x: Any, argument: str) -> NDArray[Any]:
    values = x.values if isinstance(x.dtype, np.dtype) else x.array
    return values if type(values) is np.ndarray else reader_for(type(values))(values, argument)


def _pandas_extension(x: Any, argument: str) -> NDArray[Any]:
    if x.dtype.kind == "f" and hasattr(x.dtype, "numpy_dtype"):
        return np.asarray(x.to_numpy(x.dtype.numpy_dtype, na_value=np.nan))
    if x.dtype.kind not in "fMm" and x.isna().any():
        raise _nulls_refused(argument, x.dtype)
    return np.asarray(x.tz_convert(None) if getattr(x, "tz", None) else x)  # in UTC, as Polars and Arrow give them


def _pandas_arrow(x: Any, argument: str) -> NDArray[Any]:
    return _arrow_chunks(x.__arrow_array__(), argument)


def _frame(columns_of: Callable[[Any], Any]) -> Reader:
    """Frames convert themselves with no regard for nulls, so each column is checked."""

    def read(x: Any, argument: str) -> NDArray[Any]:
        columns = [reader_for(type(column))(column, f"a column of {argument}") for column in columns_of(x)]
        return np.stack(columns).T if columns else np.empty((len(x), 0))

    return read


def _pandas_frame(x: Any, argument: str) -> NDArray[Any]:
    if all(isinstance(dtype, np.dtype) for dtype in x.dtypes):
        return np.asarray(x)
    return _frame(lambda frame: [column for _, column in frame.items()])(x, argument)


_READERS: dict[tuple[str, str], Reader] = {  # by (package, class)
    ("builtins", "bytes"): lambda x, _: np.frombuffer(x, np.uint8),
    ("builtins", "list"): _sequence,
    ("builtins", "tuple"): _sequence,
    ("dask", "Array"): _refuse_dask_array,
    ("jax", "Tracer"): _refuse_tracer,
    ("jaxlib", "ArrayImpl"): _jax,
    ("numpy", "MaskedArray"): _refuse_masked,
    ("pandas", "ArrowExtensionArray"): _pandas_arrow,
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "ExtensionArray"): _pandas_extension,
    ("pandas", "Index"): _pandas,
    ("pandas", "Series"): _pandas,
    ("polars", "DataFrame"): _frame(lambda frame: frame.get_columns()),
    ("polars", "Series"): _polars,
    ("pyarrow", "Array"): _arrow,
    ("pyarrow", "ChunkedArray"): _arrow_chunks,
    ("pyarrow", "RecordBatch"): _frame(lambda frame: frame.columns),
    ("pyarrow", "Table"): _frame(lambda frame: frame.columns),
    ("torch", "Tensor"): _tensor,
}


def _reader_for(kind: type) -> Reader:
    """What turns an object of this class into a plain ndarray, without a copy where there is a way."""
    for base in kind.__mro__:
        if reader := _READERS.get((base.__module__.partition(".")[0], base.__name__)):
            return reader
    return _maybe_lazy if hasattr(kind, "__dask_graph__") else _plain


reader_for: Callable[[type], Reader] = lru_cache(_reader_for)


def shared_memory_of(x: Any, argument: str) -> NDArray[Any]:
    """A plain ndarray over the very memory of `x`, which is about to be written to. It may be read-only."""
    reader = reader_for(type(x))
    if reader is _tensor:
        if x.requires_grad:
            raise ValueError(f"{argument} requires grad, and autograd would miss the write; pass {argument}.detach()")
        if x.is_neg():
            raise ValueError(f"{argument} is a negated view of a tensor; pass {argument}.resolve_neg()")
        array = _tensor(x, argument)
        sys.modules["torch"].autograd.graph.increment_version(x)  # so that a backward pass that saved it fails loudly
        return array
    if isinstance(x, np.ndarray):
        return reader(x, argument)
    try:
        return np.asarray(memoryview(x))
    except (TypeError, ValueError, BufferError):
        raise TypeError(
            f"{argument} must be a NumPy array, a CPU tensor or a buffer that can be written to, not {type(x).__name__}"
        ) from None
