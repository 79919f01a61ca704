"""`block_reduce`."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from dispatch.arrays import Array, as_array, axes_of, whole_number
from dispatch.memos import remembered
from dispatch.operands import checked_ddof, scalars_of, typed
from dispatch.operators import Operator, OperatorLike, keeps_order, resolve
from dispatch.outputs import Outputs
from dispatch.reduction_plans import prepare
from dispatch.selection import current
from kernels.elements import element_of
from kernels.odometer import dense_steps, groups_of
from kernels.operators import OPERATORS

_NAMES = tuple(name for name in OPERATORS if not keeps_order(name))


class _Stretch(NamedTuple):
    """Tiles of one size along one axis."""

    first: int  # the first one's number
    start: int  # and where it starts in x
    tiles: int
    size: int


def _stretches(length: int, size: int) -> list[_Stretch]:
    whole, rest = divmod(length, size)
    return [
        each for each in (_Stretch(0, 0, whole, size), _Stretch(whole, whole * size, 1, rest)) if each.tiles * each.size
    ]


def _split(between: Iterable[int], within: Iterable[int]) -> tuple[int, ...]:
    """For each axis, its number between tiles and then its number within one."""
    return tuple(itertools.chain.from_iterable(zip(between, within, strict=True)))


def _sizes(block: Any, axes: tuple[int, ...], ndim: int) -> list[int]:
    """A tile's size along each axis of x."""
    given = block if isinstance(block, tuple | list) else (block,) * len(axes)
    if len(given) != len(axes):
        raise ValueError(f"block={block!r} must have one size for each of the {len(axes)} axes")
    size_of = {axis: whole_number(size, "block", 1) for axis, size in zip(axes, given, strict=True)}
    return [size_of.get(axis, 1) for axis in range(ndim)]


@remembered
def block_reduce(
    x: Any,
    op: OperatorLike,
    block: int | tuple[int, ...],
    *,
    axis: int | tuple[int, ...] | None = None,
    skipna: bool = False,
    ddof: float = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Reduce tiles that start at 0 and do not overlap. A last, partial tile is reduced over the elements that it has.

    `block` is one size, or one for each axis in `axis` (by default, all). `op` is any of `reduce` but argmin, argmax,
    first and last.

    >>> import numpy as np, dispatch
    >>> dispatch.block_reduce(np.array([[1, -9, 3, 4, 5]], np.float32), "absmax", 2, axis=1)
    array([[9., 4., 5.]], dtype=float32)
    """
    resolved, x, skipna = resolve(op, _NAMES), as_array(x), bool(skipna)
    axes, ddof = axes_of(axis, x.ndim), checked_ddof(ddof, resolved)
    sizes, wanted = _sizes(block, axes, x.ndim), None if dtype is None else element_of(dtype, "dtype")
    if keeps_order(resolved) and len(axes) != 1:
        raise TypeError(f"axis={axis!r} must be one axis for op={op!r}, which depends on the elements' order")
    reducer, results, _ = typed(resolved, element_of(x.dtype), None, skipna, wanted)
    identity = op.identity if skipna and isinstance(op, Operator) else None
    seeds = () if identity is None else scalars_of(identity, reducer.result, "identity")

    outputs = Outputs(tuple(map(groups_of, x.shape, sizes)), x.strides, results)
    steps = _split(dense_steps(list(outputs.shape), list(x.strides)), [0] * x.ndim)

    # Each region, whose tiles have one size, is a reduction of x with every axis split in two.
    regions: list[tuple[Any, Any, Callable[..., int]]] = []
    for region in itertools.product(*map(_stretches, x.shape, sizes)):
        tiled = _split([each.tiles for each in region], [each.size for each in region])
        strides = _split([each.size * stride for each, stride in zip(region, x.strides, strict=True)], x.strides)
        layout = (x.dtype, tiled, (strides,), tuple(range(1, len(tiled), 2)))
        run = prepare(current(), resolved, *layout, skipna=skipna, dtype=wanted, seeded=bool(seeds), steps=steps).run
        source, place = [slice(each.start, None) for each in region], [slice(each.first, None) for each in region]
        regions.append((tuple(source), tuple(place), partial(run, ddof)))
    if len(regions) == 1:
        return outputs.filled_by(regions[0][2], (x,), out, *seeds)

    def fill(x: Array, *results: Array) -> None:
        for source, place, run in regions:
            run(x[source], *[result[place] for result in results], *seeds)

    return outputs.filled_by(fill, (x,), out)
