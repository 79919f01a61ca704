"""`reduce_window`: pooling, and max and box filters on images and volumes."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bench import peers
from bench.inputs import Array, draw_array, log_uniform, pick
from bench.model import OURS, Call, Case, Family

_EXTREMES = {"max": -np.inf, "min": np.inf}  # and their identities
_SCIPY_MODES = {"constant": "constant", "edge": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap"}
_OPENCV_MODES = {"constant": "CONSTANT", "edge": "REPLICATE", "reflect": "REFLECT_101", "symmetric": "REFLECT"}


class Sizes(NamedTuple):
    """The arguments after `x`. Those in tuples have an entry for each of the `axes`."""

    op: str
    axes: tuple[int, ...]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: int = 1
    mode: str = "constant"

    @property
    def is_filter(self) -> bool:
        """Whether each cell has a result, from a solid window around it."""
        centred = all(side == 2 * pad + 1 for side, pad in zip(self.window, self.padding, strict=True))
        return centred and self.dilation == 1 and set(self.strides) == {1}

    def by_axis(self, x: np.ndarray, inside: Any, outside: Any) -> list[Any]:
        return [inside[self.axes.index(axis)] if axis in self.axes else outside for axis in range(x.ndim)]


def _case(label: str, x: Array, sizes: Sizes) -> Case:
    strides = "x".join(map(str, sizes.strides if len(set(sizes.strides)) > 1 else sizes.strides[:1]))
    name = f"{sizes.op} {label} {'x'.join(map(str, sizes.window))}" + f"/{strides}" * (strides != "1") + f" {x}"
    return Case(name + f" dilation {sizes.dilation}" * (sizes.dilation > 1), (x,), {"sizes": sizes})


def pool(
    op: str, x: Array, window: int, stride: int, padding: int = 0, *, channels_last: bool = False, dilation: int = 1
) -> Case:
    """Over a batch, with its channels second or last."""
    rank = len(x.shape)
    axes = tuple(range(1, rank - 1) if channels_last else range(2, rank))
    return _case("pool", x, Sizes(op, axes, *((size,) * len(axes) for size in (window, stride, padding)), dilation))


def _filter_sizes(op: str, axes: tuple[int, ...], window: tuple[int, ...], mode: str) -> Sizes:
    return Sizes(op, axes, window, (1,) * len(axes), tuple(side // 2 for side in window), 1, mode)


def filter_(op: str, x: Array, window: int, rank: int = 2) -> Case:
    """Over the first `rank` axes, with an odd window and a result of the same shape."""
    mode = "edge" if op == "mean" else "constant"
    return _case("filter", x, _filter_sizes(op, tuple(range(rank)), (window,) * rank, mode))


def ours(case: Case, x: np.ndarray) -> Call:
    import dispatch

    op, axes, *sizes, dilation, mode = case.params["sizes"]
    window, strides, padding = (each if len(set(each)) > 1 else each[0] for each in sizes)
    return lambda: dispatch.reduce_window(x, op, window, strides, padding, axis=axes, dilation=dilation, mode=mode)


def _is_batch(sizes: Sizes, x: np.ndarray, first_axis: int) -> bool:
    """Whether this is pooling as neural networks do it, over all axes but the batch's and the channels'."""
    return sizes.axes == tuple(range(first_axis, first_axis + x.ndim - 2)) and sizes.mode == "constant"


def torch_(case: Case, x: np.ndarray) -> Iterator[Call]:
    import torch

    sizes = case.params["sizes"]
    op, axes, window, strides, padding, dilation, _ = sizes
    peers.require((_is_batch(sizes, x, 1) or _is_batch(sizes, x, 2)) and peers.is_float(x) and x.itemsize > 1)
    peers.require(op == "max" or (op == "mean" and dilation == 1))
    peers.require(all(2 * pad <= side for side, pad in zip(window, padding, strict=True)))
    function = getattr(torch.nn.functional, f"{'max' if op == 'max' else 'avg'}_pool{len(axes)}d")
    tensor, arguments = peers.to_torch(x), (window, strides, padding, *[dilation] * (op == "max"))
    if axes[0] == 2:
        return peers.torch_threads(lambda: function(tensor, *arguments), x.nbytes)
    tensor = tensor.movedim(-1, 1)
    return peers.torch_threads(lambda: function(tensor, *arguments).movedim(1, -1), x.nbytes)


def onnxruntime_(case: Case, x: np.ndarray) -> Iterator[Call]:
    import onnxruntime
    from onnx import TensorProto, helper

    op, axes, window, strides, padding, dilation, _ = case.params["sizes"]
    peers.require(_is_batch(case.params["sizes"], x, 2) and x.dtype == np.float32 and x.flags.c_contiguous)
    peers.require(op == "max" or (op == "mean" and dilation == 1))
    sizes = {"kernel_shape": window, "strides": strides, "pads": padding * 2}
    kind, more = ("AveragePool", {"count_include_pad": 1})
    if op == "max":
        kind, more = "MaxPool", {"dilations": [dilation] * len(axes)}
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in (("x", x.shape), ("y", None))
    ]
    graph = helper.make_graph([helper.make_node(kind, ["x"], ["y"], **sizes, **more)], "pool", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    # At the highest level it repacks the channels, which pays for some shapes only.
    for level in ("ORT_ENABLE_ALL", "ORT_ENABLE_BASIC"):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        yield lambda: session.run(None, {"x": x})[0]  # noqa: B023


def jax_(case: Case, x: np.ndarray) -> Call:
    import jax

    sizes = case.params["sizes"]
    op, axes, window, strides, padding, dilation, mode = sizes
    # It visits every cell of every window, which takes minutes for a large one.
    peers.require(peers.is_float(x) and mode == "constant" and math.prod(window) <= 100 * math.prod(strides))
    given = ((window, 1), (strides, 1), ([(pad, pad) for pad in padding], (0, 0)), ([dilation] * len(axes), 1))
    *geometry, gaps = (sizes.by_axis(x, *pair) for pair in given)
    identity, merge = np.array(_EXTREMES.get(op, 0), x.dtype), getattr(jax.lax, op if op in _EXTREMES else "add")

    def folded(array: Any) -> Any:
        result = jax.lax.reduce_window(array, identity, merge, *geometry, window_dilation=gaps)
        return result / math.prod(window) if op == "mean" else result

    return peers.jax_call(folded, x)


def cv2_(case: Case, x: np.ndarray) -> Call:
    import cv2

    sizes = case.params["sizes"]
    height, width, *channels = sizes.by_axis(x, sizes.window, 1) + [1] * (x.ndim == 1)
    peers.require(sizes.is_filter and sizes.mode in _OPENCV_MODES and channels in ([], [1]) and x.dtype.isnative)
    peers.require(x.dtype.name in ("uint8", "uint16", "int16", "float32", "float64") and x.shape[2:] <= (4,))
    border = getattr(cv2, f"BORDER_{_OPENCV_MODES[sizes.mode]}")
    if sizes.op in _EXTREMES:
        footprint, function = np.ones((height, width), np.uint8), cv2.dilate if sizes.op == "max" else cv2.erode
        return lambda: function(x, footprint, borderType=border)
    depth, divides = cv2.CV_32F if x.dtype == np.float32 else cv2.CV_64F, sizes.op == "mean"
    return lambda: cv2.boxFilter(x, depth, (width, height), normalize=divides, borderType=border)


def scipy_(case: Case, x: np.ndarray) -> Call:
    from scipy import ndimage

    op, axes, window, *_, mode = sizes = case.params["sizes"]
    peers.require(sizes.is_filter and op != "sum" and not peers.is_narrow(x))
    if op in _EXTREMES:
        function = ndimage.maximum_filter if op == "max" else ndimage.minimum_filter
        return lambda: function(x, window, mode=_SCIPY_MODES["edge" if mode == "constant" else mode], axes=axes)
    result = x.dtype if peers.is_float(x) else np.float64
    return lambda: ndimage.uniform_filter(x, window, result, _SCIPY_MODES[mode], axes=axes)


def reference(case: Case, x: np.ndarray) -> np.ndarray:
    op, axes, window, strides, padding, dilation, mode = sizes = case.params["sizes"]
    fill = {"constant_values": _EXTREMES.get(op, 0)} if mode == "constant" else {}
    result = np.pad(x.astype(np.float64), sizes.by_axis(x, [(pad, pad) for pad in padding], (0, 0)), mode, **fill)
    merge = {"max": np.maximum, "min": np.minimum}.get(op, np.add)
    for axis, side, stride in zip(axes, window, strides, strict=True):
        cells = np.moveaxis(result, axis, 0)
        starts = len(cells) - dilation * (side - 1)
        folded = cells[:starts:stride].copy()
        for shift in range(dilation, dilation * side, dilation):
            merge(folded, cells[shift : starts + shift : stride], out=folded)
        result = np.moveaxis(folded, 0, axis)
    return result / math.prod(window) if op == "mean" else result


def _draw_pool(rng: np.random.Generator, size: int) -> Case:
    rank, window = pick(rng, (1, 2, 2, 2, 2, 3)), pick(rng, (2, 2, 3, 3, 4, 5, 7, 8))
    op, dilation = pick(rng, (("max", 1), ("max", 1), ("max", 2), ("mean", 1), ("mean", 1)))
    sides = (max(dilation * window, log_uniform(rng, 7, (4000, 200, 40)[rank - 1])),) * rank
    channels, last = log_uniform(rng, 3, 256), bool(rng.random() < 0.4)
    batch = math.ceil(size / (math.prod(sides) * channels))
    shape = (batch, *sides, channels) if last else (batch, channels, *sides)
    x = Array(shape, pick(rng, ("float32", "float32", "float32", "bfloat16", "float16")))
    stride, padding = pick(rng, (1, 2, window)), pick(rng, (0, window // 2))
    return pool(op, x, window, stride, padding, channels_last=last, dilation=dilation)


def _draw(rng: np.random.Generator) -> Case:
    """Pooling, a filter on an image or a volume, or any windows over any array."""
    kind, size = pick(rng, ("pool", "filter", "windows")), log_uniform(rng, 30_000, 4_000_000)
    if kind == "pool":
        return _draw_pool(rng, size)
    op, mode = pick(rng, ("max", "max", "min", "mean", "mean", "sum")), pick(rng, ("constant", *_SCIPY_MODES))
    if kind == "filter":
        rank, channels = pick(rng, ((2, ()), (2, ()), (2, (3,)), (3, ())))
        shape = tuple(round((size / math.prod(channels)) ** (1 / rank) * rng.uniform(0.6, 1.6)) for _ in range(rank))
        x = Array((*shape, *channels), pick(rng, ("uint8", "uint8", "uint16", "float32", "float32", "float64")))
        window = (2 * log_uniform(rng, 1, 30 if rank == 2 else 6) + 1,) * rank
        sizes = _filter_sizes(op, tuple(range(rank)), window, mode)
    else:
        x = draw_array(rng, max_bytes=4 * size)
        axes = tuple(axis for axis in range(len(x.shape)) if rng.random() < 0.6) or (int(np.argmax(x.shape)),)
        window = tuple(log_uniform(rng, 2, min(x.shape[axis], 300)) | 1 for axis in axes)
        sizes = _filter_sizes(op, axes, window, mode)
        if rng.random() < 0.5:
            strides, dilation = tuple(log_uniform(rng, 1, side) for side in window), pick(rng, (1, 1, 2, 3))
            sizes = sizes._replace(strides=strides, padding=tuple(dilation * pad for pad in sizes.padding))
            sizes = sizes._replace(dilation=dilation)
    case = _case(kind, x, sizes)
    return dataclasses.replace(case, name=f"{case.name} {mode}" + f" axis {sizes.axes}" * (kind == "windows"))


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
