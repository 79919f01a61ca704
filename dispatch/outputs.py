"""A call's results: dense arrays with their axes in the order of the input's memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dispatch.arrays import Array, overlap
from dispatch.memos import repeatable
from dispatch.operands import checked_outs
from kernels.odometer import dense_steps, memory_order
from kernels.vector import leaves


def _takes_results(out: Array, dtype: np.dtype[Any], inputs: Sequence[Array]) -> bool:
    """Whether a kernel can write C-ordered results of `dtype` straight into `out`."""
    return out.dtype == dtype and out.flags.c_contiguous and not any(overlap(out, each) for each in inputs)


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

    def filled_by(self, run: Callable[..., Any], inputs: Sequence[Array], out: Any, *rest: Any) -> Any:
        """What a `remembered` call returns for the results that `run(*inputs, *results, *rest)` writes.

        Later calls get the same `rest`, so it holds no scratch memory and nothing that came from the caller's arrays.
        """
        if out is None and not self._several:
            new, shape = self.makers[0], self.shape

            def into_new(*inputs: Array) -> Any:
                run(*inputs, result := new(), *rest)
                return result if shape else result[()]

            def array_from_one(x: Array) -> Array:  # the common case, spared 100 ns of packing arguments
                run(x, result := new())
                return result

            return repeatable(array_from_one if shape and len(inputs) == 1 and not rest else into_new, *inputs)
        if out is None:
            return repeatable(partial(self._into_several, run, rest), *inputs)
        outs = checked_outs(out, self.shape, self._results, several=self._several)
        filled = [
            array if _takes_results(array.transpose(self._order), result.dtype, inputs) else make()
            for array, result, make in zip(outs, self._results, self.makers, strict=True)
        ]
        if filled[0] is out:
            return repeatable(lambda *arrays: (run(*arrays, *rest), arrays[-1])[1], *inputs, out)
        run(*inputs, *filled, *rest)
        for array, own in zip(outs, filled, strict=True):
            if array is not own:
                np.copyto(array, own, casting="unsafe")
        return out

    def _into_several(self, run: Callable[..., Any], rest: tuple[Any, ...], *inputs: Array) -> tuple[Any, ...]:
        run(*inputs, *(results := [make() for make in self.makers]), *rest)
        return tuple(results if self.shape else [result[()] for result in results])
