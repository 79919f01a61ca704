"""Pooling and filtering over N-d windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, DTypeLike

from dispatch.arrays import Array, access_of, as_array, result_element, scalar_of
from dispatch.foreign import is_dask
from dispatch.memos import remembered, repeatable
from dispatch.operators import OperatorLike, resolve
from dispatch.outputs import Outputs
from dispatch.reduction import reduce
from dispatch.selection import current
from dispatch.sliding import Run, are_huge, for_shorter_series, nothing, runner
from dispatch.sweeps import checked_sweeps
from kernels.elements import FLOAT64, Element, element_of
from kernels.jit.routine import Routine
from kernels.odometer import memory_order
from kernels.targets import Target
from kernels.window.bands import Bands
from kernels.window.folds import Fold, fold_for, hasty_form
from kernels.window.kernel import emit_window
from kernels.window.program import MODES, Sweep
from kernels.window.stencil import emit_stencil
from kernels.window.tiling import Layout, merge_axes

Sizes = int | Sequence[int]
Padding = int | Literal["valid", "same"] | Sequence[int | Sequence[int]]

_OPS = ("max", "min", "absmax", "sum", "mean")
# Windows that need a tile this large, and cover x no more than this often, are reduced one by one where they lie.
_LARGE_TILE, _FEW_READS = 1 << 20, 8
_MOST_LANES = 128  # with more results than this, a series takes the same kernel at any length
_MOST_DIMENSIONS = 64  # NumPy's limit
_WARY_CALLS = 16  # after a NaN or -0.0 has spoilt a hasty run, this many go straight to the exact kernel
# Scratch memory grows with a window's extent, padding included. It may reach the larger of these for each thread.
_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT = 1 << 30, 256


@remembered
def reduce_window(
    x: ArrayLike,
    op: OperatorLike,
    window: Sizes,
    strides: Sizes = 1,
    padding: Padding = 0,
    *,
    axis: Sizes | None = None,
    dilation: Sizes = 1,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    fill: float | None = None,
    count_include_pad: bool = True,
    skipna: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """The `max`, `min`, `absmax`, `sum` or `mean` of each window: pooling, or a min, max or box filter.

    `window`, `strides` and `dilation` are an int, or one for each axis in `axis` (by default, all). `padding` is an
    int, an int or a (before, after) pair for each of those axes, "valid" for none, or "same" for ceil(n / stride)
    results, with the odd cell after.

    With `mode="constant"`, padding is `fill`: by default the lowest value for `max`, the highest for `min`, and 0 for
    the others. The other modes pad as `np.pad` does, so SciPy's "reflect" is "symmetric" here. `mean` divides by the
    window's volume, less the NaNs that `skipna` leaves out and, with `count_include_pad=False`, constant padding.

    >>> import numpy as np, dispatch
    >>> dispatch.reduce_window(np.arange(16).reshape(4, 4), "max", 2, strides=2)
    array([[ 5,  7],
           [13, 15]])
    >>> dispatch.reduce_window([3.0, 0.0, 6.0, 3.0], "mean", 3, padding="same", mode="edge")
    array([2., 3., 3., 4.])
    """
    sizes = (window, strides, padding, axis, dilation)
    options: Any = {"fill": fill, "count_include_pad": count_include_pad, "skipna": skipna, "dtype": dtype}
    if type(x) is not np.ndarray:
        if not is_dask(x):  # as an ndarray, it may be remembered
            return reduce_window(
                as_array(x), op, *sizes[:3], axis=axis, dilation=dilation, mode=mode, **options, out=out
            )
        from dispatch.dask_arrays.overlaps import lazy_reduce_window

        return lazy_reduce_window(
            x, op, lambda shape: checked_sweeps(shape, shape, mode, *sizes), out, mode=mode, **options
        )
    element, name = element_of(x.dtype), str(resolve(op, _OPS, functions=False))
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode={mode!r} is not one of {', '.join(MODES)}")
    if fill is not None and mode != "constant":
        raise ValueError(f'fill={fill!r} goes with mode="constant", not mode={mode!r}')
    filler = _default_fill(name, element) if fill is None else scalar_of(fill, element, "fill")
    sweeps = checked_sweeps(x.shape, x.strides, mode, *sizes)
    skip_padding = not count_include_pad and mode == "constant" and any(sweep.padding for sweep in sweeps)
    volume = math.prod([sweep.window for sweep in sweeps])
    wanted = None if dtype is None else element_of(dtype, "dtype")
    fold = fold_for(name, element, volume, wanted, skip_nan=bool(skipna), skip_padding=skip_padding)
    if mode != "constant" and all(
        sweep.only_repeats(mode) if fold.overlaps and not skipna else not sweep.padding for sweep in sweeps
    ):
        mode = "constant"  # the default fill gives the same results, and is cheaper
    whole = tuple([axis for axis, sweep in enumerate(sweeps) if not sweep.is_plain])
    if whole and all(sweeps[axis].is_whole for axis in whole):  # global pooling
        pooled = partial(reduce, op=name, axis=whole, keepdims=True, skipna=skipna, dtype=dtype)
        return repeatable(pooled, x) if out is None else pooled(x, out=out)

    shape, result = tuple([sweep.outputs for sweep in sweeps]), result_element(fold.result, dtype)
    try:
        np.empty(shape, result.dtype)  # untouched, so this costs nothing
    except (MemoryError, ValueError):
        raise ValueError(f"x and padding={padding!r} give a result of shape {shape}, too large to allocate") from None
    outputs = Outputs(shape, x.strides, result)
    if 0 in shape:
        return outputs.filled_by(nothing, (x,), out)
    needed: Sequence[Sweep] = sweeps
    firsts, settings = (0,), current()
    if mode == "constant" and (skip_padding if name == "mean" else fill is None and not skipna):  # padding is idle
        needed = [sweep.trimmed() for sweep in sweeps]
    if mode == "constant" and needed:
        firsts, needed = zip(*[sweep.thinned() for sweep in needed], strict=True)
    ordered = tuple([needed[axis] for axis in memory_order(list(x.strides))])
    layout, routine, hasty = _plan(settings.target, x.dtype, ordered, mode, fold, result)
    are_few = math.prod(shape) * volume <= _FEW_READS * x.size and 2 * x.ndim <= _MOST_DIMENSIONS
    if layout.scratch_bytes > _LARGE_TILE and are_few and not any(sweep.padding for sweep in sweeps):
        inner = tuple(range(x.ndim, 2 * x.ndim))
        return reduce(_each_window(x, sweeps), name, inner, skipna=skipna, dtype=dtype, out=out)
    separates = fill is None or name not in ("sum", "absmax")  # whether the second stage has the same padding
    if isinstance(layout, Layout) and layout.is_mostly_margin and separates and not (name == "mean" and skipna):
        options["fill"] = None if fill is None else filler.item()  # as x's type has rounded it
        return _in_two_stages(x, name, sweeps, out, mode=mode, **options)
    if layout.scratch_bytes > max(_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT * x.size):
        raise ValueError(
            f"window={window!r} with dilation={dilation!r} reaches so far into the padding"
            f" that it needs {layout.scratch_bytes >> 20} MB of working memory"
        )
    run_of = partial(runner, layout.tasks, layout.work_bytes, layout.scratch_bytes, settings.threads)
    run = _hastily(run_of(hasty), partial(run_of, routine)) if hasty and fill is None else run_of(routine)
    is_series = x.ndim == 1 and type(strides) is int and strides == 1 and out is None
    shortened = layout.shortener() if is_series and isinstance(layout, Layout) else None
    if shortened and len(x) >= (shortest := sweeps[0].span + _MOST_LANES):
        call = for_shorter_series(
            run, shortened, x.strides, range(shortest, len(x) + 1), shape[0], result.dtype, filler
        )
        return repeatable(call, x, any_layout=True)
    if any(firsts):
        run = partial(_from_cell, tuple([slice(first, None) for first in firsts]), run)
    return outputs.filled_by(run, (x,), out, 0, layout.program, filler)


def _each_window(x: Array, sweeps: list[Sweep]) -> Array:
    """A view with the result's axes, and then a window's."""
    outer = [(sweep.outputs, sweep.stride * sweep.x_stride) for sweep in sweeps]
    inner = [(sweep.window, sweep.dilation * sweep.x_stride) for sweep in sweeps]
    shape, strides = zip(*outer, *inner, strict=True)
    return as_strided(x, shape, strides, writeable=False)


def _from_cell(start: tuple[slice, ...], run: Run, x: Array, *others: Any) -> None:
    run(x[start], *others)


def _hastily(hasty: Run, exact: Callable[[], Run]) -> Run:
    """Run `hasty`, and if it has doubts, what `exact` makes. Both give the same bits, so history may pick the first."""
    exact, wary = cache(exact), 0

    def run(*arguments: Any) -> None:
        nonlocal wary
        if wary > 0 or hasty(*arguments):
            wary = wary - 1 if wary > 0 else _WARY_CALLS
            exact()(*arguments)

    return run


def _in_two_stages(x: Array, name: str, sweeps: list[Sweep], out: Any, **options: Any) -> Array:
    """Fold the outer half of the axes, and then the rest. A tile then needs margins on fewer sides."""
    axes = [axis for axis in memory_order(list(x.strides)) if not sweeps[axis].is_plain]

    def stage(array: Array, some: list[int], **changes: Any) -> Array:
        window, strides, padding, dilation = zip(*[sweeps[axis].as_arguments() for axis in some], strict=True)
        return reduce_window(array, name, window, strides, padding, axis=some, dilation=dilation, **options | changes)

    adds, wanted = name in ("sum", "mean"), None if options["dtype"] is None else element_of(options["dtype"])
    is_wide = adds and wanted and (wanted is FLOAT64 if element_of(x.dtype).is_float else wanted.is_float)
    half = stage(x, axes[: len(axes) // 2], dtype=np.float64 if is_wide else None)
    return stage(half, axes[len(axes) // 2 :], skipna=options["skipna"] and not adds, out=out)


@cache
def _default_fill(name: str, element: Element) -> Array:
    return scalar_of({"max": element.lowest, "min": element.highest}.get(name, 0), element, "fill")


@lru_cache(maxsize=256)
def _plan(
    target: Target, stored: np.dtype[Any], sweeps: tuple[Sweep, ...], mode: str, fold: Fold, result: Element
) -> tuple[Bands | Layout, Routine, Routine | None]:
    """How the call is cut up, its kernel, and any `Hasty` form of that."""
    merged, lanes = merge_axes(sweeps), target.vector_bits // (8 * fold.size)
    access = access_of(stored, merged[-1].x_stride)
    if bands := Bands.of(merged, mode, access.element, result, fold, lanes):
        hasty = hasty_form(fold, target)
        exact = Routine(emit_stencil, target, (fold, access, result, bands.shape))
        return bands, exact, replace(exact, options=(hasty, *exact.options[1:])) if hasty else None
    tiles = Layout(merged, fold, lanes, mode)
    return tiles, Routine(emit_window, target, (fold, access, result, are_huge(tiles.tasks, tiles.work_bytes))), None
