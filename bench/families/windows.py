"""`reduce_window`: pooling, and max and box filters on images and volumes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import peers
from bench.inputs import Array, log_uniform, pick
from bench.model import OURS, Call, Case, Family


def _case(label: str, op: str, x: Array, axes: range, window: int, stride: int, padding: int, mode: str) -> Case:
    name = f"{op} {label} {'x'.join([str(window)] * len(axes))}" + f"/{stride}" * (stride > 1) + f" {x}"
    sizes = {"window": window, "strides": stride, "padding": padding, "axis": tuple(axes), "mode": mode}
    return Case(name, (x,), {"op": op, **sizes}, tolerance=1e-4)


def pool(op: str, x: Array, window: int, stride: int, padding: int = 0, *, channels_last: bool = False) -> Case:
    """Over a batch, with its channels second or last."""
    rank = len(x.shape)
    axes = range(1, rank - 1) if channels_last else range(2, rank)
    return _case("pool", op, x, axes, window, stride, padding, "constant")


def filter_(op: str, x: Array, window: int, rank: int = 2) -> Case:
    """Over the first `rank` axes, with an odd window and a result of the same shape."""
    return _case("filter", op, x, range(rank), window, 1, window // 2, "edge" if op == "mean" else "constant")


def _sizes(case: Case) -> tuple[str, int, int, int, tuple[int, ...]]:
    return tuple(case.params[name] for name in ("op", "window", "strides", "padding", "axis"))


def _by_axis(x: np.ndarray, axes: tuple[int, ...], inside: Any, outside: Any) -> list[Any]:
    return [inside if axis in axes else outside for axis in range(x.ndim)]


def ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    (op, window, stride, padding, axes), mode = _sizes(case), case.params["mode"]
    return lambda: dispatch.reduce_window(x, op, window, stride, padding, axis=axes, mode=mode)


def torch_(case: Case, x: np.ndarray) -> Iterator[Call]:
    import torch

    op, window, stride, padding, axes = _sizes(case)
    peers.require(axes[0] > 0 and peers.is_float(x))
    function = getattr(torch.nn.functional, f"{'max' if op == 'max' else 'avg'}_pool{len(axes)}d")
    tensor = peers.to_torch(x)
    if axes[0] == 2:
        return peers.torch_threads(lambda: function(tensor, window, stride, padding), x.nbytes)
    tensor = tensor.movedim(-1, 1)
    return peers.torch_threads(lambda: function(tensor, window, stride, padding).movedim(1, -1), x.nbytes)


def onnxruntime_(case: Case, x: np.ndarray) -> Iterator[Call]:
    import onnxruntime
    from onnx import TensorProto, helper

    op, window, stride, padding, axes = _sizes(case)
    peers.require(axes[0] == 2 and x.dtype == np.float32)
    sizes = {"kernel_shape": [window] * len(axes), "strides": [stride] * len(axes), "pads": [padding] * 2 * len(axes)}
    kind, divisor = ("MaxPool", {}) if op == "max" else ("AveragePool", {"count_include_pad": 1})
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in (("x", x.shape), ("y", None))
    ]
    graph = helper.make_graph([helper.make_node(kind, ["x"], ["y"], **sizes, **divisor)], "pool", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    # At the highest level it repacks the channels, which pays for some shapes only.
    for level in ("ORT_ENABLE_ALL", "ORT_ENABLE_BASIC"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        yield lambda: session.run(None, {"x": x})[0]  # noqa: B023


def jax_(case: Case, x: np.ndarray) -> Call:
    import jax

    op, window, stride, padding, axes = _sizes(case)
    peers.require(axes[0] > 0 and peers.is_float(x))
    sizes = [_by_axis(x, axes, *pair) for pair in ((window, 1), (stride, 1), ((padding, padding), (0, 0)))]
    if op == "max":
        return peers.jax_call(lambda a: jax.lax.reduce_window(a, np.array(-np.inf, x.dtype), jax.lax.max, *sizes), x)
    return peers.jax_call(
        lambda a: jax.lax.reduce_window(a, np.array(0, x.dtype), jax.lax.add, *sizes) / window ** len(axes), x
    )


def cv2_(case: Case, x: np.ndarray) -> Call:
    import cv2

    op, window, _, _, axes = _sizes(case)
    peers.require(axes == (0, 1) and x.dtype.name in ("uint8", "uint16", "int16", "float32", "float64"))
    if op == "max":
        footprint = np.ones((window, window), np.uint8)
        return lambda: cv2.dilate(x, footprint)
    depth = cv2.CV_32F if x.dtype == np.float32 else cv2.CV_64F
    return lambda: cv2.boxFilter(x, depth, (window, window), borderType=cv2.BORDER_REPLICATE)


def scipy_(case: Case, x: np.ndarray) -> Call:
    from scipy import ndimage

    op, window, _, _, axes = _sizes(case)
    peers.require(axes[0] == 0 and not peers.is_narrow(x))
    if op == "max":
        return lambda: ndimage.maximum_filter(x, window, mode="nearest", axes=axes)
    return lambda: ndimage.uniform_filter(x, window, x.dtype if peers.is_float(x) else np.float64, "nearest", axes=axes)


def reference(case: Case, x: np.ndarray) -> np.ndarray:
    op, window, stride, padding, axes = _sizes(case)
    fill = {"constant_values": -np.inf if op == "max" else 0} if case.params["mode"] == "constant" else {}
    result = np.pad(x.astype(np.float64), _by_axis(x, axes, (padding, padding), (0, 0)), case.params["mode"], **fill)
    for axis in axes:
        cells = np.moveaxis(result, axis, 0)
        starts = len(cells) - window + 1
        folded = cells[:starts:stride].copy()
        for shift in range(1, window):
            (np.maximum if op == "max" else np.add)(folded, cells[shift : starts + shift : stride], out=folded)
        result = np.moveaxis(folded, 0, axis)
    return result if op == "max" else result / window ** len(axes)


def _draw(rng: np.random.Generator) -> Case:
    op, size = pick(rng, ("max", "max", "mean")), log_uniform(rng, 30_000, 4_000_000)
    if rng.random() < 0.5:
        side, channels, window = log_uniform(rng, 7, 200), log_uniform(rng, 3, 256), pick(rng, (2, 2, 3, 3, 4, 5))
        batch, last = math.ceil(size / (side * side * channels)), bool(rng.random() < 0.4)
        shape = (batch, side, side, channels) if last else (batch, channels, side, side)
        x = Array(shape, pick(rng, ("float32", "float32", "bfloat16")))
        return pool(op, x, window, pick(rng, (1, 2, window)), pick(rng, (0, window // 2)), channels_last=last)
    rank, channels = pick(rng, ((2, ()), (2, ()), (2, (3,)), (3, ())))
    shape = tuple(round((size / math.prod(channels)) ** (1 / rank) * rng.uniform(0.6, 1.6)) for _ in range(rank))
    x = Array((*shape, *channels), pick(rng, ("uint8", "uint8", "uint16", "float32", "float32", "float64")))
    return filter_(op, x, 2 * log_uniform(rng, 1, 30 if rank == 2 else 6) + 1, rank)


def _cases() -> list[Case]:
    early, late, last = Array((4, 64, 112, 112)), Array((16, 256, 14, 14)), Array((4, 112, 112, 64))
    images = [Array((1080, 1920), dtype) for dtype in ("uint8", "float32")]
    return [
        *[pool(op, early, *sizes) for op in ("max", "mean") for sizes in ((2, 2), (3, 2, 1), (3, 1, 1))],
        *[pool("max", late, *sizes) for sizes in ((2, 2), (3, 2, 1), (3, 1, 1))],
        pool("max", Array((1, 32, 56, 56)), 2, 2),
        pool("mean", Array((16, 1024, 7, 7)), 7, 1),
        *[pool("max", last, *sizes, channels_last=True) for sizes in ((2, 2), (3, 2, 1))],
        pool("max", Array((4, 64, 112, 112), "bfloat16"), 3, 2, 1),
        pool("max", Array((2, 16, 32, 56, 56)), 2, 2),
        *[filter_("max", image, window) for image in images for window in (3, 7, 21, 61)],
        filter_("max", Array((720, 1280, 3), "uint8"), 5),
        filter_("max", Array((256, 256), "uint8"), 5),
        *[filter_("mean", images[1], window) for window in (3, 31)],
        *[filter_("max", Array((128, 128, 128)), window, 3) for window in (3, 15)],
    ]


FAMILY = Family(
    title="Pooling and filters",
    cases=_cases(),
    contenders={OURS: ours, "onnxruntime": onnxruntime_, "torch": torch_, "jax": jax_, "cv2": cv2_, "scipy": scipy_},
    reference=reference,
    draw=_draw,
    note="`3x3/2` is a 3x3 window with a stride of 2. A batch whose last axis is shortest has its channels last.",
)
