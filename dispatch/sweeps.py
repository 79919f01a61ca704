"""Checking the sizes that `reduce_window` is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatch.arrays import axes_of, whole_number
from kernels.window.program import Sweep

_LONGEST = 1 << 62


def _listed(sizes: Any) -> Any:
    return sizes.tolist() if isinstance(sizes, np.ndarray) else list(sizes) if isinstance(sizes, range) else sizes


def _each_axis(sizes: Any, count: int, argument: str) -> Sequence[Any]:
    if type(sizes) is int or not isinstance(sizes := _listed(sizes), tuple | list):
        return [sizes] * count
    if len(sizes) != count:
        raise ValueError(f"{argument}={sizes!r} has {len(sizes)} entries for {count} axes; name those to use in `axis`")
    return sizes


def _margins(padding: Any, length: int, span: int, stride: int) -> Sequence[int]:
    if isinstance(padding, str):
        total = max(0, (length - 1) // stride * stride + span - length) if padding == "same" else 0
        return total // 2, total - total // 2
    if isinstance(padding := _listed(padding), tuple | list) and len(padding) != 2:
        raise ValueError(f"padding has the entry {padding!r}, which is neither an int nor a (before, after) pair")
    return [whole_number(side, "padding") for side in _each_axis(padding, 2, "padding")]


def checked_sweeps(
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
    axes = axes_of(_listed(axis), len(shape))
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
