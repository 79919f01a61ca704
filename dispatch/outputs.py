"""A call's results: dense arrays with their axes in the order of the input's memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dispatch.arrays import Array
from dispatch.operands import checked_outs
from kernels.odometer import dense_steps, memory_order
from kernels.vector import leaves


def _takes_results(out: Array, dtype: np.dtype[Any], inputs: Sequence[Array]) -> bool:
    """Whether a kernel can write C-ordered results of `dtype` straight into `out`."""
    return out.dtype == dtype and out.flags.c_contiguous and not any(np.may_share_memory(out, each) for each in inputs)


class Outputs:
    """Arrays of `shape` for `results`, an Element or a tuple of them, laid out like an input with these `strides`."""

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], results: Any) -> None:
        self.shape, self._order = shape, memory_order(list(strides))
        self._results, self._several = leaves(results), isinstance(results, tuple)
        longer = [axis for axis in self._order if shape[axis] > 1]
        steps, in_c_order = dense_steps(list(shape), list(strides)), longer == sorted(longer)
        self.layouts = [(result.dtype, shape, tuple(step * result.size for step in steps)) for result in self._results]
        shaped: Any = np.ndarray  # given no buffer, it allocates
        self.makers: list[Callable[[], Array]] = [
            partial(np.empty, shape, dtype)
            if in_c_order or 0 in shape
            else partial(shaped, shape, dtype, None, 0, gaps)
            for dtype, _, gaps in self.layouts
        ]

    def open(self, out: Any, inputs: Sequence[Array]) -> list[Array]:
        """The arrays for a kernel to fill: those of `out`, once it is checked, unless they need a copy."""
        if out is None:
            return [make() for make in self.makers]
        return [
            array if _takes_results(array.transpose(self._order), result.dtype, inputs) else make()
            for array, result, make in zip(self._checked(out), self._results, self.makers, strict=True)
        ]

    def close(self, filled: list[Array], out: Any) -> Any:
        """The call's result."""
        if out is None:
            return tuple(filled) if self._several else filled[0]
        for array, own in zip(self._checked(out), filled, strict=True):
            if not np.may_share_memory(array, own):
                np.copyto(array, own, casting="unsafe")
        return out

    def _checked(self, out: Any) -> list[Any]:
        return checked_outs(out, self.shape, self._results, several=self._several)
