"""Agreement with other libraries, on inputs for which they are right."""

import numpy as np
import pytest

from dispatch import reduce_window, rolling

X = np.random.default_rng(0).normal(size=(2, 3, 17, 40)).astype(np.float32)


def test_pytorch_pooling():
    torch = pytest.importorskip("torch")
    functional, tensor = torch.nn.functional, torch.from_numpy(X)
    for dilation in (1, 2):
        ours = reduce_window(X, "max", 3, 2, 1, axis=(2, 3), dilation=dilation)
        np.testing.assert_array_equal(ours, functional.max_pool2d(tensor, 3, 2, 1, dilation).numpy())
    for included in (True, False):
        ours = reduce_window(X, "mean", 3, 2, 1, axis=(2, 3), count_include_pad=included)
        theirs = functional.avg_pool2d(tensor, 3, 2, 1, count_include_pad=included)
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-6)


@pytest.mark.parametrize("padding", ["same", "valid", ((0, 0), (1, 0), (2, 1), (0, 3))])
def test_jax_reduce_window(padding):
    lax = pytest.importorskip("jax.lax")
    window, strides, dilation = (1, 2, 4, 9), (1, 1, 3, 2), (1, 1, 2, 1)
    spelled = padding.upper() if isinstance(padding, str) else padding
    theirs = lax.reduce_window(X, -np.inf, lax.max, window, strides, spelled, window_dilation=dilation)
    np.testing.assert_array_equal(reduce_window(X, "max", window, strides, padding, dilation=dilation), theirs)


@pytest.mark.parametrize(
    ("mode", "scipy_mode"),
    [("constant", "constant"), ("edge", "nearest"), ("symmetric", "reflect"), ("reflect", "mirror"), ("wrap", "wrap")],
)
def test_scipy_filters(mode, scipy_mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    sizes = {"window": (4, 9), "padding": ((2, 1), 4), "axis": (2, 3), "mode": mode}
    theirs = ndimage.maximum_filter(X, (4, 9), mode=scipy_mode, cval=-np.inf, axes=(2, 3))
    np.testing.assert_array_equal(reduce_window(X, "max", **sizes), theirs)
    theirs = ndimage.uniform_filter(X, (4, 9), mode=scipy_mode, axes=(2, 3))
    np.testing.assert_allclose(reduce_window(X, "mean", **sizes), theirs, atol=1e-6)


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max", "var", "std"])
def test_pandas_rolling(op):
    pandas = pytest.importorskip("pandas")
    x = np.where(X > 1.5, np.nan, X).astype(np.float64).ravel()[:300]
    for window, min_count, center in [(4, 2, True), (5, 3, True), (50, 1, False), (400, 10, True)]:
        theirs = getattr(pandas.Series(x).rolling(window, min_count, center), op)()
        ours = rolling(x, op, window, min_count=min_count, center=center, ddof=int(op in ("var", "std")))
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
