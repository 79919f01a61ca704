"""The ways in which a checked `reduce_window` call is carried out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dispatch.arrays import Array, access_of, result_element, scalar_of
from dispatch.memos import repeatable
from dispatch.outputs import Outputs
from dispatch.reduction import reduce
from dispatch.selection import Settings
from dispatch.sliding import Run, are_huge, for_shorter_series, nothing, runner
from kernels.elements import FLOAT64, Element, element_of
from kernels.jit.routine import Routine
from kernels.odometer import memory_order
from kernels.rolling.kernel import rolling_routine
from kernels.rolling.padded import Padded
from kernels.targets import Target
from kernels.window.bands import Bands
from kernels.window.folds import Fold, fold_for, hasty_form
from kernels.window.kernel import emit_window
from kernels.window.program import Sweep
from kernels.window.stencil import emit_stencil
from kernels.window.tiling import Layout, merge_axes

# Windows that need a tile this large, and cover x no more than this often, are reduced one by one where they lie.
_LARGE_TILE, _FEW_READS = 1 << 20, 8
_MOST_DIMENSIONS = 64  # NumPy's limit
_MOST_LANES = 128  # with more results than this, a series takes the same kernel at any length
_WARY_CALLS = 16  # after a NaN or -0.0 has spoilt a hasty run, this many go straight to the exact kernel
# Scratch memory grows with a window's extent, padding included. It may reach the larger of these for each thread.
_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT = 1 << 30, 256


class Request(NamedTuple):
    """A call's checked arguments."""

    op: str
    sweeps: list[Sweep]  # one for each axis of x
    mode: str
    fill: Array | None  # in x's type
    count_include_pad: bool
    skipna: bool
    wanted: Element | None
    given: dict[str, Any]  # the sizes as the caller spelt them

    @property
    def shape(self) -> tuple[int, ...]:
        """The result's."""
        return tuple([sweep.outputs for sweep in self.sweeps])

    @property
    def volume(self) -> int:
        """The cells in a window."""
        return math.prod([sweep.window for sweep in self.sweeps])

    @property
    def pads(self) -> bool:
        """Whether any window reaches into padding."""
        return any(sweep.padding for sweep in self.sweeps)

    @property
    def skips_padding(self) -> bool:
        """Whether a mean leaves padding out."""
        return not self.count_include_pad and self.mode == "constant" and self.pads

    @property
    def reduce_options(self) -> dict[str, Any]:
        """What `reduce` takes of them."""
        return {"op": self.op, "skipna": self.skipna, "dtype": None if self.wanted is None else self.wanted.dtype}


class _Plan(NamedTuple):
    layout: Bands | Padded | Layout
    routine: Routine
    hasty: Routine | None  # a `Hasty` form of it


def carry_out(request: Request, x: Array, out: Any, settings: Settings, reduce_window: Callable[..., Array]) -> Any:
    """What the `remembered` call returns. A call in two stages takes each through `reduce_window`."""
    element, windowed = element_of(x.dtype), [axis for axis, sweep in enumerate(request.sweeps) if not sweep.is_plain]
    if windowed and all(request.sweeps[axis].is_whole for axis in windowed):  # global pooling
        pooled: Callable[..., Any] = partial(reduce, axis=tuple(windowed), keepdims=True, **request.reduce_options)
        return repeatable(pooled, x) if out is None else pooled(x, out=out)

    skips = {"skip_nan": request.skipna, "skip_padding": request.skips_padding}
    fold = fold_for(request.op, element, request.volume, request.wanted, **skips)
    result = result_element(fold.result, request.reduce_options["dtype"])
    outputs = _outputs(request, x, result)
    if 0 in outputs.shape:
        return outputs.filled_by(nothing, (x,), out)
    request = _with_cheapest_mode(request, fold)
    firsts, needed = _cells_needed(request)
    ordered = tuple([needed[axis] for axis in memory_order(list(x.strides))])
    plan = _plan(settings.target, x.dtype, ordered, request.mode, fold, result)
    if plan.layout.scratch_bytes > _LARGE_TILE and _are_sparse(request, x):
        return _each_where_it_lies(request, x, out)
    if isinstance(plan.layout, Layout) and plan.layout.is_mostly_margin and _separates(request):
        return _in_two_stages(request, x, out, reduce_window)

    run, fill = (
        _run_of(plan, request, x, settings.threads),
        _default_fill(request.op, element) if request.fill is None else request.fill,
    )
    if out is None and isinstance(plan.layout, Layout) and (lengths := _lengths_served(request, x, plan.layout)):
        call = for_shorter_series(run, plan.layout.shortened, x.strides, lengths, outputs.shape[0], result.dtype, fill)
        return repeatable(call, x, any_layout=True)
    if any(firsts):
        run = partial(_from_cell, tuple([slice(first, None) for first in firsts]), run)
    return outputs.filled_by(run, (x,), out, 0, plan.layout.program, fill)


def _outputs(request: Request, x: Array, result: Element) -> Outputs:
    shape = request.shape
    try:
        np.empty(shape, result.dtype)  # untouched, so this costs nothing
    except (MemoryError, ValueError):
        padding = request.given["padding"]
        raise ValueError(f"x and padding={padding!r} give a result of shape {shape}, too large to allocate") from None
    return Outputs(shape, x.strides, result)


@cache
def _default_fill(op: str, element: Element) -> Array:
    return scalar_of({"max": element.lowest, "min": element.highest}.get(op, 0), element, "fill")


def _with_cheapest_mode(request: Request, fold: Fold) -> Request:
    """Constant padding is cheapest, and the default fill often gives the same results as another mode."""
    if request.mode == "constant":
        return request
    only_repeats = (
        fold.overlaps and not request.skipna and all(each.only_repeats(request.mode) for each in request.sweeps)
    )
    return request._replace(mode="constant") if only_repeats or not request.pads else request


def _cells_needed(request: Request) -> tuple[Sequence[int], Sequence[Sweep]]:
    """For each axis: the first cell that can change a result, and the sweep over such cells."""
    sweeps = request.sweeps
    if request.mode != "constant" or not sweeps:
        return (), sweeps
    if request.skips_padding if request.op == "mean" else request.fill is None and not request.skipna:
        sweeps = [sweep.trimmed() for sweep in sweeps]
    firsts, thinned = zip(*[sweep.thinned() for sweep in sweeps], strict=True)
    return firsts, thinned


def _from_cell(start: tuple[slice, ...], run: Run, x: Array, *others: Any) -> None:
    run(x[start], *others)


@lru_cache(maxsize=256)
def _plan(
    target: Target, stored: np.dtype[Any], sweeps: tuple[Sweep, ...], mode: str, fold: Fold, result: Element
) -> _Plan:
    merged, lanes = merge_axes(sweeps), target.vector_bits // (8 * fold.size)
    access = access_of(stored, merged[-1].x_stride)
    if bands := Bands.of(merged, mode, access.element, result, fold, lanes):
        exact, hasty = Routine(emit_stencil, target, (fold, access, result, bands.shape)), hasty_form(fold, target)
        return _Plan(bands, exact, replace(exact, options=(hasty, *exact.options[1:])) if hasty else None)
    if padded := Padded.of(merged, mode, fold, target):
        routine = rolling_routine(target, padded.statistic, access, result, padded.plan.method, False, padded=True)
        return _Plan(padded, routine, None)
    tiles = Layout(merged, fold, lanes, mode)
    polls = are_huge(tiles.tasks, tiles.work_bytes)
    return _Plan(
        tiles,
        Routine(emit_window, target, (fold, access_of(stored, tiles.lane_stride), result, tiles.woven, polls)),
        None,
    )


def _run_of(plan: _Plan, request: Request, x: Array, threads: int) -> Run:
    """Any hasty kernel goes first, and the exact one if it has doubts. Their bits agree, so history may pick."""
    layout, given = plan.layout, request.given
    if layout.scratch_bytes > max(_SCRATCH_BYTES, _SCRATCH_BYTES_PER_ELEMENT * x.size):
        raise ValueError(
            f"window={given['window']!r} with dilation={given['dilation']!r} reaches so far into the padding"
            f" that it needs {layout.scratch_bytes >> 20} MB of working memory"
        )
    load = partial(runner, layout.tasks, layout.work_bytes, layout.scratch_bytes, threads)
    if plan.hasty is None or request.fill is not None:
        return load(plan.routine)
    hasty, exact, wary = load(plan.hasty), cache(partial(load, plan.routine)), 0

    def run(*arguments: Any) -> None:
        nonlocal wary
        if wary > 0 or hasty(*arguments):
            wary = wary - 1 if wary > 0 else _WARY_CALLS
            exact()(*arguments)

    return run


def _lengths_served(request: Request, x: Array, layout: Layout) -> range:
    """The lengths of the 1-d arrays that can share this call's plan, if any."""
    strides = request.given["strides"]  # as given: another would change the padding that "same" stands for
    if x.ndim == 1 and type(strides) is int and strides == 1 and layout.is_one_tile:
        return range(request.sweeps[0].span + _MOST_LANES, len(x) + 1)
    return range(0)


def _are_sparse(request: Request, x: Array) -> bool:
    reads = math.prod(request.shape) * request.volume
    return reads <= _FEW_READS * x.size and not request.pads and 2 * x.ndim <= _MOST_DIMENSIONS


def _each_where_it_lies(request: Request, x: Array, out: Any) -> Any:
    """Reduce a view that has the result's axes, and then a window's."""
    outer = [(sweep.outputs, sweep.stride * sweep.x_stride) for sweep in request.sweeps]
    inner = [(sweep.window, sweep.dilation * sweep.x_stride) for sweep in request.sweeps]
    shape, strides = zip(*outer, *inner, strict=True)
    windows = as_strided(x, shape, strides, writeable=False)
    return reduce(windows, axis=tuple(range(x.ndim, 2 * x.ndim)), **request.reduce_options, out=out)


def _separates(request: Request) -> bool:
    """Whether the same op, with the same padding, can finish what it has begun on other axes."""
    return not request.skipna if request.op == "mean" else request.fill is None or request.op in ("max", "min")


def _in_two_stages(request: Request, x: Array, out: Any, reduce_window: Callable[..., Array]) -> Array:
    """Fold the outer half of the axes, and then the rest. A tile then needs margins on fewer sides."""
    sweeps, wanted, adds = request.sweeps, request.wanted, request.op in ("sum", "mean")
    axes = [axis for axis in memory_order(list(x.strides)) if not sweeps[axis].is_plain]
    fill = None if request.fill is None else request.fill.item()  # as x's type has rounded it
    options = request.reduce_options | {
        "mode": request.mode,
        "fill": fill,
        "count_include_pad": request.count_include_pad,
    }

    def stage(array: Array, some: list[int], **changes: Any) -> Array:
        columns = zip(*[sweeps[axis].as_arguments() for axis in some], strict=True)
        sizes = dict(zip(("window", "strides", "padding", "dilation"), columns, strict=True))
        return reduce_window(array, axis=some, **sizes, **options | changes)

    is_wide = adds and wanted and (wanted is FLOAT64 if element_of(x.dtype).is_float else wanted.is_float)
    half = stage(x, axes[: len(axes) // 2], dtype=np.float64 if is_wide else None)
    return stage(half, axes[len(axes) // 2 :], skipna=request.skipna and not adds, out=out)
