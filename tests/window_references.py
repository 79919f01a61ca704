"""Naive references for `reduce_window` and `rolling`, and the contract's bounds around them."""

import warnings

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support import FLOATS, NARROW, assert_identical


def _extreme(windows, op, skipna):
    """Over the last axis of float64s, with -0.0 below +0.0."""
    if op == "min":
        return -_extreme(-windows, "max", skipna)
    best = (np.fmax if skipna else np.maximum).reduce(windows, axis=-1)
    positive_zero = ((windows == 0) & ~np.signbit(windows)).any(axis=-1)
    return np.where(best == 0, np.where(positive_zero, 0.0, -0.0), best)


def _assert_within(actual, exact, allowed):
    finite = np.isfinite(exact)
    assert actual.shape == exact.shape
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    np.testing.assert_array_less(np.abs(actual - exact)[finite], allowed[finite] + np.finfo(np.longdouble).tiny)


def _computed_type(dtype):
    return np.dtype(np.float32 if dtype in NARROW or dtype == np.float32 else np.float64)


def _identity(op, dtype):
    if op not in ("max", "min"):
        return 0
    if dtype in FLOATS:
        highest = 448 if dtype == ml_dtypes.float8_e4m3fn else np.inf
        return -highest if op == "max" else highest
    if dtype.kind == "b":
        return op == "min"
    return np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max


def _windows(x, window, strides, padding, dilation, **pad):
    spans = [gap * (size - 1) + 1 for size, gap in zip(window, dilation, strict=True)]
    view = sliding_window_view(np.pad(x, padding, **pad), spans)
    view = view[tuple(slice(None, None, step) for step in (*strides, *dilation))]
    return view.reshape(*view.shape[: x.ndim], np.prod(window))


def check_window(
    actual, x, op, window, strides, padding, dilation, mode="constant", fill=None, count_include_pad=True, skipna=False
):
    """Assert that `actual` is right. Sizes are given for every axis, and padding as pairs."""
    dtype, geometry = x.dtype, (window, strides, padding, dilation)
    is_float = dtype in FLOATS
    fill = np.array(_identity(op, dtype) if fill is None else fill).astype(dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        values, fill = (x.astype(np.float64), fill.astype(np.float64)) if is_float else (x, fill)
        pad = {"mode": mode, **({"constant_values": fill} if mode == "constant" else {})}
        windows = _windows(values, *geometry, **pad)
        if op == "absmax":
            windows, op = np.abs(windows), "max"
            if dtype.kind == "i":
                windows = windows.astype(dtype := np.dtype(f"u{dtype.itemsize}"))
        if op in ("max", "min"):
            best = _extreme(windows, op, skipna) if is_float else getattr(windows, op)(axis=-1)
            assert_identical(actual, best.astype(dtype))
        elif op == "sum" and not is_float:
            assert_identical(actual, windows.sum(axis=-1, dtype=np.uint64 if dtype.kind == "u" else np.int64))
        else:
            counted = ~np.isnan(windows) if skipna else np.ones(windows.shape, bool)
            if op == "mean" and mode == "constant" and not count_include_pad:
                counted &= _windows(np.ones(x.shape, bool), *geometry)
            terms = np.where(counted, windows, 0).astype(np.longdouble)
            divisor = counted.sum(axis=-1) if op == "mean" else 1
            assert actual.dtype == _computed_type(dtype)
            allowed = 16 * np.finfo(actual.dtype).eps * np.abs(terms).sum(axis=-1) / divisor
            _assert_within(actual, terms.sum(axis=-1) / divisor, allowed)


def check_rolling(actual, x, op, window, axis=0, min_count=None, center=False, ddof=0, every=1):
    """Assert that `actual` is right, at each `every`th position."""
    ahead = (window - 1) // 2 if center else 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        series, actual = np.moveaxis(x.astype(np.float64), axis, -1), np.moveaxis(actual, axis, -1)[..., ::every]
        padded = np.pad(series, [(0, 0)] * (x.ndim - 1) + [(window - 1 - ahead, ahead)], constant_values=np.nan)
        windows = sliding_window_view(padded, window, axis=-1)[..., ::every, :]
        present = ~np.isnan(windows)
        count = present.sum(axis=-1)
        lacking = np.where(count < (min_count or window), np.nan, 1)
        if op in ("max", "min"):
            dtype = x.dtype if x.dtype in FLOATS else np.float64
            assert_identical(actual, (_extreme(windows, op, True) * lacking).astype(dtype))
            return
        assert actual.dtype == _computed_type(x.dtype)
        eps, terms = np.finfo(actual.dtype).eps, np.where(present, windows, 0).astype(np.longdouble)
        if op in ("sum", "mean"):
            divisor = count if op == "mean" else 1
            _assert_within(
                actual, terms.sum(axis=-1) / divisor * lacking, 16 * eps * np.abs(terms).sum(axis=-1) / divisor
            )
            return
        mean = terms.sum(axis=-1) / count
        squares = (np.where(present, terms - mean[..., None], 0) ** 2).sum(axis=-1)
        exact = (squares / np.maximum(count - ddof, 0) * lacking) ** (0.5 if op == "std" else 1)
        condition = np.where(squares > 0, np.abs(mean) / np.sqrt(squares / count), 0)
        _assert_within(actual, exact, 64 * eps * (1 + condition) * exact)
