"""Pooling and filtering over N-d windows."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dispatch.arrays import Array, access_of, as_array, axes_of, result_element, scalar_of, whole_number
from dispatch.foreign import is_dask
from dispatch.operators import OperatorLike, resolve
from dispatch.reduction import reduce
from dispatch.selection import Settings, current
from dispatch.sliding import Plan, memory_order, plan_of
from dispatch.threads import job
from kernels.elements import element_of
from kernels.jit.routine import Routine
from kernels.window.bands import Bands
from kernels.window.folds import fold_for
from kernels.window.kernel import emit_window
from kernels.window.program import MODES, Sweep
from kernels.window.stencil import emit_stencil
from kernels.window.tiling import Layout, merge_axes

Sizes = int | Sequence[int]
Padding = int | Literal["valid", "same"] | Sequence[int | Sequence[int]]

_OPS = ("max", "min", "absmax", "sum", "mean")
_LONGEST = 1 << 62
# Scratch memory grows with a window's extent, padding included. It may reach the larger of these for each thread.
_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT = 1 << 30, 256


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
    if type(x) is not np.ndarray and is_dask(x):
        from dispatch.dask_arrays.overlaps import lazy_reduce_window

        geometry = [_frozen(each) for each in (window, strides, padding, axis, dilation)]
        values = {"mode": mode, "fill": fill, "count_include_pad": count_include_pad, "skipna": skipna, "dtype": dtype}
        return lazy_reduce_window(x, op, lambda shape: _sweeps(shape, shape, mode, *geometry), out, **values)
    x = as_array(x)
    layout = (current(), x.dtype, x.shape, x.strides)
    options: Any = (op, mode, fill, count_include_pad, skipna, dtype)
    sizes = (_frozen(window), _frozen(strides), _frozen(padding), _frozen(axis), _frozen(dilation))
    plan = None
    if fill is None or type(fill) is int or (isinstance(fill, float) and fill):  # -0.0 would be taken for 0.0
        try:  # noqa: SIM105, as suppress() is slow
            plan = _plan(*layout, *options, *sizes)
        except TypeError:  # an argument that cannot be hashed, or a bad one, which is then refused again
            pass
    return (plan or _plan.__wrapped__(*layout, *options, *sizes))(x, out)


def _frozen(sizes: Any) -> Any:
    """`sizes` as a key. A sequence becomes a tuple; or a list, which is no key, if it holds what only equals an int."""
    if type(sizes) is int or not isinstance(sizes, tuple | list | range | np.ndarray):
        return sizes
    if isinstance(sizes, np.ndarray):
        return _frozen(sizes.tolist())
    for size in sizes:
        if type(size) is not int:
            items = [_frozen(each) for each in sizes]
            return tuple(items) if all(type(each) in (int, tuple, np.intp) for each in items) else items
    return tuple(sizes)


def _each_axis(sizes: Any, count: int, argument: str) -> Sequence[Any]:
    if not isinstance(sizes, tuple | list):
        return [sizes] * count
    if len(sizes) != count:
        raise ValueError(f"{argument}={sizes!r} has {len(sizes)} entries for {count} axes; name those to use in `axis`")
    return sizes


def _margins(padding: Any, length: int, span: int, stride: int) -> Sequence[int]:
    if isinstance(padding, str):
        total = max(0, (length - 1) // stride * stride + span - length) if padding == "same" else 0
        return total // 2, total - total // 2
    if isinstance(padding, tuple | list) and len(padding) != 2:
        raise ValueError(f"padding has the entry {padding!r}, which is neither an int nor a (before, after) pair")
    return [whole_number(side, "padding") for side in _each_axis(padding, 2, "padding")]


def _sweeps(
    shape: Sequence[int],
    x_strides: Sequence[int],
    mode: str,
    window: Any,
    strides: Any,
    padding: Any,
    axis: Any,
    dilation: Any,
) -> list[Sweep]:
    """The checked geometry of each axis of x."""
    axes = axes_of(axis, len(shape))
    windows, steps, gaps = (
        [whole_number(size, argument, 1) for size in _each_axis(sizes, len(axes), argument)]
        for argument, sizes in (("window", window), ("strides", strides), ("dilation", dilation))
    )
    paddings = _each_axis(padding, len(axes), "padding")
    if any(isinstance(each, str) and each not in ("valid", "same") for each in paddings):
        raise ValueError(f'padding={padding!r} is not "valid", "same" or numbers')
    sweeps = [Sweep.plain(*each) for each in zip(shape, x_strides, strict=True)]
    for number, size, step, gap, pad in zip(axes, windows, steps, gaps, paddings, strict=True):
        length, span = shape[number], gap * (size - 1) + 1
        before, after = _margins(pad, length, span, step)
        padded = length + before + after
        if length == 0 and isinstance(pad, str) and pad == "same":
            continue  # no results, as on an axis without a window
        if span > padded:
            dilated = f" with dilation={dilation!r}" if gap > 1 else ""
            raise ValueError(
                f"window={window!r}{dilated} spans {span} cells of axis {number}, which has {padded} when padded"
            )
        if padded >= _LONGEST:
            raise ValueError(f"padding={padding!r} with window={window!r} makes axis {number} too long to index")
        if length == 0 and mode != "constant":
            raise ValueError(f"mode={mode!r} cannot extend axis {number}, which is empty")
        outputs = (padded - span) // step + 1
        sweeps[number] = Sweep(
            length, x_strides[number], size, step if outputs > 1 else 1, gap if size > 1 else 1, before, outputs
        )
    return sweeps


@lru_cache(maxsize=256, typed=True)
def _plan(
    settings: Settings,
    x_dtype: np.dtype[Any],
    x_shape: tuple[int, ...],
    x_strides: tuple[int, ...],
    op: Any,
    mode: Any,
    fill: Any,
    count_include_pad: Any,
    skipna: Any,
    dtype: Any,
    *sizes: Any,
) -> Plan:
    element, name = element_of(x_dtype), str(resolve(op, _OPS, functions=False))
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode={mode!r} is not one of {', '.join(MODES)}")
    if fill is None:
        fill = {"max": element.lowest, "min": element.highest}.get(name, 0)
    elif mode != "constant":
        raise ValueError(f'fill={fill!r} goes with mode="constant", not mode={mode!r}')
    filler, sweeps = scalar_of(fill, element, "fill"), _sweeps(x_shape, x_strides, mode, *sizes)
    skip_padding = not count_include_pad and mode == "constant" and any(sweep.padding for sweep in sweeps)
    volume = math.prod(sweep.window for sweep in sweeps)
    wanted = None if dtype is None else element_of(dtype, "dtype")
    fold = fold_for(name, element, volume, wanted, skip_nan=bool(skipna), skip_padding=skip_padding)
    if fold.overlaps and not skipna and all(sweep.only_repeats(mode) for sweep in sweeps):
        mode = "constant"  # the default fill gives the same extremes, and is cheaper
    shape, order = tuple(sweep.outputs for sweep in sweeps), memory_order(x_shape, x_strides)
    result, (window, _, padding, _, dilation) = result_element(fold.result, dtype), sizes
    whole = tuple(axis for axis, sweep in enumerate(sweeps) if not sweep.is_plain)
    if whole and all(sweeps[axis].is_whole for axis in whole):  # global pooling
        return lambda x, out: reduce(x, name, whole, keepdims=True, skipna=skipna, dtype=dtype, out=out)
    try:
        np.empty(shape, result.dtype)  # untouched, so this costs nothing
    except (MemoryError, ValueError):
        raise ValueError(f"x and padding={padding!r} give a result of shape {shape}, too large to allocate") from None
    if 0 in shape:
        return plan_of(None, (), 0, shape, order, result)

    ordered, lanes = merge_axes([sweeps[axis] for axis in order]), settings.target.vector_bits // (8 * fold.size)
    bands = Bands.of(ordered, mode, element, result, fold.planes, lanes)
    layout = bands or Layout(ordered, fold, lanes, mode)
    if layout.scratch_bytes > max(_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT * math.prod(x_shape)):
        raise ValueError(
            f"window={window!r} with dilation={dilation!r} reaches so far into the padding"
            f" that it needs {layout.scratch_bytes >> 20} MB of working memory"
        )
    access = access_of(x_dtype, ordered[-1].x_stride)
    if bands:
        routine = Routine(emit_stencil, settings.target, (fold, access, result, bands.shape))
    else:
        routine = Routine(emit_window, settings.target, (fold, access, result))
    tasks = job(routine, layout.tasks, layout.work_bytes, settings.threads)
    return plan_of(tasks, (layout.program(), filler), layout.scratch_bytes, shape, order, result)
