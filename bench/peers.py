"""Hand NumPy arrays to other libraries in the form, and with the settings, that suit them best."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.inputs import MB, NARROW
from bench.model import Call, Unsupported


def require(condition: object, reason: str = "no such call") -> None:
    if not condition:
        raise Unsupported(reason)


def is_narrow(x: np.ndarray) -> bool:
    return x.dtype.name in NARROW


def is_float(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" or is_narrow(x)


def wide_type(x: np.ndarray) -> type:
    """The type in which to compute a reference for `x`."""
    return np.longdouble if x.dtype.itemsize == 8 else np.float64


def widen(x: np.ndarray) -> np.ndarray:
    return x.astype(wide_type(x))


def to_torch(x: np.ndarray) -> Any:
    """A tensor with the strides of `x`, in PyTorch's own aligned memory if `x` is dense."""
    import torch

    require(x.dtype.isnative and min(x.strides, default=0) >= 0, "layout")
    tensor = torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))
    return tensor.clone() if x.flags.forc else tensor


def torch_threads(call: Call, nbytes: int) -> Iterator[Call]:
    """Yield `call` on all threads and, for inputs small enough that it might be faster so, on one."""
    import torch

    yield call
    if 32_768 < nbytes <= 2 * MB:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield call
        finally:
            torch.set_num_threads(threads)


def jax_call(function: Callable[..., Any], *arrays: np.ndarray) -> Call:
    """Compile `function` and return a call that waits for its result on copies of `arrays` that JAX owns."""
    import jax

    operands = [to_jax(x) for x in arrays]
    compiled = jax.jit(function)
    if isinstance(jax.eval_shape(compiled, *operands), tuple | list):
        return lambda: jax.block_until_ready(compiled(*operands))
    return lambda: compiled(*operands).block_until_ready()


def to_jax(x: np.ndarray) -> Any:
    import jax

    # Converting any other layout would do the hard part of the work outside the timing.
    require(x.flags.c_contiguous and x.dtype.isnative, "layout")
    jax.config.update("jax_enable_x64", True)
    return jax.device_put(x).block_until_ready()


def to_polars(x: np.ndarray) -> Any:
    import polars

    require(x.ndim == 1 and x.flags.c_contiguous and x.dtype.isnative, "layout")
    require(x.dtype.name not in NARROW[1:], "type")
    return polars.Series(x)


def for_numba(x: np.ndarray) -> np.ndarray:
    require(x.dtype.isnative and not is_narrow(x), "type")
    return x
