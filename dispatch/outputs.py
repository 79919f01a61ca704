"""A call's results: dense arrays with their axes in the order of the input's memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dispatch.arrays import Array
from dispatch.operands import checked_outs
from kernels.jit.memo import repeatable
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
        outs = self._checked(out)
        filled = self._in_place_of(outs, inputs)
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

    def _in_place_of(self, outs: list[Array], inputs: Sequence[Array]) -> list[Array]:
        """Each of `outs` that a kernel can write to, and new arrays for the rest."""
        return [
            array if _takes_results(array.transpose(self._order), result.dtype, inputs) else make()
            for array, result, make in zip(outs, self._results, self.makers, strict=True)
        ]

    def open(self, out: Any, inputs: Sequence[Array]) -> list[Array]:
        """The arrays for a kernel to fill: those of `out`, once it is checked, unless they need a copy."""
        if out is None:
            return [make() for make in self.makers]
        return self._in_place_of(self._checked(out), inputs)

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
