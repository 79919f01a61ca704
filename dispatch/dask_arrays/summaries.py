"""How a block is summarised for each operator, so that summaries merge into what the whole array would give."""

from dataclasses import dataclass, replace
from functools import reduce as fold
from typing import Any

import numpy as np

from dispatch.arrays import Array, scalar_of
from dispatch.operands import scalars_of
from dispatch.operators import Operator
from dispatch.reduction import reduce
from kernels.elements import element_of

Parts = tuple[Array, ...]  # of one shape: a block's, with the reduced axes kept at length 1


def as_tuple(results: Any) -> tuple[Any, ...]:
    """One result or several."""
    return results if isinstance(results, tuple) else (results,)


def computed(array: Array) -> Array:
    """Narrow floats as float32."""
    return array.astype(element_of(array.dtype).computed.dtype, copy=False)


def _chosen(mask: Array, where_true: Parts, otherwise: Parts) -> Parts:
    return tuple(np.where(mask, *pair) for pair in zip(where_true, otherwise, strict=True))


@dataclass(frozen=True)
class Summary:
    """For operators that can take their own results as elements: the extremes, `first` and `last`."""

    op: Any
    axes: tuple[int, ...]
    skipna: bool
    initial: Any = None
    transform: Any = None
    ddof: float = 0
    wide: Any = None  # float64, if `dtype=` has the elements converted to it on the way in

    def over(self, block: Any, op: Any, **options: Any) -> Any:
        """An ordinary reduction of a block."""
        axis = self.axes[0] if len(self.axes) == 1 else None if len(self.axes) == as_tuple(block)[0].ndim else self.axes
        return reduce(block, op, axis, keepdims=True, skipna=self.skipna, transform=self.transform, **options)

    def of(self, block: Any) -> Parts:
        """The summary of a block that has elements."""
        return as_tuple(self.over(block, self.op))

    def merge(self, left: Parts, right: Parts) -> Parts:
        """The summary of `left`'s elements followed by `right`'s."""
        ops = ("min", "max") if self.op == "minmax" else (self.op,)
        return tuple(
            reduce(np.stack(pair), op, 0, skipna=self.skipna) for op, *pair in zip(ops, left, right, strict=True)
        )

    def finish(self, parts: Parts) -> Parts:
        """The results, perhaps in a wider type than the caller's."""
        if self.initial is None:
            return parts
        initial = scalar_of(self.initial, element_of(parts[0].dtype), "initial")
        return self.merge((np.broadcast_to(initial, parts[0].shape),), parts)


class _Sum(Summary):
    """For `count` too."""

    def of(self, block: Array) -> Parts:
        total = self.over(block, self.op, dtype=self.wide)
        return (total.astype(np.float64) if total.dtype.kind == "f" else total,)

    def merge(self, left: Parts, right: Parts) -> Parts:
        return tuple(map(np.add, left, right))

    def finish(self, parts: Parts) -> Parts:
        return parts if self.initial is None else self.merge(parts, (np.array(self.initial, parts[0].dtype),))


class _Mean(_Sum):
    def count(self, block: Array, like: Array) -> Array:
        return self.over(block, "count") if self.skipna else np.full(like.shape, block.size // like.size)

    def of(self, block: Array) -> Parts:
        mean = self.over(block, "mean", dtype=self.wide).astype(np.float64)
        count = self.count(block, mean)
        return count, np.where(count, mean * count, 0)

    def finish(self, parts: Parts) -> Parts:
        return (parts[1] / parts[0],)


class _Variance(_Mean):
    """(count, mean, sum of squared deviations), merged by Chan's formula."""

    def of(self, block: Array) -> Parts:
        variance, mean = (self.over(block, op, dtype=self.wide).astype(np.float64) for op in ("var", "mean"))
        if not variance.all():  # a rounded mean would differ between constant blocks of different lengths
            mean = np.where(variance == 0, self.over(block, "max").astype(np.float64), mean)
        count = self.count(block, mean)
        return count, mean, variance * count

    def merge(self, left: Parts, right: Parts) -> Parts:
        count, gap = left[0] + right[0], right[1] - left[1]
        shift = gap * (right[0] / count)
        merged = (count, left[1] + shift, left[2] + right[2] + gap * shift * left[0])
        return _chosen(left[0] == 0, right, _chosen(right[0] == 0, left, merged))

    def finish(self, parts: Parts) -> Parts:
        variance = parts[2] / np.maximum(parts[0] - self.ddof, 0)
        return (np.sqrt(variance) if self.op == "std" else variance,)


class _IntegerProduct(Summary):
    def merge(self, left: Parts, right: Parts) -> Parts:
        return (left[0] * right[0],)


class _FloatProduct(Summary):
    """(mantissa, exponent). A block's product is the ratio of two running ones, so it needs twice their range."""

    def of(self, block: Array) -> Parts:
        product = self.over(block, "prod", dtype=np.float64)
        shifts = np.select([np.isinf(product), abs(product) < np.finfo(np.float64).tiny], [-1074, 1023])
        for shift in np.unique(shifts[shifts != 0]).tolist():
            product = np.where(shifts == shift, self.over(block, "prod", dtype=np.float64, initial=2.0**shift), product)
        mantissa, exponent = np.frexp(product)
        return mantissa, exponent - shifts

    def merge(self, left: Parts, right: Parts) -> Parts:
        mantissa, exponent = np.frexp(left[0] * right[0])
        return mantissa, left[1] + right[1] + exponent

    def finish(self, parts: Parts) -> Parts:
        mantissa, exponent = parts if self.initial is None else self.merge(parts, np.frexp(float(self.initial)))
        return (np.ldexp(mantissa, exponent.clip(-4096, 4096).astype(np.intc)),)


class Position(Summary):
    """(best value, its index). Blocks of an N-d array do not merge in index order, so ties compare the indices."""

    def of(self, block: Array) -> Parts:
        best = computed(self.over(block, self.op.removeprefix("arg")))
        if self.skipna and np.isnan(best).any():  # another block may yet have a value for these results
            values = reduce(block[..., None], "first", -1, transform=self.transform)
            return best, replace(self, transform=None).over(np.where(np.isnan(best), 0, computed(values)), self.op)
        return best, self.over(block, self.op)

    def placed(self, parts: Parts, bounds: list[tuple[int, int]], shape: tuple[int, ...]) -> Parts:
        """`parts` with indices that count in the whole array, for the block between `bounds`."""
        within = np.unravel_index(parts[1], [bounds[axis][1] - bounds[axis][0] for axis in self.axes])
        indices = tuple(index + bounds[axis][0] for index, axis in zip(within, self.axes, strict=True))
        return parts[0], np.asarray(np.ravel_multi_index(indices, [shape[axis] for axis in self.axes]))

    def merge(self, left: Parts, right: Parts) -> Parts:
        in_order = left[1] < right[1]
        earlier, later = _chosen(in_order, left, right), _chosen(in_order, right, left)
        beats = later[0] > earlier[0] if self.op == "argmax" else later[0] < earlier[0]
        earlier_nan, later_nan = np.isnan(earlier[0]), np.isnan(later[0])
        beats |= earlier_nan & ~later_nan if self.skipna else later_nan & ~earlier_nan
        return _chosen(beats, later, earlier)

    def finish(self, parts: Parts) -> Parts:
        if self.skipna and np.isnan(parts[0]).any():
            raise ValueError(f"op={self.op!r} with skipna=True found only NaN in x")
        return parts[1:]


@dataclass(frozen=True)
class Custom(Summary):
    """(*values, whether there are any). A NaN that the function made is a value, even with `skipna`."""

    takes_tuples: bool = False

    @property
    def bare(self) -> Operator:
        """The operator without its identity, which must enter a result once at most."""
        return replace(self.op, identity=None)

    @staticmethod
    def is_present(arrays: Parts) -> Array:
        """Which elements `skipna` keeps."""
        return ~fold(np.logical_or, map(np.isnan, arrays))

    def of(self, block: Any) -> Parts:
        widened = tuple(map(computed, block)) if isinstance(block, tuple) else computed(block)
        values = as_tuple(self.over(widened, self.bare))
        if not self.skipna:
            return *values, np.ones(values[0].shape, bool)
        if isinstance(block, tuple):
            return *values, np.asarray(self.is_present(block).any(self.axes, keepdims=True))
        return *values, self.over(block, "count") > 0

    def merge(self, left: Parts, right: Parts) -> Parts:
        both, sides = left[-1] & right[-1], list(zip(left[:-1], right[:-1], strict=True))
        merged = [np.where(left[-1], *pair) for pair in sides]
        pairs = tuple(np.stack([np.broadcast_to(side, both.shape)[both] for side in pair]) for pair in sides)
        answers = as_tuple(reduce(pairs if self.takes_tuples else pairs[0], self.bare, 0))
        for array, answer in zip(merged, answers, strict=True):
            array[both] = answer
        return *merged, left[-1] | right[-1]

    def finish(self, parts: Parts) -> Parts:
        seed = self.op.identity if self.initial is None and self.skipna else self.initial
        if seed is None:
            return parts[:-1]
        elements = tuple(element_of(part.dtype) for part in parts[:-1])
        seeds = scalars_of(seed, elements if self.takes_tuples else elements[0], "initial")
        return self.merge((*seeds, np.array(True)), parts)[:-1]


_SUMMARIES = {
    **dict.fromkeys(("sum", "count"), _Sum),
    **dict.fromkeys(("var", "std"), _Variance),
    **dict.fromkeys(("argmin", "argmax"), Position),
    **dict.fromkeys(("min", "max", "minmax", "absmax", "first", "last"), Summary),
    "mean": _Mean,
    "prod": _FloatProduct,
}


def summary_for(op: str | Operator, natural: Any, wanted: Any, axes: tuple[int, ...], **options: Any) -> Summary:
    """The summary for `op`, given empty results of the call without its `dtype=` and with it."""
    if isinstance(op, Operator):
        return Custom(op, axes, takes_tuples=isinstance(natural, tuple), **options)
    if op not in _SUMMARIES:
        raise ValueError(f"op={op!r} has no way to merge the chunks of a Dask array; pass x.compute()")
    before, after = (element_of(as_tuple(results)[0].dtype) for results in (natural, wanted))
    kind = _IntegerProduct if op == "prod" and not after.is_float else _SUMMARIES[op]
    widens = kind is not Summary and after.is_float and (after.bits == 64 or not before.is_float)
    return kind(op, axes, wide=np.float64 if widens else None, **options)
