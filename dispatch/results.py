"""Where a kernel writes: a new array, or the caller's `out` if that is safe."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.arrays import Array


def takes_results(out: Array, dtype: np.dtype[Any], inputs: Sequence[Array]) -> bool:
    """Whether a kernel can write C-ordered results of `dtype` straight into `out`."""
    return out.dtype == dtype and out.flags.c_contiguous and not any(np.may_share_memory(out, each) for each in inputs)


def destination(out: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: Sequence[Array]) -> Array:
    """A C-ordered, native array for the kernel to fill. It is `out`, once checked, unless that needs a copy."""
    return out if out is not None and takes_results(out, dtype, inputs) else np.empty(shape, dtype)


def deliver(filled: Array, out: Array | None) -> None:
    """Finish what `destination` began: copy into `out` unless the kernel wrote there itself."""
    if out is not None and out is not filled:
        np.copyto(out, filled, casting="unsafe")
